#include "packet/live_rules.h"

#include <sodium.h>
#include <sys/param.h>

#include "base/bitmap.h"
#include "bucket.h"
#include "packet/classifier.h"
#include "packet/counters.h"
#include "packet/rules.h"
#include "packet/stacking.h"
#include "packet/wire.h"

_Static_assert((int)LIVE_INTERFACES == MAX_INTERFACES, "each listed interface has a place");

static bool is_rule(const struct live_rules *live, unsigned number)
{
    return live->active >> number & 1 && !live->terms[number].parent;
}

struct live_list live_rules_list(const struct filter_maps *maps, nanos now)
{
    const struct live_rules *live = maps_live(maps);
    struct live_list list = {0};

    for (unsigned number = 0; number < LIVE_TERMS; number++) {
        const struct live_term *term = &live->terms[number];
        size_t at = list.count;

        if (!is_rule(live, number) || term->ends <= (uint64_t)now)
            continue;
        for (list.count++; at > 0 && live->terms[list.numbers[at - 1]].added > term->added; at--)
            list.numbers[at] = list.numbers[at - 1];
        list.numbers[at] = number;
    }
    return list;
}

int live_rules_find(const struct filter_maps *maps, const char *name, nanos now)
{
    struct live_list list = live_rules_list(maps, now);

    for (size_t i = 0; i < list.count; i++)
        if (strcmp(without_live_prefix(maps_live(maps)->terms[list.numbers[i]].name),
                   without_live_prefix(name)) == 0)
            return (int)list.numbers[i];
    return -1;
}

struct words live_rules_free_name(const struct filter_maps *maps, nanos now)
{
    for (int n = 1;; n++) {
        struct words name = words_printf("rule%d", n);

        if (live_rules_find(maps, name.text, now) < 0)
            return name;
    }
}

/* Takes out the rules that have ended, and tells the program when the last of the rest will. */
static void publish(const struct filter_maps *maps, nanos now)
{
    struct live_rules *live = maps_live(maps);
    struct live_list list = live_rules_list(maps, now);
    uint32_t active = 0, until = 0;

    for (size_t i = 0; i < list.count; i++) {
        const struct live_term *term = &live->terms[list.numbers[i]];

        active |= term->terms;
        until = MAX(until, (uint32_t)(term->ends >> LIVE_UNTIL_SHIFT) + 1);
    }
    __atomic_store_n(&live->active, active, __ATOMIC_SEQ_CST);
    __atomic_store_n(&maps_state(maps)->live_until, until, __ATOMIC_SEQ_CST);
}

void live_rules_remove(const struct filter_maps *maps, unsigned number, nanos now)
{
    WRITE_ONCE(maps_live(maps)->terms[number].ends, 0);
    publish(maps, now);
}

/* A rule's terms have its bits from the highest down, as each `not` comes after its parent. */
static unsigned number_of(uint32_t terms, size_t index)
{
    unsigned number = LIVE_TERMS;

    do
        number--;
    while (!(terms >> number & 1) || index-- > 0);
    return number;
}

static void set_bit(uint32_t *word, uint32_t bit, bool value)
{
    WRITE_ONCE(*word, value ? *word | bit : *word & ~bit);
}

static void write_column(uint32_t *table, uint32_t bit, const uint64_t *bitmap, size_t count)
{
    for (size_t i = 0; i < count; i++)
        set_bit(&table[i], bit, bitmap_has(bitmap, i));
}

static void write_tables(struct live_rules *live, uint32_t bit, const struct packet_match *match)
{
    write_column(live->services, bit, match->services, SERVICES);
    for (size_t i = SERVICE_FRAGMENT; match->needs_first_fragment && i < SERVICES; i++)
        set_bit(&live->services[i], bit, false);
    for (enum number_field field = 0; field < NUMBER_FIELDS; field++) {
        set_bit(&live->with_number[field], bit, match->numbers[field]);
        if (match->numbers[field])
            write_column(live->numbers + first_number(field), bit, match->numbers[field],
                         number_range(field));
    }
    set_bit(&live->with_interface, bit, match->interface_count);
    for (size_t i = 0; i < LIVE_INTERFACES; i++)
        set_bit(&live->interfaces[i].terms, bit, false);
}

static void write_term(struct live_term *term, const struct packet_match *match)
{
    for (enum side side = 0; side < SIDES; side++) {
        const struct address_set *set = match->addresses[side];

        term->has_ranges[side] = set;
        term->range_counts[side] = set ? (uint8_t)set->count : 0;
        for (size_t i = 0; i < term->range_counts[side]; i++)
            term->ranges[side][i] = (struct live_range){wire_of_bits(set->ranges[i].first),
                                                        wire_of_bits(set->ranges[i].last)};
    }
    term->payload_count = (uint8_t)match->payload_count;
    for (size_t i = 0; i < match->payload_count; i++)
        term->payloads[i] = payload_test_of(&match->payloads[i]);
}

/* New salts, so that it meets no entry of an earlier rule's. */
static void write_meters(struct live_term *term, const struct packet_rule *rule)
{
    for (enum level level = 0; level < LEVELS; level++) {
        for (enum unit unit = 0; unit < UNITS; unit++) {
            const struct packet_limit *limit = &rule->limits[METER(level, unit)];

            if (!limit->burst)
                continue;

            struct live_meter *meter = &term->meters[term->meter_count++];
            *meter = (struct live_meter){meter_of(packet_limit_step(limit), limit->burst, unit, 0),
                                         .level = level, .unit = unit};
            for (enum family family = 0; level != LEVEL_TOTAL && family < FAMILIES; family++) {
                struct keying *keying = &meter->keyings[family];

                randombytes_buf(keying, sizeof *keying);
                keying->mask = wire_of_bits(prefix_mask(rule->prefixes[level][family]));
                keying->salt = (keying->salt | 1) << FLAG_BITS;
            }
        }
    }
}

/* The lowest bits that are free; 0 if they are too few. */
static uint32_t claim_terms(uint32_t active, size_t count)
{
    uint32_t terms = 0;

    for (uint32_t spare = ~active; count > 0; count--, spare &= spare - 1) {
        if (!spare)
            return 0;
        terms |= spare & -spare;
    }
    return terms;
}

int live_rules_add(const struct filter_maps *maps, const struct live_rule *rule, nanos now,
                   nanos duration, struct error *err)
{
    const struct packet_policy *packets = &rule->packets;
    struct live_rules *live = maps_live(maps);
    int replaced = live_rules_find(maps, packets->rules->name, now);

    publish(maps, now);

    uint32_t terms = claim_terms(live->active, packets->term_count);
    if (!terms)
        return fail(err, -ENOSPC,
                    "there is room for %d live rules and `not` matches; remove some first",
                    LIVE_TERMS);
    for (size_t i = 0; i < packets->term_count; i++) {
        unsigned number = number_of(terms, i);
        struct live_term *term = memset(&live->terms[number], 0, sizeof *term);

        write_tables(live, 1U << number, packets->terms[i].match);
        write_term(term, packets->terms[i].match);
        term->parent = i ? 1U << number_of(terms, packets->terms[i].parent) : 0;
    }

    unsigned number = number_of(terms, 0);
    struct live_term *term = &live->terms[number];
    write_meters(term, packets->rules);
    term->refusal = packets->rules->dry_run ? VERDICT_PASS : VERDICT_DROP;
    term->terms = terms;
    term->added = (uint64_t)now;
    term->ends = (uint64_t)(now + duration);
    snprintf(term->name, sizeof term->name, LIVE_PREFIX "%s", packets->rules->name);
    snprintf(term->text, sizeof term->text, "%s", rule->text);
    counters_reset(maps, FIRST_LIVE_SLOT + number);
    __atomic_fetch_or(&live->active, terms, __ATOMIC_SEQ_CST);
    if (replaced >= 0)
        WRITE_ONCE(live->terms[replaced].ends, 0);
    publish(maps, now);
    return (int)number;
}

int live_rules_read(const struct filter_maps *maps, unsigned number, struct live_rule **rule,
                    struct error *err)
{
    const struct live_term *term = &maps_live(maps)->terms[number];

    return live_rule_parse(term->text, without_live_prefix(term->name), rule, err);
}

/* Adds one rule's terms to those of each interface. */
static void place_rule(const struct links *links, const struct packet_policy *policy,
                       const struct live_rule *rule, uint32_t terms, uint32_t *placed)
{
    struct packet_policy listed = rule->packets;

    listed.interfaces = policy->interfaces;
    listed.interface_count = policy->interface_count;
    for (size_t i = 0; i < policy->interface_count; i++) {
        struct stacking stacking = stacking_of(links, &listed, policy->interfaces[i].name.text);

        for (size_t term = 0; term < listed.term_count; term++)
            placed[i] |= (uint32_t)(stacking.terms.words[0] >> term & 1) << number_of(terms, term);
    }
}

int live_rules_place(const struct filter_maps *maps, const struct packet_policy *policy, nanos now,
                     struct error *err)
{
    struct live_rules *live = maps_live(maps);
    struct live_list list = live_rules_list(maps, now);
    CLEANUP(links_free) struct links links = {0};
    uint32_t placed[LIVE_INTERFACES] = {0};

    if (!(live->active & live->with_interface))
        return 0;
    TRY(links_read(&links, err));
    for (size_t i = 0; i < list.count; i++) {
        AUTO_LIVE_RULE struct live_rule *rule = NULL;

        TRY(live_rules_read(maps, list.numbers[i], &rule, err));
        place_rule(&links, policy, rule, live->terms[list.numbers[i]].terms, placed);
    }
    for (size_t i = 0; i < LIVE_INTERFACES; i++) {
        WRITE_ONCE(live->interfaces[i].terms, placed[i]);
        WRITE_ONCE(live->interfaces[i].index, i < policy->interface_count
                                                  ? if_nametoindex(policy->interfaces[i].name.text)
                                                  : 0);
    }
    return 0;
}

/* NULL if the source has no entry. */
static struct table_entry *entry_of(const struct filter_maps *maps, const struct live_meter *meter,
                                    ip_address source)
{
    uint64_t key =
        table_key(&meter->keyings[family_of(source)], true, wire_of(source), maps->slots.hash_key);

    return line_find(live_line(maps_live(maps), key), key);
}

uint64_t live_rules_left(const struct filter_maps *maps, const struct live_meter *meter,
                         ip_address source, nanos monotonic)
{
    const struct table_entry *entry =
        meter->level == LEVEL_TOTAL ? NULL : entry_of(maps, meter, source);
    uint64_t full_at = entry ? READ_ONCE(entry->full_at) : READ_ONCE(meter->full_at);

    return (uint64_t)(debt_at(meter->meter.capacity, debt_at(full_at, (uint64_t)monotonic)) /
                      meter_step(&meter->meter));
}

bool live_rules_forgive(const struct filter_maps *maps, unsigned number, ip_address source,
                        nanos monotonic)
{
    const struct live_term *term = &maps_live(maps)->terms[number];
    bool had_debt = false;

    for (size_t i = 0; i < term->meter_count && term->meters[i].level == LEVEL_SOURCE; i++) {
        struct table_entry *entry = entry_of(maps, &term->meters[i], source);

        if (entry)
            had_debt |=
                __atomic_exchange_n(&entry->full_at, 0, __ATOMIC_SEQ_CST) > (uint64_t)monotonic;
    }
    return had_debt;
}
