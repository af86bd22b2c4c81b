#include "packet/buckets.h"

#include <math.h>
#include <sys/param.h>

#include "bucket.h"
#include "packet/wire.h"

/* Hashing spreads the entries evenly, so this many lines tell the fill to a tenth of a percent. */
enum { SAMPLED_LINES = 1 << 16 };

void buckets_move(const struct kernel_map *from, const struct kernel_map *to, nanos now)
{
    const struct table_entry *entries = from->memory;
    struct table_line *lines = to->memory;

    for (size_t i = 0; i < table_lines(from) * WAYS; i++) {
        struct table_entry entry = {READ_ONCE(entries[i].tag), READ_ONCE(entries[i].word)};

        if (!entry.tag)
            continue;

        struct table_entry *ways = lines[tag_line(entry.tag, table_lines(to))].ways,
                           *least = &entry;
        for (int way = 0; way < WAYS; way++)
            if (entry_worth(ways[way], 0, (uint64_t)now) < entry_worth(*least, 0, (uint64_t)now))
                least = &ways[way];
        *least = entry;
    }
}

/* Losing the swap means that a packet came, and the program has settled the word itself. */
static void settle(__u64 *bucket, const struct filter_rule *rule, unsigned gauge, nanos now)
{
    uint64_t word = READ_ONCE(*bucket);
    uint64_t settled = word_settle(word, &rule->gauges[gauge], rule->block, (uint64_t)now);

    if (settled != word)
        __sync_val_compare_and_swap(bucket, word, settled);
}

void buckets_settle(const struct kept *kept, const struct filter_config *config, nanos now)
{
    const struct filter_rule *rules[1 << (TAG_OWNER_BITS - TAG_GAUGE_BITS)] = {0};
    const struct kernel_map *table = &kept->maps[KEPT_TABLE];
    struct table_entry *entries = table->memory;

    for (size_t i = 0; i < COUNT_OF(config->rules); i++) {
        const struct filter_rule *rule = &config->rules[i];

        rules[rule->slot] = rule;
        for (unsigned gauge = KEYED_GAUGES; gauge < GAUGES; gauge++)
            settle(&kept_state(kept)->shared[rule->slot].words[gauge - KEYED_GAUGES], rule, gauge,
                   now);
    }
    for (size_t i = 0; i < table_lines(table) * WAYS; i++) {
        uint64_t tag = READ_ONCE(entries[i].tag);
        const struct filter_rule *rule = rules[tag_slot(tag)];

        if (tag && rule && rule->gauges[tag_gauge(tag)].capacity) {
            settle(&entries[i].word, rule, tag_gauge(tag), now);
        } else if (tag) {
            /* In the program's order, so that a newcomer inherits nothing. */
            __atomic_store_n(&entries[i].word, 0, __ATOMIC_SEQ_CST);
            __sync_val_compare_and_swap(&entries[i].tag, tag, 0);
        }
    }
}

static __u64 *bucket_of(const struct kept *kept, const struct filter_rule *rule, int gauge,
                        ip_address address)
{
    if (gauge >= KEYED_GAUGES)
        return &kept_state(kept)->shared[rule->slot].words[gauge - KEYED_GAUGES];

    const struct kernel_map *table = &kept->maps[KEPT_TABLE];
    enum family family = family_of(address);
    uint64_t tag = tag_in_unit(tag_of(&rule->keyings[gauge / UNITS][family], true, wire_of(address),
                                      kept_roster(kept)->mixers),
                               gauge % UNITS);
    struct table_line *line =
        (struct table_line *)table->memory + tag_line(tag, table_lines(table));

    return way_bucket(line, line_way(line, tag), tag);
}

struct bucket_reading bucket_read(const struct kept *kept, const struct filter_rule *rule,
                                  int gauge, ip_address address, nanos now)
{
    const struct gauge *limit = &rule->gauges[gauge];
    const __u64 *bucket = bucket_of(kept, rule, gauge, address);
    uint64_t word = word_settle(bucket ? READ_ONCE(*bucket) : 0, limit, rule->block, (uint64_t)now);
    uint64_t debt = (uint64_t)MAX(word_debt(word, (uint64_t)now), 0);
    long double step = limit->step + ldexpl(limit->fraction, -32);
    struct bucket_reading reading = {.known = bucket};

    if (word & WORD_BLOCKED)
        reading.blocked_for = (nanos)debt;
    else if (step > 0 && debt < limit->capacity)
        reading.left = (uint64_t)((limit->capacity - debt) / step);
    return reading;
}

bool bucket_forgive(const struct kept *kept, const struct filter_rule *rule, int gauge,
                    ip_address address, nanos now)
{
    __u64 *bucket = bucket_of(kept, rule, gauge, address);

    /* Any time in the past will do, but zero would make the source a newcomer again. */
    uint64_t full = word_of((uint64_t)(now - SECOND), WORD_RETURNED);
    return bucket &&
           word_debt(__atomic_exchange_n(bucket, full, __ATOMIC_SEQ_CST), (uint64_t)now) > 0;
}

uint64_t buckets_count(const struct kept *kept)
{
    const struct kernel_map *table = &kept->maps[KEPT_TABLE];
    const struct table_entry *entries = table->memory;
    size_t lines = table_lines(table) > 4 * SAMPLED_LINES ? SAMPLED_LINES : table_lines(table);
    uint64_t used = 0;

    for (size_t i = 0; i < lines * WAYS; i++)
        used += READ_ONCE(entries[i].tag) != 0;
    return lines ? used * table_lines(table) / lines : 0;
}
