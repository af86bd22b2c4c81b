/*
 * Times engine_decide in this process, and prints the CPU nanoseconds of a decision, the share
 * allowed, and the resident bytes that each request of the file added.
 *
 *     decisions POLICY REQUESTS PASSES MICROSECONDS BANS [AT_ONCE]
 *
 * REQUESTS has a request on each line, as NAME=VALUE with tabs between. Each pass asks them all;
 * the first is not timed. Time is made up, and moves on by MICROSECONDS a request. AT_ONCE
 * requests are prefetched together, as those of a pipeline are.
 */
#include <sys/param.h>

#include "base/file.h"
#include "engine/engine.h"
#include "engine/manage.h"

struct requests {
    char *content;
    struct attribute *attributes;
    size_t attribute_count;
    size_t *starts; /* of each request's attributes, and of what would come next */
    size_t count;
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

static int requests_read(const char *path, struct requests *requests, struct error *err)
{
    size_t length;

    TRY(file_read(path, 1 << 30, &requests->content, &length, err));
    for (struct text rest = {requests->content, length}; rest.data;) {
        *APPEND(requests->starts, requests->count) = requests->attribute_count;
        for (struct text line = text_cut(&rest, '\n'); line.length > 0;) {
            struct text value = text_cut(&line, '\t'), name = text_cut(&value, '=');

            *APPEND(requests->attributes, requests->attribute_count) =
                (struct attribute){name, value};
        }
    }
    requests->count--;
    return 0;
}

static void requests_clear(struct requests *requests)
{
    free(requests->content);
    free(requests->attributes);
    free(requests->starts);
}

static inline struct request request_at(const struct requests *requests, size_t index)
{
    const size_t *start = &requests->starts[index];

    return (struct request){.attributes = requests->attributes + start[0],
                            .attribute_count = start[1] - start[0],
                            .cost = 1,
                            .max_wait = NEVER};
}

static inline bool decide(struct engine_context *context, const struct request *request, nanos now)
{
    struct decision decision;
    struct request_batch batch = {.requests = request, .count = 1, .decisions = &decision};
    struct error err;

    if (engine_decide(context, &batch, now, &err) != 0)
        abort();
    return decision.allowed;
}

/* Returns how many were allowed. */
ALWAYS_INLINE size_t decide_each(struct engine_context *context, const struct requests *requests,
                                 size_t first, size_t count, nanos now)
{
    struct request some[MAX_PREFETCHED_REQUESTS], *pointers[MAX_PREFETCHED_REQUESTS];
    size_t allowed = 0;

    if (count == 1) {
        struct request one = request_at(requests, first);

        return decide(context, &one, now);
    }
    for (size_t i = 0; i < count; i++)
        *(pointers[i] = &some[i]) = request_at(requests, first + i);
    engine_prefetch(context, pointers, count, now);
    for (size_t i = 0; i < count; i++)
        allowed += decide(context, &some[i], now);
    return allowed;
}

/* Keys lie in memory in the order of their first request, which no later pass may follow. */
static size_t *shuffled(size_t count)
{
    size_t *order = xcalloc(count, sizeof *order);

    for (size_t i = 0; i < count; i++) {
        size_t other = (size_t)lrand48() % (i + 1);

        order[i] = order[other];
        order[other] = i;
    }
    return order;
}

/* Mostly addresses and some networks, none of which holds a client. */
static void ban_others(struct engine *engine, size_t count, nanos now)
{
    struct error err;

    for (size_t i = 0; i < count; i++)
        bans_add(engine_bans(engine),
                 prefix_of(IPV4_FIRST | (0xc0000000 + (i << 8)), i % 50 ? 128 : 120), NEVER,
                 MANUAL_BAN, now, &err);
}

int main(int argc, char **argv)
{
    AUTO_POLICY struct policy *policy = NULL;
    CLEANUP(requests_clear) struct requests requests = {0};
    struct error err = {"usage: decisions POLICY REQUESTS PASSES MICROSECONDS BANS [AT_ONCE]"};

    if (argc < 6 || policy_load(argv[1], &policy, &err) < 0 ||
        requests_read(argv[2], &requests, &err) < 0) {
        fprintf(stderr, "%s\n", err.text);
        return 1;
    }

    size_t count = requests.count, passes = strtoul(argv[3], NULL, 10), allowed = 0;
    nanos now = 1800000000 * SECOND, step = strtol(argv[4], NULL, 10) * MICROSECOND;
    CLEANUP(engine_free_cleanup) struct engine *engine = engine_new(policy);
    CLEANUP(engine_context_free_cleanup)
    struct engine_context *context = engine_context_new(engine);
    ban_others(engine, strtoul(argv[5], NULL, 10), now);

    AUTO_FREE size_t *order = shuffled(count);
    size_t before = resident_bytes();
    for (size_t i = 0; i < count; i++)
        decide_each(context, &requests, order[i], 1, now += step);

    size_t at_once = argc > 6 ? MIN(strtoul(argv[6], NULL, 10), MAX_PREFETCHED_REQUESTS) : 1;
    nanos start = clock_read(CLOCK_THREAD_CPUTIME_ID);
    for (size_t pass = 1; pass < passes; pass++)
        for (size_t i = 0, some; i < count; i += some) {
            some = MIN(at_once, count - i);
            allowed += decide_each(context, &requests, i, some, now += (nanos)some * step);
        }

    double timed = (double)(count * (passes - 1));
    printf("%f %f %f\n", (double)(clock_read(CLOCK_THREAD_CPUTIME_ID) - start) / timed,
           (double)allowed / timed, (double)(resident_bytes() - before) / (double)count);
    return 0;
}
