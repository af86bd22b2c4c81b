/* engine_settle: turns a ticket, and how its request ended, into adjustments. */
#include <sys/param.h>

#include "engine/engine.h"
#include "engine/internal.h"
#include "engine/metering.h"
#include "engine/ticket.h"

/* A ticket on its way through a remote store. Its adjustments and bytes follow its parts. */
struct settling {
    struct settlement settlement;
    struct engine *engine;
    struct settle_request *request; /* NULL once cancelled */
    struct ticket_part parts[];
};

/* Empty if the request does not have it. */
static struct text find_value(const struct settle_request *request, uint32_t name_hash,
                              struct text *name)
{
    for (size_t i = 0; i < request->attribute_count; i++) {
        const struct attribute *attribute = &request->attributes[i];

        if (attribute->value.length > 0 && ticket_name_hash(attribute->name) == name_hash) {
            *name = attribute->name;
            return text_trim(attribute->value);
        }
    }
    return TEXT("");
}

/* Gives 0 without one. */
static int read_status(const struct settle_request *request, unsigned *status, struct error *err)
{
    struct text name, value = find_value(request, ticket_name_hash(TEXT("status")), &name);
    uint64_t number = 0;

    if (value.length > 0 && (request_parse_cost(value, &number, err) < 0 || number < FIRST_STATUS ||
                             number >= END_STATUS))
        return fail(err, -EINVAL, "status must be a whole number from 100 to 599");
    *status = (unsigned)number;
    return 0;
}

/* Leaves `cost` as it is if the request does not say. */
static int read_cost(const struct settle_request *request, uint32_t name_hash, uint64_t *cost,
                     struct error *err)
{
    struct text name, value = find_value(request, name_hash, &name);

    if (value.length == 0)
        value = find_value(request, ticket_name_hash(TEXT("cost")), &name);
    if (value.length == 0 || request_parse_cost(value, cost, err) == 0)
        return 0;

    AUTO_FREE char *shown = text_escape(text_head(name, NAME_SIZE));
    return fail(err, -EINVAL, "%s must be a whole number from 0 to 10^15", shown);
}

/* The position of a part's limit in today's policy, or NULL. */
static const struct map_item *find_limit(const struct engine *engine,
                                         const struct ticket_part *part)
{
    return map_find(&engine->policy->requests.names, part->limit);
}

/* Without a status, a charge stays, but is no evidence for a guard. */
static bool is_counted(const struct engine *engine, const struct ticket_part *part, unsigned status)
{
    if (part->flags & PART_IS_SLOT || status == 0)
        return !(part->flags & (PART_IS_SLOT | PART_IS_GUARD));

    const struct map_item *found = find_limit(engine, part);
    return !found || costs_count_status(&engine->policy->requests.limits[found->tag].costs, status);
}

static struct adjustment adjustment_of(const struct ticket_part *part, uint64_t real)
{
    uint64_t charged = part->flags & PART_IS_CHARGED ? part->cost : 0;
    nanos at = part->decided_at;

    /* A bucket drains what came before first, and then what is kept. Its time was rounded up. */
    if (real < charged && charged <= part->allowance.capacity &&
        algorithm_is_bucket(part->allowance.algorithm))
        at += MAX(part->drain_time - MICROSECOND -
                      allowance_drain_time(&part->allowance, charged - real),
                  0);
    return (struct adjustment){part->id,
                               part->id,
                               part->allowance,
                               (int64_t)(real - charged),
                               at,
                               part->claim,
                               .is_local = part->flags & PART_IS_LOCAL};
}

static int plan_adjustments(const struct engine *engine, const struct ticket *ticket,
                            const struct settle_request *request, struct adjustment *adjustments,
                            struct error *err)
{
    unsigned status;

    TRY(read_status(request, &status, err));
    for (size_t i = 0; i < ticket->count; i++) {
        const struct ticket_part *part = &ticket->parts[i];
        uint64_t real = part->cost;

        if (part->cost_name)
            TRY(read_cost(request, part->cost_name, &real, err));
        adjustments[i] = adjustment_of(part, is_counted(engine, part, status) ? real : 0);
    }
    return 0;
}

static void count_change(struct engine *engine, const struct ticket_part *part, int64_t change)
{
    const struct map_item *found = find_limit(engine, part);

    if (found && change < 0)
        engine->counters.limits[found->tag].refunded += (uint64_t)-change;
    else if (found)
        engine->counters.limits[found->tag].charged_late += (uint64_t)change;
}

/* The meter has counted each part's cost, whether or not the store has. */
static void meter_changes(struct engine *engine, const struct settlement *settlement,
                          const struct ticket_part *parts)
{
    struct text names = ticket_names(settlement->bytes);

    for (size_t i = 0; i < settlement->count && names.length > 0; i++) {
        const struct ticket_part *part = &parts[i];

        if (!(part->flags & PART_IS_METERED))
            continue;

        struct text name = text_cut(&names, '\0');
        int64_t change = settlement->adjustments[i].change -
                         (part->flags & PART_IS_CHARGED ? 0 : (int64_t)part->cost);
        if (settlement->adjustments[i].is_made && change != 0)
            metering_adjust(engine->meter, name, part->flags & PART_IS_LISTED, change);
    }
}

static enum settle_result conclude(struct engine *engine, const struct settlement *settlement,
                                   const struct ticket_part *parts)
{
    bool is_new = false;

    if (settlement->result != SETTLEMENT_DONE) {
        engine->counters.tickets.refused++;
        return settlement->result == SETTLEMENT_FORGED ? SETTLE_FORGED : SETTLE_UNVERIFIED;
    }
    for (size_t i = 0; i < settlement->count; i++) {
        const struct adjustment *adjustment = &settlement->adjustments[i];

        is_new |= adjustment->is_made;
        if (adjustment->is_made && adjustment->change &&
            !(parts[i].flags & (PART_IS_SLOT | PART_IS_GUARD | PART_IS_ROLLBACK | PART_IS_CARRIER)))
            count_change(engine, &parts[i], adjustment->change);
    }
    if (engine->meter)
        meter_changes(engine, settlement, parts);
    (*(is_new ? &engine->counters.tickets.settled : &engine->counters.tickets.repeated))++;
    return is_new ? SETTLE_DONE : SETTLE_REPEATED;
}

static void on_settled(struct settlement *settlement)
{
    AUTO_FREE struct settling *settling = (struct settling *)settlement;
    struct settle_request *request = settling->request;
    enum settle_result result = conclude(settling->engine, settlement, settling->parts);

    if (request) {
        request->result = result;
        request->pending = NULL;
        request->done(request);
    }
}

static struct settling *settling_new(struct engine *engine, struct settle_request *request,
                                     const struct ticket *ticket, const struct settlement *draft)
{
    size_t adjustments = ticket->count * sizeof(struct adjustment);
    size_t parts = ticket->count * sizeof(struct ticket_part);
    struct settling *settling =
        xreallocarray(NULL, sizeof *settling + parts + adjustments + draft->bytes.length, 1);
    char *room = mempcpy(settling->parts, ticket->parts, parts);

    settling->settlement = *draft;
    settling->settlement.adjustments = memcpy(room, draft->adjustments, adjustments);
    settling->settlement.bytes.data =
        memcpy(room + adjustments, draft->bytes.data, draft->bytes.length);
    settling->engine = engine;
    settling->request = request;
    return settling;
}

static int settle(struct engine *engine, struct settle_request *request, nanos now,
                  struct error *err)
{
    struct store *store = engine->store;
    struct adjustment adjustments[TICKET_MAX_PARTS];
    struct ticket ticket;

    request->pending = NULL;
    if (request->ticket.length == 0)
        return fail(err, -EINVAL, "the ticket is missing");
    if (!ticket_read(text_trim(request->ticket), &ticket)) {
        request->result = conclude(engine, &(struct settlement){.result = SETTLEMENT_FORGED}, NULL);
        return 0;
    }
    TRY(plan_adjustments(engine, &ticket, request, adjustments, err));

    struct settlement draft = {adjustments,         ticket.count,     engine_moment(engine, now),
                               ticket.signed_bytes, ticket.signature, .done = on_settled};
    /* Only a remote store keeps the settlement, which must then be on the heap. */
    AUTO_FREE struct settling *settling =
        store == &engine->memory.store ? NULL : settling_new(engine, request, &ticket, &draft);
    struct settlement *settlement = settling ? &settling->settlement : &draft;

    if (store->settle(store, settlement) == STORE_PENDING) {
        request->pending = TAKE(settling);
        return ENGINE_PENDING;
    }
    request->result = conclude(engine, settlement, ticket.parts);
    return 0;
}

int engine_settle(struct engine_context *context, struct settle_request *request, nanos now,
                  struct error *err)
{
    return settle(context->planner.engine, request, now, err);
}

void engine_abandon_ticket(struct engine *engine, struct text ticket)
{
    struct settle_request request = {.ticket = ticket};
    struct error ignored;

    if (ticket.length > 0 &&
        settle(engine, &request, engine->timeline.moment.now, &ignored) == ENGINE_PENDING)
        engine_cancel_settle(&request);
}

void engine_cancel_settle(struct settle_request *request)
{
    if (request->pending)
        TAKE(request->pending)->request = NULL;
}
