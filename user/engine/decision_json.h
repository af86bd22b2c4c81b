/* A decision as JSON, written without a library: the HTTP listener does this for every request. */
#pragma once

#include "engine/request.h"

enum { DECISION_JSON_MAX = 384 + TICKET_MAX_LENGTH };

/* Writes one object, with no newline or terminator, and returns its length. */
size_t decision_json(const struct decision *decision, char out[DECISION_JSON_MAX]);
