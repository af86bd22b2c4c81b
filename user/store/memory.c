#include "store/memory.h"

#include <sys/param.h>

#include "base/hash.h"
#include "base/memory.h"

enum {
    /* Each byte that a transaction adds pays for this much sweeping, so memory follows live keys.
     */
    BYTES_PER_SWEEP_STEP = 16,
    MOST_CHARGES_ON_STACK = 64,
};

/* A charge's usage between its check and its commit. */
struct pending_usage {
    struct entry *entry; /* or NULL for a new key */
    struct usage fresh;  /* a new key's, or a view: see entries_view */
    bool is_view;
    uint64_t used;
    struct usage *usage; /* the entry's, or `fresh` */
    bool is_over;        /* the limit itself refuses */
    nanos blocked_for;
    nanos queue_end; /* if it takes a turn: when the calls before it have left */
};

/* A block is an entry of its own, so that keys without one pay nothing for it. */
static uint64_t block_id(uint64_t id)
{
    return hash_join(id, 1);
}

static nanos blocked_for(struct entries *entries, const struct charge *charge, nanos now)
{
    struct entry *block = map_find(&entries->map, block_id(charge->id));

    if (!block || block->usage.amount == 0)
        return 0;
    if (block->usage.time > now + charge->block)
        block->usage.time = now + charge->block; /* a reload has shortened it */
    return MAX(block->usage.time - now, 0);
}

static void start_block(struct entries *entries, const struct charge *charge, nanos until,
                        nanos now)
{
    const struct allowance timer = {
        1, 1, charge->block, ALGORITHM_FIXED_WINDOW, CALENDAR_NONE, charge->allowance->limit};
    uint64_t id = block_id(charge->id);
    struct entry *block =
        map_find(&entries->map, id) ?: entries_add(entries, id, &timer, (struct usage){0});

    block->usage = (struct usage){.time = until};
    /* The least used keys are evicted first, and a block is to outlast any key that is only
     * limited. */
    entries_charge(entries, block, &timer, now, ALLOWANCE_MAX_COUNT);
    entries_set_flags(entries, block, charge->priority | PRIORITY_LIMITED);
}

static nanos max_wait_of(const struct charge *charge)
{
    return charge->max_wait - charge->max_wait % MICROSECOND;
}

/* For a new key, or one that was counted under another allowance. */
NEVER_INLINE void start_usage(struct entries *entries, const struct allowance *allowance,
                              struct pending_usage *pending, struct moment moment)
{
    pending->fresh = (struct usage){0};
    if (pending->entry)
        pending->is_view =
            entries_view(entries, pending->entry, allowance, moment, &pending->fresh);
    else
        usage_advance(&pending->fresh, allowance, moment);
    pending->usage = pending->entry && !pending->is_view ? &pending->entry->usage : &pending->fresh;
    pending->used = usage_used(pending->usage, allowance, moment.now);
}

ALWAYS_INLINE struct entry *find_entry(const struct map *map, const struct charge *charge)
{
    struct entry *hinted =
        charge->slot_hint - 1 < map->count ? map_at(map, charge->slot_hint - 1) : NULL;

    return hinted && hinted->item.id == charge->id ? hinted : map_find(map, charge->id);
}

ALWAYS_INLINE void check(struct entries *entries, struct charge *charge,
                         struct pending_usage *pending, struct moment moment)
{
    const struct allowance *allowance = charge->allowance;
    struct entry *entry = pending->entry = find_entry(&entries->map, charge);
    nanos wait = 0, delay = 0;

    pending->is_view = false;
    if (entry && entries_counted_under(entries, entry, allowance)) {
        pending->usage = &entry->usage;
        pending->used = usage_update(&entry->usage, allowance, moment, &entries->heap_bytes);
    } else {
        start_usage(entries, allowance, pending, moment);
    }
    pending->is_over = pending->used + charge->cost > allowance->capacity;
    pending->blocked_for = charge->block ? blocked_for(entries, charge, moment.now) : 0;
    if (pending->is_over)
        wait = usage_wait(pending->usage, allowance, moment.now, charge->cost);
    if (allowance->algorithm == ALGORITHM_LEAKY_BUCKET && charge_takes(charge)) {
        delay = usage_whole_at(pending->usage, allowance) - moment.now;
        wait = MAX(wait, delay - max_wait_of(charge));
        pending->queue_end = moment.now + delay;
    }
    wait = MAX(wait, pending->blocked_for);
    charge->outcome = (struct outcome){.fits = wait == 0, .wait = wait, .delay = wait ? 0 : delay};
}

static inline bool takes_turn(const struct charge *charge)
{
    return charge->allowance->algorithm == ALGORITHM_LEAKY_BUCKET && !charge->dry_run &&
           charge_takes(charge) && charge->cost <= charge->allowance->capacity;
}

static struct span turn_from(const struct charge *charge, nanos start)
{
    return (struct span){start, start + allowance_drain_time(charge->allowance, charge->cost)};
}

/* The first moment at which every leaky bucket of the transaction is free. */
static nanos common_turn(const struct memory_store *memory, const struct pending_usage *pending,
                         const struct transaction *transaction)
{
    nanos now = transaction->moment.now, turn = now, tried;

    do {
        tried = turn;
        for (size_t i = 0; i < transaction->count; i++) {
            const struct charge *charge = &transaction->charges[i];

            if (takes_turn(charge))
                turn = turns_first_free(&memory->turns, charge->id,
                                        (struct span){now, pending[i].queue_end},
                                        turn_from(charge, turn));
        }
    } while (turn != tried);
    return turn;
}

/* Gaps that no call fits into would otherwise let a busy bucket fall ever further behind. */
static nanos longest_delay(const struct transaction *transaction)
{
    nanos sum = 0;

    for (size_t i = 0; i < transaction->count; i++) {
        const struct allowance *allowance = transaction->charges[i].allowance;

        if (takes_turn(&transaction->charges[i]))
            sum = MIN(sum + allowance_drain_time(allowance, allowance->capacity), MAX_REFILL);
    }
    return sum;
}

/* Delays a call until its turn in all its leaky buckets. Returns false if that is too late. */
static bool find_turn(const struct memory_store *memory, const struct pending_usage *pending,
                      struct transaction *transaction)
{
    nanos delay = common_turn(memory, pending, transaction) - transaction->moment.now;
    nanos longest = longest_delay(transaction);
    bool is_in_time = true;

    for (size_t i = 0; i < transaction->count; i++) {
        struct charge *charge = &transaction->charges[i];
        struct outcome *outcome = &charge->outcome;

        if (!takes_turn(charge))
            continue;
        outcome->wait = MAX(outcome->wait, delay - MIN(max_wait_of(charge), longest));
        outcome->is_late = outcome->fits && outcome->wait > 0;
        outcome->fits = outcome->wait == 0;
        outcome->delay = outcome->fits ? delay : 0;
        is_in_time &= outcome->fits;
    }
    return is_in_time;
}

static void book_turn(struct memory_store *memory, const struct pending_usage *pending,
                      const struct transaction *transaction)
{
    nanos now = transaction->moment.now;

    for (size_t i = 0; i < transaction->count; i++) {
        const struct charge *charge = &transaction->charges[i];

        if (takes_turn(charge))
            turns_book(&memory->turns, charge->id, (struct span){now, pending[i].queue_end},
                       turn_from(charge, now + charge->outcome.delay));
    }
}

ALWAYS_INLINE void describe(struct charge *charge, const struct pending_usage *pending,
                            nanos whole_in)
{
    uint64_t capacity = charge->allowance->capacity;

    charge->outcome.reset = MAX(whole_in, pending->blocked_for);
    if (!pending->blocked_for && pending->used < capacity)
        charge->outcome.remaining = capacity - pending->used;
    else if (pending->used > capacity)
        charge->outcome.excess = pending->used - capacity;
}

ALWAYS_INLINE void commit(struct entries *entries, struct charge *charge,
                          struct pending_usage *pending, nanos now)
{
    if (!pending->entry)
        pending->entry = entries_add(entries, charge->id, charge->allowance, pending->fresh);
    else if (pending->is_view)
        entries_replace(entries, pending->entry, charge->allowance, pending->fresh);
    entries_set_flags(entries, pending->entry, charge->priority);
    pending->used += charge->cost;
    charge->outcome.is_charged = true;
    describe(charge, pending,
             entries_charge(entries, pending->entry, charge->allowance, now, charge->cost) - now);
}

/* Reports on a charge that is not made. Unless it was only a peek, going over starts any block. */
static void decline(struct entries *entries, struct charge *charge, struct pending_usage *pending,
                    bool only_looks, nanos now)
{
    bool is_refused = !only_looks && charge->kind != CHARGE_LOOKS && !charge->outcome.fits,
         is_denial = is_refused && charge->cost > 0;
    bool starts_block = is_denial && charge->block && pending->is_over && !pending->blocked_for;

    if (is_denial && pending->entry)
        entries_set_flags(entries, pending->entry, PRIORITY_LIMITED);
    if (starts_block) {
        pending->blocked_for = charge->block;
        charge->outcome.wait = MAX(charge->outcome.wait, charge->block);
    }
    describe(charge, pending, usage_whole_at(pending->usage, charge->allowance) - now);
    if (pending->is_view && is_refused && !charge->outcome.is_late)
        entries_keep_view(entries, pending->entry, charge->allowance, pending->fresh);
    else if (pending->is_view)
        usage_clear(&pending->fresh, charge->allowance);
    if (starts_block)
        start_block(entries, charge, now + charge->block, now);
}

/* Carrying a log over to another algorithm frees memory. */
static inline size_t grown_since(const struct entries *entries, size_t bytes)
{
    return MAX(entries_bytes(entries), bytes) - bytes;
}

/* `count` is the transaction's. */
ALWAYS_INLINE void run(struct memory_store *memory, struct transaction *transaction,
                       struct pending_usage *pending, size_t count)
{
    struct entries *entries = &memory->entries;
    struct charge *charges = transaction->charges;
    struct moment moment = transaction->moment;
    bool enforced_fit = true, all_fit = true;
    size_t queues = 0;

    for (size_t i = 0; i < count; i++) {
        check(entries, &charges[i], &pending[i], moment);
        all_fit &= charges[i].outcome.fits;
        enforced_fit &= charges[i].outcome.fits || charges[i].dry_run;
        queues += takes_turn(&charges[i]);
    }
    if (queues > 1 || (queues == 1 && memory->turns.map.count > 0)) {
        if (!find_turn(memory, pending, transaction))
            enforced_fit = all_fit = false;
        if (enforced_fit && !transaction->only_looks)
            book_turn(memory, pending, transaction);
    }

    size_t before = entries_bytes(entries);
    for (size_t i = 0; i < count; i++) {
        if (!transaction->only_looks && charge_takes(&charges[i]) &&
            (charges[i].dry_run ? all_fit : enforced_fit))
            commit(entries, &charges[i], &pending[i], moment.now);
        else
            decline(entries, &charges[i], &pending[i], transaction->only_looks, moment.now);
    }

    size_t added = grown_since(entries, before) + EXCHANGE(memory->unswept, 0);
    if (added > 0 && entries_bytes(entries) > memory->sweeps_above)
        entries_sweep(entries, moment, added / BYTES_PER_SWEEP_STEP);
}

NEVER_INLINE void run_several(struct memory_store *memory, struct transaction *transaction)
{
    struct map *map = &memory->entries.map;
    size_t count = transaction->count;
    struct pending_usage on_stack[MOST_CHARGES_ON_STACK];
    AUTO_FREE struct pending_usage *on_heap =
        count > COUNT_OF(on_stack) ? xreallocarray(NULL, count, sizeof *on_heap) : NULL;

    /* Then no entry moves while the transaction points at it. */
    map_reserve(map, 2 * count);
    if (count > 0 && !transaction->charges[0].slot_hint) {
        for (size_t i = 0; i < count; i++)
            map_prefetch_bucket(map, transaction->charges[i].id);
        for (size_t i = 0; i < count; i++)
            map_prefetch_item(map, transaction->charges[i].id);
    }
    run(memory, transaction, on_heap ?: on_stack, count);
}

/* The usual case of one charge is compiled without the loops. */
static int transact(struct store *store, struct transaction *transaction)
{
    struct pending_usage pending;

    if (transaction->count == 1)
        run((struct memory_store *)store, transaction, &pending, 1);
    else
        run_several((struct memory_store *)store, transaction);
    return 0;
}

static struct claim open_claim(struct store *store, uint64_t id, nanos lifetime, nanos now)
{
    struct memory_store *memory = (struct memory_store *)store;
    size_t before = entries_bytes(&memory->entries);
    struct claim claim = claims_open(&memory->entries, &memory->claims, lifetime, now);

    memory->unswept += grown_since(&memory->entries, before);
    return claim;
}

static uint64_t sign(struct store *store, uint64_t id, struct text bytes)
{
    return claims_sign(bytes, store->seed);
}

static int settle(struct store *store, struct settlement *settlement)
{
    struct memory_store *memory = (struct memory_store *)store;
    struct entries *entries = &memory->entries;
    size_t before = entries_bytes(entries);
    bool is_forged =
        settlement->bytes.length > 0 && sign(store, 0, settlement->bytes) != settlement->signature;

    settlement->result = is_forged ? SETTLEMENT_FORGED : SETTLEMENT_DONE;
    for (size_t i = 0; i < settlement->count && !is_forged; i++) {
        struct adjustment *adjustment = &settlement->adjustments[i];

        adjustment->is_made = claims_use(entries, adjustment->claim, settlement->moment.now);
        if (adjustment->is_made)
            entries_adjust(entries, adjustment, settlement->moment);
    }
    memory->unswept += grown_since(entries, before);
    return 0;
}

static void forget(struct store *store, uint64_t id, uint64_t key)
{
    struct memory_store *memory = (struct memory_store *)store;

    entries_forget(&memory->entries, id);
    entries_forget(&memory->entries, block_id(id));
    turns_forget(&memory->turns, id);
}

void memory_store_put(struct memory_store *memory, uint64_t id, const struct allowance *allowance,
                      struct usage usage)
{
    struct entries *entries = &memory->entries;
    struct entry *entry = map_find(&entries->map, id);
    size_t before = entries_bytes(entries);

    if (entry)
        entries_replace(entries, entry, allowance, usage);
    else
        entry = entries_add(entries, id, allowance, usage);
    entries_set_flags(entries, entry, ENTRY_SHARED);
    memory->unswept += grown_since(entries, before);
}

void memory_store_put_block(struct memory_store *memory, const struct charge *charge, nanos until,
                            nanos now)
{
    if (until > now)
        start_block(&memory->entries, charge, until, now);
    else
        entries_forget(&memory->entries, block_id(charge->id));
}

bool memory_store_is_blocked(struct memory_store *memory, const struct charge *charge, nanos now)
{
    return blocked_for(&memory->entries, charge, now) > 0;
}

nanos memory_store_block_left(struct memory_store *memory, uint64_t id, nanos now)
{
    return blocked_for(&memory->entries, &(struct charge){.id = id, .block = MAX_DURATION}, now);
}

bool memory_store_is_block(const struct memory_store *memory, const struct entry *entry,
                           uint64_t *id)
{
    const struct allowance *timer = entries_allowance(&memory->entries, entry);

    *id = hash_unjoin(entry->item.id, 1);
    return entry->usage.amount == ALLOWANCE_MAX_COUNT && timer->capacity == 1 && timer->limit != 0;
}

bool memory_store_is_in_use(struct memory_store *memory, uint64_t id, nanos now)
{
    const struct entry *entry = map_find(&memory->entries.map, id);

    return (entry &&
            usage_whole_at(&entry->usage, entries_allowance(&memory->entries, entry)) > now) ||
           memory_store_block_left(memory, id, now) > 0;
}

void memory_store_move(struct memory_store *memory, uint64_t from, uint64_t to)
{
    size_t before = entries_bytes(&memory->entries);

    entries_move(&memory->entries, from, to);
    entries_move(&memory->entries, block_id(from), block_id(to));
    memory->unswept += grown_since(&memory->entries, before);
}

void memory_store_init(struct memory_store *memory, size_t budget)
{
    *memory =
        (struct memory_store){.store = {transact, settle, open_claim, sign, .forget = forget}};
    arc4random_buf(memory->store.seed, sizeof memory->store.seed);
    entries_init(&memory->entries, budget);
    turns_init(&memory->turns);
}

void memory_store_clear(struct memory_store *memory)
{
    entries_clear(&memory->entries);
    turns_clear(&memory->turns);
}
