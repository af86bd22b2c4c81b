#include "reply.h"

/* Enough for a delay of days, and too few to overflow. */
#define MAX_DIGITS 9
#define DECISION_ELEMENTS 7

/* Each step returns one of these. */
enum { INVALID = -1, INCOMPLETE, READ };

struct cursor {
    const char *at, *end;
};

static inline int skip_line_end(struct cursor *cursor, const char *at)
{
    if (cursor->end - at < 2)
        return INCOMPLETE;
    cursor->at = at + 2;
    return at[0] == '\r' && at[1] == '\n' ? READ : INVALID;
}

static inline int read_number(struct cursor *cursor, char type, size_t *number)
{
    if (cursor->at == cursor->end)
        return INCOMPLETE;
    if (*cursor->at != type)
        return INVALID;

    const char *digits = cursor->at + 1, *at = digits;
    size_t value = 0;
    for (; at < cursor->end && at - digits < MAX_DIGITS && *at >= '0' && *at <= '9'; at++)
        value = value * 10 + (*at - '0');
    *number = value;
    return at == digits && at < cursor->end ? INVALID : skip_line_end(cursor, at);
}

static inline int read_text(struct cursor *cursor, struct text *text)
{
    int result = read_number(cursor, '$', &text->length);

    if (result != READ)
        return result;
    if (text->length > (size_t)(cursor->end - cursor->at))
        return INCOMPLETE;
    text->data = cursor->at;
    return skip_line_end(cursor, cursor->at + text->length);
}

static int read_decision(struct cursor *cursor, struct reply *reply)
{
    struct text *texts[] = {&reply->rule, &reply->dry_run_rule, &reply->headers, &reply->body,
                            &reply->ticket};
    size_t count = 0, refused = 0;
    int result = read_number(cursor, '*', &count);

    if (result == READ)
        result = count == DECISION_ELEMENTS ? read_number(cursor, ':', &refused) : INVALID;
    if (result == READ)
        result = read_number(cursor, ':', &reply->delay);
    for (size_t i = 0; i < sizeof(texts) / sizeof(*texts) && result == READ; i++)
        result = read_text(cursor, texts[i]);
    reply->kind = REPLY_DECISION;
    reply->is_refused = refused;
    return result;
}

static int read_line(struct cursor *cursor, struct reply *reply)
{
    char type = *cursor->at;
    const char *start = cursor->at + 1, *at = start;

    if (type != '+' && type != ':' && type != '-')
        return INVALID;
    while (at < cursor->end && (unsigned char)*at >= ' ')
        at++;
    reply->kind = type == '-' ? REPLY_ERROR : REPLY_DONE;
    reply->line = (struct text){start, at - start};
    return skip_line_end(cursor, at);
}

ssize_t reply_parse(struct text input, struct reply *reply)
{
    if (input.length == 0)
        return 0;

    size_t length = input.length < MAX_REPLY ? input.length : MAX_REPLY;
    struct cursor cursor = {input.data, input.data + length};
    int result = *cursor.at == '*' ? read_decision(&cursor, reply) : read_line(&cursor, reply);

    if (result == INCOMPLETE && length == MAX_REPLY)
        return INVALID;
    return result == READ ? cursor.at - input.data : result;
}

bool reply_next_header(struct text *headers, struct text *name, struct text *value)
{
    const char *start = headers->data;
    const char *last = headers->length ? memchr(start, '\n', headers->length) : NULL;
    const char *colon = last ? memchr(start, ':', last - start) : NULL;

    /* The shortest is "a: \r\n". */
    if (!colon || colon == start || last - colon < 3)
        return false;
    *name = (struct text){start, colon - start};
    *value = (struct text){colon + 2, last - colon - 3};
    *headers = (struct text){last + 1, headers->length - (last + 1 - start)};
    return true;
}
