#include "base/log.h"
#include "daemon/part.h"
#include "engine/keeper.h"
#include "engine/status.h"

struct started {
    struct engine *engine;
    struct keeper *keeper;
};

static struct keeper *keeper;

/* Only the first policy needs preparing, and that is before the loop runs. */
static int prepare(const struct daemon *daemon, struct policy *next, void **staged,
                   struct error *err)
{
    if (daemon->engine)
        return 0;

    CLEANUP(engine_free_cleanup) struct engine *engine = engine_new(next);
    AUTO_FREE struct started *started = xcalloc(1, sizeof *started);

    TRY(keeper_open(engine, daemon->paths->state_dir, daemon->base, &started->keeper, err));
    started->engine = TAKE(engine);
    *staged = TAKE(started);
    return 0;
}

static void commit(struct daemon *daemon, struct policy *next, void *staged)
{
    AUTO_FREE struct started *started = staged;

    if (started) {
        daemon->engine = started->engine;
        keeper = started->keeper;
    } else {
        engine_use_policy(daemon->engine, next, engine_now(daemon->engine));
    }

    size_t ignored = tier_changes_ignored(&daemon->engine->tier_changes);
    if (ignored > 0)
        log_warning("%zu of the changes in `rateweir tier list` are ignored: this policy lacks "
                    "their tier",
                    ignored);
}

static void discard(struct daemon *daemon, void *staged)
{
    AUTO_FREE struct started *started = staged;

    if (started) {
        keeper_close(started->keeper);
        engine_free(started->engine);
    }
}

static void stop(struct daemon *daemon, bool interrupted)
{
    keeper_close(TAKE(keeper));
    engine_free(TAKE(daemon->engine));
}

static int on_status(struct daemon *daemon, struct call *call, struct error *err)
{
    engine_status(daemon->engine, call->result);
    json_object_set_new(json_object_get(call->result, "store"), "problems",
                        keeper_problems(keeper));
    return 0;
}

static const struct handler handlers[] = {{"status", on_status}, {0}};

const struct part engine_part = {prepare, commit, discard, stop, handlers};
