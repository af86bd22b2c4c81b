#include "replay/rates.h"

enum { WAYS = 4 };

/* What a client has sent in its latest window. */
struct tally {
    uint64_t client;
    nanos window_end;
    uint64_t amount;
};

struct sampled {
    struct map_item item;
    struct tally tally;
    uint64_t busiest;
};

void rates_init(struct rates *rates, nanos window, size_t most_clients)
{
    *rates = (struct rates){
        .window = window, .most_clients = most_clients, .sample = MAP_OF(struct sampled)};
}

void rates_clear(struct rates *rates)
{
    map_clear(&rates->sample);
    free(rates->others);
}

static bool is_sampled(const struct rates *rates, uint64_t client)
{
    return rates->halvings == 0 || client >> (64 - rates->halvings) == 0;
}

static uint64_t live_amount(const struct tally *tally, nanos now)
{
    return tally->window_end > now ? tally->amount : 0;
}

/* The client's place among the others, taken from the lightest of its set if it has none. */
static struct tally *find_other(struct rates *rates, uint64_t client, nanos now)
{
    struct tally *set = &rates->others[client & (rates->most_clients - WAYS)], *lightest = set;

    for (struct tally *tally = set; tally < set + WAYS; tally++) {
        if (tally->client == client)
            return tally;
        if (live_amount(tally, now) < live_amount(lightest, now))
            lightest = tally;
    }
    *lightest = (struct tally){.client = client};
    return lightest;
}

static void halve_sample(struct rates *rates, nanos now)
{
    if (rates->halvings++ == 0)
        rates->others = xcalloc(rates->most_clients, sizeof *rates->others);
    for (uint32_t slot = rates->sample.count; slot-- > 0;) {
        struct sampled *sampled = map_at(&rates->sample, slot);

        if (is_sampled(rates, sampled->item.id))
            continue;
        if (live_amount(&sampled->tally, now) > 0)
            *find_other(rates, sampled->item.id, now) = sampled->tally;
        map_remove(&rates->sample, sampled);
    }
}

void rates_count(struct rates *rates, const struct report_event *event)
{
    if (rates->sample.count >= rates->most_clients && rates->halvings < 63)
        halve_sample(rates, event->time);

    struct sampled *sampled =
        is_sampled(rates, event->client) ? map_obtain(&rates->sample, event->client) : NULL;
    struct tally *tally = sampled ? &sampled->tally : find_other(rates, event->client, event->time);

    /* A window opens with the client's first event after the last one closed. */
    if (event->time >= tally->window_end)
        *tally = (struct tally){event->client, event->time + rates->window, 0};
    if (tally->amount < INT64_MAX - event->amount)
        tally->amount += event->amount;
    if (sampled && tally->amount > sampled->busiest)
        sampled->busiest = tally->amount;
    if (tally->amount <= rates->peak)
        return;
    if (rates->peak == 0 || rates->peak_client != event->client)
        rates->peak_name = event->name(event->context);
    rates->peak = tally->amount;
    rates->peak_client = event->client;
}

static int ascending(const void *a, const void *b)
{
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

void rates_describe(const struct rates *rates, json_t *rule)
{
    size_t count = rates->sample.count;
    AUTO_FREE uint64_t *busiest = xcalloc(count, sizeof *busiest);

    json_set_count(rule, "clients", count << rates->halvings);
    json_object_set_new(rule, "estimated", json_boolean(rates->halvings > 0));
    if (count == 0)
        return;
    for (uint32_t slot = 0; slot < count; slot++)
        busiest[slot] = ((const struct sampled *)map_at(&rates->sample, slot))->busiest;
    qsort(busiest, count, sizeof *busiest, ascending);

    /* Nearest rank: the least value that at least this share of the clients stay within. */
    json_t *figures = json_pack("{sf}", "window", seconds_of(rates->window));
    json_set_count(figures, "median", busiest[(count - 1) / 2]);
    json_set_count(figures, "p99", busiest[(count * 99 - 1) / 100]);
    json_set_count(figures, "peak", rates->peak);
    json_object_set_new(figures, "peak_client",
                        json_of_bytes(rates->peak_name.text, strlen(rates->peak_name.text)));
    json_object_set_new(rule, "rates", figures);
}
