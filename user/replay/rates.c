#include "replay/rates.h"

enum { WAYS = 4, FIRST_ROOM = 8 };

/* What a client has sent in its latest window. */
struct window_count {
    uint64_t client;
    nanos window_end;
    uint64_t amount;
};

/* Free while its window has no end. */
struct sampled {
    struct window_count counter;
    uint64_t busiest;
};

void rates_init(struct rates *rates, nanos window, size_t max_clients)
{
    *rates = (struct rates){.window = window,
                            .max_clients = max_clients,
                            .sample = xcalloc(FIRST_ROOM, sizeof(struct sampled)),
                            .sample_room = FIRST_ROOM};
}

void rates_clear(struct rates *rates)
{
    free(rates->sample);
    free(rates->unsampled);
}

static bool is_sampled(const struct rates *rates, uint64_t client)
{
    return rates->halvings == 0 || client >> (64 - rates->halvings) == 0;
}

static uint64_t live_amount(const struct window_count *counter, nanos now)
{
    return counter->window_end > now ? counter->amount : 0;
}

/* The client's entry among the unsampled, taken from the lightest of its set if it has none. */
static struct window_count *find_unsampled(struct rates *rates, uint64_t client, nanos now)
{
    struct window_count *set = &rates->unsampled[client & (rates->max_clients - WAYS)],
                        *lightest = set;

    for (struct window_count *counter = set; counter < set + WAYS; counter++) {
        if (counter->client == client)
            return counter;
        if (live_amount(counter, now) < live_amount(lightest, now))
            lightest = counter;
    }
    *lightest = (struct window_count){.client = client};
    return lightest;
}

/* The client's entry, or the free one where it would go. */
static struct sampled *find_sampled(const struct rates *rates, uint64_t client)
{
    for (size_t at = client;; at++) {
        struct sampled *sampled = &rates->sample[at & (rates->sample_room - 1)];

        if (sampled->counter.client == client || sampled->counter.window_end == 0)
            return sampled;
    }
}

/* Doubles the table, or if it is as large as it gets, halves the sample. */
static void make_room(struct rates *rates, nanos now)
{
    AUTO_FREE struct sampled *old = rates->sample;
    size_t old_room = rates->sample_room;

    if (rates->sample_count < rates->max_clients)
        rates->sample_room *= 2;
    else if (rates->halvings++ == 0)
        rates->unsampled = xcalloc(rates->max_clients, sizeof *rates->unsampled);
    rates->sample = xcalloc(rates->sample_room, sizeof *rates->sample);
    rates->sample_count = 0;
    for (const struct sampled *sampled = old; sampled < old + old_room; sampled++) {
        uint64_t client = sampled->counter.client;

        if (sampled->counter.window_end > 0 && is_sampled(rates, client)) {
            *find_sampled(rates, client) = *sampled;
            rates->sample_count++;
        } else if (live_amount(&sampled->counter, now) > 0) {
            *find_unsampled(rates, client, now) = sampled->counter;
        }
    }
}

void rates_prefetch(const struct rates *rates, uint64_t client)
{
    const char *start = is_sampled(rates, client)
                            ? (const char *)&rates->sample[client & (rates->sample_room - 1)]
                            : (const char *)&rates->unsampled[client & (rates->max_clients - WAYS)];

    __builtin_prefetch(start);
    __builtin_prefetch(start + 64);
    __builtin_prefetch(start + WAYS * sizeof(struct window_count) - 1);
}

void rates_count(struct rates *rates, const struct report_event *event)
{
    while (2 * rates->sample_count >= rates->sample_room && rates->halvings < 63)
        make_room(rates, event->time);

    struct sampled *sampled =
        is_sampled(rates, event->client) ? find_sampled(rates, event->client) : NULL;
    rates->sample_count += sampled && sampled->counter.window_end == 0;

    struct window_count *counter =
        sampled ? &sampled->counter : find_unsampled(rates, event->client, event->time);

    /* A window opens with the client's first event after the last one closed. */
    if (event->time >= counter->window_end)
        *counter = (struct window_count){event->client, event->time + rates->window, 0};
    if (counter->amount < INT64_MAX - event->amount)
        counter->amount += event->amount;
    if (sampled && counter->amount > sampled->busiest)
        sampled->busiest = counter->amount;
    if (counter->amount <= rates->peak)
        return;
    if (rates->peak == 0 || rates->peak_client != event->client)
        rates->peak_name = event->name(event->context);
    rates->peak = counter->amount;
    rates->peak_client = event->client;
}

static int ascending(const void *a, const void *b)
{
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

void rates_describe(const struct rates *rates, json_t *rule)
{
    size_t count = rates->sample_count;
    AUTO_FREE uint64_t *busiest = xcalloc(count, sizeof *busiest);

    json_set_count(rule, "clients", count << rates->halvings);
    json_set_flag(rule, "estimated", rates->halvings > 0);
    if (count == 0)
        return;
    for (size_t at = 0, found = 0; found < count; at++)
        if (rates->sample[at].counter.window_end > 0)
            busiest[found++] = rates->sample[at].busiest;
    qsort(busiest, count, sizeof *busiest, ascending);

    /* Nearest rank: the least value that at least this share of the clients stay within. */
    json_t *figures = json_pack("{sf}", "window", seconds_of(rates->window));
    json_set_count(figures, "median", busiest[(count - 1) / 2]);
    json_set_count(figures, "p99", busiest[(count * 99 - 1) / 100]);
    json_set_count(figures, "peak", rates->peak);
    json_set_text(figures, "peak_client", rates->peak_name.text);
    json_object_set_new(rule, "rates", figures);
}
