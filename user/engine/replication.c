#include "engine/replication.h"

#include <inttypes.h>
#include <sys/param.h>

#include "engine/internal.h"
#include "engine/replica_changes.h"

/* A change that the engine could not take. */
struct refusal {
    struct map_item item;
    nanos until;
};

struct replication {
    struct engine *engine;
    struct redis_store *redis;
    struct replica *replica;
    struct map unseen; /* the ids of changes that Redis has not been seen to have */
    struct map refusals;
    uint64_t sent[CONTROL_PAGE]; /* the ids of the changes in the call that is in flight */
    size_t sent_count;
    struct log_throttle refusal_throttle;
};

/* A reset's value is its epoch, in microseconds. */
static void on_reset(void *context, struct reset reset)
{
    struct replication *replication = context;
    struct words name = words_printf("reset %016" PRIx64, reset.item.id);
    struct words epoch = words_printf("%" PRId64, reset.epoch / MICROSECOND);

    replica_record(replication->replica,
                   (struct change){.name = name.text,
                                   .value = epoch.text,
                                   .until = reset.until,
                                   .made_at = engine_now(replication->engine)});
}

/* Returns whether the change is a reset. One by 0.1.0 has no epoch. */
static bool take_reset(struct replication *replication, const struct change *change)
{
    const char *id = string_after(change->name, "reset ");

    if (!id)
        return false;

    nanos epoch = MIN(MAX(strtoll(change->value, NULL, 10), 0), LATEST_STAMP) * MICROSECOND;
    if (change->until > replication->engine->timeline.moment.now)
        redis_store_note_reset(
            replication->redis,
            (struct reset){{.id = strtoull(id, NULL, 16)}, epoch, change->until});
    return true;
}

static void drop_id(struct map *map, uint64_t id)
{
    struct map_item *item = map_find(map, id);

    if (item)
        map_remove(map, item);
}

static void apply(struct replication *replication, const struct change *change)
{
    struct refusal refusal = {change->item, change->until};
    AUTO_FREE char *name = xstrdup(change->name);
    nanos now = replication->engine->timeline.moment.now;
    struct error err;

    drop_id(&replication->refusals, refusal.item.id);
    if (!take_reset(replication, change) &&
        replica_apply(replication->replica, replication->engine, change,
                      replication->redis->control.redis_lead, &err) < 0) {
        ((struct refusal *)map_add(&replication->refusals, refusal.item.id))->until = refusal.until;
        if (log_throttle_pass(&replication->refusal_throttle, now, MINUTE))
            log_warning("cannot follow the fleet's \"%.200s\": %s", name, err.text);
    }
}

static void take_change(struct replication *replication, const struct control_change *given)
{
    struct replica *replica = replication->replica;
    AUTO_FREE char *name = replica_change_name(given->name, given->value);
    struct change change = {.name = name,
                            .value = given->value,
                            .until = given->until,
                            .kept_until = given->kept_until,
                            .stamp = given->stamp};
    struct change *known = replica_find(replica, name);

    if (known && change_stamp(known, replication->redis->control.redis_lead) > change.stamp)
        return;

    bool is_new = !known || known->stamp < change.stamp ||
                  strcmp(known->value, change.value) != 0 || !known->until != !change.until;
    if (is_new)
        known = replica_put(replica, &change);
    replica_dequeue(replica, known->item.id);
    drop_id(&replication->unseen, known->item.id);
    apply(replication, known);
}

/* Once Redis has been read from the start, it is sent whatever did not come up, or came up older.
 */
static void start_over(struct replication *replication)
{
    MAP_FOREACH (const struct change *, change, &replication->replica->changes)
        map_obtain(&replication->unseen, change->item.id);
    recovery_mark_all(&replication->redis->recovery);
}

static bool has_unsent(const struct replication *replication)
{
    return replication->replica->unsent.count > 0 || replication->unseen.count > 0;
}

bool replication_is_current(const struct replication *replication)
{
    MAP_FOREACH (const struct refusal *, refusal, &replication->refusals)
        if (refusal->until > replication->engine->timeline.moment.now)
            return false;
    return replication->redis->control.is_caught_up && !has_unsent(replication);
}

bool replication_is_hindered(const struct replication *replication)
{
    return servers_problem(&replication->redis->servers);
}

static void note_arrival(struct replication *replication, uint64_t id)
{
    const struct map_item *unsent = map_find(&replication->replica->unsent, id);

    drop_id(&replication->unseen, id);
    if (unsent && unsent->tag)
        replica_dequeue(replication->replica, id);
}

/* A change that is in doubt is sent again: to make it twice does no harm. */
static bool on_done(void *context, const struct control_page *page)
{
    struct replication *replication = context;

    for (size_t i = 0; page && i < replication->sent_count; i++)
        note_arrival(replication, replication->sent[i]);
    replication->sent_count = 0;
    /* It was emptied, has gone back to a snapshot, or a replica that was behind has taken over. */
    if (page && page->is_lost) {
        log_warning("the store has lost changes of bans or tiers; this machine is putting back "
                    "those that it knows");
        start_over(replication);
    }
    replication->replica->is_applying = true;
    for (size_t i = 0; page && i < page->count; i++)
        take_change(replication, &page->changes[i]);
    replication->replica->is_applying = false;
    return has_unsent(replication);
}

/* Tags the ids that it takes. */
static void add_changes(struct replication *replication, struct map *ids)
{
    struct control *control = &replication->redis->control;

    for (uint32_t slot = ids->count; slot-- > 0 && replication->sent_count < CONTROL_PAGE;) {
        struct map_item *item = map_at(ids, slot);
        struct change *change = map_find(&replication->replica->changes, item->id);

        item->tag = true;
        replication->sent[replication->sent_count++] = item->id;
        if (change)
            control_add(control, (struct control_change){
                                     change->name, change->value, change->until, change->kept_until,
                                     change_stamp(change, control->redis_lead)});
    }
}

static void fill(void *context)
{
    struct replication *replication = context;

    if (replication->redis->control.knows_lead)
        add_changes(replication, &replication->replica->unsent);
    if (replication->redis->control.has_read_all)
        add_changes(replication, &replication->unseen);
}

struct replication *replication_open(struct engine *engine, struct redis_store *redis)
{
    struct replication *replication = xcalloc(1, sizeof *replication);

    *replication = (struct replication){.engine = engine,
                                        .redis = redis,
                                        .replica = &engine->replica,
                                        .unseen = MAP_OF(struct map_item),
                                        .refusals = MAP_OF(struct refusal)};
    replica_adopt(replication->replica, engine, engine_now(engine));
    MAP_FOREACH (const struct change *, change, &replication->replica->changes)
        take_reset(replication, change);
    start_over(replication); /* Redis may have lost anything while this daemon was away */
    control_start(&redis->control, &redis->servers, &engine->timeline,
                  (struct control_owner){fill, on_done, replication});
    replication->replica->queued = control_wake;
    replication->replica->context = &redis->control;
    redis->resets.announce = on_reset;
    redis->resets.context = replication;
    return replication;
}

void replication_close(struct replication *replication)
{
    redis_store_close(replication->redis);
    replication->replica->queued = NULL;
    map_clear(&replication->unseen);
    map_clear(&replication->refusals);
    free(replication);
}
