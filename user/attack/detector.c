#include "attack/detector.h"

#include <netinet/tcp.h>
#include <string.h>
#include <sys/param.h>

#include "attack/baseline.h"
#include "attack/flows.h"
#include "attack/signs.h"

/* Time is cut into slices of two ticks. Rates are read from the latest, and flows from all. */
#define SLICE (150 * MILLISECOND)
enum { SLICES = 8 };
/* A slice is learned when it is so old, unless a flood has been seen since. */
enum { LEARNING_AGE = 2 };
/* In each kind, so many services are looked at by themselves, and the rest together. */
enum { MOST_TARGETS = 4 };

/* Fingerprints are given sooner than an attack starts, since a wrong one does no harm. */
#define FINGERPRINTS_AFTER (300 * MILLISECOND)
/* What is seen this soon was there before the watch began. */
#define FIRST_MOMENT (50 * MILLISECOND)
/* Of the traffic to a target, the share that keeps a known fingerprint in force. */
#define LASTING_SHARE 0.05
#define HARMLESS_SHARE 0.1

struct slice {
    struct observation *observations;
    size_t count;
    nanos length;
    struct volume flood;
};

struct detector {
    uint64_t seed;
    struct baseline *baseline;
    struct slice open, slices[SLICES]; /* the latest first */
    nanos began, now;                  /* `now` is the end of the latest */
    double least_rate;
    unsigned calm_slices[KINDS]; /* since the last flood */
    /* From the first sign of a flood, until a pause. */
    struct attack *attack;
    nanos flooded_for, last_harm;
    bool is_running, has_ended;
};

/* Some services of one kind, and the window's observations of them that are not yet explained. */
struct target {
    struct service_range services;
    struct observations *set;
    struct circumstances circumstances;
};

struct detector *detector_new(uint64_t seed, nanos now)
{
    struct detector *detector = xcalloc(1, sizeof *detector);

    detector->seed = seed;
    detector->baseline = baseline_new(seed);
    detector->began = detector->now = now;
    for (enum traffic_kind kind = 0; kind < KINDS; kind++)
        detector->calm_slices[kind] = LEARNING_AGE;
    return detector;
}

void detector_free(struct detector *detector)
{
    for (size_t age = 0; age < SLICES; age++)
        free(detector->slices[age].observations);
    free(detector->open.observations);
    baseline_free(detector->baseline);
    free(detector->attack);
    free(detector);
}

void detector_add(struct detector *detector, const struct sample *sample)
{
    if (sample->slot == SLOT_ALLOW || sample->slot == SLOT_EXEMPT)
        return;

    struct observation *observation = APPEND(detector->open.observations, detector->open.count);
    observation_read(sample, observation);
    observation->is_familiar = baseline_knows_source(detector->baseline, sample);
}

/* Of the slices from `oldest` to `latest`; of all kinds if `kind` is KINDS. */
static struct observations gather(const struct detector *detector, size_t oldest, size_t latest,
                                  enum traffic_kind kind)
{
    struct service_range services =
        kind < KINDS ? services_of(kind) : (struct service_range){0, SERVICES};
    struct observations set = {0};

    for (size_t age = oldest + 1; age-- > latest;) {
        const struct slice *slice = &detector->slices[age];

        for (size_t i = 0; i < slice->count; i++) {
            slice->observations[i].age = (unsigned)age;
            if (range_has(services, slice->observations[i].values.service))
                *APPEND(set.items, set.count) = &slice->observations[i];
        }
    }
    return set;
}

static double slice_seconds(const struct detector *detector)
{
    return seconds_of(detector->slices[0].length);
}

/* A reset is left out, since one that guesses at a challenge's answer follows its SYN too. */
static double follow_ups(const struct detector *detector, struct service_range syns)
{
    struct service_range ports = {syns.first - SERVICE_TCP_SYN, syns.last - SERVICE_TCP_SYN};
    const struct slice *slice = &detector->slices[0];
    double packets = 0;

    for (size_t i = 0; i < slice->count; i++) {
        const struct observation *segment = &slice->observations[i];

        if (range_has(ports, segment->values.service) && segment->role != ROLE_TRANSFER &&
            !segment->is_attack && !(segment->values.numbers[FIELD_TCP_FLAGS] & TH_RST))
            packets += segment->sample.weight;
    }
    return packets / slice_seconds(detector) -
           baseline_rate(detector->baseline, ports, ROLE_SUSPECT) -
           baseline_rate(detector->baseline, ports, ROLE_CONNECTED);
}

static double first_rate(const struct detector *detector, const struct observations *set)
{
    double packets = 0;

    for (size_t i = 0; i < set->count; i++)
        if ((nanos)set->items[i]->sample.time < detector->began + FIRST_MOMENT)
            packets += set->items[i]->sample.weight;
    return packets / seconds_of(FIRST_MOMENT);
}

/* Takes the vector's packets out of the target, if they are at least so many a second. */
static void count_fitting(struct detector *detector, struct target *target,
                          struct attack_vector *vector, double least_rate)
{
    AUTO_OBSERVATIONS rest = {0};

    for (size_t i = 0; i < target->set->count; i++)
        *APPEND(rest.items, rest.count) = target->set->items[i];

    AUTO_OBSERVATIONS fitting = observations_take(&rest, &vector->finding.fingerprint);
    if (suspect_rate(&fitting, target->circumstances.slice) < least_rate)
        return;
    attack_count(detector->attack, vector, &fitting,
                 MAX(vector->finding.usual_share, 0) * target->circumstances.usual_rate *
                     slice_seconds(detector),
                 detector->now);
    rest = EXCHANGE(*target->set, rest);
}

/* Adds fingerprints for as long as what they leave is a flood by itself. */
static void explain_flood(struct detector *detector, struct target *target)
{
    const struct circumstances *circumstances = &target->circumstances;
    struct attack *attack = detector->attack;
    double lasting_rate = LASTING_SHARE * suspect_rate(target->set, circumstances->slice);
    struct finding finding;

    for (size_t i = 0; i < attack->vector_count; i++)
        if (attack->vectors[i].has_fingerprint)
            count_fitting(detector, target, &attack->vectors[i], lasting_rate);
    for (int found = 0; signs_of(target->set, circumstances); found++) {
        AUTO_POPULATION now = latest_suspects(target->set);
        struct attack_vector *vector = NULL;

        if (found < MOST_FINGERPRINTS &&
            search_fingerprint(target->services, &now, circumstances->usual, &finding))
            vector = attack_vector_for(attack, &finding, true, detector->now);
        if (!vector) {
            finding = (struct finding){fingerprint_of_services(target->services), -1};
            attack_count(attack, attack_vector_for(attack, &finding, false, detector->now),
                         target->set, circumstances->usual_rate * slice_seconds(detector),
                         detector->now);
            return;
        }
        count_fitting(detector, target, vector, 0);
    }
}

/* Returns whether they are flooded. */
static bool examine_target(struct detector *detector, struct service_range services,
                           struct observations *set, double usual_rate)
{
    enum traffic_kind kind = kind_of(services.first);
    AUTO_POPULATION usual = baseline_packets(detector->baseline, services);
    struct target target = {services,
                            set,
                            {
                                .kind = kind,
                                .slice = detector->slices[0].length,
                                .least_rate = detector->least_rate,
                                .usual_rate = usual_rate,
                                .usual = &usual,
                                .follow_ups = kind == KIND_SYN ? follow_ups(detector, services) : 0,
                                .first_rate = baseline_has_learned(detector->baseline, kind)
                                                  ? 0
                                                  : first_rate(detector, set),
                            }};
    unsigned signs = signs_of(set, &target.circumstances);

    if (!signs)
        return false;
    if (!detector->attack) {
        detector->attack = xcalloc(1, sizeof *detector->attack);
        detector->attack->start = detector->last_harm = detector->now - detector->slices[0].length;
    }
    detector->attack->signs |= signs;
    detector->attack->last_seen = detector->now;
    explain_flood(detector, &target);
    return true;
}

/* The service with most suspects in the latest slice, if they are enough for a flood. */
static bool find_busiest(const struct detector *detector, const struct observations *set,
                         struct service_range *busiest)
{
    AUTO_POPULATION services = {0};
    uint32_t first = services_of(kind_of(busiest->first)).first;

    /* Within its kind, a service fits any field of 16 bits. */
    for (size_t i = set->count; i-- > 0 && !set->items[i]->age;)
        if (set->items[i]->role == ROLE_SUSPECT)
            population_add(
                &services,
                &(struct header_values){.numbers = {set->items[i]->values.service - first}},
                set->items[i]->sample.weight);

    struct selection best = best_value((struct contrast){&services, NULL, 0}, 0);
    *busiest = (struct service_range){first + best.least, first + best.least};
    return best.gain >= LASTING_SHARE &&
           best.gain * services.weight >= detector->least_rate * slice_seconds(detector);
}

static bool examine_kind(struct detector *detector, enum traffic_kind kind)
{
    AUTO_OBSERVATIONS rest = gather(detector, SLICES - 1, 0, kind);
    struct service_range all = services_of(kind), one = all;
    bool is_flooded = false;

    if (suspect_rate(&rest, detector->slices[0].length) < detector->least_rate)
        return false;

    double usual_rest = baseline_rate(detector->baseline, all, ROLE_SUSPECT);
    for (int i = 0; i < MOST_TARGETS && find_busiest(detector, &rest, &one); i++) {
        struct fingerprint service = fingerprint_of_services(one);
        AUTO_OBSERVATIONS set = observations_take(&rest, &service);
        double usual_rate = baseline_rate(detector->baseline, one, ROLE_SUSPECT);

        is_flooded |= examine_target(detector, one, &set, usual_rate);
        usual_rest -= usual_rate;
    }
    return examine_target(detector, all, &rest, MAX(usual_rest, 0)) || is_flooded;
}

static void learn(struct detector *detector, enum traffic_kind kind, size_t age)
{
    AUTO_OBSERVATIONS slice = gather(detector, age, age, kind);

    if (detector->slices[age].length)
        baseline_learn(detector->baseline, kind, &slice, detector->slices[age].length);
}

/* Segments come before SYNs, so those of a flood are known not to follow a SYN. */
static void examine(struct detector *detector)
{
    AUTO_OBSERVATIONS window = gather(detector, SLICES - 1, 0, KINDS);

    flows_examine(&window, detector->seed);
    for (enum traffic_kind kind = 0; kind < KINDS; kind++) {
        unsigned *calm = &detector->calm_slices[kind];

        *calm = examine_kind(detector, kind) ? 0 : MIN(*calm + 1, SLICES);
        if (*calm > LEARNING_AGE)
            learn(detector, kind, LEARNING_AGE);
    }
}

static void close_slice(struct detector *detector, nanos now)
{
    free(detector->slices[SLICES - 1].observations);
    memmove(detector->slices + 1, detector->slices, (SLICES - 1) * sizeof *detector->slices);
    detector->slices[0] = EXCHANGE(detector->open, (struct slice){0});
    detector->slices[0].length = now - EXCHANGE(detector->now, now);
}

static void note_peak(const struct detector *detector, struct volume *peak)
{
    struct volume sum = {0};
    nanos length = 0;

    for (size_t age = 0; age < SLICES && length < SECOND - SLICE / 2; age++) {
        sum.packets += detector->slices[age].flood.packets;
        sum.bytes += detector->slices[age].flood.bytes;
        length += detector->slices[age].length;
    }
    peak->packets = MAX(peak->packets, sum.packets / seconds_of(length));
    peak->bytes = MAX(peak->bytes, sum.bytes / seconds_of(length));
}

/* After a slice with a flood. `sent` and `passed` are the attack's from before. */
static void note_flood(struct detector *detector, struct volume sent, struct volume passed)
{
    struct attack *attack = detector->attack;
    struct slice *slice = &detector->slices[0];

    slice->flood =
        (struct volume){attack->sent.packets - sent.packets, attack->sent.bytes - sent.bytes};
    note_peak(detector, &attack->peak);
    detector->flooded_for += slice->length;
    if (attack->passed.packets - passed.packets < (1 - HARMLESS_SHARE) * slice->flood.packets)
        detector->last_harm = detector->now;
}

static void take_for_usual(struct detector *detector)
{
    for (enum traffic_kind kind = 0; kind < KINDS; kind++) {
        if (!detector->calm_slices[kind]) {
            baseline_forget(detector->baseline, kind);
            learn(detector, kind, 0);
        }
    }
}

static void forget_attack(struct detector *detector)
{
    free(TAKE(detector->attack));
    detector->flooded_for = 0;
    detector->is_running = detector->has_ended = false;
}

static enum attack_event conclude(struct detector *detector)
{
    bool is_usual = detector->now - detector->last_harm >= USUAL_AFTER;

    if (is_usual)
        take_for_usual(detector);
    if (is_usual || detector->now - detector->attack->last_seen >= ATTACK_PAUSE) {
        detector->has_ended = true;
        return detector->is_running ? ATTACK_ENDED : ATTACK_NO_NEWS;
    }
    if (detector->is_running || detector->flooded_for < ATTACK_AFTER)
        return ATTACK_NO_NEWS;
    detector->is_running = true;
    return ATTACK_STARTED;
}

enum attack_event detector_tick(struct detector *detector, double least_rate, nanos now)
{
    if (detector->has_ended)
        forget_attack(detector);
    if (now - detector->now < SLICE)
        return ATTACK_NO_NEWS;

    struct volume sent = {0}, passed = {0};
    if (detector->attack) {
        sent = detector->attack->sent;
        passed = detector->attack->passed;
    }
    detector->least_rate = least_rate;
    close_slice(detector, now);
    examine(detector);
    if (!detector->attack)
        return ATTACK_NO_NEWS;
    if (detector->attack->last_seen == now)
        note_flood(detector, sent, passed);
    return conclude(detector);
}

const struct attack *detector_attack(const struct detector *detector)
{
    return detector->is_running ? detector->attack : NULL;
}

size_t detector_fingerprints(const struct detector *detector,
                             struct fingerprint fingerprints[MOST_FINGERPRINTS])
{
    const struct attack *attack = detector->attack;
    size_t count = 0;

    if (!attack || detector->has_ended || detector->flooded_for < FINGERPRINTS_AFTER)
        return 0;
    for (size_t i = 0; i < attack->vector_count && count < MOST_FINGERPRINTS; i++)
        if (attack->vectors[i].has_fingerprint && attack->vectors[i].last_seen == detector->now)
            fingerprints[count++] = attack->vectors[i].finding.fingerprint;
    return count;
}
