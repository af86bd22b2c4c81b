/* HAProxy's messages, `check` and `settle`, and the variables that answer them. */
#pragma once

#include "serve/connection.h"
#include "serve/spoe/spop.h"

/* Room in an ack for the headers, and a body or a ticket for a dozen limits. */
enum { SPOE_MIN_FRAME = 4000 };

/* Acknowledges the frame, now or later. False, with nothing done, if it is malformed. */
bool spoe_notify(struct connection *connection, struct spop_frame *frame);

void spoe_give_up(struct buffer *out, nanos wait, uint64_t id);
