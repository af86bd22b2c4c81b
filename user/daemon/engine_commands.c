#include "daemon/engine_commands.h"

#include "engine/replication.h"

static void on_saved(void *call, int code, const struct error *cause)
{
    struct error err = *cause;

    if (code < 0)
        error_prefix(&err, "the change is in force, but would not survive a restart");
    call_release(call, code < 0 ? -EIO : 0, &err);
}

static void warn_if_unshared(const struct daemon *daemon, struct call *call)
{
    if (daemon->services->replication && replication_is_hindered(daemon->services->replication))
        json_set_text(call->result, "warning",
                      "the store is degraded, so the other machines may get this "
                      "change only when it has recovered");
}

void answer_when_saved(struct daemon *daemon, struct call *call)
{
    warn_if_unshared(daemon, call);
    if (!json_flag_at(call->request, "more"))
        persistence_confirm(daemon->services->persistence, on_saved, call_hold(call));
}

void answer_when_usage_is_saved(struct daemon *daemon, struct call *call)
{
    warn_if_unshared(daemon, call);
    persistence_confirm_usage(daemon->services->persistence, on_saved, call_hold(call));
}

/* Counts down, since a removal moves the last item. */
void answer_with_page(struct call *call, const char *key, const struct map *map,
                      json_t *(*show)(struct engine *engine, const void *item),
                      struct engine *engine, int most)
{
    uint64_t cursor = json_count_at(call->request, "cursor");
    json_t *items = json_array();

    if (cursor == 0 || cursor > map->count)
        cursor = map->count;
    for (int i = 0; i < most && cursor > 0; i++)
        json_array_append_new(items, show(engine, map_at(map, (uint32_t)--cursor)));
    json_object_set_new(call->result, key, items);
    json_set_count(call->result, "cursor", cursor);
}
