/* One command to the daemon, from the control socket or from the admin API. */
#pragma once

#include "base/json.h"

/* It is answered when its handler has returned and every hold has been released. */
struct call {
    const char *command;
    const json_t *request;
    json_t *result;   /* an object, for handlers to fill */
    struct text data; /* the bytes that came behind the request */

    /* Whoever makes the call sets this. With a negative `code`, `error` is the answer. */
    void (*answer)(struct call *call);
    unsigned holds;
    int code;
    struct error error;
};

/* Delays the answer, for work that ends later. The call stays valid even if its client leaves. */
static inline struct call *call_hold(struct call *call)
{
    call->holds++;
    return call;
}

/* With a negative `code`, `err` becomes the answer; the first such error wins. */
static inline void call_release(struct call *call, int code, const struct error *err)
{
    if (code < 0 && call->code == 0) {
        call->code = code;
        call->error = *err;
    }
    if (--call->holds == 0)
        call->answer(call);
}
