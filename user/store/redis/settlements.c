#include "store/redis/settlements.h"

#include <sys/param.h>

#include "base/hash.h"
#include "base/memory.h"
#include "base/timer.h"

/* Time for every daemon to find Redis again, and to send the charges that it made without it. */
#define BACKLOG_WAIT (2 * SECOND)

enum {
    SET_BITS = 512,        /* as in usage/settle.lua */
    MOST_UNSENT = 1 << 18, /* 32 MiB */
    SWEEP_EFFORT = 2048,
};

struct waiting_settlement {
    struct settlements *owner;
    struct settlement *settlement; /* NULL once it is answered */
    size_t in_flight;              /* operations */
    nanos deadline;                /* on the monotonic clock */
    TAILQ_ENTRY(waiting_settlement) next;
};

/* An adjustment on its way to Redis. */
struct sent_adjustment {
    struct settlements *owner;
    struct adjustment adjustment;
    struct waiting_settlement *waiting; /* or NULL */
    size_t position;                    /* in that settlement */
    bool is_in_cache;
    nanos held_until; /* on the monotonic clock, or 0 while Redis is away */
    STAILQ_ENTRY(sent_adjustment) next;
};

/* On a Cluster, a claim must lie with its usage. Elsewhere a call's claims share a key or two. */
struct claim settlements_open_claim(struct settlements *settlements, uint64_t id, nanos lifetime)
{
    const struct batcher *batcher = settlements->backlog->batcher;
    uint64_t place = servers_are_one(batcher->caller.servers) ? 0 : id;
    struct claim claim = claims_issue(&settlements->issuers[hash_tag_of(place)], SET_BITS, lifetime,
                                      batcher_redis_now(batcher));

    claim.set = id_with_hash_tag(claim.set, place);
    return claim;
}

static bool is_owed(const struct backlog *backlog, const struct adjustment *adjustment)
{
    return adjustment->is_local && adjustment->change < 0 &&
           map_find(&backlog->usage.map, adjustment->id);
}

/* Returns false for a repeat. What the backlog can take is left to that, and the claim remains. */
static bool make_in_cache(struct backlog *backlog, struct adjustment *adjustment, bool may_have_run)
{
    struct entries *cached = &backlog->cache->memory->entries;
    struct moment moment = cache_moment(backlog->cache);
    struct adjustment local = *adjustment;

    if (!claims_note(cached, local.claim, moment.now))
        return false;
    /* Recovery would raise Redis to it, and then the retry would add it again. */
    if (may_have_run && local.change > 0)
        return true;
    /* The skew is known only to within an answer's delay. */
    if (local.at != NEVER)
        local.at += moment.skew + batcher_policy(backlog->batcher)->timeout;

    uint64_t refunded = cache_adjust(backlog->cache, &local);
    if (local.change > 0 || is_owed(backlog, &local)) {
        entries_adjust(&backlog->usage, &local, moment);
        adjustment->change = 0;
    } else {
        cache_note_refund(backlog->cache, adjustment, refunded);
    }
    return true;
}

/* Takes over what Redis has not answered. Returns false for a repeat. */
static bool keep(struct sent_adjustment *sent, bool may_have_run)
{
    struct settlements *owner = sent->owner;
    struct adjustment *adjustment = &sent->adjustment;
    bool is_new = EXCHANGE(sent->is_in_cache, true) ||
                  make_in_cache(owner->backlog, adjustment, may_have_run);
    bool is_wanted = is_new && (adjustment->claim.set || (adjustment->change && !may_have_run));

    if (is_wanted && owner->unsent_count < MOST_UNSENT) {
        STAILQ_INSERT_TAIL(&owner->unsent, sent, next);
        owner->unsent_count++;
    } else {
        owner->dropped += is_wanted;
        if (is_new && adjustment->change < 0)
            cache_forget_refunds(owner->backlog->cache, adjustment->id);
        free(sent);
    }
    return is_new;
}

static void answer(struct waiting_settlement *waiting)
{
    struct settlement *settlement = TAKE(waiting->settlement);

    TAILQ_REMOVE(&waiting->owner->waiting, waiting, next);
    settlement->done(settlement);
}

static void end_operation(struct waiting_settlement *waiting)
{
    if (--waiting->in_flight > 0)
        return;
    if (waiting->settlement)
        answer(waiting);
    free(waiting);
}

static void on_adjusted(void *context, struct operation *op)
{
    struct sent_adjustment *sent = context;
    struct waiting_settlement *waiting = TAKE(sent->waiting);
    struct cache *cache = sent->owner->backlog->cache;
    size_t position = sent->position;
    bool is_made = op->charged == CHARGED_ALL;

    if (op->state != OPERATION_ANSWERED || op->items[0].before.state == RECORD_PRESENT)
        timeline_read(cache->timeline);
    if (op->state != OPERATION_ANSWERED) {
        is_made = keep(sent, op->state == OPERATION_IN_DOUBT);
    } else {
        if (op->items[0].before.state == RECORD_PRESENT)
            cache_update(cache, op);
        cache_forget_refunds(cache, sent->adjustment.id);
        free(sent);
    }
    operation_free(op);
    if (waiting && waiting->settlement)
        waiting->settlement->adjustments[position].is_made = is_made;
    if (waiting)
        end_operation(waiting);
}

static bool can_send(const struct settlements *owner, uint64_t id)
{
    return !owner->is_drained && batcher_can_reach(owner->backlog->batcher, id);
}

/*
 * The backlog dates a charge later than it was made, and so by a little does recovery. A refund at
 * its own time would then find nothing. Taking a later charge leaves that one's ticket an earlier.
 */
static void redate_refund(const struct backlog *backlog, struct adjustment *adjustment)
{
    if (adjustment->change >= 0 || !algorithm_keeps_times(adjustment->allowance.algorithm) ||
        (!adjustment->is_local && adjustment->at > backlog->recovery->lost_at))
        return;

    nanos now = batcher_redis_now(backlog->batcher);
    if (adjustment->at > now - adjustment->allowance.period)
        adjustment->at = (adjustment->is_local ? now : adjustment->at) + RECOVERY_MARGIN;
}

static void send_adjustment(struct sent_adjustment *sent)
{
    struct backlog *backlog = sent->owner->backlog;
    struct claim *claim = &sent->adjustment.claim;
    struct operation *op = operation_of(
        sent->adjustment.id, (struct item_params){sent->adjustment.allowance, .opcode = OP_SETTLE});

    /* The store may have become a Cluster since the ticket was issued. */
    if (claim->set && backlog->batcher->caller.servers->is_cluster)
        claim->set = id_with_hash_tag(claim->set, sent->adjustment.id);
    redate_refund(backlog, &sent->adjustment);
    op->items[0].adjustment = &sent->adjustment;
    op->is_awaited = sent->waiting;
    backlog_flush(backlog, sent->adjustment.id);
    batcher_submit(backlog->batcher, op, on_adjusted, sent);
}

/* Returns false if it has lately been noted already. */
static bool note_claim(struct settlements *owner, struct claim claim)
{
    uint64_t id = hash_join(claim.set, claim.bit);

    return claim.set == 0 || EXCHANGE(owner->recent_claims[id % RECENT_CLAIMS], id) != id;
}

/* One that Redis has not answered by the deadline counts as made, since it will be. */
static void send_all(struct settlements *owner, struct settlement *settlement,
                     struct waiting_settlement *waiting)
{
    settlement->result = SETTLEMENT_DONE;
    for (size_t i = 0; i < settlement->count; i++) {
        struct adjustment *adjustment = &settlement->adjustments[i];

        adjustment->is_made = note_claim(owner, adjustment->claim);
        if (!adjustment->is_made)
            continue;

        struct sent_adjustment *sent = xcalloc(1, sizeof *sent);
        *sent = (struct sent_adjustment){owner, *adjustment, .position = i};
        if (!can_send(owner, adjustment->id) || is_owed(owner->backlog, adjustment)) {
            adjustment->is_made = keep(sent, false);
            continue;
        }
        sent->waiting = waiting;
        if (waiting)
            waiting->in_flight++;
        send_adjustment(sent);
    }
}

static void on_key(void *context, struct operation *offer)
{
    struct waiting_settlement *waiting = context;
    struct settlement *settlement = waiting->settlement;

    if (settlement && offer->state == OPERATION_ANSWERED)
        settlement->result = SETTLEMENT_FORGED;
    ticket_keys_take(&waiting->owner->keys, offer);
    if (settlement && ticket_keys_verify(&waiting->owner->keys, settlement))
        send_all(waiting->owner, settlement, waiting);
    end_operation(waiting);
}

/* Another daemon may have signed it with a key that this one has yet to see. */
static void ask_for_key(struct settlements *owner, struct waiting_settlement *waiting)
{
    uint64_t id = waiting->settlement->adjustments[0].id;
    bool has_key = owner->keys.of_tag[hash_tag_of(id)].is_from_redis;

    waiting->settlement->result = has_key ? SETTLEMENT_FORGED : SETTLEMENT_UNVERIFIED;
    if (!can_send(owner, id))
        return;

    struct operation *offer = ticket_keys_offer(&owner->keys, id);
    offer->is_awaited = true;
    waiting->in_flight++;
    batcher_submit(owner->backlog->batcher, offer, on_key, waiting);
}

static void on_deadline(evutil_socket_t fd, short what, void *context)
{
    struct settlements *settlements = context;
    struct waiting_settlement *oldest;
    nanos now = clock_monotonic();

    while ((oldest = TAILQ_FIRST(&settlements->waiting)) && oldest->deadline <= now)
        answer(oldest);
    if (oldest)
        timer_start(settlements->deadline, oldest->deadline - now);
}

int settlements_submit(struct settlements *settlements, struct settlement *settlement)
{
    if (settlement->bytes.length == 0) {
        send_all(settlements, settlement, NULL);
        return 0;
    }

    nanos timeout = batcher_policy(settlements->backlog->batcher)->timeout;
    AUTO_FREE struct waiting_settlement *waiting = xcalloc(1, sizeof *waiting);

    *waiting = (struct waiting_settlement){settlements, settlement,
                                           .deadline = clock_monotonic() + timeout};
    if (ticket_keys_verify(&settlements->keys, settlement))
        send_all(settlements, settlement, waiting);
    else
        ask_for_key(settlements, waiting);
    if (waiting->in_flight == 0)
        return 0;
    if (!evtimer_pending(settlements->deadline, NULL))
        timer_start(settlements->deadline, timeout);
    TAILQ_INSERT_TAIL(&settlements->waiting, waiting, next);
    TAKE(waiting);
    return STORE_PENDING;
}

static struct sent_adjustment *pop_unsent(struct settlements *settlements)
{
    struct sent_adjustment *sent = STAILQ_FIRST(&settlements->unsent);

    STAILQ_REMOVE_HEAD(&settlements->unsent, next);
    settlements->unsent_count--;
    return sent;
}

/* A refund that overtook another daemon's backlog would find no charge. */
static bool is_due(struct sent_adjustment *sent)
{
    if (!can_send(sent->owner, sent->adjustment.id)) {
        sent->held_until = 0;
        return false;
    }
    if (!sent->adjustment.is_local || sent->adjustment.change >= 0)
        return true;
    sent->held_until = sent->held_until ?: clock_monotonic() + BACKLOG_WAIT;
    return clock_monotonic() >= sent->held_until;
}

void settlements_sweep(struct settlements *settlements)
{
    ticket_keys_fetch_rest(&settlements->keys, cache_moment(settlements->backlog->cache).now);
    for (size_t left = MIN(settlements->unsent_count, SWEEP_EFFORT); left > 0; left--) {
        struct sent_adjustment *sent = pop_unsent(settlements);

        if (is_due(sent))
            send_adjustment(sent);
        else
            keep(sent, false);
    }
}

_Static_assert(sizeof(struct adjustment) == 88,
               "a hand-over and a file have it as it is, for later releases too");

static void add_unsent(const struct settlements *settlements, struct buffer *bytes)
{
    for (const struct sent_adjustment *sent = STAILQ_FIRST(&settlements->unsent); sent;
         sent = STAILQ_NEXT(sent, next))
        buffer_add(bytes, &sent->adjustment, sizeof sent->adjustment);
}

/* The old daemon has made them in the cache, which comes with them. */
static void take_unsent(struct settlements *settlements, struct text bytes)
{
    size_t size = sizeof(struct adjustment);

    for (size_t at = 0; at + size <= bytes.length; at += size) {
        struct sent_adjustment *sent = xcalloc(1, sizeof *sent);

        *sent = (struct sent_adjustment){.owner = settlements, .is_in_cache = true};
        memcpy(&sent->adjustment, bytes.data + at, size);
        note_claim(settlements, sent->adjustment.claim);
        cache_note_refund(settlements->backlog->cache, &sent->adjustment,
                          (uint64_t)MAX(-sent->adjustment.change, 0));
        keep(sent, false);
    }
}

void settlements_export(const struct settlements *settlements, struct ipc_message *message)
{
    CLEANUP(buffer_free) struct buffer unsent = {0};

    add_unsent(settlements, &unsent);
    json_object_set_new(message->fields, "adjustments",
                        message_add_bytes(message, (struct text){unsent.data, unsent.length}));
    json_object_set_new(message->fields, "ticket_keys", ticket_keys_export(&settlements->keys));
}

void settlements_drop_unsent(struct settlements *settlements)
{
    while (settlements->unsent_count > 0)
        free(pop_unsent(settlements));
}

void settlements_import(struct settlements *settlements, const struct ipc_message *message)
{
    take_unsent(settlements, message_bytes_at(message, message->fields, "adjustments"));
    ticket_keys_import(&settlements->keys, json_object_get(message->fields, "ticket_keys"));
}

void settlements_save(const struct settlements *settlements, struct buffer *content)
{
    if (!settlements->keys.are_in_use && settlements->unsent_count == 0)
        return;
    ticket_keys_save(&settlements->keys, content);
    add_unsent(settlements, content);
}

int settlements_load(struct settlements *settlements, struct text content, struct error *err)
{
    if (!ticket_keys_load(&settlements->keys, &content))
        return fail(err, -EBADMSG, "it is cut short");
    take_unsent(settlements, content);
    return 0;
}

void settlements_drain(struct settlements *settlements)
{
    settlements->is_drained = true;
    while (!TAILQ_EMPTY(&settlements->waiting))
        answer(TAILQ_FIRST(&settlements->waiting));
}

void settlements_init(struct settlements *settlements, struct backlog *backlog)
{
    struct event_base *base = backlog->batcher->caller.servers->setup.base;

    *settlements = (struct settlements){.backlog = backlog};
    ticket_keys_init(&settlements->keys, backlog->batcher);
    TAILQ_INIT(&settlements->waiting);
    STAILQ_INIT(&settlements->unsent);
    settlements->deadline = must(evtimer_new(base, on_deadline, settlements));
}

void settlements_clear(struct settlements *settlements)
{
    settlements_drop_unsent(settlements);
    event_free(settlements->deadline);
}
