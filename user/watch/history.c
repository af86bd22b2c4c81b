#include "watch/history.h"

#include <sys/param.h>

#include "packet/counters.h"

enum { STEPS = HOUR / HISTORY_STEP + 1 };

enum layer { LAYER_PACKETS, LAYER_REQUESTS, LAYERS };

enum series { SERIES_ALLOWED, SERIES_REFUSED, SERIES_WOULD_REFUSE, SERIES };

static const char *const layer_names[LAYERS] = {"packets", "requests"};
static const char *const series_names[SERIES] = {"allowed", "refused", "would_refuse"};

struct step {
    uint64_t counts[LAYERS][SERIES];
};

struct history {
    nanos started, recorded;
    int64_t current; /* the step under way, counted from `started` */
    struct step steps[STEPS];
    /* The counters as they last stood. */
    struct {
        uint64_t passed, dropped;
    } slots[ALL_SLOTS];
    uint64_t requests[SERIES];
};

/* A counter that has gone down has started again. */
static uint64_t growth(uint64_t *last, uint64_t count)
{
    uint64_t before = EXCHANGE(*last, count);

    return count < before ? count : count - before;
}

static void read_slot(struct history *history, const struct filter *filter, uint32_t slot,
                      uint64_t counts[SERIES])
{
    struct counters counters = counters_read(&filter->maps, slot);
    bool dry_run = slot_is_dry_run(&filter->maps, slot);
    uint64_t dropped = 0;

    for (enum packet_reason reason = 0; reason < REASON_PASSED; reason++)
        dropped += counters.tallies[reason].packets;
    dropped = growth(&history->slots[slot].dropped, dropped);
    counts[dry_run ? SERIES_WOULD_REFUSE : SERIES_REFUSED] += dropped;
    counts[SERIES_ALLOWED] += dry_run ? dropped : 0;
    counts[SERIES_ALLOWED] +=
        growth(&history->slots[slot].passed, counters.tallies[REASON_PASSED].packets);
}

static void read_packets(struct history *history, const struct filter *filter,
                         uint64_t counts[SERIES])
{
    if (!filter) {
        memset(history->slots, 0, sizeof history->slots);
        return;
    }

    for (size_t i = 0; i < filter->policy->packets.rule_count; i++)
        read_slot(history, filter, filter->rules[i].slot, counts);
    for (enum builtin_slot slot = 0; slot < BUILTIN_SLOTS; slot++)
        read_slot(history, filter, slot, counts);

    /* What a live rule passes is counted again further on. */
    for (uint32_t slot = FIRST_LIVE_SLOT; slot < ALL_SLOTS; slot++) {
        uint64_t live[SERIES] = {0};

        read_slot(history, filter, slot, live);
        counts[SERIES_REFUSED] += live[SERIES_REFUSED];
        counts[SERIES_WOULD_REFUSE] += live[SERIES_WOULD_REFUSE];
    }
}

static void read_requests(struct history *history, const struct engine *engine,
                          uint64_t counts[SERIES])
{
    const struct engine_counters *counters = engine_counters(engine);
    const uint64_t totals[SERIES] = {counters->allowed, counters->denied, counters->would_deny};

    for (enum series series = 0; series < SERIES; series++)
        counts[series] += growth(&history->requests[series], totals[series]);
}

struct history *history_new(const struct engine *engine, const struct filter *filter, nanos now)
{
    struct history *history = xcalloc(1, sizeof *history);

    history->started = history->recorded = now;
    history_record(history, engine, filter, now);
    history->steps[0] = (struct step){0};
    return history;
}

void history_free(struct history *history)
{
    free(history);
}

void history_record(struct history *history, const struct engine *engine,
                    const struct filter *filter, nanos now)
{
    /* Timers fire at the very edges of steps, now early and now late. */
    nanos middle = (EXCHANGE(history->recorded, now) + now) / 2;
    int64_t reached = (middle - history->started) / HISTORY_STEP;
    struct step *step = &history->steps[reached % STEPS];

    history->current = MAX(history->current, reached - STEPS);
    while (history->current < reached)
        history->steps[++history->current % STEPS] = (struct step){0};
    read_packets(history, filter, step->counts[LAYER_PACKETS]);
    read_requests(history, engine, step->counts[LAYER_REQUESTS]);
}

static json_t *layer_json(const struct history *history, enum layer layer)
{
    int64_t current = history->current;
    json_t *json = json_object();

    for (enum series series = 0; series < SERIES; series++) {
        json_t *counts = json_array();

        for (int64_t step = MAX(current - (STEPS - 1), 0); step <= current; step++)
            json_array_append_new(
                counts,
                json_integer((json_int_t)history->steps[step % STEPS].counts[layer][series]));
        json_object_set_new(json, series_names[series], counts);
    }
    return json;
}

json_t *history_json(const struct history *history)
{
    json_t *json = json_pack(
        "{sf sf}", "step", seconds_of(HISTORY_STEP), "elapsed",
        seconds_of(history->recorded - history->started - history->current * HISTORY_STEP));

    for (enum layer layer = 0; layer < LAYERS; layer++)
        json_object_set_new(json, layer_names[layer], layer_json(history, layer));
    return json;
}
