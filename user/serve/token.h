/* Checks the secret of `listen.token_file`, for every protocol. */
#pragma once

#include "base/text.h"
#include "serve/connection.h"

/* The header, or gRPC metadata, that carries it where Authorization is the end client's. */
#define TOKEN_HEADER "X-Rateweir-Token"

/* Whether the policy has a token at all. */
bool token_required(const struct connection *connection);

/* Whether `offered` is the token, with or without "Bearer " in front. Takes constant time. */
bool token_matches(const struct connection *connection, struct text offered);
/* The same for other tokens. */
bool token_is_among(char *const tokens[MAX_TOKENS], struct text offered);

/* For the log, the status and the health: a proxy that fails open would hide this. */
void token_note_refusal(const struct connection *connection);
