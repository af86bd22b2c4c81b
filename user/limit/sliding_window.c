/*
 * Counts in slots of a fiftieth of the period. A slot leaves one period after it began, so each
 * unit is in use for over 0.98 of a period and at most a whole one. The slots are laid from a key's
 * first request, which makes a burst after a rest exact.
 *
 * `amount` is the total and `time` the start of the oldest slot. With one slot that is all, so a
 * flood of new keys allocates nothing.
 *
 * The slots before the newest are packed, oldest first, the same way here, on disk and in Redis.
 * Each is a little-endian word of 16 bits, and a second one if empty slots follow it:
 *
 *     below MEDIUM         its count
 *     MEDIUM + high bits   its count, with the low eight bits in one more byte
 *     LARGE                its count is in seven more bytes
 *     GAP + n              n slots are empty
 *
 * Of a million units, at most 17 slots need a third byte, so they pack into 115 bytes.
 */
#include "limit/sliding_window.h"

#include <sys/param.h>

#include "base/memory.h"

enum {
    SLOTS = 50,
    MOST_SLOTS = 2 * SLOTS, /* of a period so short that their width is rounded down by half */
    MEDIUM = 0xe000,
    GAP = 0xf000,
    LARGE = 0xffff,
    MEDIUM_END = (GAP - MEDIUM) << 8,
    MAX_SLOT_BYTES = 2 + 7 + 2,
};

struct window {
    uint64_t newest_count;
    uint16_t size, capacity;
    uint8_t newest; /* its number; the oldest slot's is 0 */
    uint8_t packed[];
};

/* Where a packed slot lies, and its number. */
struct cursor {
    size_t offset;
    unsigned slot;
};

static nanos slot_width(const struct allowance *allowance)
{
    return MAX(allowance->period / (SLOTS * MICROSECOND), 1) * MICROSECOND;
}

/* Bytes past the end count as zeros, and leave the cursor past the end. */
static uint64_t read_number(const struct window *window, struct cursor *cursor, unsigned bytes)
{
    uint64_t number = 0;

    for (unsigned i = 0; i < bytes; i++, cursor->offset++)
        if (cursor->offset < window->size)
            number |= (uint64_t)window->packed[cursor->offset] << 8 * i;
    return number;
}

/* Returns a slot's count, and moves on to the next that has one. */
static uint64_t read_slot(const struct window *window, struct cursor *cursor)
{
    uint64_t count = read_number(window, cursor, 2);

    if (count == LARGE)
        count = read_number(window, cursor, 7);
    else if (count >= MEDIUM)
        count = (count - MEDIUM) << 8 | read_number(window, cursor, 1);
    cursor->slot++;

    struct cursor ahead = *cursor;
    uint64_t next = read_number(window, &ahead, 2);
    if (next >= GAP && next != LARGE)
        *cursor = (struct cursor){ahead.offset, ahead.slot + (unsigned)(next - GAP)};
    return count;
}

static uint8_t *write_number(uint8_t *out, uint64_t number, unsigned bytes)
{
    for (unsigned i = 0; i < bytes; i++)
        *out++ = (uint8_t)(number >> 8 * i);
    return out;
}

static uint8_t *write_slot(uint8_t *out, uint64_t count, unsigned gap)
{
    if (count < MEDIUM)
        out = write_number(out, count, 2);
    else if (count < MEDIUM_END)
        out = write_number(write_number(out, MEDIUM + (count >> 8), 2), count, 1);
    else
        out = write_number(write_number(out, LARGE, 2), count, 7);
    return gap ? write_number(out, GAP + gap, 2) : out;
}

/* Takes all of the block that the allocator would hand out anyway. */
static struct window *with_room(struct window *window, size_t size)
{
    if (window && size <= window->capacity)
        return window;

    size_t bytes = allocated_bytes(offsetof(struct window, packed) + size) - sizeof(size_t);
    window = xreallocarray(window, bytes, 1);
    window->capacity = (uint16_t)(bytes - offsetof(struct window, packed));
    return window;
}

static nanos newest_start(const struct usage *usage, const struct allowance *allowance)
{
    return usage->time + (usage->window ? usage->window->newest * slot_width(allowance) : 0);
}

static void advance(struct usage *usage, const struct allowance *allowance, struct moment moment)
{
    nanos horizon = moment.now - allowance->period;

    if (usage->time > horizon)
        return;
    if (newest_start(usage, allowance) <= horizon) {
        free(usage->heap);
        *usage = (struct usage){0};
        return;
    }

    struct window *window = usage->window;
    struct cursor cursor = {0};
    nanos width = slot_width(allowance);
    while (usage->time + cursor.slot * width <= horizon)
        usage->amount -= read_slot(window, &cursor);
    usage->time += cursor.slot * width;
    window->newest -= cursor.slot;
    window->size -= cursor.offset;
    memmove(window->packed, window->packed + cursor.offset, window->size);
    if (window->size == 0)
        free(TAKE(usage->window));
}

static uint64_t used(const struct usage *usage, const struct allowance *allowance, nanos now)
{
    return usage->amount;
}

static nanos time_of(const struct usage *usage, const struct allowance *allowance, nanos now,
                     uint64_t unit)
{
    const struct window *window = usage->window;
    struct cursor cursor = {0};

    for (uint64_t sum = 0; window && cursor.offset < window->size;) {
        unsigned slot = cursor.slot;

        sum += read_slot(window, &cursor);
        if (sum >= unit)
            return usage->time + slot * slot_width(allowance);
    }
    return newest_start(usage, allowance);
}

static nanos falls_to(const struct usage *usage, const struct allowance *allowance, uint64_t room)
{
    return time_of(usage, allowance, 0, usage->amount - room) + allowance->period;
}

/* Packs the newest slot, and makes a later, empty one the newest. */
static void start_slot(struct usage *usage, unsigned slot)
{
    const struct window *old = usage->window;
    uint8_t bytes[MAX_SLOT_BYTES];
    size_t size = old ? old->size : 0;
    size_t length = (size_t)(write_slot(bytes, old ? old->newest_count : usage->amount,
                                        slot - (old ? old->newest : 0) - 1) -
                             bytes);
    struct window *window = usage->window = with_room(usage->window, size + length);

    memcpy(window->packed + size, bytes, length);
    window->size = (uint16_t)(size + length);
    window->newest = (uint8_t)slot;
    window->newest_count = 0;
}

static void add(struct usage *usage, const struct allowance *allowance, nanos now, uint64_t cost)
{
    if (usage->amount == 0)
        usage->time = now;
    else if (now >= newest_start(usage, allowance) + slot_width(allowance))
        start_slot(usage, (unsigned)((now - usage->time) / slot_width(allowance)));
    if (usage->window)
        usage->window->newest_count += cost;
    usage->amount += cost;
}

/* Unpacks all the slots, and packs those that have anything left. */
NEVER_INLINE void refund_from_slots(struct usage *usage, const struct allowance *allowance,
                                    nanos at, uint64_t cost)
{
    AUTO_FREE struct window *window = usage->window;
    struct slot {
        nanos start;
        uint64_t count;
    } slots[MOST_SLOTS], *end = slots;

    for (struct cursor cursor = {0}; cursor.offset < window->size; end++) {
        end->start = usage->time + cursor.slot * slot_width(allowance);
        end->count = read_slot(window, &cursor);
    }
    *end++ = (struct slot){newest_start(usage, allowance), window->newest_count};
    for (struct slot *slot = end; slot > slots && cost > 0;) {
        uint64_t units = (--slot)->start <= at ? MIN(cost, slot->count) : 0;

        slot->count -= units;
        cost -= units;
    }
    *usage = (struct usage){0};
    for (const struct slot *slot = slots; slot < end; slot++)
        if (slot->count > 0)
            add(usage, allowance, slot->start, slot->count);
}

static void refund(struct usage *usage, const struct allowance *allowance, struct moment moment,
                   nanos at, uint64_t cost)
{
    struct window *window = usage->window;

    if (at < usage->time)
        return;
    if (window && (at < newest_start(usage, allowance) || cost >= window->newest_count)) {
        refund_from_slots(usage, allowance, at, cost);
        return;
    }
    if (window)
        window->newest_count -= cost;
    usage->amount -= MIN(cost, usage->amount);
    if (usage->amount == 0)
        usage->time = 0;
}

static nanos whole_at(const struct usage *usage, const struct allowance *allowance)
{
    return usage->amount > 0 ? newest_start(usage, allowance) + allowance->period : 0;
}

static size_t heap_bytes(const struct usage *usage)
{
    return usage->heap ? allocated_bytes(offsetof(struct window, packed) + usage->window->capacity)
                       : 0;
}

DEFINE_ALGORITHM(sliding_window, heap_bytes);

void sliding_window_unshare(struct usage *usage)
{
    if (!usage->window)
        return;

    size_t bytes = offsetof(struct window, packed) + usage->window->capacity;
    usage->window = memcpy(xreallocarray(NULL, bytes, 1), usage->window, bytes);
}

struct text sliding_window_packed(const struct usage *usage)
{
    const struct window *window = usage->window;

    return window ? (struct text){(const char *)window->packed, window->size} : TEXT("");
}

/* Works out the newest slot, which holds what the others leave of the total. */
static bool find_newest(struct window *window, uint64_t amount, unsigned last_slot)
{
    struct cursor cursor = {0};

    while (cursor.offset < window->size) {
        uint64_t count = read_slot(window, &cursor);

        if (count == 0 || count >= amount || cursor.slot > last_slot)
            return false;
        amount -= count;
    }
    window->newest = (uint8_t)cursor.slot;
    window->newest_count = amount;
    return cursor.offset == window->size;
}

bool sliding_window_unpack(struct usage *usage, const struct allowance *allowance,
                           struct text packed)
{
    unsigned last_slot = (unsigned)((allowance->period - 1) / slot_width(allowance));

    usage->window = NULL;
    if (packed.length == 0 || packed.length > (size_t)last_slot * MAX_SLOT_BYTES)
        return packed.length == 0;

    AUTO_FREE struct window *window = with_room(NULL, packed.length);
    memcpy(window->packed, packed.data, packed.length);
    window->size = (uint16_t)packed.length;
    if (!find_newest(window, usage->amount, last_slot))
        return false;
    usage->window = TAKE(window);
    return true;
}
