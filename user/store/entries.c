#include "store/entries.h"

#include <sys/param.h>

#include "base/bitmap.h"
#include "base/hash.h"
#include "base/memory.h"
#include "limit/sliding_log.h"

enum {
    FLAGS = (1 << ENTRY_FLAG_BITS) - 1,
    /* Victims are drawn at random, and the least used of this many goes. */
    FEWEST_SAMPLES = 8,
    /* An entry that scores above a flood's is evicted only if this many in a row do: less than once
     * in a hundred billion evictions while such entries fill under nine tenths of the memory. */
    MOST_SAMPLES = 256,
    /* The keys under one allowance are many if they are this fraction of all. */
    MANY_KEYS = 10,
    /* An epoch lasts until this fraction of all keys, and a few more, have been added. */
    EPOCH_SHARE = 32,
    SHORTEST_EPOCH = 16,
    UNITS_BITS = 60,
};

void entries_init(struct entries *entries, size_t budget)
{
    *entries = (struct entries){.map = MAP_OF(struct entry),
                                .allowances = MAP_OF(struct shared_allowance),
                                .budget = budget};
}

static struct shared_allowance *shared_of(const struct entries *entries, const struct entry *entry)
{
    return map_find(&entries->allowances, entry->item.tag >> ENTRY_FLAG_BITS);
}

/* Of the fields that a caller of a throttle chooses, and the limit. */
static uint64_t hash_allowance(const struct allowance *allowance)
{
    return hash_join(hash_join(map_secret + allowance->limit, allowance->count),
                     hash_join(map_secret + allowance->capacity, (uint64_t)allowance->period));
}

static struct shared_allowance *share_allowance(struct entries *entries, struct entry *entry,
                                                const struct allowance *allowance)
{
    const struct shared_allowance *recent = &entries->recent;
    bool is_recent =
        recent->item.tag && memcmp(&recent->allowance, allowance, sizeof *allowance) == 0;
    uint64_t hash = is_recent ? recent->item.id : hash_allowance(allowance);

    for (;; hash++) {
        uint32_t number = (uint32_t)hash << ENTRY_FLAG_BITS >> ENTRY_FLAG_BITS;
        struct shared_allowance *shared = map_obtain(&entries->allowances, number);

        if (shared->item.tag == 0)
            shared->allowance = *allowance;
        if (memcmp(&shared->allowance, allowance, sizeof *allowance) == 0) {
            shared->item.tag++;
            if (!is_recent)
                entries->recent = *shared;
            entry->item.tag = number << ENTRY_FLAG_BITS | (entry->item.tag & FLAGS);
            return shared;
        }
    }
}

static void release_allowance(struct entries *entries, struct shared_allowance *shared)
{
    if (--shared->item.tag > 0)
        return;
    entries->recent.item.tag = 0;
    map_remove(&entries->allowances, shared);
}

static struct growth growth_now(const struct entries *entries,
                                const struct shared_allowance *shared)
{
    uint32_t epochs = entries->epoch - shared->growth.epoch;

    return (struct growth){epochs < 32 ? shared->growth.keys >> epochs : 0, entries->epoch};
}

static void count_new_key(struct entries *entries, struct shared_allowance *shared)
{
    shared->growth = growth_now(entries, shared);
    shared->growth.keys++;
    if (++entries->added_in_epoch >= entries->map.count / EPOCH_SHARE + SHORTEST_EPOCH) {
        entries->added_in_epoch = 0;
        entries->epoch++;
    }
}

struct growth entries_growth(const struct entries *entries, const struct entry *entry)
{
    return growth_now(entries, shared_of(entries, entry));
}

void entries_restore_growth(struct entries *entries, const struct entry *entry,
                            struct growth growth)
{
    shared_of(entries, entry)->growth = growth;
    entries->epoch = growth.epoch;
    entries->added_in_epoch = 0;
}

static size_t slot_of(const struct entries *entries, const struct entry *entry)
{
    return (size_t)(entry - (const struct entry *)map_at(&entries->map, 0));
}

void entries_mark_unsaved(struct entries *entries, struct entry *entry)
{
    if (!entries->is_saved || entry->item.tag & ENTRY_UNSAVED)
        return;
    while (entries->unsaved_words <= slot_of(entries, entry) / 64)
        (void)APPEND(entries->unsaved_slots, entries->unsaved_words);
    bitmap_add(entries->unsaved_slots, slot_of(entries, entry));
    entry->item.tag |= ENTRY_UNSAVED;
    entries->unsaved++;
}

void entries_mark_saved(struct entries *entries, struct entry *entry)
{
    if (!(entry->item.tag & ENTRY_UNSAVED))
        return;
    bitmap_remove(entries->unsaved_slots, slot_of(entries, entry));
    entry->item.tag &= ~(uint32_t)ENTRY_UNSAVED;
    entries->unsaved--;
}

struct entry *entries_next_unsaved(const struct entries *entries, uint32_t *cursor)
{
    for (*cursor = (uint32_t)MIN(*cursor, 64 * entries->unsaved_words); *cursor > 0;) {
        uint32_t slot = --*cursor;

        if (entries->unsaved_slots[slot / 64] == 0)
            *cursor -= slot % 64;
        else if (bitmap_has(entries->unsaved_slots, slot))
            return map_at(&entries->map, slot);
    }
    return NULL;
}

static void clear_usage(struct entries *entries, struct entry *entry)
{
    const struct allowance *allowance = entries_allowance(entries, entry);

    entries->heap_bytes -= usage_heap_bytes(&entry->usage, allowance);
    usage_clear(&entry->usage, allowance);
}

struct entry *entries_find(struct entries *entries, uint64_t id, const struct allowance *allowance,
                           struct moment moment)
{
    struct entry *entry = map_find(&entries->map, id);

    if (!entry)
        return NULL;

    struct shared_allowance *counted = shared_of(entries, entry);
    usage_update(&entry->usage, &counted->allowance, moment, &entries->heap_bytes);
    if (allowance_equal(&counted->allowance, allowance))
        return entry;

    if (!usage_carries_as_is(&entry->usage, &counted->allowance, allowance, moment.now)) {
        entries_replace(entries, entry, allowance,
                        usage_carried(&entry->usage, &counted->allowance, allowance, moment));
        return entry;
    }
    release_allowance(entries, counted);
    share_allowance(entries, entry, allowance);
    entries_mark_unsaved(entries, entry);
    return entry;
}

/* Of an entry's view, and of a view's entry. */
static uint64_t partner_id(uint64_t id)
{
    return id ^ 0x5555555555555555;
}

static struct entry *kept_view(const struct entries *entries, const struct entry *entry,
                               const struct allowance *allowance)
{
    struct entry *kept = entry->item.tag & ENTRY_HAS_VIEW
                             ? map_find(&entries->map, partner_id(entry->item.id))
                             : NULL;

    return kept && allowance_equal(entries_allowance(entries, kept), allowance) ? kept : NULL;
}

bool entries_view(struct entries *entries, struct entry *entry, const struct allowance *allowance,
                  struct moment moment, struct usage *view)
{
    const struct allowance *counted = entries_allowance(entries, entry);
    uint64_t used = usage_update(&entry->usage, counted, moment, &entries->heap_bytes);
    const struct entry *kept = kept_view(entries, entry, allowance);

    if (kept && used > 0) {
        *view = usage_copy(&kept->usage, allowance);
        usage_advance(view, allowance, moment);
    } else if (usage_carries_as_is(&entry->usage, counted, allowance, moment.now)) {
        entries_find(entries, entry->item.id, allowance, moment);
        return false;
    } else {
        *view = usage_carried(&entry->usage, counted, allowance, moment);
    }
    return true;
}

void entries_keep_view(struct entries *entries, struct entry *entry,
                       const struct allowance *allowance, struct usage view)
{
    uint64_t id = partner_id(entry->item.id);
    struct entry *kept = map_find(&entries->map, id);

    entry->item.tag |= ENTRY_HAS_VIEW;
    if (kept)
        entries_replace(entries, kept, allowance, view);
    else
        kept = entries_add(entries, id, allowance, view);
    kept->item.tag |= ENTRY_IS_VIEW;
}

struct entry *entries_add(struct entries *entries, uint64_t id, const struct allowance *allowance,
                          struct usage usage)
{
    struct entry *entry = map_add(&entries->map, id);

    entry->usage = usage;
    entries->heap_bytes += usage_heap_bytes(&usage, allowance);
    count_new_key(entries, share_allowance(entries, entry, allowance));
    return entry;
}

void entries_replace(struct entries *entries, struct entry *entry,
                     const struct allowance *allowance, struct usage usage)
{
    struct shared_allowance *counted = shared_of(entries, entry);

    clear_usage(entries, entry);
    entry->usage = usage;
    entry->item.tag &= ~(uint32_t)ENTRY_HAS_VIEW;
    entries->heap_bytes += usage_heap_bytes(&usage, allowance);
    if (!allowance_equal(&counted->allowance, allowance)) {
        release_allowance(entries, counted);
        share_allowance(entries, entry, allowance);
    }
    entries_mark_unsaved(entries, entry);
}

struct usage entries_take_usage(struct entries *entries, struct entry *entry)
{
    entries->heap_bytes -= usage_heap_bytes(&entry->usage, entries_allowance(entries, entry));
    return EXCHANGE(entry->usage, (struct usage){0});
}

/* Whether a charge under one allowance can be found again in usage under the other. */
static bool can_refund(const struct allowance *charged, const struct allowance *counted)
{
    return charged->algorithm == counted->algorithm &&
           (algorithm_keeps_times(counted->algorithm) ||
            (charged->period == counted->period && charged->calendar == counted->calendar));
}

/* The key's allowance may have changed since the ticket, so usage is never converted back. */
void entries_adjust(struct entries *entries, const struct adjustment *adjustment,
                    struct moment moment)
{
    struct entry *entry = adjustment->change ? map_find(&entries->map, adjustment->id) : NULL;
    const struct allowance *allowance = entry ? entries_allowance(entries, entry) : NULL;

    if (!entry || usage_update(&entry->usage, allowance, moment, &entries->heap_bytes) == 0) {
        struct usage fresh = {0};

        if (adjustment->change <= 0)
            return;
        allowance = &adjustment->allowance;
        usage_advance(&fresh, allowance, moment);
        if (entry)
            entries_replace(entries, entry, allowance, fresh);
        else
            entry = entries_add(entries, adjustment->id, allowance, fresh);
    }
    entries->heap_bytes -= usage_heap_bytes(&entry->usage, allowance);
    if (adjustment->change > 0)
        usage_overdraw(&entry->usage, allowance, moment.now, (uint64_t)adjustment->change);
    else if (can_refund(&adjustment->allowance, allowance))
        usage_refund(&entry->usage, allowance, moment, adjustment->at,
                     (uint64_t)-adjustment->change);
    entries->heap_bytes += usage_heap_bytes(&entry->usage, allowance);
    entry->item.tag &= ~(uint32_t)ENTRY_HAS_VIEW;
    entries_mark_unsaved(entries, entry);
}

void entries_forget(struct entries *entries, uint64_t id)
{
    struct entry *entry = map_find(&entries->map, id);

    if (entry) {
        clear_usage(entries, entry);
        entry->item.tag &= ~(uint32_t)ENTRY_PRIORITY;
        entries_mark_unsaved(entries, entry);
    }
}

void entries_move(struct entries *entries, uint64_t from, uint64_t to)
{
    struct entry *entry = map_find(&entries->map, from);

    if (!entry)
        return;

    struct allowance allowance = *entries_allowance(entries, entry);
    unsigned priority = entry->item.tag & ENTRY_PRIORITY;
    struct usage usage = entries_take_usage(entries, entry);
    if (allowance.algorithm == ALGORITHM_SLIDING_LOG)
        sliding_log_mark_unsaved(&usage);
    entries_forget(entries, from);
    entry = map_find(&entries->map, to) ?: entries_add(entries, to, &allowance, (struct usage){0});
    entries_replace(entries, entry, &allowance, usage);
    entries_set_flags(entries, entry, priority);
}

void entries_remove(struct entries *entries, struct entry *entry)
{
    struct entry *last = map_at(&entries->map, entries->map.count - 1);
    bool moves_unsaved = last != entry && last->item.tag & ENTRY_UNSAVED;

    if (entries->heap_bytes > 0)
        clear_usage(entries, entry);
    entries_mark_saved(entries, entry);
    if (moves_unsaved) {
        bitmap_remove(entries->unsaved_slots, slot_of(entries, last));
        bitmap_add(entries->unsaved_slots, slot_of(entries, entry));
    }
    release_allowance(entries, shared_of(entries, entry));
    map_remove(&entries->map, entry);
}

void entries_drop_evicted(struct entries *entries)
{
    free(TAKE(entries->evicted));
    entries->evicted_count = 0;
    entries->has_unlisted_evictions = false;
}

/* While saving stalls, the list must not grow without end. */
static void list_evicted(struct entries *entries, uint64_t id)
{
    if (entries->evicted_count > entries->map.count) {
        entries_drop_evicted(entries);
        entries->has_unlisted_evictions = true;
    }
    if (entries->is_saved && !entries->has_unlisted_evictions)
        *APPEND(entries->evicted, entries->evicted_count) = id;
}

void entries_clear(struct entries *entries)
{
    for (uint32_t slot = 0; entries->heap_bytes > 0 && slot < entries->map.count; slot++)
        clear_usage(entries, map_at(&entries->map, slot));
    map_clear(&entries->map);
    map_clear(&entries->allowances);
    free(TAKE(entries->unsaved_slots));
    entries->unsaved = entries->unsaved_words = entries->recent.item.tag = 0;
    entries_drop_evicted(entries);
}

/* The last entry stays even if it is a log that outgrows the budget all by itself. */
bool entries_overflow(const struct entries *entries)
{
    return entries_bytes(entries) > entries->budget && entries->map.count > 1;
}

/*
 * 0 to 3, and the higher the later its keys go. A flood is many keys that are fast getting more, so
 * it pays for its own memory, whatever its keys have used.
 */
static uint64_t rank_of(const struct entries *entries, const struct shared_allowance *shared)
{
    bool has_few = shared->item.tag < entries->map.count / MANY_KEYS;
    bool is_steady = growth_now(entries, shared).keys < shared->item.tag / (2 * EPOCH_SHARE);

    return 2 * has_few + is_steady;
}

/* The lowest is evicted. From the top bit: listed, rank, limited, units in use. 0 if expired. */
static uint64_t keep_score(struct entries *entries, struct entry *entry, struct moment moment)
{
    const struct shared_allowance *shared = shared_of(entries, entry);
    const struct allowance *allowance = &shared->allowance;
    uint64_t is_listed = (entry->item.tag & PRIORITY_LISTED) != 0;
    uint64_t is_limited = (entry->item.tag & PRIORITY_LIMITED) != 0;

    if (usage_whole_at(&entry->usage, allowance) <= moment.now)
        return 0;

    uint64_t used = usage_update(&entry->usage, allowance, moment, &entries->heap_bytes);
    return (is_listed << 3 | rank_of(entries, shared) << 1 | is_limited) << UNITS_BITS |
           MIN(used, (1ULL << UNITS_BITS) - 1);
}

/* The last victim shows how low scores go just now. Sampling goes on until one is as low. */
static size_t samples_wanted(const struct entries *entries, uint64_t least_so_far)
{
    return least_so_far > entries->last_victim_score ? MOST_SAMPLES : FEWEST_SAMPLES;
}

/* Returns how many entries it looked at. */
static size_t evict(struct entries *entries, struct moment moment)
{
    struct entry *victim = NULL;
    uint64_t least = UINT64_MAX;
    size_t samples = 0;

    do {
        uint64_t draw = hash_join(0, ++entries->draws) >> 32;
        struct entry *entry = map_at(&entries->map, (uint32_t)(draw * entries->map.count >> 32));
        uint64_t value = keep_score(entries, entry, moment);

        if (!victim || value < least) {
            victim = entry;
            least = value;
        }
    } while (least > 0 && ++samples < samples_wanted(entries, least));
    if (least > 0)
        entries->last_victim_score = least;
    entries->evictions += least > 0;
    if (least > 0 || victim->item.tag & ENTRY_UNSAVED)
        list_evicted(entries, victim->item.id);
    entries_remove(entries, victim);
    return samples + 1;
}

/* A view that has run down still says that its entry has been waited out. */
static bool is_wanted_view(const struct entries *entries, const struct entry *view)
{
    const struct entry *entry =
        view->item.tag & ENTRY_IS_VIEW ? map_find(&entries->map, partner_id(view->item.id)) : NULL;

    return entry && entry->item.tag & ENTRY_HAS_VIEW;
}

/* An unsaved entry stays, or what was saved of it before would come back after a restart. */
static inline bool has_expired(const struct entries *entries, const struct entry *entry, nanos now)
{
    return !(entry->item.tag & ENTRY_UNSAVED) &&
           usage_whole_at(&entry->usage, entries_allowance(entries, entry)) <= now &&
           !is_wanted_view(entries, entry);
}

static void sweep_one(struct entries *entries, nanos now)
{
    struct entry *entry = map_sweep_next(&entries->map);

    if (has_expired(entries, entry, now))
        entries_remove(entries, entry);
}

void entries_sweep_all(struct entries *entries, nanos now)
{
    AUTO_FREE uint64_t *expired = xcalloc(BITMAP_WORDS(entries->map.count), sizeof *expired);

    for (uint32_t slot = 0; slot < entries->map.count; slot++) {
        struct entry *entry = map_at(&entries->map, slot);

        if (!has_expired(entries, entry, now))
            continue;
        if (entries->heap_bytes > 0)
            clear_usage(entries, entry);
        release_allowance(entries, shared_of(entries, entry));
        bitmap_add(expired, slot);
    }
    map_remove_slots(&entries->map, expired);
}

void entries_sweep(struct entries *entries, struct moment moment, size_t effort)
{
    size_t sweeps = effort < entries->map.count ? effort : entries->map.count;

    for (size_t i = 0; i < sweeps; i++)
        sweep_one(entries, moment.now);
    if (entries_bytes(entries) < entries->budget - entries->budget / MANY_KEYS)
        entries->last_victim_score = 0;
    for (size_t samples = 0; samples < effort + 4 * MOST_SAMPLES && entries_overflow(entries);)
        samples += evict(entries, moment);
}
