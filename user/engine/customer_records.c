#include "engine/customer_records.h"

#include <sys/param.h>

#include "base/hash.h"
#include "limit/calendar.h"

#define TERMS_KIND "customer "
#define CREDIT_KIND "credit "

struct interned_grant {
    struct map_item item;
    struct grant *grant;
};

void customer_records_init(struct customer_records *records)
{
    *records = (struct customer_records){.grants = MAP_OF(struct interned_grant)};
}

void customer_records_clear(struct customer_records *records)
{
    for (size_t i = 0; i < records->table_count; i++) {
        MAP_FOREACH (struct customer_record *, record, &records->tables[i].records.map) {
            free(record->terms);
            free(record->credits);
        }
        map_clear(&records->tables[i].records.map);
    }
    free(records->tables);
    MAP_FOREACH (struct interned_grant *, interned, &records->grants)
        free(interned->grant);
    map_clear(&records->grants);
}

void customer_records_resolve(struct customer_records *records, const struct slots *slots)
{
    records->slots = slots;
    memset(records->by_slot, 0, sizeof records->by_slot);
    for (size_t i = 0; i < records->table_count; i++) {
        int slot = slots_find(slots, text_of(records->tables[i].attribute));

        if (slot != NO_SLOT)
            records->by_slot[slot] = &records->tables[i].records;
    }
}

char *customer_change_name(const struct slots *slots, const struct customer_name *name,
                           const char *idempotency_key)
{
    struct words attribute = words_printf("%s", slots->names[name->slot]);

    lower_case(attribute.text);
    if (!idempotency_key)
        return xasprintf(TERMS_KIND "%s=%s", attribute.text, name->stored);
    return xasprintf(CREDIT_KIND "%.32s %s=%s",
                     customer_digest_words(text_of(idempotency_key)).text + strlen(DIGEST_PREFIX),
                     attribute.text, name->stored);
}

static bool is_of_kind(const struct change *change, const char *kind)
{
    return strncmp(change->name, kind, strlen(kind)) == 0;
}

bool is_customer_change(const struct change *change)
{
    return is_of_kind(change, TERMS_KIND) || is_of_kind(change, CREDIT_KIND);
}

static struct customer_map *obtain_table(struct customer_records *records, struct text attribute)
{
    for (size_t i = 0; i < records->table_count; i++)
        if (text_equal(text_of(records->tables[i].attribute), attribute))
            return &records->tables[i].records;

    struct record_table *table = APPEND(records->tables, records->table_count);
    memcpy(table->attribute, attribute.data, attribute.length);
    table->records.map = MAP_OF(struct customer_record);
    customer_records_resolve(records, records->slots);
    return &table->records;
}

static int apply_terms(struct customer_records *records, struct customer_record *record,
                       const struct change *change, struct error *err)
{
    struct customer_terms *terms = NULL;
    AUTO_JSON *fields = NULL;

    if (*change->value) {
        TRY(customer_json_load(change->value, &fields, err));
        TRY(customer_terms_parse(fields, &terms, err));
    }
    records->count += (size_t)((terms != NULL) - (record->terms != NULL));
    free(EXCHANGE(record->terms, terms));
    record->change_id = replica_id(change->name);
    return 0;
}

static int apply_credit(struct customer_record *record, const struct change *change, nanos now,
                        struct error *err)
{
    AUTO_JSON *fields = NULL;
    size_t kept = 0;

    TRY(customer_json_load(change->value, &fields, err));

    struct credit credit = {
        replica_id(change->name), hash_stable(text_of(json_text_at(fields, "limit"))),
        MIN(json_count_at(fields, "amount"), ALLOWANCE_MAX_COUNT),
        (nanos)MIN(json_count_at(fields, "at"), LATEST_STAMP) * MICROSECOND, change->until};
    record->credits = xreallocarray(record->credits, record->credit_count + 1, sizeof credit);
    for (size_t i = 0; i < record->credit_count; i++)
        if (record->credits[i].change_id != credit.change_id && record->credits[i].kept_until > now)
            record->credits[kept++] = record->credits[i];
    record->credits[kept] = credit;
    record->credit_count = kept + (credit.kept_until > now);
    return 0;
}

int customer_records_apply(struct customer_records *records, const struct change *change, nanos now,
                           struct error *err)
{
    bool is_credit = is_of_kind(change, CREDIT_KIND);
    struct text name = text_of(change->name);
    struct written_customer written;

    for (int words = is_credit ? 2 : 1; words > 0 && name.data; words--)
        text_cut(&name, ' ');

    struct text attribute = name.data ? text_cut(&name, '=') : name;
    if (!attribute.data || !name.length || attribute.length >= NAME_SIZE ||
        !written_customer_parse(name, &written))
        return fail(err, -EINVAL, "it names no customer");

    struct customer_map *table = obtain_table(records, attribute);
    struct customer_record *record = map_obtain(&table->map, written.ids[0]);
    int code = is_credit ? apply_credit(record, change, now, err)
                         : apply_terms(records, record, change, err);

    table->has_digests |= is_marked_digest(name);
    if (!record->terms && record->credit_count == 0) {
        free(record->credits);
        map_remove(&table->map, record);
    }
    return code;
}

enum rate_calendar customer_record_months(const struct customer_record *record)
{
    return calendar_of_months_from(record && record->terms ? record->terms->month_starts_on ?: 1
                                                           : 1);
}

nanos allowance_period_start(const struct allowance *allowance, struct moment moment)
{
    nanos wall = moment.now - moment.skew;

    if (allowance->calendar != CALENDAR_NONE)
        return calendar_span(allowance->calendar, wall).start;
    return wall - (allowance->algorithm == ALGORITHM_FIXED_WINDOW ? wall % allowance->period
                                                                  : allowance->period);
}

uint64_t customer_record_credit(const struct customer_record *record,
                                const struct request_limit *limit,
                                const struct allowance *allowance, struct moment moment)
{
    if (!record || record->credit_count == 0)
        return 0;

    nanos start = allowance_period_start(allowance, moment);
    uint64_t sum = 0;
    for (size_t i = 0; i < record->credit_count; i++)
        if (record->credits[i].limit == limit->name_hash && record->credits[i].made_at >= start)
            sum = MIN(sum + record->credits[i].amount, ALLOWANCE_MAX_COUNT);
    return sum;
}

/* There are only as many as the API has been told different rates and sums of credits. */
static const struct grant *intern(struct customer_records *records, const struct grant *grant)
{
    struct text bytes = {(const char *)&grant->allowance, sizeof grant->allowance};
    struct interned_grant *interned = map_obtain(&records->grants, hash_text(bytes, grant->kind));

    if (!interned->grant)
        interned->grant = memcpy(xcalloc(1, sizeof *grant), grant, sizeof *grant);
    return interned->grant;
}

const char *allowance_raise(struct allowance *allowance, uint64_t credit)
{
    struct allowance raised = *allowance;

    raised.capacity += credit;
    raised.count += algorithm_is_bucket(raised.algorithm) ? 0 : credit;

    const char *fault = credit > 0 ? allowance_fault(&raised) : NULL;
    *allowance = fault ? *allowance : raised;
    return fault;
}

const struct grant *customer_record_grant(struct customer_records *records,
                                          const struct customer_record *record,
                                          const struct request_limit *limit,
                                          const struct grant *grant, struct moment moment)
{
    const struct own_limit *own = customer_terms_limit(record->terms, limit);
    struct error ignored;
    struct grant made;

    /* A reload may have given the limit an algorithm that the rate does not suit. */
    if (!own || grant_make(&own->grant, limit, &made, &ignored) < 0)
        made = *grant;
    if (made.kind == GRANT_LIMITED && limit->is_per_customer) {
        if (made.allowance.calendar == CALENDAR_MONTH)
            made.allowance.calendar = customer_record_months(record);
        allowance_raise(&made.allowance,
                        customer_record_credit(record, limit, &made.allowance, moment));
    }
    if (made.kind == grant->kind && allowance_equal(&made.allowance, &grant->allowance))
        return grant;
    return intern(records, &made);
}
