#include "packet/rules.h"

#include <math.h>
#include <sodium.h>
#include <sys/param.h>

#include "base/bitmap.h"
#include "base/hash.h"
#include "bucket.h"
#include "packet/kernel.h"
#include "packet/wire.h"

/* From this step on, dropping the fraction of a nanosecond changes the rate by under 0.025%. */
enum { WHOLE_STEP = 4096 };

/* The tick clock serves a bucket that takes this many ticks to fill: with fewer, it would brim
 * over between two ticks and lose what a steady sender is due. */
enum { LEAST_TICKS = 8 };
/* It also serves a bucket of any size whose packets are so far apart that a tick is under 0.1%. */
enum { NEGLIGIBLE_TICKS = 1000 };
/* For judging a byte meter by the same measures as one of packets. */
enum { FULL_FRAME = 1514 };
/* The most by which a byte meter is overdrawn: a merged packet of 512 kB, and a datagram. */
enum { MOST_OVERDRAFT = 600000 };

/* A band must outlast the lumps in which time and packets come. All eight take at most half of the
 * burst. */
enum { BAND_TICKS = 8, BAND_PACKETS = 32, BANDS_IN_A_BURST = 16 };
/* All processors' leases together are this part of the burst. */
enum { LEASED_PART = 1024, LARGEST_LEASE = 1 << 30 };
/* One line in so many is for overflow. */
enum { OVERFLOW_PART = 96 };

/* More than any debt. */
#define BOTTOMLESS (UINT64_C(1) << 62)

long double meter_step(const struct meter *meter)
{
    return meter->step + ldexpl(meter->fraction, -32);
}

struct meter meter_of(long double step, uint64_t burst, enum unit unit, uint64_t tick)
{
    struct meter meter = {.step = (uint64_t)step};
    long double packet = step * (unit == UNIT_BYTES ? FULL_FRAME : 1);

    if (step < WHOLE_STEP)
        meter.fraction = (uint32_t)ldexpl(step - meter.step, 32);
    /* Half a unit more keeps the rounding of costs from taking the burst's last packet. */
    meter.capacity = meter.fraction ? (uint64_t)(step * (burst + 0.5L)) : meter.step * burst;
    meter.capacity += !meter.capacity;

    uint64_t part = meter.capacity / BANDS_IN_A_BURST;
    meter.calm = MAX(part, MIN(2 * tick, meter.capacity / 4));
    meter.band = (uint64_t)fminl(part, fmaxl(BAND_TICKS * tick, BAND_PACKETS * packet));
    meter.lease = (uint32_t)MIN(burst / LEASED_PART / kernel_processors(), LARGEST_LEASE);
    return meter;
}

/* `from` has one for each unit. */
static struct limit limit_of(const struct packet_limit *from, uint64_t tick)
{
    const struct packet_limit *packets = &from[UNIT_PACKETS], *bytes = &from[UNIT_BYTES];
    struct limit limit = {
        .packets = {.capacity = BOTTOMLESS, .calm = BOTTOMLESS, .lease = LARGEST_LEASE}};

    if (packets->burst)
        limit.packets = meter_of(packet_limit_step(packets), packets->burst, UNIT_PACKETS, tick);
    if (!bytes->burst)
        return limit;

    long double step = packet_limit_step(bytes);
    long double span =
        fmaxl(step * (bytes->burst + MOST_OVERDRAFT), packets->burst ? limit.packets.capacity : 0);
    limit.has_bytes = true;
    limit.byte_shift = (uint8_t)MAX(ilogbl(span / BYTE_HORIZON) + 1, 0);
    limit.bytes = meter_of(ldexpl(step, -limit.byte_shift), bytes->burst, UNIT_BYTES,
                           tick >> limit.byte_shift);
    return limit;
}

static bool needs_precise_clock(const struct packet_limit *limit, enum unit unit, uint64_t tick)
{
    long double step = packet_limit_step(limit);
    long double packet = step * (unit == UNIT_BYTES ? FULL_FRAME : 1);

    return step * limit->burst < packet + LEAST_TICKS * tick && packet < NEGLIGIBLE_TICKS * tick;
}

/* The table holds no addresses, so a change to how keys are made would lose every bucket. */
static struct keying keying_of(const struct slot_table *table, unsigned slot, enum level level,
                               enum family family, unsigned length)
{
    unsigned meter = METER(level, UNIT_PACKETS);
    uint64_t kind = (length * KEYED_LEVELS * UNITS + meter) * FAMILIES + family;
    uint64_t hash = mix(table->slots[slot].salt + kind, table->hash_key);
    union entry_head salt = {.hash = hash >> HASH_SHIFT, .slot = slot, .level = level};

    return (struct keying){.mask = wire_of_bits(prefix_mask(length)),
                           .salt = salt.word,
                           .fold_salt = hash >> 13 << 12 | slot << 2 | meter};
}

static void compile_level(const struct packet_rule *from, enum level level,
                          struct slot_table *table, struct filter_rule *rule)
{
    const struct packet_limit *limits = &from->limits[METER(level, 0)];
    struct limit *limit = &rule->limits[level];

    *limit = limit_of(limits, table->tick);
    table->slots[rule->slot].levels[level] =
        (struct slot_level){{(double)meter_step(&limit->packets),
                             (double)ldexpl(meter_step(&limit->bytes), limit->byte_shift)},
                            limit->byte_shift};
    for (enum unit unit = 0; unit < UNITS; unit++) {
        if (limits[unit].burst) {
            rule->levels |= 1 << level;
            rule->precise |= needs_precise_clock(&limits[unit], unit, table->tick);
        }
    }
    for (enum family family = 0; (int)level < KEYED_LEVELS && family < FAMILIES; family++)
        rule->keyings[level][family] =
            keying_of(table, rule->slot, level, family, from->prefixes[level][family]);
}

static uint64_t digest_of(const struct filter_rule *rule)
{
    uint64_t words[LEVELS * UNITS + 2] = {rule->block, rule->levels};

    for (enum level level = 0; level < LEVELS; level++) {
        const struct limit *limit = &rule->limits[level];

        words[2 + METER(level, UNIT_PACKETS)] = limit->packets.capacity * 3 + limit->packets.step;
        words[2 + METER(level, UNIT_BYTES)] = limit->bytes.capacity * 3 + limit->bytes.step;
    }
    return hash_stable((struct text){(const char *)words, sizeof words});
}

static void note_features(const struct packet_rule *from, const struct filter_rule *rule,
                          struct features *uses)
{
    uses->prefixes |= from->prefixes[LEVEL_SOURCE][FAMILY_IPV4] != 32 ||
                      from->prefixes[LEVEL_SOURCE][FAMILY_IPV6] != 64;
    uses->precise |= rule->precise;
    uses->blocks |= rule->block != 0;
    for (enum level level = 0; level < LEVELS; level++) {
        uses->bytes |= rule->limits[level].has_bytes;
        uses->fractions |= rule->limits[level].packets.fraction != 0;
    }
    if (rule->challenges) {
        uses->challenges[CHALLENGE_TCP] |= packet_match_has_syns(&from->match);
        uses->challenges[CHALLENGE_DNS] |= packet_match_has_dns(&from->match);
    }
}

/* Sending what nobody wants should earn no standing, and looking a source up would be half of such
 * a packet's cost. Only `total` can do without entries. */
static bool is_anonymous(const struct packet_rule *rule)
{
    const uint64_t *unsolicited = rule->match.numbers[FIELD_UNSOLICITED];

    for (int meter = 0; meter < METER(LEVEL_TOTAL, 0); meter++)
        if (rule->limits[meter].burst)
            return false;
    return unsolicited && !bitmap_has(unsolicited, false);
}

static void compile_rule(const struct packet_rule *from, int slot, struct slot_table *table,
                         struct filter_config *config, struct filter_rule *rule)
{
    bool limits = from->action == ACTION_LIMIT;

    *rule = (struct filter_rule){
        .slot = (uint16_t)slot,
        .action = from->action,
        .refusal = from->dry_run ? VERDICT_PASS : VERDICT_DROP,
        .levels = limits << LEVEL_SOURCE | (from->is_automatic && !from->dry_run) << LEVEL_AUTO,
        .precise = from->block && (uint64_t)from->block < LEAST_TICKS * table->tick,
        .challenges = limits && from->challenges && !from->dry_run,
        .takes_fragments = !limits && !from->match.needs_first_fragment,
        .block = (uint64_t)from->block,
    };
    for (enum level level = 0; level < LEVELS; level++)
        compile_level(from, level, table, rule);
    rule->drops_plainly = !rule->block && !rule->precise &&
                          !rule->limits[LEVEL_SOURCE].packets.fraction &&
                          !(rule->challenges && packet_match_has_syns(&from->match));
    rule->is_anonymous = is_anonymous(from);
    note_features(from, rule, &config->uses);
    table->slots[slot].dry_run = from->dry_run;
    table->slots[slot].digest = digest_of(rule);
}

/* A new rule takes a slot that the running program does not use either. */
static int claim_slot(const char *name, const struct slot_table *current, struct slot_table *next)
{
    int slot = slot_find(current, name);

    if (slot >= 0) {
        next->slots[slot] = current->slots[slot];
        return slot;
    }
    for (slot = BUILTIN_SLOTS; current->slots[slot].name[0] || next->slots[slot].name[0];)
        slot++;
    memcpy(next->slots[slot].name, name, NAME_SIZE);
    randombytes_buf(&next->slots[slot].salt, sizeof next->slots[slot].salt);
    return slot;
}

void rules_compile(const struct packet_policy *policy, const struct slot_table *current,
                   struct slot_table *next, struct filter_config *config)
{
    *next = *current;
    memset(&next->slots[BUILTIN_SLOTS], 0, (SLOTS - BUILTIN_SLOTS) * sizeof *next->slots);
    config->lines = next->lines = (uint32_t)howmany(policy->sources, WAYS);
    config->overflow_lines = next->overflow_lines = howmany(next->lines, OVERFLOW_PART);
    memcpy(config->hash_key, current->hash_key, sizeof config->hash_key);
    memcpy(config->cookie_key, current->cookie_key, sizeof config->cookie_key);
    config->tick = current->tick;
    config->tick_offset = current->tick_offset;
    randombytes_buf(&config->nonce, sizeof config->nonce);
    for (size_t i = 0; i < policy->rule_count; i++)
        compile_rule(&policy->rules[i], claim_slot(policy->rules[i].name, current, next), next,
                     config, &config->rules[i]);
    compile_rule(&policy->fragments, SLOT_FRAGMENTS, next, config, &config->rules[RULE_FRAGMENTS]);
}
