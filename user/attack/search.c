/* First it narrows, one feature at a time, to the values that keep most of the flood and least of
 * the usual packets. Then it adds whatever else nearly all of the rest have in common, since the
 * narrower a fingerprint is, the fewer real clients fit it by chance. */
#include "attack/search.h"

#include <math.h>

/* Shares of the usual packets: one that needs no more narrowing, and the most that may fit. */
#define FEW_USUAL 0.01
#define MOST_USUAL 0.25
/* A range must gain this much more than a single value. */
#define RANGE_MARGIN 0.05
/* Shares of the flood that have a value in common. With nothing known of the usual packets, they
 * cannot be taken out first. */
#define COMMON 0.9
#define COMMON_UNSORTED 0.75
#define LEAST_COVERED 0.1

enum { SHORTEST_RUN = 4 };

struct search {
    struct fingerprint fingerprint;
    struct population now, usual; /* those that fit so far */
    enum traffic_kind kind;
    bool is_specific; /* it has more than what real clients of any one program share */
};

static void search_clear(struct search *search)
{
    population_clear(&search->now);
    population_clear(&search->usual);
}

static bool is_open(const struct search *search, unsigned feature)
{
    const struct fingerprint *fingerprint = &search->fingerprint;
    int at = (int)feature - FEATURE_BYTE;

    if (search->kind == KIND_FRAGMENT && feature != FIELD_TTL)
        return false;
    /* A rule's payload is one run of bytes. */
    if (feature >= FINGERPRINT_FIELDS)
        return at >= 0 && (!fingerprint->payload_end || at == fingerprint->payload_end ||
                           at + 1 == fingerprint->payload_start);
    if ((feature == FIELD_WINDOW || feature == FIELD_TCP_FLAGS) && search->kind > KIND_SYN)
        return false;
    if (feature == FIELD_SOURCE_PORT && search->kind > KIND_UDP)
        return false;
    return fingerprint->least[feature] != fingerprint->most[feature];
}

static void narrow(struct search *search, struct selection selection)
{
    struct fingerprint *fingerprint = &search->fingerprint;

    if (selection.feature < FINGERPRINT_FIELDS) {
        fingerprint->least[selection.feature] = selection.least;
        fingerprint->most[selection.feature] = selection.most;
        search->is_specific |= selection.feature != FIELD_TCP_FLAGS;
    } else {
        unsigned at = selection.feature - FEATURE_BYTE;

        if (!fingerprint->payload_end || at < fingerprint->payload_start)
            fingerprint->payload_start = at;
        if (at >= fingerprint->payload_end)
            fingerprint->payload_end = at + 1;
        fingerprint->payload.bytes[at] = selection.least;
        fingerprint->payload_mask.bytes[at] = UINT8_MAX;
    }
    population_keep(&search->now, fingerprint);
    population_keep(&search->usual, fingerprint);
}

static struct selection best_step(const struct search *search)
{
    struct contrast contrast = {&search->now, &search->usual, 1};
    struct selection best = {0};

    for (unsigned feature = 0; feature < FEATURES; feature++) {
        if (!is_open(search, feature))
            continue;

        struct selection step = best_value(contrast, feature);
        if (feature == FIELD_LENGTH || feature == FIELD_TTL) {
            struct selection range = best_range(contrast, feature);

            range.gain -= RANGE_MARGIN;
            step = range.gain > step.gain ? range : step;
        }
        best = step.gain > best.gain ? step : best;
    }
    return best;
}

/* The fewer usual packets are left, the more of them a step can avoid by chance. */
static double least_gain(const struct population *usual)
{
    return fmin(0.15 + 2 / sqrt((double)usual->count), 0.8);
}

static void leave_usual_out(struct search *search)
{
    double all = search->usual.weight;

    while (search->usual.weight > FEW_USUAL * all) {
        struct selection step = best_step(search);

        if (step.gain < least_gain(&search->usual))
            return;
        narrow(search, step);
        search->is_specific = true;
    }
}

/* With its share as the gain; 0 if it is closed, or if most usual packets have it too. */
static struct selection commonest(const struct search *search, const struct population *usual,
                                  unsigned feature)
{
    if (!is_open(search, feature))
        return (struct selection){0};

    struct selection value = best_value((struct contrast){&search->now, NULL, 0}, feature);
    return population_is_known(usual) && share_with(usual, value) > 0.5 ? (struct selection){0}
                                                                        : value;
}

/* Among the features from `first` up to `end`. Returns whether there was a value so common. */
static bool add_common(struct search *search, const struct population *usual, unsigned first,
                       unsigned end, double share)
{
    struct selection best = {0};

    for (unsigned feature = first; feature < end; feature++) {
        struct selection value = commonest(search, usual, feature);

        best = value.gain > best.gain ? value : best;
    }
    if (best.gain >= share)
        narrow(search, best);
    return best.gain >= share;
}

/* A byte or two can be alike by chance, or for a while. */
static void start_payload(struct search *search, const struct population *usual)
{
    for (unsigned feature = FEATURE_BYTE, run = 0; feature < FEATURES; feature++) {
        struct selection byte = commonest(search, usual, feature);

        run = byte.gain >= COMMON ? run + 1 : 0;
        if (run == SHORTEST_RUN) {
            narrow(search, byte);
            return;
        }
    }
}

static void add_all_common(struct search *search, const struct population *usual)
{
    double share = population_is_known(usual) ? COMMON : COMMON_UNSORTED;

    while (add_common(search, usual, 0, FINGERPRINT_FIELDS, share))
        ;
    if (!search->fingerprint.payload_end)
        start_payload(search, usual);
    while (search->fingerprint.payload_end &&
           add_common(search, &(struct population){0}, FEATURE_BYTE, FEATURES, COMMON))
        ;
}

bool search_fingerprint(struct service_range services, const struct population *now,
                        const struct population *usual, struct finding *finding)
{
    CLEANUP(search_clear)
    struct search search = {fingerprint_of_services(services), population_copy(now),
                            population_copy(usual), kind_of(services.first), false};
    bool is_known = population_is_known(usual);

    if (search.kind == KIND_MALFORMED)
        return false;
    if (is_known) {
        leave_usual_out(&search);
        if (search.usual.weight > MOST_USUAL * usual->weight)
            return false;
    } else if (!add_common(&search, usual, 0, FIELD_TCP_FLAGS, 2 * LEAST_COVERED)) {
        /* A protocol that the host does not use sets a flood apart; a port may just be idle. */
        search.is_specific = search.kind > KIND_UDP && services.first == services.last;
    }
    add_all_common(&search, usual);
    *finding =
        (struct finding){search.fingerprint, is_known ? search.usual.weight / usual->weight : -1};
    return search.is_specific && search.now.weight >= LEAST_COVERED * now->weight;
}
