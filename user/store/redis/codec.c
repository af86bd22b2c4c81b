/*
 * The script's last argument is little-endian, and has four parts:
 *
 *   header      the numbers of records and of simple decisions; where parameters and items begin
 *   fast runs   of simple decisions, for fast_path.lua: first key, last key, period, room, cost
 *   parameters  each distinct `struct item_params`
 *   items       key, parameters, whether it ends its operation, and 0 or the length of a run:
 *               operations of one item each, on keys in a row that the batch uses only once.
 *               OP_SETTLE is always a run, with the key of its claims' set or 0. The set's expiry
 *               follows, and then for each adjustment: key, byte, mask, change, time
 *
 * The answer is the time, and then each item's record as it was before its operation. A leaky
 * bucket's turns follow its record. An `enum charged` follows an operation, unless it is 0.
 */
#include "store/redis/codec.h"

#include <endian.h>
#include <sys/param.h>

#include "base/hash.h"
#include "base/map.h"
#include "base/memory.h"
#include "limit/calendar.h"
#include "store/turns.h"

/* A double holds each whole number up to here. */
#define MOST_UNITS (1LL << 53)
#define LONGEST_PERIOD (MAX_DURATION / MICROSECOND)

enum {
    KINDS_PER_CALENDAR = 8,
    /* This and a calendar make the kind of a month that starts after the 1st. */
    LATE_MONTH_KINDS = 32,
    CALENDAR_BOUNDS = 5,
    HEADER_BYTES = 16,
    RECORD_BYTES = 57,
    WINDOW_FIELD_BYTES = 7,
    WINDOW_RECORD_BYTES = 41,
};

/* A record can have other keys beside it. */
enum { LOG_KEY, TURNS_KEY, RESET_KEY, SIDE_KEYS };

struct key {
    struct map_item item; /* its tag counts its uses */
    bool has[SIDE_KEYS];
    bool is_for_tickets; /* it holds a set of claims, or a key that signs */
};

struct encoder {
    struct map keys, known_params; /* an item's number is its slot plus 1 */
    struct buffer fast, params, items;
    size_t side_keys, simple_count;
    nanos redis_now;
};

static void put_integer(struct buffer *out, uint64_t number, size_t size)
{
    number = htole64(number);
    buffer_add(out, &number, size);
}

static void put_double(struct buffer *out, int64_t whole)
{
    double number = (double)whole;
    uint64_t bits;

    memcpy(&bits, &number, sizeof bits);
    put_integer(out, bits, sizeof bits);
}

/* From the start of the last day or month to the end of the next but one. */
static const nanos *bounds_around(enum rate_calendar calendar, nanos wall)
{
    static _Thread_local nanos known[CALENDAR_LAST + 1][CALENDAR_BOUNDS];
    nanos *bounds = known[calendar];
    struct span span = calendar_span(calendar, wall);

    if (span.start != bounds[1] || span.end != bounds[2]) {
        bounds[0] = calendar_span(calendar, span.start - SECOND).start;
        for (int i = 1; i < CALENDAR_BOUNDS; i++)
            bounds[i] = calendar_span(calendar, bounds[i - 1]).end;
    }
    return bounds;
}

/* Whether a run of these is for the fast path. */
static bool is_simple(const struct item_params *params)
{
    return params->opcode == OP_DECIDE && params->allowance.algorithm == ALGORITHM_SLIDING_WINDOW &&
           !params->block && !params->takes_nothing && params->cost > 0 &&
           params->cost <= params->allowance.capacity;
}

static unsigned kind_of(const struct allowance *allowance)
{
    if (allowance->calendar > CALENDAR_MONTH)
        return LATE_MONTH_KINDS + allowance->calendar;
    return 1 + allowance->algorithm + KINDS_PER_CALENDAR * allowance->calendar;
}

static void put_params(struct buffer *out, const struct item_params *params, nanos redis_now)
{
    const struct allowance *allowance = &params->allowance;
    bool is_count = (params->opcode == OP_ADD || params->opcode == OP_RAISE) &&
                    !algorithm_keeps_times(allowance->algorithm);

    put_integer(out, params->opcode, 1);
    put_integer(out, kind_of(allowance), 1);
    put_integer(out,
                params->dry_run | params->shares_turns << 1 | is_simple(params) << 2 |
                    params->takes_nothing << 3,
                1);
    put_double(out, allowance->period / MICROSECOND);
    put_double(out, (int64_t)allowance->count);
    put_double(out, (int64_t)allowance->capacity);
    /* A cost that can never fit, and a wait of over a century, need not be exact. */
    put_double(out, (int64_t)MIN(params->cost, 2 * ALLOWANCE_MAX_COUNT));
    put_double(out, params->block / MICROSECOND);
    put_double(out, MIN(params->max_wait, 11 * MAX_DURATION) / MICROSECOND);
    put_double(out, is_count ? params->earlier : params->earlier / MICROSECOND);
    for (int i = 0; allowance->calendar != CALENDAR_NONE && i < CALENDAR_BOUNDS; i++)
        put_double(out, bounds_around(allowance->calendar, redis_now)[i] / MICROSECOND);
}

static void count_key(struct encoder *encoder, const struct item *item)
{
    const struct item_params *params = &item->params;
    struct key *key = map_obtain(&encoder->keys, item->id);
    bool may_reset = params->opcode >= OP_RESET && params->opcode < OP_SETTLE;

    key->item.tag++;
    key->is_for_tickets |= params->opcode == OP_SHARE_KEY;
    if (may_reset || params->allowance.algorithm == ALGORITHM_SLIDING_LOG)
        encoder->side_keys += !EXCHANGE(key->has[LOG_KEY], true);
    if (may_reset || params->shares_turns)
        encoder->side_keys += !EXCHANGE(key->has[TURNS_KEY], true);
    if (may_reset || params->opcode == OP_ADD)
        encoder->side_keys += !EXCHANGE(key->has[RESET_KEY], true);
    if (item->adjustment && item->adjustment->claim.set)
        ((struct key *)map_obtain(&encoder->keys, item->adjustment->claim.set))->is_for_tickets =
            true;
}

static size_t number_of(struct map *map, uint64_t id)
{
    const char *item = map_obtain(map, id);

    return 1 + (size_t)(item - (char *)map_at(map, 0)) / map->item_size;
}

static void put_item(struct encoder *encoder, size_t key, const struct item_params *params,
                     bool is_last, size_t run)
{
    uint64_t hash = hash_text((struct text){(const char *)params, sizeof *params}, 0);

    if (!map_find(&encoder->known_params, hash))
        put_params(&encoder->params, params, encoder->redis_now);
    put_integer(&encoder->items, key, 4);
    put_integer(&encoder->items, number_of(&encoder->known_params, hash), 4);
    put_integer(&encoder->items, is_last, 1);
    put_integer(&encoder->items, run, 2);
    if (run > 0 && is_simple(params)) {
        put_integer(&encoder->fast, key, 4);
        put_integer(&encoder->fast, key + run - 1, 4);
        put_double(&encoder->fast, params->allowance.period / MICROSECOND);
        put_double(&encoder->fast, (int64_t)(params->allowance.capacity - params->cost));
        put_double(&encoder->fast, (int64_t)params->cost);
        encoder->simple_count += run;
    }
}

static bool can_share_run(struct encoder *encoder, const struct item *first,
                          const struct item *item)
{
    if (memcmp(&item->params, &first->params, sizeof item->params) != 0)
        return false;
    if (item->params.opcode == OP_SETTLE)
        return item->adjustment->claim.set == first->adjustment->claim.set &&
               item->adjustment->claim.expires == first->adjustment->claim.expires;
    return ((struct key *)map_find(&encoder->keys, item->id))->item.tag == 1;
}

static void put_settlements(struct encoder *encoder, const struct operation *op, size_t run)
{
    const struct claim *shared = &op->items[0].adjustment->claim;
    struct buffer *out = &encoder->items;

    put_item(encoder, shared->set ? number_of(&encoder->keys, shared->set) : 0,
             &op->items[0].params, true, run);
    put_integer(out, shared->expires, 4);
    for (; run > 0; run--, op = STAILQ_NEXT(op, next)) {
        const struct adjustment *adjustment = op->items[0].adjustment;

        put_integer(out, number_of(&encoder->keys, op->items[0].id), 4);
        put_integer(out, 1 + adjustment->claim.bit / 8, 1);
        put_integer(out, 1U << adjustment->claim.bit % 8, 1);
        put_double(out, adjustment->change);
        put_double(out, MIN(adjustment->at / MICROSECOND, MOST_UNITS));
    }
}

/* Returns the operation after those that it has taken: one, or a run. */
static const struct operation *put_operations(struct encoder *encoder,
                                              const struct operation *first)
{
    const struct operation *op = first;
    size_t run = 0;

    for (; op && op->count == 1 && run < UINT16_MAX; op = STAILQ_NEXT(op, next), run++)
        if (!can_share_run(encoder, first->items, op->items))
            break;
    if (first->items[0].params.opcode == OP_SETTLE)
        put_settlements(encoder, first, run);
    else
        for (size_t i = 0; i < first->count; i++)
            put_item(encoder, number_of(&encoder->keys, first->items[i].id),
                     &first->items[i].params, i + 1 == first->count, run);
    return run > 0 ? op : STAILQ_NEXT(first, next);
}

static char *put_hex(char *out, uint64_t number, int digits)
{
    while (digits-- > 0)
        *out++ = "0123456789abcdef"[number >> 4 * digits & 15];
    return out;
}

/* `side` is SIDE_KEYS for the record's own key. */
static void add_key(struct arguments *arguments, const char *prefix, const struct key *key,
                    int side)
{
    static const char *const endings[] = {":log", ":turns", ":reset", ""};
    char name[NAME_SIZE + 40], *end = stpcpy(name, prefix);

    end = stpcpy(end, side == RESET_KEY || key->is_for_tickets ? ":" KEY_VERSION_2 ":{"
                                                               : ":" KEY_VERSION ":{");
    end = stpcpy(put_hex(end, hash_tag_of(key->item.id), 2), "}");
    end = stpcpy(put_hex(end, key->item.id, HASH_TAG_SHIFT / 4),
                 key->is_for_tickets ? ":tickets" : endings[side]);
    arguments_add(arguments, (struct text){name, (size_t)(end - name)});
}

/* Frees the encoder's buffers. */
static void add_batch(struct arguments *arguments, struct encoder *encoder)
{
    CLEANUP(buffer_free) struct buffer batch = {0};
    size_t params_at = 1 + HEADER_BYTES + encoder->fast.length;

    put_integer(&batch, encoder->keys.count, 4);
    put_integer(&batch, encoder->simple_count, 4);
    put_integer(&batch, params_at, 4);
    put_integer(&batch, params_at + encoder->params.length, 4);
    buffer_take(&batch, &encoder->fast);
    buffer_take(&batch, &encoder->params);
    buffer_take(&batch, &encoder->items);
    arguments_add(arguments, (struct text){batch.data, batch.length});
}

struct arguments codec_encode(const struct operations *ops, const char *prefix, nanos redis_now,
                              bool is_cross_slot)
{
    struct encoder encoder = {MAP_OF(struct key), MAP_OF(struct map_item), .redis_now = redis_now};
    struct map *keys = &encoder.keys;
    struct arguments arguments = {0};
    const struct operation *op;

    STAILQ_FOREACH (op, ops, next)
        for (size_t i = 0; i < op->count; i++)
            count_key(&encoder, &op->items[i]);
    for (op = STAILQ_FIRST(ops); op;)
        op = put_operations(&encoder, op);
    arguments_add_number(&arguments,
                         is_cross_slot ? 1 : (int64_t)(keys->count + encoder.side_keys));
    if (is_cross_slot)
        add_key(&arguments, prefix, map_at(keys, 0), SIDE_KEYS);
    MAP_FOREACH (const struct key *, key, keys)
        add_key(&arguments, prefix, key, SIDE_KEYS);
    MAP_FOREACH (const struct key *, key, keys)
        for (int side = 0; side < SIDE_KEYS; side++)
            if (key->has[side])
                add_key(&arguments, prefix, key, side);
    add_batch(&arguments, &encoder);
    map_clear(keys);
    map_clear(&encoder.known_params);
    return arguments;
}

/* What is left of an answer. Once that is too short, `next` is past `end`, and reads give 0. */
struct decoder {
    const char *bytes;
    size_t next, end;
    int64_t now;
};

static uint64_t take_integer(struct decoder *in, size_t size)
{
    uint64_t number = 0;

    if ((in->next += size) <= in->end)
        memcpy(&number, in->bytes + in->next - size, size);
    return le64toh(number);
}

/* A double, or a sliding window's narrower integer; -1 for what the script cannot have written. */
static int64_t take_number(struct decoder *in, size_t size, int64_t most)
{
    uint64_t bits = take_integer(in, size);
    double number = (double)bits;

    if (size == sizeof number)
        memcpy(&number, &bits, sizeof number);
    return number >= 0 && number <= (double)most ? (int64_t)number : -1;
}

/* The layouts are WINDOW_RECORD and RECORD in the script. */
static void take_window(struct decoder *in, struct usage_record *record, int64_t latest)
{
    record->amount = take_number(in, sizeof(double), MOST_UNITS);
    record->blocked_until = take_number(in, WINDOW_FIELD_BYTES, latest);
    in->next += sizeof(double); /* the sum of the slots */
    record->time = take_number(in, WINDOW_FIELD_BYTES, latest);
    record->period = take_number(in, WINDOW_FIELD_BYTES, LONGEST_PERIOD);

    size_t size = take_integer(in, 2);
    size_t first = in->next + 1; /* the newest slot's number follows from the others */

    /* record.lua says why there may be a byte more. */
    in->next = first + size + ((WINDOW_RECORD_BYTES + size) % RECORD_BYTES == 0);
    if (size > 0 && in->next <= in->end) {
        record->extra = (int64_t)size;
        record->slots = memcpy(xreallocarray(NULL, size, 1), in->bytes + first, size);
    }
}

static void take_other(struct decoder *in, struct usage_record *record, int64_t latest)
{
    const size_t size = sizeof(double);
    bool is_log = record->algorithm == ALGORITHM_SLIDING_LOG;

    record->period = take_number(in, size, LONGEST_PERIOD);
    record->count = take_number(in, size, MOST_UNITS);
    record->time = take_number(in, size, latest);
    record->amount = take_number(in, size, MOST_UNITS);
    record->extra = take_number(in, size, is_log ? latest : MOST_UNITS);
    record->blocked_until = take_number(in, size, latest);
    if (take_number(in, size, MOST_UNITS) != 0 && record->count >= 0)
        record->count = 1; /* it has an expiry, so it is a log as stored: `time` is of one unit */
}

static void take_record(struct decoder *in, struct usage_record *record)
{
    const int64_t latest = in->now + 2 * LONGEST_PERIOD;
    unsigned kind = (unsigned)take_integer(in, 1);

    free(record->slots);
    free(record->turns);
    *record = (struct usage_record){.state = RECORD_ABSENT};
    if (kind == 0)
        return;
    record->algorithm =
        kind > LATE_MONTH_KINDS ? ALGORITHM_FIXED_WINDOW : (kind - 1) % KINDS_PER_CALENDAR;
    record->calendar =
        kind > LATE_MONTH_KINDS ? kind - LATE_MONTH_KINDS : (kind - 1) / KINDS_PER_CALENDAR;
    if (kind == 1 + ALGORITHM_SLIDING_WINDOW)
        take_window(in, record, latest);
    else
        take_other(in, record, latest);
    record->state = (record->period | record->count | record->time | record->amount |
                     record->extra | record->blocked_until) < 0
                        ? RECORD_DAMAGED
                        : RECORD_PRESENT;
}

/* A count, and for each span its start and its end. */
static bool take_turns(struct decoder *in, struct usage_record *record)
{
    const int64_t latest = in->now + 2 * (MAX_REFILL / MICROSECOND);
    size_t count = take_integer(in, 1);

    for (size_t i = 0; i < count; i++) {
        int64_t start = take_number(in, sizeof(double), latest);
        int64_t end = take_number(in, sizeof(double), latest);

        if (start >= 0 && end > start && end < NEVER / MICROSECOND - in->now)
            *APPEND(record->turns, record->turn_count) =
                (struct span){start * MICROSECOND, end * MICROSECOND};
    }
    return count <= TURNS_MOST_SPANS;
}

static enum charged take_verdict(struct decoder *in)
{
    uint8_t next = in->next < in->end ? (uint8_t)in->bytes[in->next] : 0;

    return next == CHARGED_ENFORCED || next == CHARGED_NONE ? take_integer(in, 1) : CHARGED_ALL;
}

bool codec_decode(struct operations *ops, struct text answer)
{
    struct decoder in = {answer.data, .end = answer.length};
    struct operation *op;

    in.now = take_number(&in, sizeof(double), REDIS_LATEST_TIME);
    STAILQ_FOREACH (op, ops, next) {
        op->answered_at = in.now * MICROSECOND;
        for (struct item *item = op->items; item < op->items + op->count; item++) {
            take_record(&in, &item->before);
            if (item->params.shares_turns && !take_turns(&in, &item->before))
                return false;
        }
        op->charged = take_verdict(&in);
    }
    return in.now >= 0 && in.next == in.end;
}
