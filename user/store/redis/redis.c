#include "store/redis/redis.h"

#include "base/memory.h"
#include "base/timer.h"
#include "store/records.h"
#include "store/redis/backlog_file.h"
#include "store/redis/discovery.h"

#define TICK (100 * MILLISECOND)

enum {
    SWEEP_EFFORT = 4096,
    /* The backlog may take this fraction of memory.requests, on top of it. */
    BACKLOG_SHARE = 4,
};

static int transact(struct store *store, struct transaction *transaction)
{
    struct redis_store *redis = (struct redis_store *)store;

    for (struct charge *charge = transaction->charges;
         charge < transaction->charges + transaction->count; charge++) {
        charge->id = id_with_hash_tag(charge->id, charge->key);
        if (charge->has_ticket)
            ticket_keys_refresh(&redis->settlements.keys, charge->id, transaction->moment.now);
    }
    return pending_transact(&redis->pending, transaction);
}

static int settle(struct store *store, struct settlement *settlement)
{
    for (struct adjustment *adjustment = settlement->adjustments;
         adjustment < settlement->adjustments + settlement->count; adjustment++)
        adjustment->id = id_with_hash_tag(adjustment->id, adjustment->key);
    return settlements_submit(&((struct redis_store *)store)->settlements, settlement);
}

static struct claim open_claim(struct store *store, uint64_t id, nanos lifetime, nanos now)
{
    return settlements_open_claim(&((struct redis_store *)store)->settlements, id, lifetime);
}

static uint64_t sign(struct store *store, uint64_t id, struct text bytes)
{
    return ticket_keys_sign(&((struct redis_store *)store)->settlements.keys, id, bytes);
}

static void forget_unsent(struct redis_store *redis, uint64_t id)
{
    entries_forget(&redis->backlog.usage, id);
    cache_forget_refunds(&redis->cache, id);
}

static void forget(struct store *store, uint64_t id, uint64_t key)
{
    struct redis_store *redis = (struct redis_store *)store;

    timeline_read(redis->cache.timeline);
    forget_unsent(redis, id_with_hash_tag(id, key));
    resets_make(&redis->resets, id_with_hash_tag(id, key));
}

void redis_store_note_reset(struct redis_store *redis, struct reset reset)
{
    if (resets_note(&redis->resets, reset))
        forget_unsent(redis, reset.item.id);
}

void redis_store_adopt(struct redis_store *redis, uint64_t id, bool is_uncounted)
{
    backlog_adopt(&redis->backlog, id, is_uncounted);
}

void redis_store_use_backlog(struct redis_store *redis, const char *directory)
{
    redis->backlog_directory = xstrdup(directory);
    timeline_read(redis->cache.timeline);
    backlog_files_read(directory, redis->store.seed, &redis->settlements);
}

static struct text seed_of(const struct redis_store *redis)
{
    return (struct text){(const char *)redis->store.seed, STORE_SEED_BYTES};
}

void redis_store_export_backlog(const struct redis_store *redis, struct ipc_message *message)
{
    struct records records = {0};

    MAP_FOREACH (const struct entry *, entry, &redis->backlog.usage.map)
        records_add(&records, &redis->backlog.usage, entry);
    json_object_set_new(message->fields, "fleet", message_add_bytes(message, seed_of(redis)));
    json_object_set_new(message->fields, "backlog",
                        message_add_bytes(message, (struct text){records.bytes, records.length}));
    free(records.bytes);
    settlements_export(&redis->settlements, message);
}

void redis_store_drop_backlog(struct redis_store *redis)
{
    struct entries *usage = &redis->backlog.usage;

    free(TAKE(redis->backlog_directory));
    settlements_drop_unsent(&redis->settlements);
    while (usage->map.count > 0)
        entries_remove(usage, map_at(&usage->map, usage->map.count - 1));
}

void redis_store_import_backlog(struct redis_store *redis, const struct ipc_message *message)
{
    struct error err;

    if (!text_equal(message_bytes_at(message, message->fields, "fleet"), seed_of(redis)))
        return;
    settlements_import(&redis->settlements, message);
    if (records_load(message_bytes_at(message, message->fields, "backlog"), &redis->backlog.usage,
                     cache_moment(&redis->cache), &err) < 0)
        log_warning("cannot use the old daemon's backlog: %s", err.text);
}

static struct words unlogged(uint64_t count, uint64_t *logged)
{
    return count_words(count - EXCHANGE(*logged, count));
}

static void log_health(struct redis_store *redis)
{
    static const char *const meanwhile[ON_ERROR_COUNT] = {
        [ON_ERROR_LOCAL] = "deciding from the last usage seen",
        [ON_ERROR_ALLOW] = "allowing requests",
        [ON_ERROR_DENY] = "denying requests",
    };
    const char *problem = servers_problem(&redis->servers);
    uint64_t fallbacks = redis->pending.fallbacks, damaged = redis->pending.damaged;
    nanos now = clock_monotonic();

    if (problem && !redis->degraded_since) {
        redis->degraded_since = now;
        redis->outages++;
        log_warning("store degraded, %s: %s", meanwhile[redis->credentials->policy->on_error],
                    problem);
    } else if (!problem && redis->degraded_since) {
        log_info("store recovered after %.1f s; %s requests were decided without it",
                 seconds_of(now - EXCHANGE(redis->degraded_since, 0)),
                 unlogged(fallbacks, &redis->logged_fallbacks).text);
    } else if (!problem && fallbacks > redis->logged_fallbacks &&
               log_throttle_pass(&redis->fallback_throttle, now, MINUTE)) {
        log_warning("%s requests were decided without the store, which had no answer in time",
                    unlogged(fallbacks, &redis->logged_fallbacks).text);
    }
    if (damaged > redis->logged_damaged && log_throttle_pass(&redis->damage_throttle, now, MINUTE))
        log_warning("%s requests met a damaged key in the store; `rateweir reset` drops a client's",
                    unlogged(damaged, &redis->logged_damaged).text);
}

static json_t *servers_json(const struct servers *servers)
{
    static const char *const states[] = {
        [SERVER_NEW] = "connecting", [SERVER_UP] = "up", [SERVER_DOWN] = "down"};
    json_t *list = json_array();
    const struct server *server;

    LIST_FOREACH (server, &servers->all, next)
        if (server->slot_count > 0)
            json_array_append_new(list, json_pack("{ssss}", "address",
                                                  server_address_words(&server->address).text,
                                                  "state", states[server->state]));
    return list;
}

static const char *deployment_of(const struct servers *servers)
{
    if (servers_policy(servers)->sentinel)
        return "sentinel";
    return servers->is_cluster ? "cluster" : servers_are_one(servers) ? "standalone" : NULL;
}

void redis_store_status(const struct redis_store *redis, json_t *store)
{
    const struct backlog *backlog = &redis->backlog;
    const char *problem = servers_problem(&redis->servers);

    json_object_update_new(
        store, json_pack("{ss ss? so sb so ss}", "kind", "redis", "deployment",
                         deployment_of(&redis->servers), "servers", servers_json(&redis->servers),
                         "degraded", problem != NULL, "cause",
                         problem ? json_of_bytes(problem, strlen(problem)) : json_null(),
                         "on_error", on_error_names[redis->credentials->policy->on_error]));
    json_set_count(store, "asked", redis->pending.answered);
    json_set_count(store, "known_denials", redis->pending.denials.hits);
    json_set_count(store, "fallbacks", redis->pending.fallbacks);
    json_set_count(store, "calls", redis->batcher.calls);
    json_set_count(store, "errors", redis->batcher.failed_calls);
    json_set_count(store, "outages", redis->outages);
    json_set_count(store, "damaged", redis->pending.damaged);
    json_set_count(store, "owed_keys",
                   backlog->usage.map.count + backlog->refund_count + backlog->in_flight +
                       redis->resets.unsent.count + redis->resets.in_flight +
                       recovery_count(&redis->recovery) + redis->settlements.unsent_count);
    json_set_count(store, "owed_bytes", entries_bytes(&backlog->usage));
    json_set_count(store, "owed_dropped", backlog->usage.evictions + redis->settlements.dropped);
}

static void on_loss(void *context)
{
    struct redis_store *redis = context;

    recovery_mark_all(&redis->recovery);
    ticket_keys_mark_lost(&redis->settlements.keys);
}

static void on_tick(evutil_socket_t fd, short what, void *context)
{
    struct redis_store *redis = context;

    timeline_read(redis->cache.timeline);
    denials_sweep(&redis->pending.denials, SWEEP_EFFORT);
    entries_sweep(&redis->backlog.usage, cache_moment(&redis->cache), SWEEP_EFFORT);
    resets_sweep(&redis->resets);
    backlog_sweep(&redis->backlog);
    settlements_sweep(&redis->settlements);
    recovery_sweep(&redis->recovery);
    batcher_tick(&redis->batcher);
    log_health(redis);
}

static void take_settings(struct redis_store *redis, struct credentials *credentials)
{
    redis->servers.setup.credentials = redis->credentials = credentials;
    redis->backlog.usage.budget = redis->cache.memory->entries.budget / BACKLOG_SHARE;
}

struct redis_store *redis_store_open(struct event_base *base, struct worker *resolver,
                                     struct credentials *credentials, struct memory_store *cache,
                                     struct timeline *timeline)
{
    struct redis_store *redis = xcalloc(1, sizeof *redis);

    redis->store = (struct store){transact, settle, open_claim, sign, .forget = forget};
    memcpy(redis->store.seed, credentials->seed, sizeof credentials->seed);
    redis->cache =
        (struct cache){cache, timeline, timeline->moment.skew, MAP_OF(struct early_refunds)};
    servers_init(&redis->servers, (struct link_setup){base, resolver, credentials}, on_loss, redis);
    batcher_init(&redis->batcher, &redis->servers);
    resets_init(&redis->resets, &redis->cache, &redis->batcher);
    recovery_init(&redis->recovery, &redis->resets, &redis->backlog.usage);
    backlog_init(&redis->backlog, &redis->resets, &redis->recovery);
    pending_init(&redis->pending, &redis->backlog);
    settlements_init(&redis->settlements, &redis->backlog);
    take_settings(redis, credentials);
    redis->discovery = discovery_open(&redis->servers);
    redis->tick = must(event_new(base, -1, EV_PERSIST, on_tick, redis));
    timer_start(redis->tick, TICK);
    return redis;
}

bool redis_store_renew(struct redis_store *redis, struct credentials *credentials)
{
    if (!store_policy_same_place(redis->credentials->policy, credentials->policy) ||
        memcmp(redis->store.seed, credentials->seed, sizeof credentials->seed) != 0)
        return false;
    credentials_free(redis->credentials);
    take_settings(redis, credentials);
    return true;
}

void redis_store_wind_up(struct redis_store *redis)
{
    pending_drain(&redis->pending);
    settlements_drain(&redis->settlements);
}

void redis_store_close(struct redis_store *redis)
{
    redis_store_wind_up(redis);
    discovery_close(redis->discovery);
    servers_clear(&redis->servers);
    batcher_clear(&redis->batcher);
    if (redis->control.poll)
        control_clear(&redis->control);
    if (redis->backlog_directory)
        backlog_files_write(redis->backlog_directory, redis->store.seed, &redis->settlements);
    free(redis->backlog_directory);
    settlements_clear(&redis->settlements);
    pending_clear(&redis->pending);
    backlog_clear(&redis->backlog);
    recovery_clear(&redis->recovery);
    resets_clear(&redis->resets);
    map_clear(&redis->cache.early_refunds);
    event_free(redis->tick);
    credentials_free(redis->credentials);
    free(redis);
}
