#include "serve/resp/resp.h"

#include "base/compiler.h"
#include "base/memory.h"

/* More than any length within the limits needs, and too few to overflow. */
#define MAX_DIGITS 18

struct cursor {
    const char *at, *end;
};

/* Reads "<type><digits>\r\n". Returns 1, 0 if it is incomplete, or an error. */
NEVER_INLINE int read_any_length(struct cursor *cursor, char type, size_t *length,
                                 struct error *err)
{
    const char *at = cursor->at, *digits = at + 1;

    if (at == cursor->end)
        return 0;
    if (*at != type)
        return fail(err, -EPROTO, "a command is an array of bulk strings, and nothing else");

    size_t value = 0;
    for (at++; at < cursor->end && at - digits < MAX_DIGITS; at++) {
        if (*at < '0' || *at > '9')
            break;
        value = value * 10 + (*at - '0');
    }
    if (at == cursor->end || (at + 1 == cursor->end && *at == '\r'))
        return 0;
    if (at == digits || at[0] != '\r' || at[1] != '\n')
        return fail(err, -EPROTO, "invalid length after '%c'", type);
    *length = value;
    cursor->at = at + 2;
    return 1;
}

static inline bool is_line_end(const char *at)
{
    return memcmp(at, "\r\n", 2) == 0;
}

/* Nearly all have one digit or two. */
ALWAYS_INLINE int read_length(struct cursor *cursor, char type, size_t *length, struct error *err)
{
    const char *at = cursor->at;

    if (cursor->end - at >= 5 && *at == type && (*length = (uint8_t)(at[1] - '0')) <= 9) {
        if (is_line_end(at + 2)) {
            cursor->at += 4;
            return 1;
        }
        if ((uint8_t)(at[2] - '0') <= 9 && is_line_end(at + 3)) {
            *length = *length * 10 + (uint8_t)(at[2] - '0');
            cursor->at += 5;
            return 1;
        }
    }

    /* These copies let the caller keep its own in registers. */
    struct cursor moved = *cursor;
    size_t any = 0;
    int result = read_any_length(&moved, type, &any, err);
    cursor->at = moved.at;
    *length = any;
    return result;
}

static int too_many_words(struct error *err)
{
    return fail(err, -EPROTO, "a command has at most %d words", RESP_MAX_WORDS);
}

/* Starting again at each read is cheap: words are skipped by their length, never scanned. */
static ssize_t parse_array(struct text input, struct resp_command *command, struct error *err)
{
    struct cursor cursor = {input.data, input.data + input.length};
    struct text *words = command->words;
    size_t count;
    int result = read_length(&cursor, '*', &count, err);

    if (result <= 0)
        return result;
    if (count > RESP_MAX_WORDS)
        return too_many_words(err);
    command->count = count;
    for (size_t i = 0, length; i < count; i++) {
        result = read_length(&cursor, '$', &length, err);
        if (result <= 0)
            return result;
        if (cursor.at - input.data + length > RESP_MAX_COMMAND)
            return fail(err, -EPROTO, "a command has at most %d KiB", RESP_MAX_COMMAND >> 10);
        if ((size_t)(cursor.end - cursor.at) < length + 2)
            return 0;
        if (!is_line_end(cursor.at + length))
            return fail(err, -EPROTO, "a bulk string is longer than it says");
        words[i] = (struct text){cursor.at, length};
        cursor.at += length + 2;
    }
    return cursor.at - input.data;
}

/* A web page can have a browser open TLS or TURN here, with commands inside the greeting. */
static bool is_binary(struct text line)
{
    for (size_t i = 0; i < line.length; i++)
        if ((unsigned char)line.data[i] < ' ' && line.data[i] != '\t' && line.data[i] != '\r')
            return true;
    return false;
}

/* What people type into netcat, and what health checks send. */
NEVER_INLINE ssize_t parse_line(struct text input, struct resp_command *command, struct error *err)
{
    struct text rest = input, line = text_cut(&rest, '\n');

    if (line.length > RESP_MAX_LINE)
        return fail(err, -EPROTO, "an inline command has at most %d bytes", RESP_MAX_LINE);
    if (is_binary(line))
        return fail(err, -EPROTO, "an inline command is plain text, and this port has no TLS");
    if (!rest.data)
        return 0;
    if (memchr(line.data, '"', line.length) || memchr(line.data, '\'', line.length))
        return fail(err, -EPROTO, "an inline command takes no quotes; use a Redis client");
    for (command->count = 0; (line = text_trim(line)).length;) {
        if (command->count == RESP_MAX_WORDS)
            return too_many_words(err);
        command->words[command->count++] = text_trim(text_cut(&line, ' '));
    }
    return rest.data - input.data;
}

ssize_t resp_parse(struct text input, struct resp_command *command, struct error *err)
{
    if (input.length == 0)
        return 0;
    return input.data[0] == '*' ? parse_array(input, command, err)
                                : parse_line(input, command, err);
}

void resp_add_null(struct buffer *out, bool resp3)
{
    buffer_add_string(out, resp3 ? "_\r\n" : "$-1\r\n");
}

void resp_add_map(struct buffer *out, int64_t pairs, bool resp3)
{
    resp_add_number(out, resp3 ? '%' : '*', resp3 ? pairs : 2 * pairs);
}

void resp_add_error(struct buffer *out, const char *code, const char *message)
{
    AUTO_FREE char *escaped = text_escape(text_of(message));
    AUTO_FREE char *line = xasprintf("-%s %s\r\n", code, escaped);

    buffer_add_string(out, line);
}
