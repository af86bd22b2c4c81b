#include "replay/copies.h"

#include "base/memory.h"

/* A copy follows within microseconds, but each processor's records come in batches. */
enum { REMEMBERED = 1 << 16 };
#define NAMED_WINDOW (100 * MILLISECOND)
#define UNNAMED_WINDOW (200 * MICROSECOND)

/* A port, a bond, a VLAN and a bridge. */
enum { MOST_LAYERS = 4 };

/* Records that are alike and close in time. */
struct run {
    uint64_t hash;
    nanos latest;
    uint32_t interface; /* of the first */
    uint64_t length, counted;
};

struct copies {
    struct run runs[REMEMBERED];
    const struct run *last;
    uint64_t lengths[MOST_LAYERS + 1]; /* how many short runs had each */
    unsigned layers;                   /* the commonest of them */
};

struct copies *copies_new(void)
{
    struct copies *copies = xcalloc(1, sizeof *copies);

    copies->layers = 1;
    return copies;
}

void copies_free(struct copies *copies)
{
    free(copies);
}

static void learn_layers(struct copies *copies, const struct run *next)
{
    const struct run *ended = EXCHANGE(copies->last, next);

    if (ended && ended->length <= MOST_LAYERS &&
        ++copies->lengths[ended->length] > copies->lengths[copies->layers])
        copies->layers = (unsigned)ended->length;
}

/* Without the interfaces' names, a short run is one packet. A longer one is a flood of packets that
 * are all alike, each of which was recorded as often as the other packets were. */
unsigned copies_weigh(struct copies *copies, uint64_t hash, uint32_t interface, nanos time)
{
    struct run *run = &copies->runs[hash % REMEMBERED];

    if (!run->length || run->hash != hash ||
        llabs(time - run->latest) > (interface ? NAMED_WINDOW : UNNAMED_WINDOW)) {
        learn_layers(copies, run);
        *run = (struct run){hash, time, interface, 1, 1};
        return 1;
    }
    if (interface && interface != run->interface)
        return 0;
    run->latest = time;
    if (interface)
        return 1;

    uint64_t packets = (run->length++ / copies->layers) + 1;
    if (run->length <= MOST_LAYERS || packets <= run->counted)
        return 0;
    /* At most a short run's worth, should `layers` have just changed. */
    uint64_t more = packets - EXCHANGE(run->counted, packets);
    return more < MOST_LAYERS ? (unsigned)more : MOST_LAYERS;
}
