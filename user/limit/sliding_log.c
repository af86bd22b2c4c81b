/*
 * An exact log of what was used in the last period. `amount` is its total and `time` that of its
 * oldest entry. A log of one entry needs nothing more, so a flood of new keys allocates nothing.
 *
 * Later entries lie in a ring of bytes. Each is a LEB128 number, the microseconds since the entry
 * before it, doubled, plus 1 if a second number follows with a cost other than 1.
 *
 * A long ring is followed by an index, with a mark for the entry at every STRIDE bytes, so that no
 * search reads more of the ring than that.
 */
#include "limit/sliding_log.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/memory.h"

enum {
    MAX_ENTRY_BYTES = 20,
    STRIDE = 512,
    FEWEST_INDEXED_BYTES = 2 * STRIDE,
};

struct log {
    nanos newest;
    uint64_t oldest_cost;
    uint32_t head;
    uint32_t size;
    uint32_t capacity;
    uint32_t saved; /* how many bytes from the head on have been stored */
    uint8_t ring[];
};

struct index {
    uint64_t total; /* of all the costs that it has seen; it may wrap */
    struct mark {
        nanos time;
        uint64_t total; /* up to and including this entry */
        uint32_t next;  /* the offset of the entry after it */
    } marks[];
};

/* A place in the log: an entry, and where the ones after it lie. */
struct cursor {
    nanos time;
    uint64_t cost;
    uint64_t sum; /* of the costs from the oldest entry to this one */
    uint32_t offset;
    uint32_t left;
};

static struct cursor oldest(const struct usage *usage)
{
    const struct log *log = usage->log;
    if (!log)
        return (struct cursor){usage->time, usage->amount, usage->amount, 0, 0};
    return (struct cursor){usage->time, log->oldest_cost, log->oldest_cost, log->head, log->size};
}

static uint64_t read_number(const struct log *log, struct cursor *cursor)
{
    uint64_t number = 0;
    for (unsigned shift = 0; cursor->left > 0 && shift < 64; shift += 7) {
        uint8_t byte = log->ring[cursor->offset];
        cursor->offset = cursor->offset + 1 == log->capacity ? 0 : cursor->offset + 1;
        cursor->left--;
        number |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            break;
    }
    return number;
}

static void step(const struct log *log, struct cursor *cursor)
{
    uint64_t number = read_number(log, cursor);
    cursor->time = (nanos)((uint64_t)cursor->time + (number >> 1) * MICROSECOND);
    cursor->cost = number & 1 ? read_number(log, cursor) : 1;
    cursor->sum += cursor->cost;
}

static size_t mark_count(size_t capacity)
{
    return capacity < FEWEST_INDEXED_BYTES ? 0 : (capacity + STRIDE - 1) / STRIDE;
}

static size_t index_offset(size_t capacity)
{
    return roundup(offsetof(struct log, ring) + capacity, _Alignof(struct index));
}

static size_t log_bytes(size_t capacity)
{
    if (mark_count(capacity) == 0)
        return offsetof(struct log, ring) + capacity;
    return index_offset(capacity) + sizeof(struct index) +
           mark_count(capacity) * sizeof(struct mark);
}

static struct index *index_of(const struct log *log)
{
    return mark_count(log->capacity) ? (void *)((char *)log + index_offset(log->capacity)) : NULL;
}

/* The entry at the first mark from the head on, or the 2nd, and so on; false if there is none. */
NEVER_INLINE bool find_mark(const struct usage *usage, size_t number, struct cursor *cursor)
{
    const struct log *log = usage->log;
    const struct index *index = index_of(log);
    size_t place = (howmany(log->head, STRIDE) + number) % mark_count(log->capacity);
    const struct mark *mark = &index->marks[place];

    if ((place * STRIDE + log->capacity - log->head) % log->capacity >= log->size)
        return false;

    uint32_t passed = (mark->next + log->capacity - log->head - 1) % log->capacity + 1;
    *cursor = (struct cursor){mark->time, 0, usage->amount - (index->total - mark->total),
                              mark->next, log->size - passed};
    return true;
}

/* The first entry that is later than `horizon` or holds the `unit`th oldest unit. One must be. */
static struct cursor seek(const struct usage *usage, nanos horizon, uint64_t unit)
{
    struct cursor cursor = oldest(usage), marked;
    size_t low = 0, high = usage->log ? mark_count(usage->log->capacity) : 0;

    /* It is usually near the head, so the first mark is tried first. */
    for (size_t middle = 0; low < high; middle = (low + high) / 2) {
        if (find_mark(usage, middle, &marked) && marked.time <= horizon && marked.sum < unit) {
            cursor = marked;
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    while (usage->log && cursor.time <= horizon && cursor.sum < unit)
        step(usage->log, &cursor);
    return cursor;
}

/* Of a ring whose head is at its start. */
static void build_index(const struct usage *usage)
{
    struct index *index = index_of(usage->log);
    struct cursor cursor = oldest(usage);

    if (!index)
        return;
    for (size_t place = 0; cursor.left > 0;) {
        step(usage->log, &cursor);
        if (usage->log->size - cursor.left > place * STRIDE)
            index->marks[place++] = (struct mark){cursor.time, cursor.sum, cursor.offset};
    }
    index->total = cursor.sum;
}

static size_t write_number(uint8_t *out, uint64_t number)
{
    size_t length = 0;
    for (; number >= 0x80; number >>= 7)
        out[length++] = (uint8_t)(number | 0x80);
    out[length++] = (uint8_t)number;
    return length;
}

/* From `skipped` bytes after the head to the end. */
static void copy_ring(const struct log *log, size_t skipped, uint8_t *out)
{
    size_t start = (log->head + skipped) % log->capacity, size = log->size - skipped;
    size_t first = MIN(size, log->capacity - start);
    memcpy(out, log->ring + start, first);
    memcpy(out + first, log->ring, size - first);
}

static struct log *log_new(size_t capacity)
{
    struct log *log = xcalloc(1, log_bytes(capacity));
    log->capacity = (uint32_t)capacity;
    return log;
}

/* Doubles, but stops at what a full log of such entries would take. */
NEVER_INLINE void grow(struct usage *usage, const struct allowance *allowance, size_t needed,
                       uint64_t units)
{
    size_t when_full = units < allowance->count ? needed * (allowance->count - 1) / (units - 1) : 0;
    size_t capacity = when_full < 2 * needed + 16 ? when_full : 2 * needed + 16;
    if (capacity < needed + needed / 64)
        capacity = needed + needed / 64;

    struct log *log = log_new(capacity);
    struct log *old = usage->log;
    log->oldest_cost = oldest(usage).cost;
    if (old) {
        copy_ring(old, 0, log->ring);
        log->saved = old->saved;
        log->size = old->size;
        free(old);
    }
    usage->log = log;
    build_index(usage);
}

static void advance(struct usage *usage, const struct allowance *allowance, struct moment moment)
{
    nanos horizon = moment.now - allowance->period;
    struct log *log = usage->log;
    if (usage->time > horizon)
        return;
    if (!log || log->newest <= horizon) {
        free(usage->heap);
        *usage = (struct usage){0};
        return;
    }
    struct cursor cursor = seek(usage, horizon, UINT64_MAX);
    usage->amount -= cursor.sum - cursor.cost;
    log->saved -= MIN(log->saved, log->size - cursor.left);
    usage->time = cursor.time;
    log->oldest_cost = cursor.cost;
    log->head = cursor.offset;
    log->size = cursor.left;
    if (log->size == 0)
        free(TAKE(usage->log));
}

static uint64_t used(const struct usage *usage, const struct allowance *allowance, nanos now)
{
    return usage->amount;
}

static nanos newest(const struct usage *usage)
{
    return usage->log ? usage->log->newest : usage->time;
}

static nanos time_of(const struct usage *usage, const struct allowance *allowance, nanos now,
                     uint64_t unit)
{
    return unit == usage->amount ? newest(usage) : seek(usage, NEVER, unit).time;
}

static nanos falls_to(const struct usage *usage, const struct allowance *allowance, uint64_t room)
{
    return time_of(usage, allowance, 0, usage->amount - room) + allowance->period;
}

static uint32_t wrapped(const struct log *log, size_t offset)
{
    return (uint32_t)(offset < log->capacity ? offset : offset - log->capacity);
}

static void append(struct log *log, const uint8_t *entry, size_t length, uint64_t cost)
{
    struct index *index = index_of(log);
    uint32_t next = wrapped(log, log->head + log->size + length);

    if (index)
        index->total += cost;
    for (size_t i = 0; i < length; i++) {
        uint32_t offset = wrapped(log, log->head + log->size++);

        log->ring[offset] = entry[i];
        if (index && offset % STRIDE == 0)
            index->marks[offset / STRIDE] = (struct mark){log->newest, index->total, next};
    }
}

static void add(struct usage *usage, const struct allowance *allowance, nanos now, uint64_t cost)
{
    if (usage->amount == 0 || (!usage->log && usage->time == now)) {
        usage->time = now;
        usage->amount += cost;
        return;
    }
    uint8_t entry[MAX_ENTRY_BYTES];
    nanos previous = newest(usage);
    uint64_t gap = now > previous ? (uint64_t)(now - previous) / MICROSECOND : 0;
    size_t length = write_number(entry, gap << 1 | (cost != 1));
    if (cost != 1)
        length += write_number(entry + length, cost);

    size_t needed = length + (usage->log ? usage->log->size : 0);
    if (!usage->log || needed > usage->log->capacity)
        grow(usage, allowance, needed, usage->amount + cost);
    usage->log->newest = previous + (nanos)gap * MICROSECOND;
    append(usage->log, entry, length, cost);
    usage->amount += cost;
}

/* Keeps the entries that hold the oldest `units`, which must be whole ones. */
static void truncate_log(struct usage *usage, uint64_t units)
{
    struct log *log = usage->log;
    struct cursor last = seek(usage, NEVER, units);

    if (units > 0 && last.left < log->size) {
        if (index_of(log))
            index_of(log)->total -= usage->amount - units;
        log->size -= last.left;
        log->newest = last.time;
        /* What has been saved can only be added to, or replaced whole. */
        log->saved = log->saved <= log->size ? log->saved : 0;
    } else {
        free(TAKE(usage->log));
    }
    usage->amount = units;
    usage->time = units > 0 ? usage->time : 0;
}

/* Takes time in proportion to the entries that have come since. */
static void refund(struct usage *usage, const struct allowance *allowance, struct moment moment,
                   nanos at, uint64_t cost)
{
    if (at < usage->time || usage->amount == 0)
        return;

    struct cursor later =
        at < newest(usage) ? seek(usage, at, UINT64_MAX) : (struct cursor){.sum = usage->amount};
    uint64_t end = later.sum - later.cost, start = end - MIN(cost, end);
    struct cursor cursor = seek(usage, NEVER, start + 1);
    uint64_t kept = cursor.sum - cursor.cost;
    AUTO_FREE struct cursor *tail = NULL;
    size_t count = 0;

    for (*APPEND(tail, count) = cursor; cursor.left > 0; *APPEND(tail, count) = cursor)
        step(usage->log, &cursor);
    truncate_log(usage, kept);
    for (const struct cursor *entry = tail; entry < tail + count; entry++) {
        uint64_t first = entry->sum - entry->cost;
        uint64_t refunded = first < end ? MIN(entry->sum, end) - MAX(first, start) : 0;

        if (refunded < entry->cost)
            add(usage, allowance, entry->time, entry->cost - refunded);
    }
}

static nanos whole_at(const struct usage *usage, const struct allowance *allowance)
{
    return usage->amount > 0 ? newest(usage) + allowance->period : 0;
}

static size_t heap_bytes(const struct usage *usage)
{
    return usage->heap ? allocated_bytes(log_bytes(usage->log->capacity)) : 0;
}

DEFINE_ALGORITHM(sliding_log, heap_bytes);

bool sliding_log_is_partly_saved(const struct usage *usage)
{
    return usage->log && usage->log->saved > 0;
}

void sliding_log_mark_unsaved(struct usage *usage)
{
    if (usage->log)
        usage->log->saved = 0;
}

size_t sliding_log_packed_size(const struct usage *usage, bool only_unsaved)
{
    return usage->log ? usage->log->size - (only_unsaved ? usage->log->saved : 0) : 0;
}

void sliding_log_pack(const struct usage *usage, bool only_unsaved, uint8_t *out)
{
    if (!usage->log)
        return;
    copy_ring(usage->log, only_unsaved ? usage->log->saved : 0, out);
    usage->log->saved = usage->log->size;
}

/* An entry that the log ends in the middle of would run into the next one to be added. */
static bool next_is_cut_short(const struct log *log, struct cursor cursor)
{
    bool has_cost = read_number(log, &cursor) & 1;
    return log->ring[log->size - 1] >= 0x80 || (has_cost && cursor.left == 0);
}

static struct log *log_of(struct text packed)
{
    struct log *log = log_new(packed.length);

    memcpy(log->ring, packed.data, packed.length);
    log->saved = log->size = (uint32_t)packed.length;
    return log;
}

/* Reads all its entries, from the time 0; false if they cannot be those of one period. */
static bool read_through(const struct log *log, nanos period, struct cursor *cursor)
{
    for (*cursor = (struct cursor){.left = log->size}; cursor->left > 0;) {
        struct cursor last = *cursor;

        step(log, cursor);
        if (next_is_cut_short(log, last) || cursor->cost == 0 || cursor->cost > MOST_UNITS_IN_USE ||
            cursor->sum > MOST_UNITS_IN_USE || cursor->time < last.time || cursor->time > period)
            return false;
    }
    return true;
}

bool sliding_log_unpack(struct usage *usage, const struct allowance *allowance, struct text packed)
{
    usage->log = NULL;
    if (packed.length == 0)
        return true;

    AUTO_FREE struct log *log = log_of(packed);
    struct cursor all;
    if (!read_through(log, allowance->period, &all) || all.sum >= usage->amount)
        return false;
    /* The oldest entry's cost is what the others leave of the total. */
    log->oldest_cost = usage->amount - all.sum;
    log->newest = usage->time + all.time;
    usage->log = TAKE(log);
    build_index(usage);
    return true;
}

bool sliding_log_extend(struct usage *usage, const struct allowance *allowance, nanos last,
                        struct text packed)
{
    AUTO_FREE struct log *tail = log_of(packed);
    struct cursor all;

    if (!read_through(tail, allowance->period, &all) || all.time > last ||
        usage->amount + all.sum > MOST_UNITS_IN_USE)
        return false;
    for (struct cursor cursor = {last - all.time, .left = tail->size}; cursor.left > 0;) {
        step(tail, &cursor);
        advance(usage, allowance, (struct moment){cursor.time, 0});
        add(usage, allowance, cursor.time, cursor.cost);
    }
    if (usage->log)
        usage->log->saved = usage->log->size;
    return true;
}
