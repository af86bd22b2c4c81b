#include "engine/bans.h"

#include <sys/param.h>

#include "base/bitmap.h"
#include "base/hash.h"
#include "base/log.h"

/* With 100,000 bans, 98 lookups in 100 end at the sieve, which stays in the processor's cache. */
enum { SIEVE_ID_BITS = 21, SIEVE_CELLS = 1 << SIEVE_ID_BITS };

struct reason {
    struct map_item item;
    char *text;
};

void bans_init(struct bans *bans)
{
    *bans = (struct bans){.map = MAP_OF(struct ban), .reasons = MAP_OF(struct reason)};
    bans->sieve = xcalloc(BITMAP_WORDS(SIEVE_CELLS), sizeof *bans->sieve);
    bans->sieve_counts = xcalloc(SIEVE_CELLS, sizeof *bans->sieve_counts);
    arc4random_buf(&bans->seed, sizeof bans->seed);
}

void bans_clear(struct bans *bans)
{
    for (uint32_t slot = 0; slot < bans->reasons.count; slot++)
        free(((struct reason *)map_at(&bans->reasons, slot))->text);
    map_clear(&bans->reasons);
    map_clear(&bans->map);
    free(bans->sieve);
    free(bans->sieve_counts);
}

void bans_listen(struct bans *bans, struct ban_listener *listener)
{
    SLIST_INSERT_HEAD(&bans->listeners, listener, link);
}

void bans_unlisten(struct bans *bans, struct ban_listener *listener)
{
    SLIST_REMOVE(&bans->listeners, listener, ban_listener, link);
}

void bans_tell(const struct bans *bans, const struct ban_listener *listener, nanos now)
{
    for (uint32_t slot = 0; slot < bans->map.count; slot++) {
        const struct ban *ban = map_at(&bans->map, slot);

        if (ban->until > now)
            listener->changed(listener->context, ban, ban_left(ban, now));
    }
}

static void announce(const struct bans *bans, const struct ban *ban, nanos left)
{
    for (struct ban_listener *l = SLIST_FIRST(&bans->listeners); l; l = SLIST_NEXT(l, link))
        l->changed(l->context, ban, left);
}

static uint64_t id_of(const struct bans *bans, struct prefix prefix)
{
    uint64_t high = hash_join(bans->seed + prefix.length, (uint64_t)(prefix.address >> 64));

    return hash_join(high, (uint64_t)prefix.address);
}

static size_t first_cell(uint64_t id)
{
    return id >> (64 - SIEVE_ID_BITS);
}

/* In the same word as the first. */
static size_t second_cell(uint64_t id)
{
    return first_cell(id) ^ (id >> 32) % 64;
}

static bool passes_sieve(const struct bans *bans, uint64_t id)
{
    return (int)bitmap_has(bans->sieve, first_cell(id)) && bitmap_has(bans->sieve, second_cell(id));
}

static void count_cell(struct bans *bans, size_t cell, int change)
{
    uint8_t *count = &bans->sieve_counts[cell];

    if (*count < UINT8_MAX)
        *count = (uint8_t)(*count + change);
    (*count ? bitmap_add : bitmap_remove)(bans->sieve, cell);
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

int bans_permit(const struct policy *policy, struct prefix prefix, struct error *err)
{
    struct address_range range = {prefix.address, prefix_last(prefix)};
    ip_address proxy;

    if (address_set_covers(&policy->allow, &(struct address_set){.ranges = &range, .count = 1}))
        return fail(err, -EPERM, "%s is on the allow list, which is never banned",
                    prefix_words(prefix).text);
    if (first_within(&policy->trusted_proxies, prefix, &proxy))
        return fail(err, -EPERM,
                    "banning %s would cut off the trusted proxy %s, and every client behind it",
                    prefix_words(prefix).text, address_words(proxy).text);
    return 0;
}

static const char *keep_reason(struct bans *bans, const char *text)
{
    struct reason *reason = map_obtain(&bans->reasons, hash_text(text_of(text), 0));

    if (!reason->text)
        reason->text = xstrdup(text);
    return reason->text;
}

int bans_add(struct bans *bans, struct prefix prefix, nanos duration, const char *reason, nanos now,
             struct error *err)
{
    bans_tidy(bans, now, 2);

    struct ban *ban = map_find(&bans->map, id_of(bans, prefix));
    if (!ban && bans->map.count >= MAX_BANS)
        return fail(err, -ENOSPC, "there are already %s bans; put long lists in \"deny\"",
                    count_words(MAX_BANS).text);
    if (!ban) {
        ban = map_add(&bans->map, id_of(bans, prefix));
        ban->prefix = prefix;
        count_ban(bans, prefix, 1);
    }
    ban->until = duration == NEVER ? NEVER : now + duration;
    ban->reason = keep_reason(bans, reason);
    ban->trial_ends = 0;
    announce(bans, ban, duration);
    return 0;
}

const struct ban *bans_at(const struct bans *bans, struct prefix prefix, nanos now)
{
    const struct ban *ban = map_find(&bans->map, id_of(bans, prefix));

    return ban && ban->until > now ? ban : NULL;
}

/* The ban is made to run out with its trial, so it ends even if the daemon has died. */
int bans_try(struct bans *bans, struct prefix prefix, nanos duration, nanos trial, nanos now,
             struct error *err)
{
    const struct ban *before = bans_at(bans, prefix, now);
    nanos term = MIN(duration, trial);

    if (!before || ban_left(before, now) < term)
        TRY(bans_add(bans, prefix, term, MANUAL_BAN, now, err));

    struct ban *ban = map_find(&bans->map, id_of(bans, prefix));
    ban->trial_ends = now + term;
    ban->until_if_confirmed = duration == NEVER ? NEVER : now + duration;
    bans->last_trial_ends = MAX(bans->last_trial_ends, ban->trial_ends);
    return 0;
}

void bans_confirm(struct bans *bans, nanos now, json_t *confirmed)
{
    if (EXCHANGE(bans->last_trial_ends, 0) <= now)
        return;
    for (uint32_t slot = 0; slot < bans->map.count; slot++) {
        struct ban *ban = map_at(&bans->map, slot);

        if (EXCHANGE(ban->trial_ends, 0) <= now)
            continue;
        ban->until = ban->until_if_confirmed;
        ban->reason = keep_reason(bans, MANUAL_BAN);
        announce(bans, ban, ban_left(ban, now));
        json_array_append_new(confirmed, json_string(prefix_words(ban->prefix).text));
    }
}

static void drop(struct bans *bans, struct ban *ban)
{
    struct ban dropped = *ban;

    count_ban(bans, ban->prefix, -1);
    map_remove(&bans->map, ban);
    announce(bans, &dropped, 0);
}

bool bans_lift(struct bans *bans, struct prefix prefix, nanos now)
{
    struct ban *ban = map_find(&bans->map, id_of(bans, prefix));

    if (!ban || ban->until <= now)
        return false;
    drop(bans, ban);
    return true;
}

void bans_review(struct bans *bans, const struct policy *policy, nanos now)
{
    struct error first, later;
    size_t lifted = 0;

    for (uint32_t slot = bans->map.count; slot-- > 0;) {
        struct ban *ban = map_at(&bans->map, slot);

        if (ban->until > now && bans_permit(policy, ban->prefix, lifted ? &later : &first) < 0) {
            drop(bans, ban);
            lifted++;
        }
    }
    if (lifted > 0)
        log_warning("lifted %zu of the bans for this policy; the first: %s", lifted, first.text);
}

const struct ban *bans_find(const struct bans *bans, struct prefix prefix, nanos now)
{
    int family = address_is_ipv4(prefix.address);
    const struct ban *longest = NULL;

    for (int i = 0; i < bans->length_count[family]; i++) {
        unsigned length = bans->lengths[family][i];

        if (length > prefix.length)
            break;

        uint64_t id = id_of(bans, prefix_of(prefix.address, length));
        const struct ban *ban = passes_sieve(bans, id) ? map_find(&bans->map, id) : NULL;
        if (ban && ban->until > (longest ? longest->until : now))
            longest = ban;
    }
    return longest;
}

void bans_tidy(struct bans *bans, nanos now, size_t effort)
{
    for (size_t left = effort < bans->map.count ? effort : bans->map.count; left > 0; left--) {
        if (bans->sweep_slot == 0 || bans->sweep_slot > bans->map.count)
            bans->sweep_slot = bans->map.count;

        struct ban *ban = map_at(&bans->map, --bans->sweep_slot);
        if (ban->until <= now)
            drop(bans, ban);
    }
}
