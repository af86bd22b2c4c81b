#include "daemon/ban_mirror.h"

#include "base/log.h"
#include "engine/state.h"
#include "packet/bans.h"

_Static_assert((int)MAX_BANS <= MAX_KERNEL_BANS, "the kernel has room for every ban");

/* Bans end in batches; one sifting serves them all. */
#define SIFT_DELAY SECOND

struct ban_mirror {
    struct engine *engine;
    const struct kept *kept;
    struct ban_listener listener;
    struct event *sift;
    size_t marked, ended; /* bans in the sieve, and how many of those are gone */
    struct log_gate complaints;
};

struct ban_list {
    struct kernel_ban *bans;
    size_t count;
};

static void collect(void *context, const struct ban *ban, nanos left)
{
    struct ban_list *list = context;

    APPEND(list->bans, list->count)->prefix = ban->prefix;
}

static void sift(evutil_socket_t fd, short what, void *argument)
{
    struct ban_mirror *mirror = argument;
    struct ban_list live = {0};

    bans_tell(&mirror->engine->bans, &(struct ban_listener){.changed = collect, .context = &live},
              engine_now(mirror->engine));
    kernel_bans_sift(mirror->kept, live.bans, live.count);
    mirror->marked = live.count;
    mirror->ended = 0;
    free(live.bans);
}

/* Sifting when a quarter of the marks are stale costs each ban a few steps, however many there are.
 */
static void on_change(void *context, const struct ban *ban, nanos left)
{
    struct ban_mirror *mirror = context;
    struct timeval delay = timeval_of(SIFT_DELAY);
    struct error err;

    if (!left) {
        kernel_ban_remove(mirror->kept, ban->prefix);
        if (++mirror->ended * 4 >= mirror->marked && !evtimer_pending(mirror->sift, NULL))
            event_add(mirror->sift, &delay);
        return;
    }

    struct kernel_ban copy = {ban->prefix, left == NEVER ? BAN_FOREVER : clock_boot() + left};
    mirror->marked++;
    if (kernel_ban_set(mirror->kept, copy, &err) &&
        log_gate_pass(&mirror->complaints, clock_monotonic(), MINUTE))
        log_error("%s", err.text);
}

struct ban_mirror *ban_mirror_new(struct event_base *base, struct engine *engine,
                                  const struct kept *kept)
{
    struct ban_mirror *mirror = xcalloc(1, sizeof *mirror);
    nanos now = engine_now(engine);
    size_t count;
    AUTO_FREE struct kernel_ban *found = kernel_bans_list(kept, &count);

    *mirror = (struct ban_mirror){.engine = engine,
                                  .kept = kept,
                                  .listener = {.changed = on_change, .context = mirror},
                                  .sift = must(evtimer_new(base, sift, mirror))};
    for (size_t i = 0; i < count; i++)
        if (!bans_at(&engine->bans, found[i].prefix, now))
            kernel_ban_remove(kept, found[i].prefix);
    bans_tell(&engine->bans, &mirror->listener, now);
    bans_listen(&engine->bans, &mirror->listener);
    sift(-1, 0, mirror);
    return mirror;
}

void ban_mirror_move(struct ban_mirror *mirror, const struct kept *kept)
{
    mirror->kept = kept;
}

void ban_mirror_free(struct ban_mirror *mirror)
{
    bans_unlisten(&mirror->engine->bans, &mirror->listener);
    event_free(mirror->sift);
    free(mirror);
}
