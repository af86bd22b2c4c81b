#include "engine/issue.h"

#include <sys/param.h>

#include "engine/internal.h"
#include "engine/metering.h"
#include "engine/ticket.h"

/* How long a ticket can be settled, unless a lease is longer. */
#define SHORTEST_LIFETIME HOUR

static void add_part(struct ticket *ticket, const struct plan *plan,
                     const struct limit_check *check, uint32_t position, uint32_t flags)
{
    const struct request_limit *limit = check->limit;
    const struct charge *charge = &plan->transaction.charges[position];
    const struct charge *own =
        flags & PART_IS_CARRIER ? charge : &plan->transaction.charges[check->charge];
    nanos now = plan->transaction.moment.now;

    if (ticket->count == TICKET_MAX_PARTS)
        return;
    ticket->parts[ticket->count++] = (struct ticket_part){
        charge->id,
        limit->name_hash,
        plan->store->open_claim(plan->store, charge->id, MAX(limit->lease, SHORTEST_LIFETIME), now),
        *charge->allowance,
        plan->store == &plan->engine->memory.store ? now : charge->decided_at,
        algorithm_is_bucket(charge->allowance->algorithm) ? MIN(charge->outcome.reset, MAX_REFILL)
                                                          : 0,
        charge_takes(own) ? own->cost : 0,
        flags | (charge->outcome.is_charged ? PART_IS_CHARGED : 0) |
            (charge->outcome.is_local ? PART_IS_LOCAL : 0) |
            (limit->is_in_flight ? PART_IS_SLOT : 0),
        check->cost_slot == NO_SLOT
            ? 0
            : ticket_name_hash(text_of(plan->policy->requests.slots.names[check->cost_slot]))};
}

static bool needs_settling(const struct plan *plan, const struct limit_check *check)
{
    const struct request_limit *limit = check->limit;
    const struct charge *charge = plan_charge(plan, check);

    /* A dry run that would have refused the request counts nothing of it. */
    return charge && charge->has_ticket && charge->kind != CHARGE_LOOKS && !check->is_shared &&
           charge->outcome.fits &&
           (limit->is_in_flight || limit->costs.counted || check->cost_slot != NO_SLOT);
}

/* Has the part that was last added carry the name of a row of the meter. */
static void add_name(struct ticket *ticket, const struct plan *plan, const struct metered_use *use,
                     struct buffer *names)
{
    struct ticket_part *part = &ticket->parts[ticket->count - 1];
    size_t before = names->length;

    metering_name(plan, use, names);
    buffer_add(names, "", 1);
    if (part->id != plan->transaction.charges[use->carrier].id ||
        names->length > ticket_room_for_names(plan->transaction.count)) {
        names->length = before;
        return;
    }
    part->flags |= PART_IS_METERED | (use->is_listed ? PART_IS_LISTED : 0);
    if (use->has_own_carrier)
        part->cost = (uint64_t)MIN(use->units, (int64_t)REQUEST_MAX_COST);
}

static const struct metered_use *use_carried_by(const struct plan *plan, uint32_t charge)
{
    for (size_t i = 0; i < plan->metered_count; i++)
        if (plan->metered[i].carrier == charge)
            return &plan->metered[i];
    return NULL;
}

struct text issue_ticket(struct plan *plan)
{
    CLEANUP(buffer_free) struct buffer names = {0};
    const struct metered_use *use;
    struct ticket ticket;

    ticket.count = 0;
    for (const struct limit_check *check = plan->checks; check < plan->checks + plan->check_count;
         check++) {
        if (!needs_settling(plan, check))
            continue;
        add_part(&ticket, plan, check, check->charge, 0);
        if ((use = use_carried_by(plan, check->charge)))
            add_name(&ticket, plan, use, &names);
        if (check->has_rollback)
            add_part(&ticket, plan, check, check->charge + 1, PART_IS_ROLLBACK);
        if (check->guard != NO_CHARGE)
            add_part(&ticket, plan, check, check->guard, PART_IS_GUARD);
    }
    for (size_t i = 0; i < plan->metered_count; i++) {
        use = &plan->metered[i];
        if (!use->has_own_carrier)
            continue;
        add_part(&ticket, plan, &plan->checks[use->check], use->carrier, PART_IS_CARRIER);
        add_name(&ticket, plan, use, &names);
    }
    ticket.names = (struct text){names.data, names.length};
    if (ticket.count == 0)
        return (struct text){0};
    plan->engine->counters.tickets.issued++;
    ticket_write(&ticket, plan->store, &plan->ticket);
    return (struct text){plan->ticket.data, plan->ticket.length};
}
