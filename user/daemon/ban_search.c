#include "daemon/ban_search.h"

#include "daemon/engine_commands.h"

enum {
    MOST_FOUND = 50,
    /* Decisions wait meanwhile, and each ban is a cache miss. */
    MOST_SEARCHED = 20000,
};

struct search {
    struct engine *engine;
    nanos now;
    json_t *found; /* by prefix, as several owners may have banned one */
};

static void add_prefix(const struct search *search, struct prefix prefix)
{
    const struct bans *bans = engine_bans(search->engine);
    const struct ban *longest = bans_at(bans, prefix, NULL, search->now);
    struct error suspension;

    if (longest && (!bans->suspended || bans_permit(bans->policy, prefix, &suspension) == 0))
        json_object_set_new(search->found, prefix_words(prefix).text,
                            ban_json(search->engine, longest));
}

/* These are looked up, so "is this address banned?" has its answer among any number of bans. */
static void add_covering(const struct search *search, struct prefix prefix)
{
    int shortest = address_is_ipv4(prefix.address) ? IPV4_MAPPED_BITS : 0;

    for (int length = (int)prefix.length; length >= shortest; length--)
        add_prefix(search, prefix_of(prefix.address, (unsigned)length));
}

/* Of those `within` a prefix or, if that is NULL, with this in their owner's name. Returns false
 * if it gave up. */
static bool add_latest(const struct search *search, const struct prefix *within, const char *owner)
{
    const struct ban *ban = LIST_FIRST(&engine_bans(search->engine)->latest);

    for (size_t read = 0; ban && json_object_size(search->found) < MOST_FOUND; read++) {
        if (read == MOST_SEARCHED)
            return false;
        if (ban_left(ban, search->now) && (within ? prefix_contains(*within, ban->prefix.address)
                                                  : strcasestr(ban->owner, owner) != NULL))
            add_prefix(search, ban->prefix);
        ban = LIST_NEXT(ban, by_age);
    }
    return true;
}

void ban_search(struct engine *engine, const char *text, json_t *report)
{
    AUTO_JSON *found = json_object();
    struct search search = {engine, engine_now(engine), found};
    struct prefix prefix;
    struct error ignored;
    bool is_prefix = prefix_parse(text_of(text), &prefix, &ignored) == 0;
    bool is_address = is_prefix && prefix.length == 128;
    json_t *list = json_array(), *ban;
    const char *name;

    if (is_prefix)
        add_covering(&search, prefix);
    if (!is_address && !add_latest(&search, is_prefix ? &prefix : NULL, text))
        json_set_count(report, "bans_searched", MOST_SEARCHED);
    json_object_foreach (found, name, ban)
        json_array_append(list, ban);
    json_object_set_new(report, "latest_bans", list);
}
