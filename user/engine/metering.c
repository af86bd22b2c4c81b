#include "engine/metering.h"

#include "engine/costs.h"
#include "engine/internal.h"

enum { MAX_SPELT_VALUE = 128 };

/* Apart from the ids of a key's block, strikes and guard. */
enum { CARRIER_SALT = 5 };

/* Each value is its length and its bytes. They are put into words only for a row that is new. */
static void pack_key(const struct request_limit *limit, const struct values *values,
                     struct buffer *out)
{
    for (int i = 0; i < limit->key_count; i++) {
        struct text value = values_get(values, limit->meter_key[i]);

        buffer_add(out, &value.length, sizeof value.length);
        buffer_add(out, value.data, value.length);
    }
}

static bool is_plain_text(struct text value)
{
    bool is_ascii = true;

    for (size_t i = 0; i < value.length; i++) {
        if ((unsigned char)value.data[i] < ' ' || value.data[i] == '\x7f')
            return false;
        is_ascii &= !(value.data[i] & 0x80);
    }

    AUTO_JSON *as_utf8 = is_ascii ? json_true() : json_stringn(value.data, value.length);
    return as_utf8;
}

void metering_add_part(const struct slots *slots, int slot, struct text value, struct buffer *out)
{
    for (const char *c = slots->names[slot]; *c; c++)
        buffer_add(out, &(char){ascii_lower(*c)}, 1);
    buffer_add(out, "=", 1);
    if (value.length == 0)
        return;
    if (slot == SLOT_IP)
        buffer_add_string(out, prefix_words(client_prefix(address_of_bytes(value.data))).text);
    else if (slots->secret & SLOT_BIT(slot) || value.length > MAX_SPELT_VALUE ||
             !is_plain_text(value))
        buffer_add_string(out, customer_digest_words(value).text);
    else
        buffer_add(out, value.data, value.length);
}

void metering_name(const struct plan *plan, const struct metered_use *use, struct buffer *out)
{
    const struct request_limit *limit = plan->checks[use->check].limit;
    size_t at = use->key_at;

    for (int i = 0; i < limit->key_count; i++) {
        struct text value = {plan->metered_keys.data + at + sizeof value.length, 0};

        memcpy(&value.length, plan->metered_keys.data + at, sizeof value.length);
        at += sizeof value.length + value.length;
        buffer_add(out, METER_PART_MARK, i > 0);
        metering_add_part(&plan->policy->requests.slots, limit->meter_key[i], value, out);
    }
    meter_name_finish(out, limit->name, use->calendar, use->period);
}

/* A ticket is made of charges. This one always fits, and no client hears of it. */
static uint32_t add_carrier(struct plan *plan, const struct request_limit *limit, uint64_t hash)
{
    static const struct allowance boundless = {ALLOWANCE_MAX_COUNT, ALLOWANCE_MAX_COUNT,
                                               MILLISECOND,         ALGORITHM_FIXED_WINDOW,
                                               CALENDAR_NONE,       0};

    *plan_append_charge(plan) = (struct charge){.id = hash_join(key_id(limit, hash), CARRIER_SALT),
                                                .key = hash,
                                                .allowance = &boundless,
                                                .cost = 1,
                                                .dry_run = true,
                                                .kind = CHARGE_LOOKS,
                                                .has_ticket = true};
    plan->has_tickets = true;
    return (uint32_t)plan->transaction.count - 1;
}

static struct metered_use *find_use(struct plan *plan, uint64_t id, bool is_check)
{
    for (size_t i = 0; plan->count > 1 && i < plan->metered_count; i++)
        if (plan->metered[i].id == id && plan->metered[i].is_check == is_check)
            return &plan->metered[i];
    return NULL;
}

static void add_use(struct plan *plan, const struct limit_check *check, bool is_check,
                    int64_t units)
{
    const struct request_limit *limit = check->limit;
    const struct subject *subject = plan->subject;
    struct moment moment = plan->transaction.moment;
    enum rate_calendar calendar = limit->meter == CALENDAR_MONTH && limit->is_per_customer
                                      ? customer_record_months(subject->record)
                                      : limit->meter;
    struct span period = calendar_span(calendar, moment.now - moment.skew);
    uint64_t hash = plan_key_hash(plan, check);
    uint64_t id = hash_join(key_id(limit, hash), (uint64_t)period.start + calendar);
    struct metered_use *use = find_use(plan, id, is_check);

    if (use) {
        use->units += units;
        return;
    }
    if (plan->metered_count == plan->metered_room)
        plan->metered = xreallocarray(
            plan->metered, plan->metered_room = 2 * plan->metered_room + 4, sizeof *plan->metered);

    /* A dry run that would have refused the request gives no ticket either. */
    bool needs_carrier =
        is_check && limit->has_ticket && (check->charge == NO_CHARGE || limit->dry_run);
    plan->metered[plan->metered_count++] =
        (struct metered_use){.check = (uint32_t)(check - plan->checks),
                             .carrier = needs_carrier ? add_carrier(plan, limit, hash)
                                        : is_check    ? check->charge
                                                      : NO_CHARGE,
                             .has_own_carrier = needs_carrier,
                             .is_check = is_check,
                             .is_listed = subject->is_listed && limit->is_by_customer,
                             .calendar = calendar,
                             .period = period,
                             .id = id,
                             .units = units,
                             .key_at = plan->metered_keys.length};
    pack_key(limit, &subject->values, &plan->metered_keys);
}

int metering_plan(struct plan *plan, const struct request *request, struct error *err)
{
    const struct planned_request *planned = &plan->requests[plan->count - 1];
    const struct request_limit *last = NULL;

    for (size_t i = planned->first_check; i < planned->end_check && request->cost > 0; i++) {
        struct limit_check *check = &plan->checks[i];
        uint64_t cost;

        /* One request is used once, under however many readings of its path. */
        if (!check->limit || !check->limit->meter || EXCHANGE(last, check->limit) == check->limit)
            continue;
        TRY(costs_of_check(plan->subject, request, check, &cost, err));
        add_use(plan, check, request->mode == REQUEST_CHECK,
                request->mode == REQUEST_REFUND ? -(int64_t)cost : (int64_t)cost);
    }
    return 0;
}

NEVER_INLINE struct meter_row *add_row(const struct plan *plan, const struct metered_use *use)
{
    CLEANUP(buffer_free) struct buffer name = {0};

    metering_name(plan, use, &name);
    return meter_add(plan->engine->meter, use->id, (struct text){name.data, name.length},
                     use->is_listed);
}

void metering_record(const struct plan *plan, bool went_ahead)
{
    struct usage_meter *meter = plan->engine->meter;

    for (size_t i = 0; i < plan->metered_count; i++) {
        const struct metered_use *use = &plan->metered[i];

        if (use->units != 0 && (went_ahead || !use->is_check))
            meter_count(meter, meter_find(meter, use->id) ?: add_row(plan, use), use->units);
    }
}

void metering_adjust(struct usage_meter *meter, struct text name, bool is_listed, int64_t units)
{
    uint64_t id = hash_text(name, 0);

    meter_count(meter, meter_find(meter, id) ?: meter_add(meter, id, name, is_listed), units);
}
