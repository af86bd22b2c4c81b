#include "engine/replica.h"

#include <inttypes.h>
#include <sys/param.h>

#include "base/hash.h"

void replica_init(struct replica *replica)
{
    *replica =
        (struct replica){.changes = MAP_OF(struct change), .unsent = MAP_OF(struct map_item)};
}

void replica_clear(struct replica *replica)
{
    MAP_FOREACH (const struct change *, change, &replica->changes)
        free((char *)change->name);
    map_clear(&replica->changes);
    map_clear(&replica->unsent);
}

uint64_t replica_id(const char *name)
{
    return hash_text(text_of(name), 0);
}

struct change *replica_find(const struct replica *replica, const char *name)
{
    return map_find(&replica->changes, replica_id(name));
}

/* The row's value is "STAMP MADE_AT UNTIL VALUE". */
static void save(const struct replica *replica, const struct change *change)
{
    if (!replica->ledger)
        return;

    AUTO_FREE char *value = xasprintf("%" PRId64 " %" PRId64 " %" PRId64 " %s", change->stamp,
                                      change->made_at, change->until, change->value);
    ledger_put(replica->ledger,
               &(struct ledger_row){REPLICA_ROW, change->name, value, change->kept_until});
}

void replica_save_all(const struct replica *replica)
{
    MAP_FOREACH (const struct change *, change, &replica->changes)
        save(replica, change);
}

/* A change's two texts are one allocation. */
struct change *replica_put(struct replica *replica, const struct change *change)
{
    struct change copy = *change;
    char *name = xcalloc(1, strlen(copy.name) + strlen(copy.value) + 2);
    char *value = stpcpy(name, copy.name) + 1;
    struct change *kept = map_obtain(&replica->changes, replica_id(name));

    stpcpy(value, copy.value);
    free((char *)kept->name);
    copy.item = kept->item;
    copy.name = name;
    copy.value = value;
    copy.kept_until = MAX(MAX(copy.kept_until, copy.until), kept->kept_until);
    *kept = copy;
    save(replica, kept);
    return kept;
}

void replica_record(struct replica *replica, struct change change)
{
    const struct change *replaced = replica_find(replica, change.name);

    change.stamp = MAX(change.stamp, replaced ? replaced->stamp : 0);
    replica_queue(replica, replica_put(replica, &change));
}

int64_t change_stamp(struct change *change, nanos redis_lead)
{
    nanos made_at = EXCHANGE(change->made_at, 0);

    if (made_at)
        change->stamp = MAX(change->stamp + 1, made_at / MICROSECOND + redis_lead / MICROSECOND);
    return change->stamp;
}

/* The tag is the sender's, and says that the change is on its way as it now stands. */
void replica_queue(struct replica *replica, const struct change *change)
{
    ((struct map_item *)map_obtain(&replica->unsent, change->item.id))->tag = false;
    if (replica->queued)
        replica->queued(replica->context);
}

void replica_dequeue(struct replica *replica, uint64_t id)
{
    struct map_item *unsent = map_find(&replica->unsent, id);

    if (unsent) {
        map_remove(&replica->unsent, unsent);
        save(replica, map_find(&replica->changes, id));
    }
}

bool replica_load(struct replica *replica, const struct ledger_row *row)
{
    struct change change = {.name = row->name, .value = row->value, .kept_until = row->until};
    int64_t *const numbers[] = {&change.stamp, &change.made_at, &change.until};

    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        char *end;

        *numbers[i] = strtoll(change.value, &end, 10);
        if (*end != ' ' || *numbers[i] < 0 || change.stamp > 2 * LATEST_STAMP)
            return false;
        change.value = end + 1;
    }

    const struct change *loaded = replica_put(replica, &change);
    if (loaded->made_at)
        replica_queue(replica, loaded);
    return true;
}

void replica_sweep(struct replica *replica, nanos now, size_t effort)
{
    for (size_t left = MIN(effort, replica->changes.count); left > 0; left--) {
        struct change *change = map_sweep_next(&replica->changes);

        if (change->kept_until <= now) {
            replica_dequeue(replica, change->item.id);
            free((char *)change->name);
            map_remove(&replica->changes, change);
        }
    }
}
