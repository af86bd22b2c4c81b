/* Runs the listeners. */
#include "daemon/part.h"
#include "serve/frontend.h"

static int prepare(const struct daemon *daemon, struct policy *next, void **staged,
                   struct error *err)
{
    struct frontend_change *change = NULL;

    TRY(frontend_prepare(daemon->frontend, &next->listen, &change, err));
    *staged = change;
    return 0;
}

static void commit(struct daemon *daemon, struct policy *next, void *staged)
{
    frontend_commit(daemon->frontend, daemon->engine, staged);
}

static void discard(struct daemon *daemon, void *staged)
{
    frontend_discard(staged);
}

static void stop(struct daemon *daemon, bool interrupted)
{
    frontend_free(TAKE(daemon->frontend));
}

static int on_status(struct daemon *daemon, struct call *call, struct error *err)
{
    frontend_status(daemon->frontend, call->result);
    return 0;
}

const struct part frontend_part = {
    .prepare = prepare,
    .commit = commit,
    .discard = discard,
    .stop = stop,
    .handlers = (const struct handler[]){{"status", on_status}, {0}},
};
