/* Reads the parts of a request's target, whose encoding is undone in place. */
#pragma once

#include "base/error.h"
#include "base/text.h"

/* Most texts have nothing to undo. */
static inline int percent_decode(struct text *text, struct error *err)
{
    char *first = (char *)text->data, *end = first + text->length;
    char *out = memchr(first, '%', text->length) ?: end;

    for (const char *next = out; next < end; next++, out++) {
        if (*next != '%')
            *out = *next;
        else if (end - next >= 3 && hex_byte(next + 1, out))
            next += 2;
        else
            return fail(err, -EINVAL, "a %% in the query needs two hex digits; %%25 is a plain %%");
    }
    text->length = out - first;
    return 0;
}

static inline int form_decode(struct text *text, struct error *err)
{
    char *first = (char *)text->data, *end = first + text->length;

    for (char *plus = first; (plus = memchr(plus, '+', end - plus));)
        *plus = ' ';
    return percent_decode(text, err);
}

/* Takes the next parameter off the query, and returns 1; or 0 at the end. */
static inline int query_next(struct text *query, struct text *name, struct text *value,
                             struct error *err)
{
    while (query->data) {
        *value = text_cut(query, '&');
        *name = text_cut(value, '=');
        if (name->length == 0)
            continue;
        TRY(form_decode(name, err));
        if (value->data)
            TRY(form_decode(value, err));
        return 1;
    }
    return 0;
}
