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
    struct text encoded;  /* its record, in the call */
    struct buffer ticket; /* yet to be settled */
    struct settle_request settlement;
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
    buffer_add(&slot->ticket, slot->decision.ticket.data, slot->decision.ticket.length);
}

static void wait_if_pending(struct slot *slot, int progress, const struct error *cause)
{
    struct log_call *log = slot->log;

    if (progress < 0 && log->invalid++ == 0)
        json_set_text(log->call->result, "cause", cause->text);
    slot->is_busy = progress == ENGINE_PENDING;
    log->busy += slot->is_busy;
}

/* The store may be closing, so the next step waits for the loop. */
static void end_wait(struct slot *slot)
{
    slot->is_busy = false;
    slot->log->busy--;
    event_active(slot->log->resume, EV_TIMEOUT, 0);
}

static void on_late_decision(struct request_batch *batch)
{
    on_decided(batch->context);
    end_wait(batch->context);
}

static void on_late_settlement(struct settle_request *settlement)
{
    end_wait(settlement->context);
}

static void settle(struct slot *slot, const struct record *record, nanos now)
{
    struct text ticket = {slot->ticket.data, EXCHANGE(slot->ticket.length, 0)};
    struct error cause;

    slot->settlement = record_settlement(record, ticket);
    slot->settlement.done = on_late_settlement;
    slot->settlement.context = slot;
    wait_if_pending(slot, engine_settle(slot->log->context, &slot->settlement, now, &cause),
                    &cause);
}

static void settle_late_decisions(struct log_call *log, nanos now)
{
    struct record record;
    struct error ignored;

    for (size_t i = 0; i < SLOTS; i++) {
        struct slot *slot = log->slots[i];

        if (slot && slot->ticket.length > 0 &&
            log_batch_take(&slot->encoded, &record, &ignored) > 0)
            settle(slot, &record, now);
    }
}

static void decide(struct slot *slot, struct record *record, nanos now)
{
    struct log_call *log = slot->log;
    struct error cause;

    record_add_client(record, &engine_policy(log->daemon->engine)->trusted_proxies);
    /* A log seldom has every attribute, and a shared allowance would get everyone banned. */
    record->request.needs_whole_key = true;
    slot->batch = (struct request_batch){.requests = &record->request,
                                         .count = 1,
                                         .decisions = &slot->decision,
                                         .done = on_late_decision,
                                         .context = slot};

    int progress = engine_decide(log->context, &slot->batch, now, &cause);
    wait_if_pending(slot, progress, &cause);
    if (progress == 0)
        on_decided(slot);
    if (slot->ticket.length > 0)
        settle(slot, record, now);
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
    for (size_t i = 0; i < SLOTS; i++) {
        if (log->slots[i])
            buffer_free(&log->slots[i]->ticket);
        free(log->slots[i]);
    }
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

    settle_late_decisions(log, now);
    for (struct text rest = log->records; (found = log_batch_take(&rest, &record, &err)) > 0;) {
        struct slot *slot = slot_for(log, record.peer);

        if (slot->is_busy || slot->ticket.length > 0)
            return;
        slot->encoded = EXCHANGE(log->records, rest);
        decide(slot, &record, now);
    }
    call_release(call_hold(log->call), found, &err);
    /* A store may have answered from within a later call to it. */
    if (log->busy == 0 && !event_pending(log->resume, EV_TIMEOUT, NULL))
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
    json_set_flag(call->result, "can_ban", can_ban(&policy->requests));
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
