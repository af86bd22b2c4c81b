/* The Redis protocol's framing: commands in, replies out. */
#pragma once

#include <sys/types.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/text.h"

enum {
    RESP_MAX_WORDS = 256,
    RESP_MAX_COMMAND = 128 << 10,
    RESP_MAX_LINE = 4096, /* of a command typed as plain text */
};

struct resp_command {
    size_t count; /* 0 for an empty one, which has no reply */
    struct text *words;
};

/*
 * Reads the first command of `input` into `command->words`, which needs room for RESP_MAX_WORDS.
 * Returns its length, 0 if it is incomplete, or -EPROTO, after which the stream is unusable.
 */
ssize_t resp_parse(struct text input, struct resp_command *command, struct error *err);

enum { RESP_MAX_NUMBER_LINE = 1 + MAX_INTEGER_LENGTH + 2 };

/* A line of one type mark and a number: ':' an integer, '*' an array's length, '%' a map's. */
static inline char *resp_format_number(char *out, char type, int64_t number)
{
    *out = type;
    return mempcpy(format_integer(out + 1, number), "\r\n", 2);
}

static inline void resp_add_number(struct buffer *out, char type, int64_t number)
{
    buffer_end_at(out, resp_format_number(buffer_room(out, RESP_MAX_NUMBER_LINE), type, number));
}

static inline void resp_add_text(struct buffer *out, struct text text)
{
    char *at = buffer_room(out, RESP_MAX_NUMBER_LINE + text.length + 2);

    at = resp_format_number(at, '$', (int64_t)text.length);
    buffer_end_at(out, mempcpy(text.length ? mempcpy(at, text.data, text.length) : at, "\r\n", 2));
}

void resp_add_null(struct buffer *out, bool resp3);
/* RESP2 has no maps, and takes names and values as one array. */
void resp_add_map(struct buffer *out, int64_t pairs, bool resp3);
/* `message` may hold anything. */
void resp_add_error(struct buffer *out, const char *code, const char *message);
