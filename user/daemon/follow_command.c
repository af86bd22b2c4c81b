/* The command that decides the requests of a followed log, which have been served already. */
#include "base/hash.h"
#include "daemon/engine_commands.h"
#include "logs/batch.h"
#include "logs/wanted.h"

/* A fleet's store answers later. One peer's requests share a slot, and so stay in order. */
enum { SLOTS = 128 };

struct slot {
    struct log_call *log;
    struct request_batch batch;
    struct decision decision;
    bool is_busy;
};

struct log_call {
    struct daemon *daemon;
    struct call *call;
    struct engine_context *context;
    struct text records; /* those not yet decided */
    struct slot *slots[SLOTS];
    size_t busy;
    struct event *resume;
    uint64_t total, refused, invalid;
};

static void on_decided(struct slot *slot)
{
    slot->log->total++;
    slot->log->refused += !slot->decision.allowed;
}

/* The store may be closing, so the next requests wait for the loop. */
static void on_late_answer(struct request_batch *batch)
{
    struct slot *slot = batch->context;

    on_decided(slot);
    slot->is_busy = false;
    slot->log->busy--;
    event_active(slot->log->resume, 0, 0);
}

static void decide(struct slot *slot, struct record *record, nanos now)
{
    struct log_call *log = slot->log;
    struct error cause;

    record_add_client(record, &engine_policy(log->daemon->engine)->trusted_proxies);
    slot->batch = (struct request_batch){.requests = &record->request,
                                         .count = 1,
                                         .decisions = &slot->decision,
                                         .done = on_late_answer,
                                         .context = slot};

    int progress = engine_decide(log->context, &slot->batch, now, &cause);
    if (progress == 0)
        on_decided(slot);
    if (progress < 0 && log->invalid++ == 0)
        json_object_set_new(log->call->result, "cause", json_printf("%s", cause.text));
    slot->is_busy = progress == ENGINE_PENDING;
    log->busy += slot->is_busy;
}

static struct slot *slot_for(struct log_call *log, struct text peer)
{
    size_t index = log->daemon->services->redis ? hash_text(peer, 0) % SLOTS : 0;

    if (!log->slots[index]) {
        log->slots[index] = xcalloc(1, sizeof(struct slot));
        log->slots[index]->log = log;
    }
    return log->slots[index];
}

static void finish(struct log_call *log)
{
    json_set_count(log->call->result, "total", log->total);
    json_set_count(log->call->result, "refused", log->refused);
    json_set_count(log->call->result, "invalid", log->invalid);
    call_release(log->call, 0, NULL);
    for (size_t i = 0; i < SLOTS; i++)
        free(log->slots[i]);
    engine_context_free(log->context);
    event_free(log->resume);
    free(log);
}

static void on_resume(evutil_socket_t fd, short what, void *context)
{
    struct log_call *log = context;
    nanos now = engine_now(log->daemon->engine);
    struct record record;
    struct error err;
    int found;

    for (struct text rest = log->records; (found = log_batch_take(&rest, &record, &err)) > 0;) {
        struct slot *slot = slot_for(log, record.peer);

        if (slot->is_busy)
            return;
        log->records = rest;
        decide(slot, &record, now);
    }
    call_release(call_hold(log->call), found, &err);
    if (log->busy == 0)
        finish(log);
}

static bool can_ban(const struct request_policy *policy)
{
    for (size_t i = 0; i < policy->count; i++)
        if (policy->limits[i].ban_after)
            return true;
    return false;
}

int command_follow(struct daemon *daemon, struct call *call, struct error *err)
{
    const struct policy *policy = engine_policy(daemon->engine);
    json_t *wanted = wanted_by(policy);

    json_object_set_new(call->result, "wanted", wanted);
    json_object_set_new(call->result, "can_ban", json_boolean(can_ban(&policy->requests)));
    /* Records that were read for another policy may lack what this one keys by. */
    if (call->data.length == 0 || !json_equal(wanted, json_object_get(call->request, "wanted")))
        return 0;

    struct log_call *log = xcalloc(1, sizeof *log);
    *log = (struct log_call){.daemon = daemon,
                             .call = call_hold(call),
                             .context = engine_context_new(daemon->engine),
                             .records = call->data,
                             .resume = must(event_new(daemon->base, -1, 0, on_resume, log))};
    on_resume(-1, 0, log);
    return 0;
}
