#include "base/log.h"
#include "daemon/engine_commands.h"
#include "engine/status.h"

/* Only the first policy needs preparing, and that is before the loop runs. */
static int prepare(const struct daemon *daemon, struct policy *next, void **staged,
                   struct error *err)
{
    if (daemon->engine)
        return 0;

    CLEANUP(engine_free_cleanup) struct engine *engine = engine_new(next);
    TRY(keeper_open(engine, daemon->paths->state_dir, daemon->base, err));
    *staged = TAKE(engine);
    return 0;
}

static void commit(struct daemon *daemon, struct policy *next, void *staged)
{
    if (staged)
        daemon->engine = staged;
    else
        engine_use_policy(daemon->engine, next, engine_now(daemon->engine));

    size_t ignored = tier_changes_ignored(&daemon->engine->tier_changes);
    if (ignored > 0)
        log_warning("this policy lacks the tier of %zu in `rateweir tier list`; they get the "
                    "policy's own",
                    ignored);
}

static void discard(struct daemon *daemon, void *staged)
{
    struct engine *engine = staged;

    if (engine) {
        keeper_close(engine->keeper);
        engine_free(engine);
    }
}

static void stop(struct daemon *daemon, bool interrupted)
{
    discard(daemon, TAKE(daemon->engine));
}

static int on_status(struct daemon *daemon, struct call *call, struct error *err)
{
    engine_status(daemon->engine, call->result);
    keeper_status(daemon->engine->keeper, json_object_get(call->result, "store"));
    return 0;
}

static const struct handler handlers[] = {
    {"status", on_status},
    {"confirm", command_confirm},
    {"ban", command_ban},
    {"unban", command_unban},
    {"bans", command_bans},
    {"tier-set", command_tier_set},
    {"tier-unset", command_tier_unset},
    {"tier-list", command_tier_list},
    {"explain", command_explain},
    {"reset", command_reset},
    {0},
};

const struct part engine_part = {prepare, commit, discard, stop, handlers};
