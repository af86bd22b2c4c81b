#include "daemon/ban_mirror.h"

#include <sys/param.h>

#include "base/log.h"
#include "base/timer.h"
#include "engine/engine.h"
#include "engine/manage.h"
#include "packet/bans.h"

_Static_assert((int)MAX_BANS <= MAX_KERNEL_BANS, "the kernel has room for every ban");

/* Bans end in batches; one rebuild of the Bloom filter serves them all. */
#define REBUILD_DELAY SECOND

/* Copying this many takes about a millisecond. */
enum { SLICE = 500 };

struct ban_mirror {
    struct engine *engine;
    const struct filter_maps *maps;
    struct ban_listener listener;
    struct event *rebuild, *copy;
    uint32_t uncopied;    /* the engine's slots below this may not be in the kernel yet */
    size_t marked, ended; /* bans in the Bloom filter, and how many of those are gone */
    struct log_throttle complaints;
};

struct ban_list {
    struct kernel_ban *bans;
    size_t count;
};

static void collect(void *context, struct prefix prefix, nanos left)
{
    struct ban_list *list = context;

    APPEND(list->bans, list->count)->prefix = prefix;
}

static void rebuild_bloom(evutil_socket_t fd, short what, void *argument)
{
    struct ban_mirror *mirror = argument;
    struct ban_list live = {0};

    bans_replay(engine_bans(mirror->engine),
                &(struct ban_listener){.prefix_changed = collect, .context = &live},
                engine_now(mirror->engine));
    kernel_bans_rebuild_bloom(mirror->maps, live.bans, live.count);
    mirror->marked = live.count;
    mirror->ended = 0;
    free(live.bans);
}

/* Rebuilding when a quarter of the marks are stale costs each ban a few steps, however many there
 * are. */
static void on_change(void *context, struct prefix prefix, nanos left)
{
    struct ban_mirror *mirror = context;
    struct error err;

    kernel_bans_expect(mirror->maps, engine_bans(mirror->engine)->map.count);
    if (!left) {
        kernel_ban_remove(mirror->maps, prefix, clock_boot());
        if (++mirror->ended * 4 >= mirror->marked && !evtimer_pending(mirror->rebuild, NULL))
            timer_start(mirror->rebuild, REBUILD_DELAY);
        return;
    }

    struct kernel_ban copy = {prefix, left == NEVER ? BAN_FOREVER : clock_boot() + left};
    mirror->marked++;
    if (kernel_ban_set(mirror->maps, copy, &err) &&
        log_throttle_pass(&mirror->complaints, clock_monotonic(), MINUTE))
        log_error("%s", err.text);
}

/* Counts down, since a removal moves the last ban into the hole. */
static void copy_some(struct ban_mirror *mirror, uint32_t most)
{
    const struct map *bans = &engine_bans(mirror->engine)->map;
    nanos now = engine_now(mirror->engine);

    for (mirror->uncopied = MIN(mirror->uncopied, bans->count); mirror->uncopied && most--;) {
        const struct banned_prefix *entry = map_at(bans, --mirror->uncopied);
        nanos left = bans_filter_for(engine_bans(mirror->engine), entry->longest->prefix, now);

        if (left)
            on_change(mirror, entry->longest->prefix, left);
    }
    if (mirror->uncopied)
        timer_start(mirror->copy, 0);
}

static void copy_slice(evutil_socket_t fd, short what, void *mirror)
{
    copy_some(mirror, SLICE);
}

/* The kernel may have more than the engine, if a daemon died before a ban had been saved. */
static void remove_strays(struct ban_mirror *mirror)
{
    nanos now = engine_now(mirror->engine);
    size_t count;
    AUTO_FREE struct kernel_ban *found = kernel_bans_list(mirror->maps, &count);

    for (size_t i = 0; i < count; i++)
        if (!bans_filter_for(engine_bans(mirror->engine), found[i].prefix, now))
            kernel_ban_remove(mirror->maps, found[i].prefix, clock_boot());
}

struct ban_mirror *ban_mirror_new(struct event_base *base, struct engine *engine,
                                  const struct filter_maps *maps, bool at_once)
{
    struct ban_mirror *mirror = xcalloc(1, sizeof *mirror);

    *mirror = (struct ban_mirror){.engine = engine,
                                  .maps = maps,
                                  .listener = {.prefix_changed = on_change, .context = mirror},
                                  .rebuild = must(evtimer_new(base, rebuild_bloom, mirror)),
                                  .copy = must(evtimer_new(base, copy_slice, mirror)),
                                  .uncopied = engine_bans(engine)->map.count};
    remove_strays(mirror);
    copy_some(mirror, at_once ? UINT32_MAX : SLICE);
    bans_listen(engine_bans(engine), &mirror->listener);
    if (maps->adopted)
        rebuild_bloom(-1, 0, mirror);
    return mirror;
}

void ban_mirror_move(struct ban_mirror *mirror, const struct filter_maps *maps)
{
    mirror->maps = maps;
}

void ban_mirror_free(struct ban_mirror *mirror)
{
    bans_unlisten(engine_bans(mirror->engine), &mirror->listener);
    event_free(mirror->rebuild);
    event_free(mirror->copy);
    free(mirror);
}
