#include "watch/heavy.h"

#include <math.h>
#include <sys/param.h>

#include "policy/syntax/node.h"

enum {
    /* A sender with over a thousandth of the traffic outweighs the churn in its set. */
    SETS = 128,
    WAYS = 8,
    SENDERS = SETS * WAYS,
    /* One sample of a forged flood stands for thousands of packets, but not its source's. */
    SIGNIFICANT_SAMPLES = 3,
    SIGNIFICANT_PERCENT = 5,
};

/* What became of a sample. The later outranks the earlier in a sender's row. */
enum fate { FATE_PASSED, FATE_WOULD_REFUSE, FATE_REFUSED, FATES };

struct amounts {
    uint64_t samples, count, refused, would_refuse, bytes;
};

struct cause {
    char rule[NAME_SIZE];
    const char *reason;
};

/* Kept apart from its sender, so that searching a set reads two cache lines and not eight. */
struct counter_slot {
    uint64_t id;
    uint64_t weight; /* with what it inherited; fades with each step, and is 0 in an empty slot */
};

struct sender {
    nanos refused_at;
    struct amounts steps[HEAVY_STEPS];
    struct words name;
    char tier[NAME_SIZE];
    struct cause causes[FATES]; /* the last of each */
};

struct heavy {
    nanos step, started;
    int64_t current; /* the step under way, counted from `started` */
    struct amounts total[HEAVY_STEPS];
    struct counter_slot slots[SENDERS];
    struct sender senders[SENDERS];
};

struct row {
    const struct sender *sender;
    struct amounts sum; /* its `refused` are those of its fate */
    enum fate fate;
};

struct heavy *heavy_new(nanos step, nanos now)
{
    struct heavy *heavy = xcalloc(1, sizeof *heavy);

    heavy->step = step;
    heavy->started = now;
    return heavy;
}

void heavy_free(struct heavy *heavy)
{
    free(heavy);
}

static struct amounts sum_of(const struct amounts steps[HEAVY_STEPS])
{
    struct amounts sum = {0};

    for (const struct amounts *step = steps; step < steps + HEAVY_STEPS; step++) {
        sum.samples += step->samples;
        sum.count += step->count;
        sum.refused += step->refused;
        sum.would_refuse += step->would_refuse;
        sum.bytes += step->bytes;
    }
    return sum;
}

static void begin_step(struct heavy *heavy, size_t index)
{
    heavy->total[index] = (struct amounts){0};
    for (size_t i = 0; i < SENDERS; i++) {
        uint64_t *weight = &heavy->slots[i].weight;
        struct amounts *steps = heavy->senders[i].steps;

        if (!*weight)
            continue;
        steps[index] = (struct amounts){0};
        *weight = sum_of(steps).count ? *weight - *weight / HEAVY_STEPS : 0;
    }
}

static void advance(struct heavy *heavy, nanos now)
{
    int64_t reached = (now - heavy->started) / heavy->step;

    heavy->current = MAX(heavy->current, reached - HEAVY_STEPS);
    while (heavy->current < reached)
        begin_step(heavy, ++heavy->current % HEAVY_STEPS);
}

static size_t obtain_slot(struct heavy *heavy, const struct heavy_observation *observation)
{
    struct counter_slot *slots = heavy->slots;
    size_t first = observation->id % SETS * WAYS, lightest = first;

    for (size_t i = first; i < first + WAYS; i++) {
        if (slots[i].weight && slots[i].id == observation->id)
            return i;
        if (slots[i].weight < slots[lightest].weight)
            lightest = i;
    }
    slots[lightest].id = observation->id;
    heavy->senders[lightest] = (struct sender){.name = observation->name};
    return lightest;
}

static enum fate fate_of(const struct heavy_observation *observation)
{
    if (!observation->reason)
        return FATE_PASSED;
    return observation->dry_run ? FATE_WOULD_REFUSE : FATE_REFUSED;
}

static void add_amounts(struct amounts *amounts, const struct heavy_observation *observation)
{
    amounts->samples++;
    amounts->count += observation->weight;
    amounts->refused += fate_of(observation) == FATE_REFUSED ? observation->weight : 0;
    amounts->would_refuse += fate_of(observation) == FATE_WOULD_REFUSE ? observation->weight : 0;
    amounts->bytes += observation->bytes;
}

nanos heavy_add(struct heavy *heavy, const struct heavy_observation *observation, nanos now)
{
    advance(heavy, now);

    size_t slot = obtain_slot(heavy, observation);
    struct sender *sender = &heavy->senders[slot];
    struct cause *cause = &sender->causes[fate_of(observation)];
    heavy->slots[slot].weight += observation->weight;
    add_amounts(&sender->steps[heavy->current % HEAVY_STEPS], observation);
    add_amounts(&heavy->total[heavy->current % HEAVY_STEPS], observation);
    memccpy(cause->rule, observation->rule, 0, sizeof cause->rule - 1);
    cause->reason = observation->reason;
    memccpy(sender->tier, observation->tier ?: "", 0, sizeof sender->tier - 1);
    return observation->reason ? EXCHANGE(sender->refused_at, now) : sender->refused_at;
}

static json_t *rounded(double value)
{
    return json_real(round(value * 1000) / 1000);
}

static json_t *amounts_json(const struct heavy *heavy, struct amounts sum, nanos now)
{
    nanos opened = heavy->started + MAX(heavy->current - (HEAVY_STEPS - 1), 0) * heavy->step;
    double seconds = seconds_of(MAX(now - opened, SECOND));

    return json_pack("{sI sI so so so}", "count", (json_int_t)sum.count, "refused",
                     (json_int_t)sum.refused, "rate", rounded(sum.count / seconds), "refused_rate",
                     rounded(sum.refused / seconds), "byte_rate", rounded(sum.bytes / seconds));
}

static json_t *row_json(const struct heavy *heavy, const struct row *row, nanos now)
{
    const struct sender *sender = row->sender;
    const struct cause *cause = &sender->causes[row->fate];
    json_t *json =
        json_pack("{so ss ss? sb ss* so}", "name", json_of_string(sender->name.text), "rule",
                  cause->rule, "reason", cause->reason, "dry_run", row->fate == FATE_WOULD_REFUSE,
                  "tier", *sender->tier ? sender->tier : NULL, "share",
                  rounded((double)row->sum.count / sum_of(heavy->total).count));

    json_object_update_new(json, amounts_json(heavy, row->sum, now));
    return json;
}

static bool is_significant(struct amounts sum, uint64_t total)
{
    return sum.count && (sum.count == sum.samples || sum.samples >= SIGNIFICANT_SAMPLES ||
                         sum.count * 100 >= total * SIGNIFICANT_PERCENT);
}

static int descending(uint64_t a, uint64_t b)
{
    return (a < b) - (a > b);
}

static int by_count(const void *a, const void *b)
{
    const struct row *left = a, *right = b;

    return descending(left->sum.count, right->sum.count)
               ?: strcmp(left->sender->name.text, right->sender->name.text);
}

static int by_refused(const void *a, const void *b)
{
    return descending(((const struct row *)a)->sum.refused, ((const struct row *)b)->sum.refused)
               ?: by_count(a, b);
}

/* Moves the wanted rows to the front, and returns how many they are. */
static size_t choose(struct row *rows, size_t count, size_t most)
{
    size_t heaviest = MIN(count, most), chosen = heaviest;

    qsort(rows, count, sizeof *rows, by_count);
    qsort(rows + heaviest, count - heaviest, sizeof *rows, by_refused);
    while (chosen < MIN(count, 2 * most) && rows[chosen].sum.refused)
        chosen++;
    qsort(rows, chosen, sizeof *rows, by_count);
    return chosen;
}

static struct row row_of(const struct sender *sender)
{
    struct row row = {sender, sum_of(sender->steps), FATE_REFUSED};

    if (!row.sum.refused) {
        row.sum.refused = row.sum.would_refuse;
        row.fate = row.sum.refused ? FATE_WOULD_REFUSE : FATE_PASSED;
    }
    return row;
}

json_t *heavy_json(struct heavy *heavy, size_t most, nanos now)
{
    AUTO_FREE struct row *rows = xcalloc(SENDERS, sizeof *rows);
    json_t *list = json_array();
    size_t count = 0;

    advance(heavy, now);

    uint64_t total = sum_of(heavy->total).count;
    for (const struct sender *sender = heavy->senders; sender < heavy->senders + SENDERS;
         sender++) {
        rows[count] = row_of(sender);
        count += is_significant(rows[count].sum, total);
    }
    count = choose(rows, count, most);
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, row_json(heavy, &rows[i], now));
    return list;
}

json_t *heavy_total_json(struct heavy *heavy, nanos now)
{
    advance(heavy, now);

    struct amounts sum = sum_of(heavy->total);
    sum.refused += sum.would_refuse;
    return amounts_json(heavy, sum, now);
}
