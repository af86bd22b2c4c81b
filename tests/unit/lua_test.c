/*
 * Holds the usage script, in a real server, to the memory store: the same random traffic must give
 * the same outcomes to the microsecond. The server is $REDIS_SERVER, or else redis-server.
 */
#include <signal.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "asking.h"
#include "limit/calendar.h"
#include "store/redis/cache.h"
#include "store/redis/codec.h"

enum {
    ROUNDS = 240,
    BATCHES = 60,
    MOST_OPERATIONS = 6,
    KEYS = 4,
};

static struct {
    char directory[32];
    pid_t pid;
    redisContext *client;
    struct words digest;
} server = {.directory = "/tmp/rw-lua-XXXXXX"};

DEFINE_CLEANUP(redisReply *, freeReplyObject)
#define AUTO_REPLY CLEANUP(freeReplyObject_cleanup)
DEFINE_CLEANUP(struct operation *, operation_free)
#define AUTO_OPERATION CLEANUP(operation_free_cleanup)

/* All that differs from the product's script is its clock. */
static void load_script(void)
{
    const char *text = script_text(SCRIPT_USAGE), *clock = "call('TIME')";
    const char *at = must(strstr(text, clock));
    AUTO_FREE char *script =
        xasprintf("%.*s{0, table.remove(ARGV)}%s", (int)(at - text), text, at + strlen(clock));
    AUTO_REPLY redisReply *reply = must(redisCommand(server.client, "SCRIPT LOAD %s", script));

    if (reply->type != REDIS_REPLY_STRING)
        fail_test("%s", reply->str);
    server.digest = words_printf("%s", reply->str);
}

static int start_server(void **state)
{
    const char *program = getenv("REDIS_SERVER") ?: "redis-server";
    struct words path = words_printf("%s/socket", (char *)must(mkdtemp(server.directory)));

    server.pid = fork();
    if (server.pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        execlp(program, program, "--port", "0", "--unixsocket", path.text, "--save", "", "--dir",
               server.directory, "--logfile", "/dev/null", NULL);
        _exit(1);
    }
    while ((server.client = must(redisConnectUnix(path.text)))->err) {
        redisFree(server.client);
        assert_int_equal(waitpid(server.pid, NULL, WNOHANG), 0);
        usleep(10000);
    }
    load_script();
    return 0;
}

static int stop_server(void **state)
{
    redisFree(server.client);
    kill(server.pid, SIGTERM);
    waitpid(server.pid, NULL, 0);
    return rmdir(server.directory);
}

/* Years ahead, so that keys expire only when `expire_keys` says so. */
#define START (2200000000 * SECOND)

static void expire_keys(nanos now)
{
    const char *script = "for _, key in ipairs(redis.call('KEYS', '*')) do"
                         "  local at = redis.call('PEXPIRETIME', key)"
                         "  assert(at > 0, 'a key has no expiry')"
                         "  if at < tonumber(ARGV[1]) then redis.call('DEL', key) end end";
    AUTO_REPLY redisReply *reply =
        must(redisCommand(server.client, "EVAL %s 0 %lld", script, (long long)(now / MILLISECOND)));

    if (reply->type == REDIS_REPLY_ERROR)
        fail_test("%s", reply->str);
}

static void run_batch(struct operations *ops, nanos now)
{
    struct arguments arguments = codec_encode(ops, "test", now, false);
    void *answer;

    expire_keys(now);
    arguments_add_number(&arguments, now / MICROSECOND);

    struct words head = words_printf("*%zu\r\n$7\r\nEVALSHA\r\n$40\r\n%s\r\n", arguments.count + 2,
                                     server.digest.text);
    redisAppendFormattedCommand(server.client, head.text, strlen(head.text));
    redisAppendFormattedCommand(server.client, arguments.bytes.data, arguments.bytes.length);
    buffer_free(&arguments.bytes);
    assert_int_equal(redisGetReply(server.client, &answer), REDIS_OK);

    AUTO_REPLY redisReply *reply = answer;
    if (reply->type != REDIS_REPLY_STRING)
        fail_test("%s", reply->str);
    assert_true(codec_decode(ops, (struct text){reply->str, reply->len}));
}

static void run_op(struct operation *op, nanos now)
{
    struct operations ops = STAILQ_HEAD_INITIALIZER(ops);

    STAILQ_INSERT_TAIL(&ops, op, next);
    run_batch(&ops, now);
}

static struct operation *op_for(const struct transaction *transaction)
{
    struct operation *op = operation_new(transaction->count);

    for (size_t i = 0; i < transaction->count; i++)
        operation_add_charge(op, transaction, i);
    return op;
}

/* With a new cache each time, and on a clock of its own, so that it all comes from the answer. */
static void conclude(const struct operation *op, struct transaction *transaction)
{
    const nanos skew = 12345678 * MICROSECOND;
    struct timeline timeline = {.moment.now = op->answered_at + skew};
    struct memory_store memory;
    struct cache cache = {.memory = &memory, .timeline = &timeline};
    enum charged charged = CHARGED_ALL;

    memory_store_init(&memory, SIZE_MAX);
    assert_true(cache_update(&cache, op));
    cache_transact(&cache, transaction, false);
    memory_store_clear(&memory);
    for (size_t i = 0; i < transaction->count && charged != CHARGED_NONE; i++)
        if (!transaction->charges[i].outcome.fits)
            charged = transaction->charges[i].dry_run ? CHARGED_ENFORCED : CHARGED_NONE;
    if (!transaction->only_looks)
        assert_int_equal(op->charged, charged);
}

struct world {
    uint64_t seed;
    bool is_huge;
    bool
        is_plain; /* one limit for all keys, and one charge an operation: the script's short cuts */
    bool adjusts; /* it has refunds, late charges, and charges that take nothing */
    nanos times[BATCHES];
    bool is_paced; /* only leaky buckets, so that calls wait for each other's turns */
    struct allowance allowances[KEYS], earlier[KEYS];
    nanos blocks[KEYS];
    struct memory_store reference;
    int fits, misfits;
};

static uint64_t draw_count(struct world *world)
{
    return 1 + draw(&world->seed, world->is_huge          ? ALLOWANCE_MAX_COUNT
                                  : draw(&world->seed, 2) ? 8
                                                          : 90);
}

static void draw_rate(struct world *world, struct allowance *allowance)
{
    allowance->capacity = allowance->count = draw_count(world);
    if (algorithm_is_bucket(allowance->algorithm))
        allowance->capacity = draw_count(world);
}

static struct allowance draw_allowance(struct world *world)
{
    static const nanos periods[] = {1001 * MICROSECOND, SECOND, 7001 * MILLISECOND, MINUTE,
                                    400 * DAY};
    struct allowance allowance;

    do {
        allowance = (struct allowance){.algorithm = draw(&world->seed, ALGORITHM_COUNT),
                                       .period = periods[draw(&world->seed, COUNT_OF(periods))]};
        if (world->is_paced)
            allowance.algorithm = ALGORITHM_LEAKY_BUCKET;
        if (allowance.algorithm == ALGORITHM_FIXED_WINDOW)
            allowance.calendar = draw(&world->seed, CALENDAR_MONTH + 1);
        if (allowance.calendar)
            allowance.period = allowance.calendar == CALENDAR_DAY ? DAY : NOMINAL_MONTH;
        draw_rate(world, &allowance);
    } while (allowance_fault(&allowance));
    return allowance;
}

/* As a reload or a change of tier does. */
static void change_limit(struct world *world, size_t key)
{
    struct allowance changed = world->allowances[key];

    draw_rate(world, &changed);
    if (changed.period == 0 || allowance_fault(&changed) || draw(&world->seed, 2))
        changed = draw_allowance(world);
    if (world->earlier[key].period && draw(&world->seed, 2))
        changed = world->earlier[key];
    world->earlier[key] = EXCHANGE(world->allowances[key], changed);
    for (size_t other = 0; world->is_plain && other < KEYS; other++)
        world->allowances[other] = changed;
    world->blocks[key] = world->is_plain || draw(&world->seed, 3)
                             ? 0
                             : (1 + (nanos)draw(&world->seed, 9000)) * MILLISECOND;
}

static uint64_t draw_cost(struct world *world, const struct allowance *allowance)
{
    if (world->is_huge)
        return draw(&world->seed,
                    draw(&world->seed, 30) ? allowance->capacity / 3 + 1 : 1ULL << 55);
    return draw(&world->seed, 4) ? 1 : draw(&world->seed, 12);
}

/* Often the very delay of a few units in a leaky bucket. */
static nanos draw_max_wait(struct world *world, const struct allowance *allowance)
{
    uint64_t kind = draw(&world->seed, 4);

    if (kind < 2)
        return kind ? NEVER : (nanos)draw(&world->seed, 3 * SECOND);
    return (nanos)(draw(&world->seed, 4) * (uint64_t)allowance->period / allowance->count);
}

static struct transaction draw_transaction(struct world *world, struct charge *charges, nanos now)
{
    struct transaction transaction = {charges, .moment = {now, 0},
                                      .only_looks = !draw(&world->seed, 12)};
    uint64_t chosen = world->is_plain || draw(&world->seed, 2)
                          ? 1ULL << draw(&world->seed, KEYS)
                          : 1 + draw(&world->seed, (1 << KEYS) - 1);

    for (size_t key = 0; key < KEYS; key++)
        if (chosen >> key & 1)
            charges[transaction.count++] = (struct charge){
                .id = key + 1,
                .allowance = &world->allowances[key],
                .cost = draw_cost(world, &world->allowances[key]),
                .block = world->blocks[key],
                .max_wait = draw_max_wait(world, &world->allowances[key]),
                .dry_run = !draw(&world->seed, 8),
                .kind = world->adjusts && !draw(&world->seed, 4) ? 1 + draw(&world->seed, 2)
                                                                 : CHARGE_TAKES};
    return transaction;
}

static void assert_same(struct world *world, const struct charge *lua, const struct charge *c)
{
    const struct outcome *a = &lua->outcome, *b = &c->outcome;

    if (a->fits != b->fits || a->remaining != b->remaining || a->wait != b->wait ||
        a->reset != b->reset || a->delay != b->delay)
        fail_test("%s %s, cost %lu: Lua leaves %lu, waits %ld, resets in %ld; C %lu, %ld, %ld",
                  algorithm_names[c->allowance->algorithm], allowance_words(c->allowance).text,
                  c->cost, a->remaining, a->wait, a->reset, b->remaining, b->wait, b->reset);
    world->fits += b->fits;
    world->misfits += !b->fits;
}

/* Returns a wait that it has met, so that the next batch can fall on an edge. */
static nanos compare_batch(struct world *world, nanos now)
{
    struct operations ops = STAILQ_HEAD_INITIALIZER(ops);
    struct charge charges[MOST_OPERATIONS][KEYS], copies[KEYS];
    struct transaction transactions[MOST_OPERATIONS];
    size_t count = 1 + draw(&world->seed, MOST_OPERATIONS);
    nanos wait = 0;

    for (size_t i = 0; i < count; i++) {
        transactions[i] = draw_transaction(world, charges[i], now);

        struct operation *op = op_for(&transactions[i]);
        STAILQ_INSERT_TAIL(&ops, op, next);
    }
    run_batch(&ops, now);
    for (size_t i = 0; i < count; i++) {
        AUTO_OPERATION struct operation *op = STAILQ_FIRST(&ops);
        struct transaction copy = transactions[i];

        STAILQ_REMOVE_HEAD(&ops, next);
        copy.charges = memcpy(copies, charges[i], sizeof copies);
        world->reference.store.transact(&world->reference.store, &transactions[i]);
        conclude(op, &copy);
        for (size_t j = 0; j < copy.count; j++)
            assert_same(world, &copies[j], &charges[i][j]);
        wait = copies[0].outcome.wait > 0 && copies[0].outcome.wait < 40 * DAY
                   ? copies[0].outcome.wait
                   : wait;
    }
    return wait;
}

static void forget(struct world *world, uint64_t id, nanos now)
{
    AUTO_OPERATION struct operation *op =
        operation_of(id, (struct item_params){.opcode = OP_RESET});

    run_op(op, now);
    world->reference.store.forget(&world->reference.store, id, 0);
}

/* Its ticket may be from before a change of the limit. Redis cannot know a bucket's other burst. */
static void adjust(struct world *world, int batch, nanos now)
{
    uint64_t key = draw(&world->seed, KEYS);
    const struct entries *entries = &world->reference.entries;
    const struct entry *entry = map_find(&entries->map, key + 1);
    const struct allowance *counted = entry ? entries_allowance(entries, entry) : NULL;
    struct adjustment adjustment = {
        key + 1,
        .allowance = world->earlier[key].period && !draw(&world->seed, 4) ? world->earlier[key]
                                                                          : world->allowances[key],
        .at = draw(&world->seed, 8)
                  ? world->times[batch - (int)draw(&world->seed, MIN(batch + 1, 6))]
                  : NEVER};

    if (counted && algorithm_is_bucket(counted->algorithm))
        adjustment.allowance = *counted;

    uint64_t cost = draw_cost(world, &adjustment.allowance) * (1 + draw(&world->seed, 3));
    adjustment.change = (int64_t)MIN(cost, REQUEST_MAX_COST) * (draw(&world->seed, 3) ? -1 : 1);

    AUTO_OPERATION struct operation *op =
        operation_of(key + 1, (struct item_params){adjustment.allowance, .opcode = OP_SETTLE});
    op->items[0].adjustment = &adjustment;
    run_op(op, now);
    world->reference.store.settle(&world->reference.store,
                                  &(struct settlement){&adjustment, 1, .moment = {now, 0}});
}

static void play_round(struct world *world)
{
    static const uint64_t gaps[] = {1, 1000, 50000, 400000, 5000000, 100000000};
    nanos now = START + (nanos)draw(&world->seed, DAY / MICROSECOND) * MICROSECOND;

    freeReplyObject(redisCommand(server.client, "FLUSHALL"));
    memory_store_init(&world->reference, SIZE_MAX);
    for (size_t key = 0; key < KEYS; key++)
        change_limit(world, key);
    for (int batch = 0; batch < BATCHES; batch++) {
        nanos wait = compare_batch(world, world->times[batch] = now);

        if (wait && draw(&world->seed, 3) == 0)
            now += wait - (nanos)draw(&world->seed, 2) * MICROSECOND;
        else
            now +=
                (nanos)draw(&world->seed, gaps[draw(&world->seed, COUNT_OF(gaps))]) * MICROSECOND;
        for (int i = 0; world->adjusts && i < 2; i++)
            adjust(world, batch, now);
        if (draw(&world->seed, 3) == 0)
            change_limit(world, draw(&world->seed, KEYS));
        if (draw(&world->seed, 40) == 0)
            forget(world, 1 + draw(&world->seed, KEYS), now);
    }
    memory_store_clear(&world->reference);
}

static void the_lua_agrees_with_the_c(void **state)
{
    struct world world = {0};

    calendar_use_zone("America/Santiago");
    for (int round = 0; round < ROUNDS + ROUNDS / 2; round++) {
        world.adjusts = round >= ROUNDS;
        world.is_huge = round % 3 == 2;
        world.is_plain = round % 4 == 3;
        world.is_paced = round % 5 == 4;
        play_round(&world);
    }
    assert_true(world.fits > ROUNDS * BATCHES && world.misfits > ROUNDS * BATCHES);
}

/* Each key is alone in its batch, and is asked about at all paces, up to its limit and beyond. */
static void the_fast_path_agrees_with_the_c(void **state)
{
    static const nanos periods[] = {40 * MICROSECOND, 1001 * MICROSECOND, 7001 * MILLISECOND,
                                    MINUTE, DAY};
    /* With these, a slot's count is packed in each of its sizes. */
    static const uint64_t large_counts[] = {70000, 5000000, 1000000000000};
    struct world world = {0};

    for (int round = 0; round < 45; round++) {
        uint64_t count = round % 3 ? 20 + draw(&world.seed, 200)
                                   : large_counts[round / 3 % COUNT_OF(large_counts)];
        const struct allowance window = {
            count,         count, periods[round % COUNT_OF(periods)], ALGORITHM_SLIDING_WINDOW,
            CALENDAR_NONE, 0};
        uint64_t longest_gap =
            2 + (uint64_t)(window.period / MICROSECOND) / (2 + draw(&world.seed, 90));
        nanos now = START;

        freeReplyObject(redisCommand(server.client, "FLUSHALL"));
        memory_store_init(&world.reference, SIZE_MAX);
        for (int i = 0; i < 250; i++, now += (nanos)draw(&world.seed, longest_gap) * MICROSECOND) {
            struct charge lua = {1, .allowance = &window,
                                 .cost = 1 + draw(&world.seed, count / 20)},
                          c = lua;
            struct transaction copy = {&lua, .count = 1}, transaction = {&c, 1, .moment = {now, 0}};
            AUTO_OPERATION struct operation *op = op_for(&copy);

            run_op(op, now);
            conclude(op, &copy);
            world.reference.store.transact(&world.reference.store, &transaction);
            assert_same(&world, &lua, &c);
        }
        memory_store_clear(&world.reference);
    }
    assert_true(world.fits > 1000 && world.misfits > 1000);
}

enum { CLAIM_SETS = 3, CLAIM_BITS = 512 };

/* Set 0 is for no claim, and the last set has lapsed. */
static struct claim draw_claim(struct world *world, uint64_t set)
{
    nanos expires = set == CLAIM_SETS ? START - SECOND : START + DAY;

    return set ? (struct claim){KEYS + set, (uint32_t)draw(&world->seed, CLAIM_BITS),
                                (uint32_t)(expires / SECOND)}
               : (struct claim){0};
}

/* Settlements in a row, on keys that repeat, and in half of the batches after a decision. */
static void compare_settlements(struct world *world, bool is_used[][CLAIM_BITS], nanos now)
{
    enum { COUNT = 8 };
    struct operations ops = STAILQ_HEAD_INITIALIZER(ops);
    struct adjustment adjustments[COUNT];
    struct charge charge = {1 + draw(&world->seed, KEYS), .allowance = world->allowances,
                            .cost = 9};
    struct transaction transaction = {&charge, 1, .moment = {now, 0}};
    AUTO_OPERATION struct operation *decision = op_for(&transaction);
    uint64_t set = 0;

    if (draw(&world->seed, 2)) {
        STAILQ_INSERT_TAIL(&ops, decision, next);
        world->reference.store.transact(&world->reference.store, &transaction);
    }
    for (size_t i = 0; i < COUNT; i++) {
        set = draw(&world->seed, 4) ? set : draw(&world->seed, CLAIM_SETS + 1);
        adjustments[i] = (struct adjustment){
            1 + draw(&world->seed, KEYS), .allowance = world->allowances[0],
            .change = (int64_t)draw(&world->seed, 12) - 6, .claim = draw_claim(world, set),
            .at = now - (nanos)draw(&world->seed, 3) * SECOND};

        struct operation *op = operation_of(
            adjustments[i].id, (struct item_params){world->allowances[0], .opcode = OP_SETTLE});
        op->items[0].adjustment = &adjustments[i];
        STAILQ_INSERT_TAIL(&ops, op, next);
    }
    run_batch(&ops, now);
    if (STAILQ_FIRST(&ops) == decision)
        operations_pop(&ops);
    for (struct adjustment *each = adjustments; each < adjustments + COUNT; each++) {
        AUTO_OPERATION struct operation *op = operations_pop(&ops);
        struct claim claim = EXCHANGE(each->claim, (struct claim){0});
        bool is_open = !claim.set || (claim.set < KEYS + CLAIM_SETS &&
                                      !EXCHANGE(is_used[claim.set - KEYS][claim.bit], true));

        assert_int_equal(op->charged, is_open ? CHARGED_ALL : CHARGED_NONE);
        if (is_open)
            world->reference.store.settle(&world->reference.store,
                                          &(struct settlement){each, 1, .moment = {now, 0}});
    }
}

static void settlements_that_share_a_call_agree_with_the_c_and_use_each_claim_once(void **state)
{
    struct world world = {.is_plain = true};

    for (enum algorithm algorithm = 0; algorithm < ALGORITHM_COUNT; algorithm++) {
        bool is_used[CLAIM_SETS][CLAIM_BITS] = {0};
        nanos now = START;

        freeReplyObject(redisCommand(server.client, "FLUSHALL"));
        memory_store_init(&world.reference, SIZE_MAX);
        for (size_t key = 0; key < KEYS; key++)
            world.allowances[key] = (struct allowance){90, 90, MINUTE, algorithm, CALENDAR_NONE, 0};
        for (int i = 0; i < 200; i++, now += (nanos)draw(&world.seed, 1500) * MILLISECOND) {
            compare_settlements(&world, is_used, now);
            compare_batch(&world, now);
        }
        memory_store_clear(&world.reference);
    }
}

/* Each slow call leaves a gap in the fast bucket, and there are more than it can remember. */
static void the_lua_gives_up_the_same_gaps_as_the_c(void **state)
{
    const struct allowance fast = {20, 400, SECOND, ALGORITHM_LEAKY_BUCKET, CALENDAR_NONE, 0};
    const struct allowance slow = {1, 100, SECOND, ALGORITHM_LEAKY_BUCKET, CALENDAR_NONE, 0};
    struct world world = {0};
    nanos now = START;

    freeReplyObject(redisCommand(server.client, "FLUSHALL"));
    memory_store_init(&world.reference, SIZE_MAX);
    for (int i = 0; i < 1500; i++, now += (nanos)draw(&world.seed, 60000) * MICROSECOND) {
        struct charge charges[] = {{1, .allowance = &fast, .cost = 1, .max_wait = NEVER},
                                   {2 + draw(&world.seed, 3), .allowance = &slow, .cost = 1,
                                    .max_wait = NEVER}},
                      copies[2];
        struct transaction transaction = {charges, 1 + draw(&world.seed, 2), .moment = {now, 0}},
                           copy = transaction;
        AUTO_OPERATION struct operation *op = op_for(&transaction);

        copy.charges = memcpy(copies, charges, sizeof copies);
        run_op(op, now);
        conclude(op, &copy);
        world.reference.store.transact(&world.reference.store, &transaction);
        for (size_t j = 0; j < copy.count; j++)
            assert_same(&world, &copies[j], &charges[j]);
    }
    assert_in_range(((struct map_item *)map_find(&world.reference.turns.map, 1))->tag,
                    TURNS_MOST_SPANS - 4, TURNS_MOST_SPANS);
    memory_store_clear(&world.reference);
}

static void act(const struct allowance *allowance, enum opcode opcode, uint64_t cost,
                int64_t earlier, nanos now)
{
    AUTO_OPERATION struct operation *op =
        operation_of(1, (struct item_params){*allowance, cost, .max_wait = NEVER,
                                             .earlier = earlier, .opcode = opcode});

    run_op(op, now);
}

static uint64_t remaining(const struct allowance *allowance, nanos now)
{
    struct charge charge = {.id = 1, .allowance = allowance};
    struct transaction look = {&charge, 1, .only_looks = true};
    AUTO_OPERATION struct operation *op = op_for(&look);

    run_op(op, now);
    conclude(op, &look);
    return charge.outcome.remaining;
}

static struct allowance ten_a_minute(enum algorithm algorithm)
{
    freeReplyObject(redisCommand(server.client, "FLUSHALL"));
    return (struct allowance){10, 10, MINUTE, algorithm, CALENDAR_NONE, 0};
}

#define ON_THE_MINUTE (START - START % MINUTE)

static void a_refund_gives_back_its_own_charge_and_no_more(void **state)
{
    const nanos first = ON_THE_MINUTE, late = first + 2 * MINUTE;

    for (enum algorithm algorithm = 0; algorithm < ALGORITHM_COUNT; algorithm++) {
        struct allowance allowance = ten_a_minute(algorithm);

        act(&allowance, OP_DECIDE, 2, 0, first);
        act(&allowance, OP_DECIDE, 3, 0, first);
        act(&allowance, OP_REFUND, 3, first, first + MILLISECOND);
        assert_int_equal(remaining(&allowance, first + MILLISECOND), 8);
        act(&allowance, OP_DECIDE, 2, 0, late);
        act(&allowance, OP_REFUND, 2, first, late);
        assert_int_equal(remaining(&allowance, late), 8);
    }
}

static void what_was_admitted_elsewhere_is_added_even_over_the_limit(void **state)
{
    const nanos now = ON_THE_MINUTE;

    for (enum algorithm algorithm = 0; algorithm < ALGORITHM_COUNT; algorithm++) {
        struct allowance allowance = ten_a_minute(algorithm);

        act(&allowance, OP_DECIDE, 2, 0, now);
        act(&allowance, OP_ADD, 3, 0, now);
        assert_int_equal(remaining(&allowance, now), 5);
        act(&allowance, OP_ADD, 7, 0, now);
        assert_int_equal(remaining(&allowance, now), 0);
        assert_int_equal(remaining(&allowance, now + 2 * MINUTE), 10);
    }

    struct allowance window = ten_a_minute(ALGORITHM_SLIDING_WINDOW);
    act(&window, OP_DECIDE, 1, 0, now);
    act(&window, OP_ADD, 4, 48 * SECOND, now);
    act(&window, OP_ADD, 2, 24 * SECOND, now);
    act(&window, OP_REFUND, 1, now - 24 * SECOND, now);
    assert_int_equal(remaining(&window, now + 12 * SECOND - MICROSECOND), 4);
    assert_int_equal(remaining(&window, now + 12 * SECOND), 8);
    assert_int_equal(remaining(&window, now + 36 * SECOND), 9);

    struct allowance log = ten_a_minute(ALGORITHM_SLIDING_LOG);
    act(&log, OP_DECIDE, 1, 0, now);
    act(&log, OP_ADD, 4, 50 * SECOND, now);
    assert_int_equal(remaining(&log, now + 10 * SECOND - MICROSECOND), 5);
    assert_int_equal(remaining(&log, now + 10 * SECOND), 9);

    struct allowance counter = ten_a_minute(ALGORITHM_SLIDING_COUNTER);
    act(&counter, OP_ADD, 1, 6, now + 30 * SECOND);
    assert_int_equal(remaining(&counter, now + 30 * SECOND), 6);
}

static long long ask_number(const char *command)
{
    AUTO_REPLY redisReply *reply = must(redisCommand(server.client, command));

    assert_int_equal(reply->type, REDIS_REPLY_INTEGER);
    return reply->integer;
}

/* Every slot is in use, and as many as can be take three bytes. */
static void a_sliding_window_of_a_million_takes_at_most_256_bytes(void **state)
{
    struct allowance allowance = ten_a_minute(ALGORITHM_SLIDING_WINDOW);
    uint64_t used = 0;

    allowance.count = allowance.capacity = 1000000;
    for (int slot = 0; slot < 120; slot++) {
        uint64_t cost = slot % 50 < 17 ? 57344 : 700;
        nanos now = START + slot * (MINUTE / 50);

        act(&allowance, OP_DECIDE, cost, 0, now);
        used += slot < 50 ? cost : 0;
        assert_int_equal(remaining(&allowance, now), 1000000 - used);
        assert_in_range(ask_number("MEMORY USAGE test:v1:{00}00000000000001"), 1, 256);
        /* A daemon of 0.1.0 would take these lengths for its own. */
        assert_int_not_equal(ask_number("STRLEN test:v1:{00}00000000000001") % 57, 0);
    }
}

static nanos wait_under(uint64_t count, nanos now)
{
    struct allowance allowance = {count, count, MINUTE, ALGORITHM_SLIDING_LOG, CALENDAR_NONE, 0};
    struct charge charge = {.id = 1, .allowance = &allowance, .cost = 1};
    struct transaction transaction = {&charge, .count = 1};
    AUTO_OPERATION struct operation *op = op_for(&transaction);

    run_op(op, now);
    conclude(op, &transaction);
    return charge.outcome.wait;
}

static long ranges_read(void)
{
    AUTO_REPLY redisReply *reply = must(redisCommand(server.client, "INFO commandstats"));
    const char *field = "cmdstat_zrange:calls=", *at = strstr(reply->str, field);

    return at ? strtol(at + strlen(field), NULL, 10) : 0;
}

/* A thousand entries a second, each of cost 3. A page has at most a thousand. */
static void a_denial_after_a_downgrade_reads_little_of_a_long_log(void **state)
{
    enum { SECONDS = 40, EACH = 1000 };
    static const uint64_t counts[] = {10, 3000, 3001, 30000, 60001, 90000, 90001, 119990};
    struct allowance log = ten_a_minute(ALGORITHM_SLIDING_LOG);
    const nanos now = START + SECONDS * SECOND;

    log.count = log.capacity = 1000000;
    for (int second = 0; second < SECONDS; second++) {
        AUTO_OPERATION struct operation *op = operation_new(EACH);

        while (op->count < EACH)
            op->items[op->count++] = (struct item){1, .params = {log, 3, .opcode = OP_ADD}};
        run_op(op, START + second * SECOND);
    }
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        long before = ranges_read();

        assert_int_equal(wait_under(counts[i], now),
                         MINUTE - (1 + (nanos)(counts[i] - 1) / (3 * EACH)) * SECOND);
        assert_in_range(ranges_read() - before, 1, 8);
    }
    assert_int_equal(remaining(&log, START + 65 * SECOND), 1000000 - 34 * 3 * EACH);
    assert_int_equal(remaining(&log, START + 95 * SECOND), 1000000 - 4 * 3 * EACH);
}

/* As recovery.c does. */
static void restore(const struct allowance *allowance, uint64_t used, nanos epoch, nanos deadline,
                    nanos now)
{
    struct operation *op = operation_new(2);

    op->items[op->count++] = (struct item){
        .id = 1,
        .params = {.block = HOUR, .max_wait = deadline, .earlier = epoch, .opcode = OP_COMPARE}};
    op->items[op->count++] =
        (struct item){.id = 1, .params = {*allowance, used, .opcode = OP_RAISE}};
    run_op(op, now);
    operation_free(op);
}

static void usage_is_raised_unless_the_operation_is_late_or_older_than_a_reset(void **state)
{
    const nanos now = ON_THE_MINUTE;

    for (enum algorithm algorithm = 0; algorithm < ALGORITHM_COUNT; algorithm++) {
        struct allowance allowance = ten_a_minute(algorithm);

        act(&allowance, OP_DECIDE, 2, 0, now);
        restore(&allowance, 6, 0, now, now);
        restore(&allowance, 6, 0, now, now);
        restore(&allowance, 4, 0, now, now);
        restore(&allowance, 9, 0, now - MICROSECOND, now);
        assert_int_equal(remaining(&allowance, now), 4);
        restore(&allowance, 1, 2 * SECOND, now, now);
        restore(&allowance, 9, SECOND, now, now);
        assert_int_equal(remaining(&allowance, now), 9);
        act(&allowance, OP_DECIDE, 2, 0, now);
        restore(&allowance, 1, 2 * SECOND, now, now);
        assert_int_equal(remaining(&allowance, now), 7);
    }
}

static void evict(const char *ending)
{
    AUTO_REPLY redisReply *reply =
        must(redisCommand(server.client, "DEL test:v1:{00}00000000000001%s", ending));

    assert_int_equal(reply->integer, 1);
}

static void a_log_is_right_again_one_period_after_half_of_it_was_evicted(void **state)
{
    for (int round = 0; round < 4; round++) {
        struct allowance log = ten_a_minute(ALGORITHM_SLIDING_LOG);
        uint64_t cost = 1 + round / 2;

        for (int second = 0; second < 3; second++)
            act(&log, OP_DECIDE, cost, 0, START + second * SECOND);
        evict(round % 2 ? ":log" : "");
        for (int second = 10; second <= 50; second += 20)
            act(&log, OP_DECIDE, 1, 0, START + second * SECOND);
        assert_int_equal(remaining(&log, START + 70 * SECOND), 8);
        assert_int_equal(remaining(&log, START + 90 * SECOND), 9);
    }
}

static void an_operation_can_have_more_keys_than_lua_s_stack_holds(void **state)
{
    enum { COUNT = 9000 };
    struct allowance allowance = ten_a_minute(ALGORITHM_FIXED_WINDOW);
    AUTO_FREE struct charge *charges = xcalloc(COUNT, sizeof *charges);
    struct transaction transaction = {charges, .count = COUNT};

    for (size_t i = 0; i < COUNT; i++)
        charges[i] = (struct charge){.id = i + 1, .allowance = &allowance, .cost = 1 + i % 3};

    AUTO_OPERATION struct operation *op = op_for(&transaction);
    run_op(op, START);
    run_op(op, START);
    conclude(op, &transaction);
    for (size_t i = 0; i < COUNT; i++)
        assert_int_equal(charges[i].outcome.remaining, 10 - 2 * charges[i].cost);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_lua_agrees_with_the_c),
        cmocka_unit_test(the_fast_path_agrees_with_the_c),
        cmocka_unit_test(settlements_that_share_a_call_agree_with_the_c_and_use_each_claim_once),
        cmocka_unit_test(the_lua_gives_up_the_same_gaps_as_the_c),
        cmocka_unit_test(a_refund_gives_back_its_own_charge_and_no_more),
        cmocka_unit_test(what_was_admitted_elsewhere_is_added_even_over_the_limit),
        cmocka_unit_test(a_sliding_window_of_a_million_takes_at_most_256_bytes),
        cmocka_unit_test(a_denial_after_a_downgrade_reads_little_of_a_long_log),
        cmocka_unit_test(usage_is_raised_unless_the_operation_is_late_or_older_than_a_reset),
        cmocka_unit_test(a_log_is_right_again_one_period_after_half_of_it_was_evicted),
        cmocka_unit_test(an_operation_can_have_more_keys_than_lua_s_stack_holds),
    };

    return cmocka_run_group_tests(tests, start_server, stop_server);
}
