/*
 * Times engine_decide in this process, and prints the CPU nanoseconds of a decision, the share
 * allowed, and the resident bytes that each key added.
 *
 *     decisions POLICY KEYS PASSES MICROSECONDS BANS
 *
 * Each pass asks once for every key, in a scattered order; the first is not timed. Time is made up,
 * and moves on by MICROSECONDS a request.
 */
#include "engine/state.h"

struct client {
    char user[12], address[20], path[24];
    uint8_t user_length, address_length, path_length;
};

static size_t resident_bytes(void)
{
    AUTO_FCLOSE FILE *status = must(fopen("/proc/self/smaps_rollup", "r"));
    char line[256];

    while (fgets(line, sizeof line, status))
        if (strncmp(line, "Anonymous:", 10) == 0)
            return strtoul(line + 10, NULL, 10) * 1024;
    abort();
}

static struct client *make_clients(size_t count)
{
    struct client *clients = xcalloc(count, sizeof *clients);

    for (size_t i = 0; i < count; i++) {
        struct client *client = &clients[i];
        unsigned number = (unsigned)i & 0xffffff;

        client->user_length = (uint8_t)snprintf(client->user, sizeof client->user, "u%u", number);
        client->address_length =
            (uint8_t)snprintf(client->address, sizeof client->address, "100.%u.%u.%u", number >> 16,
                              number >> 8 & 255, number & 255);
        client->path_length = (uint8_t)snprintf(client->path, sizeof client->path,
                                                "/api/r%u/items?page=2", number % 1000);
    }
    return clients;
}

static bool decide(struct engine *engine, const struct client *client, nanos now)
{
    const struct attribute attributes[] = {{TEXT("user"), {client->user, client->user_length}},
                                           {TEXT("ip"), {client->address, client->address_length}},
                                           {TEXT("path"), {client->path, client->path_length}}};
    struct request request = {attributes, COUNT_OF(attributes), 1, NEVER, NULL};
    struct decision decision;
    struct inquiry inquiry = {.requests = &request, .count = 1, .decisions = &decision};
    struct error err;

    if (engine_decide(engine, &inquiry, now, &err) != 0)
        abort();
    return decision.allowed;
}

/* Keys lie in memory in the order of their first request, which no later pass may follow. */
static void shuffle(struct client *clients, size_t count)
{
    for (size_t i = count; i > 1; i--) {
        size_t other = (size_t)lrand48() % i;

        clients[other] = EXCHANGE(clients[i - 1], clients[other]);
    }
}

/* Mostly addresses and some networks, none of which holds a client. */
static void ban_others(struct engine *engine, size_t count, nanos now)
{
    struct error err;

    for (size_t i = 0; i < count; i++)
        bans_add(&engine->bans, prefix_of(IPV4_FIRST | (0xc0000000 + (i << 8)), i % 50 ? 128 : 120),
                 NEVER, MANUAL_BAN, now, &err);
}

int main(int argc, char **argv)
{
    AUTO_POLICY struct policy *policy = NULL;
    struct error err = {"usage: decisions POLICY KEYS PASSES MICROSECONDS BANS"};

    if (argc != 6 || policy_load(argv[1], &policy, &err) < 0) {
        fprintf(stderr, "%s\n", err.text);
        return 1;
    }

    size_t keys = strtoul(argv[2], NULL, 10), passes = strtoul(argv[3], NULL, 10), allowed = 0;
    nanos now = 1800000000 * SECOND, step = strtol(argv[4], NULL, 10) * MICROSECOND;
    CLEANUP(engine_free_cleanup) struct engine *engine = engine_new(policy);
    AUTO_FREE struct client *clients = make_clients(keys);
    ban_others(engine, strtoul(argv[5], NULL, 10), now);

    size_t before = resident_bytes();

    for (size_t i = 0; i < keys; i++)
        decide(engine, &clients[i], now += step);
    shuffle(clients, keys);

    nanos start = clock_read(CLOCK_THREAD_CPUTIME_ID);
    for (size_t pass = 1; pass < passes; pass++)
        for (size_t i = 0; i < keys; i++)
            allowed += decide(engine, &clients[i], now += step);

    double timed = (double)(keys * (passes - 1));
    printf("%f %f %f\n", (double)(clock_read(CLOCK_THREAD_CPUTIME_ID) - start) / timed,
           (double)allowed / timed, (double)(resident_bytes() - before) / (double)keys);
    return 0;
}
