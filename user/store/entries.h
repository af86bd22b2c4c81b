/*
 * Every key's usage, within a budget of memory. An entry takes 48 bytes with its share of the
 * index, and holds only a hash of its key.
 */
#pragma once

#include "base/map.h"
#include "store/store.h"

struct entry {
    struct map_item item; /* its tag holds the flags, and above them the allowance's number */
    struct usage usage;
};

enum {
    ENTRY_PRIORITY = PRIORITY_LIMITED | PRIORITY_LISTED,
    ENTRY_UNSAVED = 4,
    ENTRY_HAS_VIEW = 8, /* a view is its usage as converted to another allowance */
    ENTRY_IS_VIEW = 16,
    ENTRY_SHARED = 32, /* it is a copy of a fleet's usage */
    ENTRY_SAVED_FLAGS = ENTRY_PRIORITY | ENTRY_SHARED,
    ENTRY_FLAG_BITS = 6,
};

/* How many keys have lately been added under an allowance. They halve with each epoch. */
struct growth {
    uint32_t keys, epoch;
};

/* Its id is the number that entries know it by, and its tag counts them. */
struct shared_allowance {
    struct map_item item;
    struct allowance allowance;
    struct growth growth;
};

struct entries {
    struct map map;
    /* Usage must be read by the allowance that counted it, even once a reload has replaced that. */
    struct map allowances;
    struct shared_allowance recent; /* a copy of one of them; its tag is 0 if of none */
    size_t budget;
    size_t heap_bytes;
    uint64_t evictions;
    bool is_saved;           /* whether changes are flagged ENTRY_UNSAVED */
    size_t unsaved;          /* how many are */
    uint64_t *unsaved_slots; /* a bitmap of them, so that saving need not read the others */
    size_t unsaved_words;
    /* Evicted ids that are yet to be saved as such, unless there were too many. */
    uint64_t *evicted;
    size_t evicted_count;
    bool has_unlisted_evictions;
    uint32_t epoch, added_in_epoch;
    uint64_t draws;
    uint64_t last_victim_score;
};

void entries_init(struct entries *entries, size_t budget);
void entries_clear(struct entries *entries);
bool entries_overflow(const struct entries *entries);

static inline size_t entries_bytes(const struct entries *entries)
{
    return map_bytes(&entries->map) + map_bytes(&entries->allowances) + entries->heap_bytes;
}

/* The allowance that an entry was last counted under; valid until the entries change. */
static inline const struct allowance *entries_allowance(const struct entries *entries,
                                                        const struct entry *entry)
{
    const struct shared_allowance *shared =
        map_find(&entries->allowances, entry->item.tag >> ENTRY_FLAG_BITS);

    return &shared->allowance;
}

/* Whether the entry was last counted under this allowance. */
static inline bool entries_counted_under(struct entries *entries, const struct entry *entry,
                                         const struct allowance *allowance)
{
    uint32_t number = entry->item.tag >> ENTRY_FLAG_BITS;

    if (entries->recent.item.id != number || entries->recent.item.tag == 0)
        entries->recent = *(struct shared_allowance *)map_find(&entries->allowances, number);
    return allowance_equal(&entries->recent.allowance, allowance);
}

/* The entry, advanced to `moment` and carried over to `allowance`, or NULL if there is none. */
struct entry *entries_find(struct entries *entries, uint64_t id, const struct allowance *allowance,
                           struct moment moment);

/*
 * For an entry that was counted under another allowance. If carrying it over would change the
 * usage, returns true and leaves it as it is; `*view` is what it comes to, which the caller then
 * owns. A request that is not charged must not make another tier's debt smaller, or its age
 * younger.
 */
bool entries_view(struct entries *entries, struct entry *entry, const struct allowance *allowance,
                  struct moment moment, struct usage *view);

/*
 * Takes a view over for later looks under the same allowance, until the entry is next charged. It
 * runs down as if it had been carried over, so the wait that it gave is true. Entries may move.
 */
void entries_keep_view(struct entries *entries, struct entry *entry,
                       const struct allowance *allowance, struct usage view);

/* Adds an entry under a new id, taking over what `usage` owns. Other entries may move. */
struct entry *entries_add(struct entries *entries, uint64_t id, const struct allowance *allowance,
                          struct usage usage);

/* The same for an id that has an entry, which keeps its priority. */
void entries_replace(struct entries *entries, struct entry *entry,
                     const struct allowance *allowance, struct usage usage);

/* Leaves the entry with none. */
struct usage entries_take_usage(struct entries *entries, struct entry *entry);

void entries_mark_unsaved(struct entries *entries, struct entry *entry);

/* Returns when nothing will be in use any more. */
static inline nanos entries_charge(struct entries *entries, struct entry *entry,
                                   const struct allowance *allowance, nanos now, uint64_t cost)
{
    entry->item.tag &= ~(uint32_t)ENTRY_HAS_VIEW;
    if (entries->is_saved && !(entry->item.tag & ENTRY_UNSAVED))
        entries_mark_unsaved(entries, entry);
    return usage_charge(&entry->usage, allowance, now, cost, &entries->heap_bytes);
}

/* Adds to the entry's priority, or to its other saved flags. */
static inline void entries_set_flags(struct entries *entries, struct entry *entry, unsigned flags)
{
    if (flags & ~entry->item.tag) {
        entry->item.tag |= flags;
        entries_mark_unsaved(entries, entry);
    }
}

/* Makes a refund or a late charge, whatever its claim. Entries may move. */
void entries_adjust(struct entries *entries, const struct adjustment *adjustment,
                    struct moment moment);

/* Zeroes the usage, in a way that gets saved. */
void entries_forget(struct entries *entries, uint64_t id);

/* Gives any usage and priority to another id, and zeroes it here. Entries may move. */
void entries_move(struct entries *entries, uint64_t from, uint64_t to);

void entries_remove(struct entries *entries, struct entry *entry);

/* The next unsaved entry below the slot `*cursor`, which moves down to it; NULL after the last. */
struct entry *entries_next_unsaved(const struct entries *entries, uint32_t *cursor);
void entries_mark_saved(struct entries *entries, struct entry *entry);
void entries_drop_evicted(struct entries *entries);

/* Of the entry's allowance, to be saved with it, so that a restart does not hide a flood. */
struct growth entries_growth(const struct entries *entries, const struct entry *entry);
void entries_restore_growth(struct entries *entries, const struct entry *entry,
                            struct growth growth);

/*
 * Looks at `effort` entries and drops those with nothing in use. Then, if it is over budget, evicts
 * a few, or for a large effort as many as take about as long again.
 */
void entries_sweep(struct entries *entries, struct moment moment, size_t effort);

/* Removes all that has expired: cheaper for each entry, but it stalls. Not for saved entries. */
void entries_sweep_all(struct entries *entries, nanos now);
