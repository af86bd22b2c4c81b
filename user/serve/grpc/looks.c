#include "serve/grpc/looks.h"

/* The id's own entry or, without one, the one that will be missed least. */
static struct look *find(struct looks *looks, uint64_t id)
{
    struct look *row = looks->rows[(id >> 32) % LOOK_ROWS], *oldest = row;

    for (struct look *look = row; look < row + LOOKS_IN_ROW; look++) {
        if (look->id == id)
            return look;
        if (look->until < oldest->until)
            oldest = look;
    }
    return oldest;
}

static bool is_open(const struct look *look, uint64_t id, nanos now)
{
    return look->id == id && now < look->until;
}

void looks_add(struct looks *looks, uint64_t id, nanos now)
{
    struct look *look = find(looks, id);

    *look = (struct look){id, is_open(look, id, now) ? look->count + 1 : 1, now + LOOK_LIFE};
}

bool looks_take(struct looks *looks, uint64_t id, nanos now)
{
    struct look *look = find(looks, id);

    if (!is_open(look, id, now))
        return false;
    if (--look->count == 0)
        look->until = 0;
    return true;
}
