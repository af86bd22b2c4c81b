#include "daemon/change.h"

#include <sys/queue.h>

#include "base/log.h"

struct change {
    struct daemon *daemon;
    char *path;
    struct call *call;
    struct policy *policy;
    void *staged[PART_COUNT];
    size_t prepared;
    int code;
    struct error err;
    STAILQ_ENTRY(change) link;
};

/* The first is under way. */
static STAILQ_HEAD(, change) changes = STAILQ_HEAD_INITIALIZER(changes);

static int prepare_parts(struct change *change, struct error *err)
{
    TRY(policy_load(change->path, &change->policy, err));
    for (; change->prepared < PART_COUNT; change->prepared++) {
        const struct part *part = parts[change->prepared];

        if (part->prepare)
            TRY(part->prepare(change->daemon, change->policy, &change->staged[change->prepared],
                              err));
    }
    return 0;
}

static void prepare(void *argument)
{
    struct change *change = argument;

    change->code = prepare_parts(change, &change->err);
}

/* Freeing a million customers takes too long for the loop. */
static void release(void *policy)
{
    policy_release(policy);
}

static void conclude(struct change *change)
{
    struct daemon *daemon = change->daemon;

    for (size_t i = 0; i < change->prepared; i++) {
        if (change->code == 0 && parts[i]->commit)
            parts[i]->commit(daemon, change->policy, change->staged[i]);
        if (change->code < 0 && parts[i]->discard)
            parts[i]->discard(daemon, change->staged[i]);
    }
    if (change->code == 0)
        change->policy = EXCHANGE(daemon->policy, change->policy);
    if (change->policy)
        worker_submit(daemon->worker, release, NULL, change->policy);
}

static void finish(void *argument)
{
    AUTO_FREE struct change *change = argument;
    AUTO_FREE char *path = change->path;

    conclude(change);
    if (change->code < 0)
        log_error("reload refused, the old policy stays: %s", change->err.text);
    else
        log_info("reloaded %s", path);
    if (change->call) {
        json_object_set_new(change->call->result, "policy", json_of_bytes(path, strlen(path)));
        call_release(change->call, change->code, &change->err);
    }
    STAILQ_REMOVE_HEAD(&changes, link);
    if (!STAILQ_EMPTY(&changes))
        worker_submit(change->daemon->worker, prepare, finish, STAILQ_FIRST(&changes));
}

void change_begin(struct daemon *daemon, const char *path, struct call *call)
{
    struct change *change = xcalloc(1, sizeof *change);

    *change = (struct change){.daemon = daemon, .path = xstrdup(path), .call = call};
    if (STAILQ_EMPTY(&changes))
        worker_submit(daemon->worker, prepare, finish, change);
    STAILQ_INSERT_TAIL(&changes, change, link);
}

int change_first(struct daemon *daemon, const char *path, struct error *err)
{
    struct change change = {.daemon = daemon, .path = (char *)path};

    prepare(&change);
    conclude(&change);
    *err = change.err;
    return change.code;
}
