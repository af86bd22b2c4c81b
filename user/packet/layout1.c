#include "packet/layout1.h"

#include "packet/pins.h"

/* Nothing below may change: it is what was released. */
enum { OLD_SLOTS = 519, OLD_METERS = 8, OLD_KEYED_METERS = 4, OLD_REASONS = 7 };

struct old_slots {
    uint32_t version;
    uint64_t hash_key[3], tick, tick_offset;
    struct {
        char name[64];
        uint64_t salt;
        struct {
            double step, capacity;
        } meters[OLD_METERS];
        uint8_t generations;
        bool dry_run;
    } slots[OLD_SLOTS];
};

struct old_state {
    uint64_t has_bans, bans_version;
    uint32_t ban_pages, ban_page_mask;
    uint64_t trial_ends;
    struct {
        uint64_t words[OLD_METERS - OLD_KEYED_METERS];
    } __attribute__((aligned(64))) unused, shared[OLD_SLOTS];
    uint64_t datagrams[4096], ban_bloom[1 << 15], ban_cache[2 * 2048];
};

struct old_counters {
    struct tally tallies[OLD_REASONS];
    uint64_t evictions, costly_evictions;
};

/* A tag is a zero bit, 51 of hash, 10 of slot, and the meter: a level's bit, then a unit's. The
 * hash of a byte meter is that of its packet meter, with these bits flipped. */
struct old_entry {
    uint64_t tag, word;
};
#define BYTE_METER_HASH (0x9e3779b97f4a7c15 >> 13 << 12)

/* A word is a time above these flags. */
enum { BLOCKED = 1, OVER = 4, RETURNED = 8, ESTABLISHED = 16, OLD_FLAG_BITS = 5 };

_Static_assert((int)OLD_SLOTS == SLOTS && (int)OLD_REASONS == REASONS && NAME_SIZE == 64 &&
                   BAN_BLOOM_WORDS == 1 << 15,
               "these are copied as they are");

enum old_map { OLD_STATE, OLD_TABLE, OLD_COUNTERS, OLD_MANIFEST, OLD_MAPS };
static const char *const names[OLD_MANIFEST] = {"state", "table", "counters"};

struct layout1 {
    struct kernel_map maps[OLD_MAPS];
};

int layout1_open(const char *directory, struct kernel_map manifest, struct layout1 **out,
                 struct error *err)
{
    CLEANUP(layout1_free_cleanup) struct layout1 *layout = xcalloc(1, sizeof *layout);
    struct kernel_map *maps = layout->maps;

    *layout = (struct layout1){{NO_MAP, NO_MAP, NO_MAP, manifest}};
    for (enum old_map i = 0; i < OLD_MANIFEST; i++)
        TRY(kernel_map_adopt(pin_open(directory, names[i]), names[i], &maps[i], err));
    if (manifest.size != sizeof(struct old_slots) ||
        maps[OLD_STATE].size != sizeof(struct old_state) || !maps[OLD_TABLE].memory ||
        maps[OLD_COUNTERS].value_size != sizeof(struct old_counters))
        return fail(err, -EPROTO, "they are not what their version says");
    *out = TAKE(layout);
    return 0;
}

void layout1_free(struct layout1 *layout)
{
    for (enum old_map i = 0; i < OLD_MAPS; i++)
        kernel_map_close(&layout->maps[i]);
    free(layout);
}

void layout1_describe(const struct layout1 *layout, struct slot_table *slots,
                      struct filter_state *state)
{
    const struct old_slots *old = layout->maps[OLD_MANIFEST].memory;
    const struct old_state *before = layout->maps[OLD_STATE].memory;

    memcpy(slots->hash_key, old->hash_key, sizeof slots->hash_key);
    slots->tick = old->tick;
    slots->tick_offset = old->tick_offset;
    for (size_t i = 0; i < OLD_SLOTS; i++) {
        struct slot *slot = &slots->slots[i];

        memcpy(slot->name, old->slots[i].name, NAME_SIZE);
        slot->salt = old->slots[i].salt;
        slot->dry_run = old->slots[i].dry_run;
        for (size_t meter = 0; meter < OLD_METERS; meter++)
            slot->levels[meter / UNITS].steps[meter % UNITS] = old->slots[i].meters[meter].step;
    }
    state->has_bans = before->has_bans != 0;
    state->bans_version = before->bans_version;
    state->ban_pages = before->ban_pages;
    state->ban_page_mask = before->ban_page_mask;
    state->trial_ends = before->trial_ends;
    memcpy(state->ban_bloom, before->ban_bloom, sizeof state->ban_bloom);
}

/* A level's two meters had an entry each, and the copy merges them. */
static struct bucket_usage usage_of(uint64_t word, enum unit unit, nanos now)
{
    struct bucket_usage usage = {.head = {.blocked = word & BLOCKED, .over = !!(word & OVER)},
                                 .full_at = word >> OLD_FLAG_BITS};

    if (unit == UNIT_BYTES && !usage.head.blocked) {
        usage.byte_debt = debt_at(usage.full_at, (uint64_t)now);
        usage.full_at -= usage.byte_debt;
    }
    return usage;
}

void layout1_copy_buckets(const struct layout1 *layout, const struct bucket_copy *copy)
{
    const struct old_state *state = layout->maps[OLD_STATE].memory;
    const struct old_entry *entries = layout->maps[OLD_TABLE].memory;

    for (uint32_t slot = 0; slot < OLD_SLOTS; slot++)
        for (unsigned meter = OLD_KEYED_METERS; meter < OLD_METERS; meter++)
            bucket_copy_add(copy, slot, meter / UNITS,
                            usage_of(state->shared[slot].words[meter - OLD_KEYED_METERS],
                                     meter % UNITS, copy->now));
    for (size_t i = 0; i < layout->maps[OLD_TABLE].size / sizeof *entries; i++) {
        uint64_t tag = READ_ONCE(entries[i].tag), word = READ_ONCE(entries[i].word);
        struct bucket_usage usage = usage_of(word, tag & 1, copy->now);

        usage.head.hash = (tag & 1 ? tag ^ BYTE_METER_HASH : tag) >> (HASH_SHIFT - 1);
        usage.head.slot = tag >> 2;
        usage.head.level = tag >> 1;
        if (usage.head.level == LEVEL_SOURCE)
            usage.head.standing = word & ESTABLISHED ? STANDING_LONG
                                  : word & RETURNED  ? STANDING_KNOWN
                                                     : STANDING_SEEN;
        if (tag)
            bucket_copy_add(copy, usage.head.slot, usage.head.level, usage);
    }
}

void layout1_carry_counters(const struct layout1 *layout, struct counters carried[SLOTS])
{
    _Static_assert(offsetof(struct counters, challenges) == sizeof(struct old_counters),
                   "the old counters lead the new");
    for (uint32_t slot = 0; slot < OLD_SLOTS; slot++)
        kernel_map_add_up(&layout->maps[OLD_COUNTERS], slot, &carried[slot], sizeof *carried);
}

void layout1_unpin(const char *directory)
{
    for (enum old_map i = 0; i < OLD_MANIFEST; i++)
        pin_remove(directory, names[i]);
    pin_remove(directory, "samples");
}
