#include "packet/classifier.h"

#include <sys/param.h>

#include "base/bitmap.h"

/* The tables hold a set's number in 16 bits, beside the other answers. */
enum { MOST_NUMBERED_SETS = UINT16_MAX - ANSWER_SET };

/* Turns one bitmap for each rule into one set of rules for each bit. A NULL bitmap has every bit.
 * Bitmaps are mostly runs, so only the places where one changes are visited. */
static void transpose(const uint64_t *const *bitmaps, size_t rules, size_t bits,
                      struct rule_sets *sets, uint16_t *numbers)
{
    AUTO_FREE struct rule_set *changes = xcalloc(bits, sizeof *changes);
    struct rule_set current = {0};
    uint32_t number = 0;

    for (size_t rule = 0; rule < rules; rule++) {
        uint64_t carry = 0;

        for (size_t i = 0; i < BITMAP_WORDS(bits); i++) {
            uint64_t word = bitmaps[rule] ? bitmaps[rule][i] : UINT64_MAX;

            for (uint64_t edges = word ^ (word << 1 | carry); edges; edges &= edges - 1)
                rule_set_toggle(&changes[i * 64 + (size_t)__builtin_ctzll(edges)], rule);
            carry = word >> 63;
        }
    }
    for (size_t bit = 0; bit < bits; bit++) {
        uint64_t changed = !bit;

        for (size_t i = 0; i < COUNT_OF(current.words); i++) {
            current.words[i] ^= changes[bit].words[i];
            changed |= changes[bit].words[i];
        }
        if (changed)
            number = rule_sets_number(sets, &current);
        numbers[bit] = (uint16_t)number;
    }
}

static void compile_numbers(const struct packet_policy *policy, struct classifier *classifier)
{
    const uint64_t *bitmaps[MAX_RULES];

    classifier->number_sets = xcalloc(first_number(FIELD_WINDOW) + NUMBER_RANGE, sizeof(uint16_t));
    for (enum number_field field = 0; field < NUMBER_FIELDS; field++) {
        for (size_t i = 0; i < policy->term_count; i++) {
            bitmaps[i] = policy->terms[i].match->numbers[field];
            classifier->has_numbers[field] |= bitmaps[i] != NULL;
        }
        if (classifier->has_numbers[field]) {
            transpose(bitmaps, policy->term_count, number_range(field), &classifier->sets,
                      classifier->number_sets + first_number(field));
            classifier->number_count =
                MAX(classifier->number_count, first_number(field) + number_range(field));
        }
    }
}

int classifier_compile(const struct policy *policy, struct classifier *classifier,
                       struct error *err)
{
    const struct packet_policy *packets = &policy->packets;
    const uint64_t *services[MAX_RULES];

    for (size_t i = 0; i < packets->term_count; i++)
        services[i] = packets->terms[i].match->services;
    classifier->service_sets = xcalloc(SERVICES, sizeof *classifier->service_sets);
    transpose(services, packets->term_count, SERVICES, &classifier->sets, classifier->service_sets);
    compile_numbers(packets, classifier);
    if (classifier->sets.count > MOST_NUMBERED_SETS)
        return fail(err, -E2BIG, "the rules' ports and lengths overlap in more than %s ways",
                    count_words(MOST_NUMBERED_SETS).text);
    address_tables_compile(policy, &classifier->sets, &classifier->addresses);
    return 0;
}

struct payload_test payload_test_of(const struct payload *payload)
{
    struct payload_test test = {.offset = (uint16_t)payload->offset,
                                .length = (uint8_t)payload->length};

    memcpy(test.words, payload->bytes, payload->length);
    return test;
}

void classifier_clear(struct classifier *classifier)
{
    address_tables_clear(&classifier->addresses);
    rule_sets_clear(&classifier->sets);
    free(classifier->service_sets);
    free(classifier->number_sets);
}

static bool tests_more(const struct packet_match *match)
{
    for (enum number_field field = 0; field < FIELD_UNSOLICITED; field++)
        if (match->numbers[field])
            return true;
    return match->addresses[SIDE_SOURCE] || match->addresses[SIDE_DESTINATION] ||
           match->payload_count || match->negation_count;
}

/* The first of the candidates has such a packet outright, unless it tests another field: -1. */
static int outright_rule(const struct packet_policy *policy, const struct rule_set *candidates,
                         const struct rule_set *here, bool unsolicited)
{
    for (size_t i = 0; i < COUNT_OF(here->words); i++) {
        for (uint64_t word = candidates->words[i] & here->words[i]; word; word &= word - 1) {
            size_t rule = i * 64 + (size_t)__builtin_ctzll(word);
            const struct packet_match *match = policy->terms[rule].match;
            const uint64_t *wanted = match->numbers[FIELD_UNSOLICITED];

            if (rule < policy->rule_count && (!wanted || bitmap_has(wanted, unsolicited)))
                return tests_more(match) ? -1 : (int)rule;
        }
    }
    return RULE_NONE;
}

/* A fork that is not in use has the same rule twice. */
static uint16_t answer_for(const struct classifier *classifier, const struct packet_policy *policy,
                           uint16_t set, struct filter_config *config)
{
    const struct rule_set *candidates = &classifier->sets.sets[set];
    int solicited = outright_rule(policy, candidates, &config->rules_here, false);
    int unsolicited = outright_rule(policy, candidates, &config->rules_here, true);

    if (solicited < 0 || unsolicited < 0)
        return ANSWER_SET + set;
    if (solicited == unsolicited)
        return (uint16_t)solicited;
    for (unsigned i = 0; i < FORKS; i++) {
        struct fork *fork = &config->forks[i];

        if (fork->rules[false] == fork->rules[true])
            *fork = (struct fork){{(uint16_t)solicited, (uint16_t)unsolicited}};
        if (fork->rules[false] == solicited && fork->rules[true] == unsolicited)
            return (uint16_t)(ANSWER_FORK + i);
    }
    return ANSWER_SET + set;
}

static void configure_terms(const struct packet_policy *policy, struct filter_config *config)
{
    config->rule_count = (uint16_t)policy->rule_count;
    config->term_count = (uint16_t)policy->term_count;
    for (size_t term = 0; term < policy->term_count; term++) {
        const struct packet_match *match = policy->terms[term].match;

        config->parents[term] = (uint8_t)policy->terms[term].parent;
        if (match->payload_count)
            rule_set_toggle(&config->with_payload, term);
        for (size_t i = 0; i < match->payload_count; i++) {
            struct payload_test *test = &config->payloads[config->payload_count++];

            *test = payload_test_of(&match->payloads[i]);
            test->term = (uint8_t)term;
        }
    }
}

void classifier_configure(const struct classifier *classifier, const struct packet_policy *policy,
                          const struct rule_set *terms, struct filter_config *config)
{
    const struct address_tables *addresses = &classifier->addresses;
    const uint16_t *sets = classifier->service_sets;

    memcpy(config->uses.lists, addresses->used, sizeof config->uses.lists);
    memcpy(config->uses.numbers, classifier->has_numbers, sizeof config->uses.numbers);
    config->uses.many_rules = policy->term_count > 64;
    config->uses.list_bloom = addresses->bloom;
    config->list_bloom_mask = (uint32_t)addresses->bloom_words - 1;
    config->set_of_unlisted = addresses->set_of_unlisted;
    for (uint8_t bit = 0; bit < 64; bit++)
        config->bit_numbers[bit_hash(UINT64_C(1) << bit)] = bit;
    memcpy(config->directories, addresses->directories, sizeof config->directories);
    for (size_t i = 0; i < policy->term_count; i++)
        if (!terms || terms->words[i / 64] >> i % 64 & 1)
            rule_set_toggle(&config->rules_here, i);
    configure_terms(policy, config);
    for (size_t i = 0; i < SERVICES; i++)
        config->services[i] = i && sets[i] == sets[i - 1]
                                  ? config->services[i - 1]
                                  : answer_for(classifier, policy, sets[i], config);
}
