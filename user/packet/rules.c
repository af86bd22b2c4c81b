#include "packet/rules.h"

#include <linux/bpf.h>
#include <math.h>
#include <sodium.h>

#include "bucket.h"
#include "packet/wire.h"

/* From this step on, dropping the fraction of a nanosecond changes the rate by under 0.025%. */
enum { WHOLE_STEP = 4096 };

/* The tick clock serves a bucket that takes this many ticks to fill: with fewer, it would brim
 * over between two ticks and lose what a steady sender is due. */
enum { LEAST_TICKS = 8 };
/* It also serves a bucket of any size whose packets are so far apart that a tick is under 0.1%. */
enum { NEGLIGIBLE_TICKS = 1000 };
/* For judging a byte bucket by the same measure. */
enum { FULL_FRAME = 1514 };

/* More than any debt. */
#define BOTTOMLESS (UINT64_C(1) << 62)

static struct gauge gauge_of(long double step, uint64_t burst)
{
    struct gauge gauge = {.step = (uint64_t)step};

    if (step < WHOLE_STEP)
        gauge.fraction = (uint32_t)ldexpl(step - gauge.step, 32);
    /* Half a unit more keeps the rounding of costs from taking the burst's last packet. */
    gauge.capacity = gauge.fraction ? (uint64_t)(step * (burst + 0.5L)) : gauge.step * burst;
    gauge.capacity += !gauge.capacity;
    return gauge;
}

static double exact_step(const struct gauge *gauge)
{
    return (double)gauge->step + ldexp(gauge->fraction, -32);
}

/* Chooses shifts that keep the product within 63 bits, and both of its factors precise. */
static void set_rescale(struct gauge *gauge, struct roster_gauge before)
{
    if (before.step <= 0 || exact_step(gauge) <= 0)
        return;

    long double ratio = exact_step(gauge) / before.step;
    uint64_t most = (uint64_t)fminl(gauge->capacity / ratio, BOTTOMLESS) + 1;
    int in = (int)fmax(ilogbl(most) - 30, 0);
    int out = (int)fmin(fmax(61 - ilogbl(ratio * most), 0), 63);

    gauge->shift_in = (uint8_t)in;
    gauge->shift_out = (uint8_t)out;
    gauge->rescale = (struct rescale){most, (uint64_t)ldexpl(ratio, in + out)};
}

static void carry_over(struct gauge *gauge, int index, struct roster_slot *slot)
{
    struct roster_gauge now = {exact_step(gauge), (double)gauge->capacity};
    struct roster_gauge before = EXCHANGE(slot->gauges[index], now);

    if (before.step != now.step || before.capacity != now.capacity)
        slot->generations ^= 1 << index;
    gauge->generation = slot->generations >> index & 1 ? WORD_GENERATION : 0;
    set_rescale(gauge, before);
}

/* `new_sources` and `total` need to know a source, and when it last passed, whatever its limits. */
static void add_implied_gauges(const struct packet_rule *rule, struct gauge *gauges)
{
    bool has_new = packet_rule_has_level(rule, LEVEL_NEW_SOURCES);
    struct gauge *presence = &gauges[GAUGE(LEVEL_SOURCE, UNIT_PACKETS)];

    if (!presence->capacity && (has_new || packet_rule_has_level(rule, LEVEL_TOTAL)))
        presence->capacity = BOTTOMLESS;
    for (enum unit unit = 0; !has_new && unit < UNITS; unit++) {
        const struct packet_limit *total = &rule->limits[GAUGE(LEVEL_TOTAL, unit)];
        struct gauge *advice = &gauges[GAUGE(LEVEL_NEW_SOURCES, unit)];

        if (total->burst) {
            *advice = gauge_of(2 * packet_limit_step(total), (total->burst + 1) / 2);
            advice->advisory = true;
        }
    }
}

/* Gives up the last two bits of the source's time, where that changes its rate by under 0.025%. The
 * credit in them moves the time by up to 3 ns either way, which the burst must not feel. */
static void make_room_for_credit(struct gauge *source, uint64_t burst)
{
    if (source->fraction || (source->step && source->step < WHOLE_STEP * (FULL_CREDIT + 1)))
        return;
    source->keeps_credit = true;
    source->step &= ~(uint64_t)FULL_CREDIT;
    if (source->step)
        source->capacity = source->step * burst + 2 * FULL_CREDIT;
}

static bool needs_precise_clock(const struct gauge *gauge, enum unit unit, uint64_t tick)
{
    double packet = exact_step(gauge) * (unit == UNIT_BYTES ? FULL_FRAME : 1);

    return (double)gauge->capacity < packet + (double)(LEAST_TICKS * tick) &&
           packet < (double)(NEGLIGIBLE_TICKS * tick);
}

static void compile_keyings(const struct packet_rule *from, const struct roster *roster,
                            struct filter_rule *rule)
{
    for (unsigned level = 0; level < KEYED_LEVELS; level++) {
        for (unsigned family = 0; family < FAMILIES; family++) {
            unsigned length = from->prefixes[level][family], gauge = GAUGE(level, UNIT_PACKETS);
            uint64_t kind = (length * KEYED_GAUGES + gauge) * FAMILIES + family;

            rule->keyings[level][family] = (struct keying){
                .mask = wire_of_bits(prefix_mask(length)),
                .salt = tag_bits(mix(roster->slots[rule->slot].salt + kind, roster->mixers)) |
                        (uint64_t)rule->slot << TAG_GAUGE_BITS | gauge};
        }
    }
}

static void compile_rule(const struct packet_rule *from, int slot, struct roster *roster,
                         struct filter_config *config, struct filter_rule *rule)
{
    *rule = (struct filter_rule){
        .slot = (uint16_t)slot,
        .action = from->action,
        .drop_verdict = from->dry_run ? XDP_PASS : XDP_DROP,
        .takes_fragments = from->action != ACTION_LIMIT && !from->match.needs_first_fragment,
        .precise = from->block && (uint64_t)from->block < LEAST_TICKS * roster->tick,
        .block = (uint64_t)from->block,
    };
    for (int index = 0; from->action == ACTION_LIMIT && index < GAUGES; index++) {
        const struct packet_limit *limit = &from->limits[index];

        if (limit->burst) {
            rule->gauges[index] = gauge_of(packet_limit_step(limit), limit->burst);
            rule->precise |= needs_precise_clock(&rule->gauges[index], index % UNITS, roster->tick);
        }
    }
    add_implied_gauges(from, rule->gauges);
    if (packet_rule_has_level(from, LEVEL_TOTAL))
        make_room_for_credit(&rule->gauges[GAUGE(LEVEL_SOURCE, UNIT_PACKETS)],
                             from->limits[GAUGE(LEVEL_SOURCE, UNIT_PACKETS)].burst);
    for (int index = 0; index < GAUGES; index++) {
        carry_over(&rule->gauges[index], index, &roster->slots[slot]);
        rule->gauges_used |= rule->gauges[index].capacity ? 1U << index : 0;
    }
    config->features |= rule->gauges_used;
    compile_keyings(from, roster, rule);
    if (from->prefixes[LEVEL_SOURCE][FAMILY_IPV4] != 32 ||
        from->prefixes[LEVEL_SOURCE][FAMILY_IPV6] != 64)
        config->features |= FEATURE_PREFIXES;
    config->features |= rule->precise ? FEATURE_PRECISE : 0;
    roster->slots[slot].dry_run = from->dry_run;
}

/* A new rule takes a slot that the running program does not use either. */
static int claim_slot(const char *name, const struct roster *current, struct roster *next)
{
    int slot = roster_find(current, name);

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

void rules_compile(const struct packet_policy *policy, const struct roster *current,
                   struct roster *next, struct filter_config *config)
{
    *next = *current;
    memset(&next->slots[BUILTIN_SLOTS], 0, (SLOTS - BUILTIN_SLOTS) * sizeof *next->slots);
    memcpy(config->mixers, current->mixers, sizeof config->mixers);
    config->tick = current->tick;
    config->tick_offset = current->tick_offset;
    randombytes_buf(&config->nonce, sizeof config->nonce);
    for (size_t i = 0; i < policy->rule_count; i++)
        compile_rule(&policy->rules[i], claim_slot(policy->rules[i].name, current, next), next,
                     config, &config->rules[i]);
    compile_rule(&policy->fragments, SLOT_FRAGMENTS, next, config, &config->rules[RULE_FRAGMENTS]);
}
