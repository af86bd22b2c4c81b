#include "store/redis/query.h"

#include "base/memory.h"

/* What `on_error: deny` tells a client to wait. */
#define OUTAGE_WAIT SECOND

static void on_done(void *context, struct operation *op);

static void submit(struct query *query, struct operation *op, bool may_send)
{
    struct backlog *backlog = query->backlog;

    op->sibling = EXCHANGE(query->ops, op);
    if (!may_send || !batcher_can_reach(backlog->batcher, op->items[0].id)) {
        op->state = OPERATION_NOT_RUN;
        return;
    }
    for (size_t i = 0; i < op->count; i++) {
        backlog_flush(backlog, op->items[i].id);
        map_prefetch(&backlog->cache->memory->entries.map, op->items[i].id); /* for the answer */
    }
    op->is_awaited = true;
    query->in_flight++;
    batcher_submit(backlog->batcher, op, on_done, query);
}

static void send_charges(struct query *query, bool may_send)
{
    const struct transaction *transaction = query->transaction;
    const struct charge *charges = transaction->charges;
    bool is_split = !servers_are_one(query->backlog->batcher->caller.servers);
    bool is_sent[HASH_TAG_COUNT] = {0};

    for (size_t first = 0; first < (is_split ? transaction->count : 1); first++) {
        unsigned tag = hash_tag_of(charges[first].id);
        size_t count = 0;

        if (EXCHANGE(is_sent[tag], true))
            continue;
        for (size_t i = first; i < transaction->count; i++)
            count += !is_split || hash_tag_of(charges[i].id) == tag;

        struct operation *op = operation_new(count);
        for (size_t i = first; i < transaction->count; i++)
            if (!is_split || hash_tag_of(charges[i].id) == tag)
                operation_add_charge(op, transaction, i)->params.shares_turns &= !is_split;
        submit(query, op, may_send);
    }
}

static void release_operations(struct query *query)
{
    for (struct operation *op; (op = query->ops);) {
        query->ops = op->sibling;
        op->done = backlog_take_decision;
        op->context = query->backlog;
        if (op->state == OPERATION_PENDING)
            batcher_set_overdue(query->backlog->batcher, op);
        else
            op->done(op->context, op);
    }
    query->in_flight = 0;
}

/* Redis is raised to the old id's usage, so any number of daemons can move it. */
static void make_moves(struct query *query, bool may_send)
{
    const struct transaction *transaction = query->transaction;
    struct cache *cache = query->backlog->cache;
    nanos now = timeline_read(cache->timeline);

    for (const struct operation *op = query->ops; op; op = op->sibling)
        if (op->state == OPERATION_ANSWERED)
            cache_update(cache, op);
    release_operations(query);
    query->is_moving = false;
    for (size_t i = 0; i < transaction->move_count; i++) {
        const struct move *move = &transaction->moves[i];

        if (memory_store_is_in_use(cache->memory, move->from, now)) {
            memory_store_move(cache->memory, move->from, move->to);
            backlog_adopt(query->backlog, move->to, false);
        }
    }
    send_charges(query, may_send);
}

static void on_done(void *context, struct operation *op)
{
    struct query *query = context;

    if (--query->in_flight == 0 && query->is_moving)
        make_moves(query, true);
    if (query->in_flight == 0)
        query->answered(query);
}

void query_send(struct query *query, bool may_send)
{
    const struct transaction *transaction = query->transaction;

    for (size_t i = 0; i < transaction->move_count; i++) {
        const struct move *move = &transaction->moves[i];
        struct item_params peek = {*move->allowance, .block = move->block, .opcode = OP_PEEK};

        submit(query, operation_of(move->from, peek), may_send);
    }
    if (transaction->move_count == 0)
        send_charges(query, may_send);
    else if (query->in_flight == 0)
        make_moves(query, may_send);
    else
        query->is_moving = true;
}

/* Redis has charged nothing in an operation with a damaged record, and would refuse to add to it.
 */
static enum query_result take_answers(struct query *query)
{
    enum query_result result = QUERY_ANSWERED;
    struct cache *cache = query->backlog->cache;

    for (struct operation *op = query->ops; op; op = op->sibling) {
        if (op->state != OPERATION_ANSWERED) {
            result = result ?: QUERY_UNANSWERED;
            continue;
        }
        cache->skew = cache_moment(cache).now - op->answered_at;
        recovery_check(query->backlog->recovery, op);
        if (!cache_update(cache, op)) {
            op->state = OPERATION_NOT_RUN;
            result = QUERY_DAMAGED;
        }
    }
    return result;
}

/* For `on_error: allow` and `deny`. */
static void assume(const struct query *query, bool fits)
{
    for (const struct operation *op = query->ops; op; op = op->sibling) {
        for (size_t i = 0; op->state != OPERATION_ANSWERED && i < op->count; i++) {
            struct charge *charge = &query->transaction->charges[op->items[i].charge];

            charge->outcome =
                fits || charge->dry_run
                    ? (struct outcome){.fits = true, .remaining = charge->allowance->capacity}
                    : (struct outcome){
                          .reset = OUTAGE_WAIT, .wait = OUTAGE_WAIT, .is_assumed = true};
        }
    }
}

/* What was decided here alone is the fleet's usage too, and so is a block that began. */
static void share_local_decision(const struct query *query)
{
    struct cache *cache = query->backlog->cache;

    for (size_t i = 0; i < query->transaction->count; i++) {
        const struct charge *charge = &query->transaction->charges[i];
        struct entry *entry = cache_find(cache, charge->id);

        if (entry)
            entries_set_flags(&cache->memory->entries, entry, ENTRY_SHARED);
        if (charge->block &&
            memory_store_is_blocked(cache->memory, charge, cache_moment(cache).now))
            recovery_mark(query->backlog->recovery, charge->id);
    }
}

static bool is_charged(const struct charge *charge, enum charged charged)
{
    return charge_takes(charge) &&
           (charge->dry_run ? charged == CHARGED_ALL : charged != CHARGED_NONE);
}

/* Refunds what Redis charged though another operation denied, and notes what it has yet to count.
 */
static void reconcile(const struct query *query, bool counts_locally)
{
    struct charge *charges = query->transaction->charges;
    struct moment moment = cache_moment(query->backlog->cache);
    enum charged whole = CHARGED_ALL;

    for (size_t i = 0; i < query->transaction->count && whole != CHARGED_NONE; i++)
        if (!charges[i].outcome.fits)
            whole = charges[i].dry_run ? CHARGED_ENFORCED : CHARGED_NONE;
    for (struct operation *op = query->ops; op; op = op->sibling) {
        for (struct item *item = op->items; item < op->items + op->count; item++) {
            struct charge *charge = &charges[item->charge];
            bool is_answered = op->state == OPERATION_ANSWERED;

            charge->outcome.is_charged =
                is_charged(charge, whole) && (is_answered || counts_locally);
            charge->outcome.is_local = !is_answered;
            charge->decided_at = is_answered ? op->answered_at : moment.now - moment.skew;
            if (is_charged(charge, whole)) {
                item->is_admitted = counts_locally;
            } else if (is_answered && is_charged(charge, op->charged)) {
                struct item_params refund = params_of(charge, OP_REFUND);

                refund.earlier = op->answered_at;
                backlog_refund(query->backlog, operation_of(charge->id, refund));
            }
        }
    }
}

enum query_result query_finish(struct query *query)
{
    struct cache *cache = query->backlog->cache;
    enum on_error on_error = batcher_policy(query->backlog->batcher)->on_error;

    timeline_read(cache->timeline);
    if (query->is_moving)
        make_moves(query, false);

    enum query_result result = take_answers(query);
    bool is_assumed = result != QUERY_ANSWERED && on_error != ON_ERROR_LOCAL;

    query->transaction->moment = cache->timeline->moment;
    cache_transact(cache, query->transaction, is_assumed);
    if (is_assumed)
        assume(query, on_error == ON_ERROR_ALLOW);
    else if (result != QUERY_ANSWERED)
        share_local_decision(query);
    if (!query->transaction->only_looks)
        reconcile(query, on_error == ON_ERROR_LOCAL);
    release_operations(query);
    return result;
}
