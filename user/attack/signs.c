#include "attack/signs.h"

#include <sys/param.h>

/* A surge is so many times the usual rate, and the least rate on top, in so many samples. */
enum { SURGE_FACTOR = 2, LEAST_SAMPLES = 8 };
enum { ENOUGH_SUSPECTS = 64 };

/* Of a surge: the part that must show a sign, and the part that one unusual value must have. */
#define MOST 0.6
#define NOTABLE 0.2
/* How many other packets a source sends within the window. A real client repeats itself, and more
 * so when it gets no answer. */
#define FEW_REPEATS 0.25
#define FEW_REPEATS_UNANSWERED 1.0

/* In packets. */
struct summary {
    /* Of the latest slice's suspects. */
    double samples, packets, refused, shed, socketless, strange;
    /* Of the window's strangers that no socket vouches for. */
    double strangers, alone, alone_samples, repeats;
};

static void add_to_summary(struct summary *summary, const struct observation *observation)
{
    const struct sample *sample = &observation->sample;
    double weight = sample->weight;
    bool is_suspect = observation->role == ROLE_SUSPECT;

    if (observation->is_stranger && sample->socket != SOCKET_CONNECTED) {
        summary->strangers += is_suspect * weight;
        summary->alone += observation->is_alone * weight;
        summary->alone_samples += observation->is_alone;
        summary->repeats += weight * observation->partner_weight;
    }
    if (observation->age || !is_suspect)
        return;
    summary->samples++;
    summary->packets += weight;
    summary->refused += is_refused(observation) * weight;
    summary->shed += (sample->reason != REASON_PASSED && !is_refused(observation)) * weight;
    summary->socketless += (sample->socket == SOCKET_NONE) * weight;
    summary->strange += observation->is_stranger * weight;
}

static struct summary summarise(const struct observations *set)
{
    struct summary summary = {0};

    for (size_t i = 0; i < set->count; i++)
        add_to_summary(&summary, set->items[i]);
    return summary;
}

double suspect_rate(const struct observations *set, nanos slice)
{
    return summarise(set).packets / seconds_of(slice);
}

struct population latest_suspects(const struct observations *set)
{
    struct population latest = {0};

    for (size_t i = set->count; i-- > 0 && (!set->items[i]->age || latest.count < ENOUGH_SUSPECTS);)
        if (set->items[i]->role == ROLE_SUSPECT)
            population_add(&latest, &set->items[i]->values, set->items[i]->sample.weight);
    return latest;
}

/* Two samples of one flow stand for the product of their weights in pairs of packets. Where samples
 * are rare, finding no pair means little, so one is assumed. */
static bool seldom_repeats(const struct summary *summary, bool is_dropped)
{
    double weight = summary->alone / MAX(summary->alone_samples, 1);

    if (is_dropped)
        return summary->repeats < FEW_REPEATS_UNANSWERED * summary->strangers;
    return summary->repeats + weight * weight < FEW_REPEATS * summary->strangers;
}

/* The share of packets that are longer or shorter than all usual ones. */
static double share_of_new_lengths(const struct population *now, const struct population *usual)
{
    struct selection all = {FIELD_LENGTH, 0, NUMBER_RANGE, 0};
    struct selection lengths = {FIELD_LENGTH, NUMBER_RANGE, 0, 0};

    for (size_t i = 0; i < usual->count; i++) {
        lengths.least = MIN(lengths.least, usual->members[i].values.numbers[FIELD_LENGTH]);
        lengths.most = MAX(lengths.most, usual->members[i].values.numbers[FIELD_LENGTH]);
    }
    return share_with(now, all) - share_with(now, lengths);
}

/* A crowd is more of the usual. On a port that was idle, its packets may well be alike, most
 * of all in their first word; but only neighbours, whose TTL is whole, come from one distance. */
static bool has_unusual_headers(const struct observations *set, const struct population *usual,
                                double surge_share, bool is_dropped)
{
    static const unsigned features[] = {FIELD_TTL, FIELD_LENGTH, FIELD_SOURCE_PORT,
                                        FEATURE_FIRST_WORD};
    AUTO_POPULATION now = latest_suspects(set);
    struct contrast contrast = {&now, usual, SURGE_FACTOR};

    if (!population_is_known(usual) && !is_dropped) {
        struct selection ttl = best_value(contrast, FIELD_TTL);

        return ttl.gain >= MOST && ttl.least != 64 && ttl.least != 128 && ttl.least != 255;
    }

    double unusual = 0;
    for (size_t i = 0; i < COUNT_OF(features) - !population_is_known(usual); i++) {
        for (struct selection value;
             (value = best_value(contrast, features[i])).gain > NOTABLE * surge_share;) {
            unusual += value.gain;
            population_discount(&now, value);
        }
    }
    if (population_is_known(usual)) {
        /* Few clients' systems start with a TTL over 128, and many flooding tools do. */
        struct selection high = {FIELD_TTL, 129, UINT8_MAX, 0};

        unusual += MAX(share_with(&now, high) - SURGE_FACTOR * share_with(usual, high), 0);
        population_discount(&now, high);
        unusual += share_of_new_lengths(&now, usual);
    }
    return unusual >= MOST * surge_share;
}

unsigned signs_of(const struct observations *set, const struct circumstances *circumstances)
{
    struct summary summary = summarise(set);
    double seconds = seconds_of(circumstances->slice), rate = summary.packets / seconds;
    double surge = summary.packets - circumstances->usual_rate * seconds;

    if (summary.samples < LEAST_SAMPLES ||
        rate < SURGE_FACTOR * circumstances->usual_rate + circumstances->least_rate)
        return 0;

    unsigned signs = (summary.refused >= MOST * surge) << SIGN_REFUSED;
    double dropped = summary.refused + summary.shed;
    bool is_dropped = dropped >= MOST * surge;

    /* A connection sends at least two more segments than its SYN. */
    if (circumstances->kind == KIND_SYN)
        return signs | (circumstances->follow_ups * seconds < surge / 2) << SIGN_UNANSWERED;
    /* What was there from the start, and does no harm, may be the host's usual traffic. */
    if (2 * circumstances->first_rate >= rate && dropped < NOTABLE * surge)
        return 0;
    if (circumstances->kind == KIND_TCP)
        return signs | seldom_repeats(&summary, is_dropped) << SIGN_UNCONNECTED;
    if (summary.strange >= MOST * surge && 2 * summary.alone >= summary.strangers)
        signs |= seldom_repeats(&summary, is_dropped) << SIGN_ONE_OFF;
    if (!population_is_known(circumstances->usual) && summary.socketless >= MOST * surge)
        signs |= 1 << SIGN_UNWANTED;
    return signs |
           has_unusual_headers(set, circumstances->usual, surge / summary.packets, is_dropped)
               << SIGN_UNUSUAL;
}
