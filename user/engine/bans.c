#include "engine/bans.h"

#include <sys/param.h>

#include "base/bitmap.h"
#include "base/hash.h"
#include "base/log.h"

/* With 100,000 bans, 98 lookups in 100 end at the Bloom filter, which stays in the processor's
 * cache. */
enum { BLOOM_ID_BITS = 21, BLOOM_CELLS = 1 << BLOOM_ID_BITS };

void bans_init(struct bans *bans)
{
    *bans = (struct bans){.map = MAP_OF(struct banned_prefix)};
    bans->bloom = xcalloc(BITMAP_WORDS(BLOOM_CELLS), sizeof *bans->bloom);
    bans->bloom_counts = xcalloc(BLOOM_CELLS, sizeof *bans->bloom_counts);
    arc4random_buf(&bans->seed, sizeof bans->seed);
    bans->seed |= 1; /* so that each length's multiple of it differs */
}

void bans_clear(struct bans *bans)
{
    MAP_FOREACH (struct banned_prefix *, entry, &bans->map)
        while (entry->longest)
            free(EXCHANGE(entry->longest, entry->longest->next));
    map_clear(&bans->map);
    free(bans->bloom);
    free(bans->bloom_counts);
}

void bans_listen(struct bans *bans, struct ban_listener *listener)
{
    SLIST_INSERT_HEAD(&bans->listeners, listener, link);
}

void bans_unlisten(struct bans *bans, struct ban_listener *listener)
{
    SLIST_REMOVE(&bans->listeners, listener, ban_listener, link);
}

static nanos filter_time(const struct banned_prefix *entry, nanos now)
{
    return entry && entry->item.tag != BAN_OVER_PROXY ? ban_left(entry->longest, now) : 0;
}

void bans_replay(const struct bans *bans, const struct ban_listener *listener, nanos now)
{
    MAP_FOREACH (const struct banned_prefix *, entry, &bans->map) {
        if (listener->prefix_changed && filter_time(entry, now))
            listener->prefix_changed(listener->context, entry->longest->prefix,
                                     filter_time(entry, now));
        for (const struct ban *ban = entry->longest; listener->changed && ban; ban = ban->next)
            if (ban->term.until > now)
                listener->changed(listener->context, ban, ban_left(ban, now));
    }
}

static void announce(const struct bans *bans, const struct ban *ban, nanos left)
{
    for (struct ban_listener *l = SLIST_FIRST(&bans->listeners); l; l = SLIST_NEXT(l, link))
        if (l->changed)
            l->changed(l->context, ban, left);
}

static void announce_prefix(const struct bans *bans, struct prefix prefix, nanos left)
{
    for (struct ban_listener *l = SLIST_FIRST(&bans->listeners); l; l = SLIST_NEXT(l, link))
        if (l->prefix_changed)
            l->prefix_changed(l->context, prefix, left);
}

static inline uint64_t id_of(const struct bans *bans, struct prefix prefix)
{
    uint64_t seed = bans->seed * (2 * prefix.length + 1), high = (uint64_t)(prefix.address >> 64);

    return hash_join(high ? hash_join(seed, high) : seed, (uint64_t)prefix.address);
}

static size_t first_cell(uint64_t id)
{
    return id >> (64 - BLOOM_ID_BITS);
}

/* In the same word as the first. */
static size_t second_cell(uint64_t id)
{
    return first_cell(id) ^ (id >> 32) % 64;
}

static bool may_be_banned(const struct bans *bans, uint64_t id)
{
    return (int)bitmap_has(bans->bloom, first_cell(id)) && bitmap_has(bans->bloom, second_cell(id));
}

static void count_cell(struct bans *bans, size_t cell, int change)
{
    uint8_t *count = &bans->bloom_counts[cell];

    if (*count < UINT8_MAX)
        *count = (uint8_t)(*count + change);
    (*count ? bitmap_add : bitmap_remove)(bans->bloom, cell);
}

static void count_ban(struct bans *bans, struct prefix prefix, int change)
{
    uint64_t id = id_of(bans, prefix);
    int family = address_is_ipv4(prefix.address);
    uint32_t before = bans->counts[family][prefix.length];

    count_cell(bans, first_cell(id), change);
    count_cell(bans, second_cell(id), change);
    bans->counts[family][prefix.length] += (uint32_t)change;
    if (before > 0 && bans->counts[family][prefix.length] > 0)
        return;
    bans->length_count[family] = 0;
    for (int length = 0; length <= 128; length++)
        if (bans->counts[family][length] > 0)
            bans->lengths[family][bans->length_count[family]++] = (uint8_t)length;
}

/* The first address of the set that lies in the prefix. */
static bool first_within(const struct address_set *set, struct prefix prefix, ip_address *first)
{
    size_t at = set->count ? address_set_seek(set, prefix.address) : 0;

    /* IPv4 lies inside ::/0 as a number, but not as a network. */
    if (at < set->count && !address_is_ipv4(prefix.address) &&
        address_is_ipv4(set->ranges[at].first))
        at = address_set_seek(set, IPV4_LAST + 1);
    if (at == set->count || set->ranges[at].first > prefix_last(prefix))
        return false;
    *first = set->ranges[at].first > prefix.address ? set->ranges[at].first : prefix.address;
    return true;
}

static enum ban_suspension suspension_of(const struct policy *policy, struct prefix prefix,
                                         ip_address *proxy)
{
    struct address_range range = {prefix.address, prefix_last(prefix)};

    if (address_set_covers(&policy->allow, &(struct address_set){.ranges = &range, .count = 1}))
        return BAN_UNDER_ALLOW;
    return first_within(&policy->trusted_proxies, prefix, proxy) ? BAN_OVER_PROXY : BAN_ENFORCED;
}

int bans_permit(const struct policy *policy, struct prefix prefix, struct error *err)
{
    ip_address proxy = 0;
    enum ban_suspension suspension = suspension_of(policy, prefix, &proxy);

    if (suspension == BAN_UNDER_ALLOW)
        return fail(err, -EPERM, "%s is on the allow list, which is never banned",
                    prefix_words(prefix).text);
    if (suspension == BAN_OVER_PROXY)
        return fail(err, -EPERM,
                    "banning %s would cut off the trusted proxy %s, and every client behind it",
                    prefix_words(prefix).text, address_words(proxy).text);
    return 0;
}

/* Returns whether that has changed. */
static bool set_suspension(struct bans *bans, struct banned_prefix *entry, struct prefix prefix)
{
    ip_address proxy;
    uint32_t before = EXCHANGE(entry->item.tag, suspension_of(bans->policy, prefix, &proxy));

    bans->suspended += (entry->item.tag != BAN_ENFORCED) - (before != BAN_ENFORCED);
    return entry->item.tag != before;
}

/* Reviewing a million bans takes a while, and few reloads call for it. */
static bool needs_review(const struct bans *bans, const struct policy *next)
{
    return bans->map.count > 0 &&
           (bans->suspended > 0 || !address_set_covers(&bans->policy->allow, &next->allow) ||
            !address_set_covers(&bans->policy->trusted_proxies, &next->trusted_proxies));
}

void bans_use_policy(struct bans *bans, const struct policy *policy, nanos now)
{
    uint32_t count = needs_review(bans, policy) ? bans->map.count : 0;

    bans->policy = policy;
    for (uint32_t slot = 0; slot < count; slot++) {
        struct banned_prefix *entry = map_at(&bans->map, slot);

        if (set_suspension(bans, entry, entry->longest->prefix))
            announce_prefix(bans, entry->longest->prefix, filter_time(entry, now));
    }
}

/* Takes out the bans that have run out, and this owner's or, if it is NULL, everyone's. */
static struct ban *unlink_bans(struct banned_prefix *entry, const char *owner, nanos now)
{
    struct ban *unlinked = NULL;

    for (struct ban **link = &entry->longest, *ban; (ban = *link);) {
        if (!owner || ban->term.until <= now || strcmp(ban->owner, owner) == 0) {
            *link = ban->next;
            LIST_REMOVE(ban, by_age);
            ban->next = EXCHANGE(unlinked, ban);
        } else {
            link = &ban->next;
        }
    }
    return unlinked;
}

static void drop(struct bans *bans, struct banned_prefix *entry, const char *owner, nanos now)
{
    struct prefix prefix = entry->longest->prefix;
    struct ban *dropped = unlink_bans(entry, owner, now);

    if (entry->longest) {
        entry->until = entry->longest->term.until;
    } else {
        bans->suspended -= entry->item.tag != BAN_ENFORCED;
        count_ban(bans, prefix, -1);
        map_remove(&bans->map, TAKE(entry));
    }
    announce_prefix(bans, prefix, filter_time(entry, now));
    while (dropped) {
        announce(bans, dropped, 0);
        free(EXCHANGE(dropped, dropped->next));
    }
}

static int check_room(const struct bans *bans, const struct banned_prefix *entry, const char *owner,
                      nanos now, struct error *err)
{
    int others = 0;

    if (!entry && bans->map.count >= MAX_BANS)
        return fail(err, -ENOSPC, "there are already %s bans; put long lists in \"deny\"",
                    count_words(MAX_BANS).text);
    for (const struct ban *ban = entry ? entry->longest : NULL; ban; ban = ban->next)
        if (ban->term.until > now && strcmp(ban->owner, owner) != 0 && ++others == MAX_BAN_OWNERS)
            return fail(err, -ENOSPC, "%s is already banned by %d owners",
                        prefix_words(ban->prefix).text, MAX_BAN_OWNERS);
    return 0;
}

/* Moves no prefix in the map. */
static void put(struct bans *bans, struct banned_prefix *entry, struct prefix prefix,
                const char *owner, struct ban_term term, nanos now)
{
    struct ban *ban = xcalloc(1, sizeof *ban + strlen(owner) + 1), **link = &entry->longest;

    *ban = (struct ban){.prefix = prefix, .term = term};
    stpcpy(ban->owner, owner);
    for (struct ban *old = unlink_bans(entry, ban->owner, now); old;)
        free(EXCHANGE(old, old->next));
    while (*link && (*link)->term.until >= term.until)
        link = &(*link)->next;
    ban->next = EXCHANGE(*link, ban);
    LIST_INSERT_HEAD(&bans->latest, ban, by_age);
    entry->until = entry->longest->term.until;
    bans->last_trial_ends = MAX(bans->last_trial_ends, term.trial_ends);
    announce_prefix(bans, prefix, filter_time(entry, now));
    announce(bans, ban, ban_left(ban, now));
}

int bans_set(struct bans *bans, struct prefix prefix, const char *owner, struct ban_term term,
             nanos now, struct error *err)
{
    bans_sweep(bans, now, 2);

    struct banned_prefix *entry = map_find(&bans->map, id_of(bans, prefix));
    TRY(check_room(bans, entry, owner, now, err));
    if (!entry) {
        entry = map_add(&bans->map, id_of(bans, prefix));
        count_ban(bans, prefix, 1);
        set_suspension(bans, entry, prefix);
    }
    put(bans, entry, prefix, owner, term, now);
    return 0;
}

struct dated_ban {
    nanos made_at;
    struct ban *ban;
};

static int oldest_first(const void *a, const void *b)
{
    const struct dated_ban *left = a, *right = b;

    return (left->made_at > right->made_at) - (left->made_at < right->made_at);
}

void bans_sort(struct bans *bans)
{
    AUTO_FREE struct dated_ban *all = NULL;
    size_t count = 0;

    for (struct ban *ban = LIST_FIRST(&bans->latest); ban; ban = LIST_NEXT(ban, by_age))
        *APPEND(all, count) = (struct dated_ban){ban->term.made_at, ban};
    if (count == 0)
        return;
    qsort(all, count, sizeof *all, oldest_first);
    LIST_INIT(&bans->latest);
    for (size_t i = 0; i < count; i++)
        LIST_INSERT_HEAD(&bans->latest, all[i].ban, by_age);
}

static nanos end_of(nanos duration, nanos now)
{
    return duration == NEVER ? NEVER : now + duration;
}

int bans_add(struct bans *bans, struct prefix prefix, nanos duration, const char *owner, nanos now,
             struct error *err)
{
    struct ban_term term = {.until = end_of(duration, now), .made_at = now};

    return bans_set(bans, prefix, owner, term, now, err);
}

const struct ban *bans_at(const struct bans *bans, struct prefix prefix, const char *owner,
                          nanos now)
{
    const struct banned_prefix *entry = map_find(&bans->map, id_of(bans, prefix));
    const struct ban *ban = entry ? entry->longest : NULL;

    while (owner && ban && strcmp(ban->owner, owner) != 0)
        ban = ban->next;
    return ban && ban->term.until > now ? ban : NULL;
}

/* The ban is made to run out with its trial, so it ends even if the daemon has died. */
int bans_try(struct bans *bans, struct prefix prefix, nanos duration, const char *owner,
             nanos trial, nanos now, struct error *err)
{
    const struct ban *before = bans_at(bans, prefix, owner, now);
    nanos ends = now + MIN(duration, trial);
    struct ban_term term = {.until = before ? MAX(before->term.until, ends) : ends,
                            .trial_ends = ends,
                            .until_if_confirmed = end_of(duration, now),
                            .made_at = now};

    return bans_set(bans, prefix, owner, term, now, err);
}

static const struct ban *on_trial(const struct banned_prefix *entry, nanos now)
{
    const struct ban *ban = entry->longest;

    while (ban && ban->term.trial_ends <= now)
        ban = ban->next;
    return ban;
}

void bans_confirm(struct bans *bans, nanos now, json_t *confirmed)
{
    if (EXCHANGE(bans->last_trial_ends, 0) <= now)
        return;
    MAP_FOREACH (struct banned_prefix *, entry, &bans->map) {
        const struct ban *ban = on_trial(entry, now);

        if (ban)
            json_array_append_new(confirmed, json_string(prefix_words(ban->prefix).text));
        for (; ban; ban = on_trial(entry, now))
            put(bans, entry, ban->prefix, ban->owner,
                (struct ban_term){.until = ban->term.until_if_confirmed, .made_at = now}, now);
    }
}

bool bans_lift(struct bans *bans, struct prefix prefix, const char *owner, nanos now)
{
    const struct ban *longest = bans_at(bans, prefix, owner, now);

    if (!longest)
        return false;

    nanos ended_by = longest->term.until;
    drop(bans, map_find(&bans->map, id_of(bans, prefix)), owner, now);
    for (struct ban_listener *l = SLIST_FIRST(&bans->listeners); l; l = SLIST_NEXT(l, link))
        if (!owner && l->all_lifted)
            l->all_lifted(l->context, prefix, ended_by);
    return true;
}

void bans_lift_suspended(struct bans *bans, nanos now)
{
    uint32_t count = bans->suspended;
    struct error cause = {""};

    for (uint32_t slot = bans->map.count; bans->suspended > 0 && slot-- > 0;) {
        struct banned_prefix *entry = map_at(&bans->map, slot);

        if (entry->item.tag == BAN_ENFORCED)
            continue;
        if (!*cause.text)
            bans_permit(bans->policy, entry->longest->prefix, &cause);
        drop(bans, entry, NULL, now);
    }
    if (count > 0)
        log_warning("lifted %u of the bans for this policy; the first: %s", count, cause.text);
}

const struct ban *bans_find(const struct bans *bans, struct prefix prefix, nanos now)
{
    int family = address_is_ipv4(prefix.address);
    const struct banned_prefix *longest = NULL;

    for (int i = 0; i < bans->length_count[family]; i++) {
        unsigned length = bans->lengths[family][i];

        if (length > prefix.length)
            break;

        uint64_t id = id_of(bans, prefix_of(prefix.address, length));
        const struct banned_prefix *entry =
            may_be_banned(bans, id) ? map_find(&bans->map, id) : NULL;
        if (entry && entry->item.tag == BAN_ENFORCED &&
            entry->until > (longest ? longest->until : now))
            longest = entry;
    }
    return longest ? longest->longest : NULL;
}

nanos bans_filter_for(const struct bans *bans, struct prefix prefix, nanos now)
{
    return filter_time(map_find(&bans->map, id_of(bans, prefix)), now);
}

void bans_sweep(struct bans *bans, nanos now, size_t effort)
{
    for (size_t left = effort < bans->map.count ? effort : bans->map.count; left > 0; left--) {
        struct banned_prefix *entry = map_sweep_next(&bans->map);

        if (entry->until <= now)
            drop(bans, entry, NULL, now);
    }
}
