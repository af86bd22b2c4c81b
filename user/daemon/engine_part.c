/* Runs the engine: its policy, its store, and its periodic work. */
#include "daemon/api_calls.h"
#include "daemon/engine_commands.h"
#include "daemon/takeover.h"
#include "engine/replica_changes.h"
#include "engine/replication.h"
#include "engine/status.h"
#include "serve/http/api.h"
#include "store/redis/meter_sync.h"

#define TICK (50 * MILLISECOND)
/* With the time that saving takes, this keeps what a crash loses well within 5 s. */
#define SAVE_INTERVAL SECOND
/* For a daemon that stops to give Redis the last of its usage for invoices. */
#define LINGER (2 * SECOND)

struct staged {
    struct engine_services *services; /* with the first policy, before the loop runs */
    struct credentials *credentials;  /* if the policy has a store */
};

static bool is_metering(const struct engine_services *services)
{
    return engine_policy(services->engine)->requests.meter_count > 0 ||
           services->meter->unsaved.map.count > 0;
}

static void on_tick(evutil_socket_t fd, short what, void *context)
{
    struct engine_services *services = context;
    nanos now = engine_now(services->engine);

    engine_sweep(services->engine, now);
    engine_log_evictions(&services->log, now);
    services->has_joined |= !services->redis || services->redis->control.is_caught_up ||
                            services->redis->degraded_since;
    if (now >= services->next_save) {
        services->next_save = now + SAVE_INTERVAL;
        persistence_save(services->persistence);
        if (is_metering(services))
            meter_save(services->meter);
        engine_log_more_bans(&services->log, now);
    }
}

static void leave_fleet(struct engine_services *services)
{
    services->redis = NULL;
    meter_sync_stop(services->meter_sync);
    replication_close(TAKE(services->replication));
    meter_sync_free(TAKE(services->meter_sync));
}

static void services_close(struct engine_services *services)
{
    if (services->replication)
        leave_fleet(services);
    if (services->meter)
        meter_close(services->meter);
    if (services->resolver)
        worker_free(services->resolver);
    if (services->tick)
        event_free(services->tick);
    if (services->persistence)
        persistence_close(services->persistence);
    engine_free(services->engine);
    free(services);
}

static void staged_free(struct staged *staged)
{
    if (staged->services)
        services_close(staged->services);
    if (staged->credentials)
        credentials_free(staged->credentials);
    free(staged);
}

DEFINE_CLEANUP(struct staged *, staged_free)

static void use_trial(struct engine *engine, const struct rollout *rollout)
{
    nanos ends = rollout->trial_ends ? engine_now(engine) + rollout->trial_ends - clock_boot() : 0;

    engine_use_trial(engine, ends, rollout->rollback);
}

static int services_open(struct engine_services *services, const struct daemon *daemon,
                         struct policy *policy, struct error *err)
{
    struct engine *engine = services->engine = engine_new(policy);

    if (daemon->takeover && takeover_seed(daemon->takeover).length == STORE_SEED_BYTES)
        memcpy(engine_memory(engine)->store.seed, takeover_seed(daemon->takeover).data,
               STORE_SEED_BYTES);
    engine_use_worker(engine, daemon->worker);
    use_trial(engine, &daemon->rollout);
    TRY(worker_new(daemon->base, &services->resolver, err));
    TRY(persistence_open(engine, daemon->paths->state_dir, daemon->base, &services->persistence,
                         err));
    TRY(meter_open(daemon->paths->state_dir, daemon->base, &services->meter, err));
    engine_use_meter(engine, services->meter);
    replica_follow_bans(engine);
    engine_log_start(&services->log, engine);
    services->tick = daemon_every(daemon, TICK, on_tick, services);

    /* Only now are the saved bans known. */
    struct guard guard = daemon->rollout.guard;
    guard_note_bans(&guard, engine);
    return guard_check_policy(&guard, policy, err);
}

static int prepare(const struct daemon *daemon, struct policy *next, void **out, struct error *err)
{
    CLEANUP(staged_free_cleanup) struct staged *staged = xcalloc(1, sizeof *staged);

    if (next->store.server_count > 0)
        TRY(credentials_load(&next->store, &staged->credentials, err));
    if (!daemon->engine) {
        staged->services = xcalloc(1, sizeof *staged->services);
        TRY(services_open(staged->services, daemon, next, err));
    }
    *out = TAKE(staged);
    return 0;
}

static void use_store(struct daemon *daemon, struct credentials *credentials)
{
    struct engine_services *services = daemon->services;
    struct engine *engine = daemon->engine;

    if (services->redis && credentials && redis_store_renew(services->redis, credentials))
        return;
    if (services->redis)
        leave_fleet(services);
    engine_use_store(engine, NULL);
    if (credentials) {
        services->redis = redis_store_open(daemon->base, services->resolver, credentials,
                                           engine_memory(engine), engine_timeline(engine));
        redis_store_use_backlog(services->redis, daemon->paths->state_dir);
        engine_use_store(engine, &services->redis->store);
        services->replication = replication_open(engine, services->redis);
        services->meter_sync = meter_sync_open(services->meter, &services->redis->servers);
    }
    persistence_note_store(services->persistence);
}

static void commit(struct daemon *daemon, struct policy *next, void *context)
{
    AUTO_FREE struct staged *staged = context;

    if (staged->services) {
        daemon->services = staged->services;
        daemon->engine = staged->services->engine;
        api_calls_start(daemon);
    } else {
        engine_use_policy(daemon->engine, next, engine_now(daemon->engine));
    }
    daemon->services->meter->budget = next->requests.memory;
    use_trial(daemon->engine, &daemon->rollout);
    use_store(daemon, staged->credentials);
    /* A fleet's bans are not this machine's to lift. */
    if (daemon->rollout.is_confirmed && !daemon->services->replication)
        bans_lift_suspended(engine_bans(daemon->engine), engine_now(daemon->engine));

    size_t ignored = tier_changes_ignored(engine_tier_changes(daemon->engine));
    if (ignored > 0)
        log_warning("this policy lacks the tier of %zu in `rateweir tier list`; they get the "
                    "policy's own",
                    ignored);
}

static void discard(struct daemon *daemon, void *staged)
{
    staged_free(staged);
}

/* A machine that leaves for good would take it along. */
static void linger(struct daemon *daemon)
{
    struct engine_services *services = daemon->services;
    nanos deadline = clock_monotonic() + LINGER;

    while (services->redis && is_metering(services) && !services->redis->degraded_since &&
           !services->meter->is_released && clock_monotonic() < deadline) {
        meter_drain(services->meter);
        if (services->meter->unsaved.map.count > 0)
            meter_save(services->meter);
        meter_drain(services->meter);
        if (meter_sync_is_current(services->meter_sync))
            break;
        event_base_loop(daemon->base, EVLOOP_ONCE);
    }
}

static void drain(struct daemon *daemon)
{
    if (daemon->services->replication)
        redis_store_wind_up(daemon->services->redis);
}

static void stop(struct daemon *daemon, bool interrupted)
{
    daemon->engine = NULL;
    services_close(TAKE(daemon->services));
}

struct text daemon_seed(const struct daemon *daemon)
{
    return (struct text){(const char *)engine_memory(daemon->engine)->store.seed, STORE_SEED_BYTES};
}

static bool suspend(struct daemon *daemon)
{
    return meter_release(daemon->services->meter) &&
           persistence_release(daemon->services->persistence);
}

static void resume(struct daemon *daemon)
{
    meter_reclaim(daemon->services->meter);
    persistence_reclaim(daemon->services->persistence);
}

static void save(struct daemon *daemon, struct ipc_message *message)
{
    persistence_export(daemon->services->persistence, message);
    if (daemon->services->redis)
        redis_store_export_backlog(daemon->services->redis, message);
}

static void restore(struct daemon *daemon, const struct ipc_message *message)
{
    if (!text_equal(takeover_seed(daemon->takeover), daemon_seed(daemon))) {
        log_warning("the old daemon had another state directory, so its usage is not taken over");
        return;
    }
    persistence_import(daemon->services->persistence, message);
    if (daemon->services->redis)
        redis_store_import_backlog(daemon->services->redis, message);
}

static void retire(struct daemon *daemon)
{
    meter_save(daemon->services->meter);
    if (daemon->services->redis)
        redis_store_drop_backlog(daemon->services->redis);
}

static int on_status(struct daemon *daemon, struct call *call, struct error *err)
{
    struct engine_services *services = daemon->services;

    engine_status(daemon->engine, call->result);
    api_status(call->result);

    json_t *store = json_object_get(call->result, "store");
    persistence_status(services->persistence, store);
    if (is_metering(services))
        meter_status(services->meter, call->result, json_object_get(store, "problems"));
    if (services->replication) {
        redis_store_status(services->redis, store);
        json_set_flag(store, "in_step", replication_is_current(services->replication));
        json_set_flag(store, "joining", !services->has_joined);
        json_set_count(store, "unshared", engine_replica(daemon->engine)->unsent.count);
    }
    return 0;
}

static const struct handler handlers[] = {
    {"status", on_status},
    {"confirm", command_confirm},
    {"ban", command_ban},
    {"unban", command_unban},
    {"ban-get", command_ban_get},
    {"bans", command_bans},
    {"tier-set", command_tier_set},
    {"tier-unset", command_tier_unset},
    {"tier-list", command_tier_list},
    {"customer-get", command_customer_get},
    {"customer-put", command_customer_put},
    {"customer-patch", command_customer_put},
    {"customer-set", command_customer_put},
    {"customer-delete", command_customer_delete},
    {"customer-list", command_customer_list},
    {"credit", command_credit},
    {"usage", command_usage},
    {"explain", command_explain},
    {"reset", command_reset},
    {"follow", command_follow},
    {0},
};

const struct part engine_part = {.prepare = prepare,
                                 .commit = commit,
                                 .discard = discard,
                                 .linger = linger,
                                 .drain = drain,
                                 .stop = stop,
                                 .handlers = handlers,
                                 .suspend = suspend,
                                 .resume = resume,
                                 .save = save,
                                 .restore = restore,
                                 .retire = retire};
