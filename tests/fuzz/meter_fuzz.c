/*
 * What Redis answers the meter's script. The input is its replies in turn, each ended by a "^". An
 * empty one hangs up, and once they run out the server is sound and empty. Whatever it says, each
 * read ends once, with no more names than it asked for.
 */
#include "fuzz/stage.h"
#include "store/redis/meter_sync.h"
#include "store/redis/redis.h"

enum { ROUNDS = 3, MOST_NAMES = 3, MOST_SAVES = 200 };

static struct text replies;
static size_t open_reads;

static const char *sound_answer(const redisReply *command)
{
    const char *first_key = reply_text(reply_at(command, 3));

    if (strstr(first_key, "{meter}"))
        return "*1\r\n$2\r\nok\r\n";
    if (strcmp(reply_text(reply_at(command, 0)), "CLUSTER") == 0)
        return "-ERR This instance has cluster support disabled\r\n";
    return strstr(first_key, "}probe") ? ":1\r\n" : "+OK\r\n";
}

bool stage_answer(const redisReply *command, struct evbuffer *out)
{
    bool is_given = replies.length > 0 && strstr(reply_text(reply_at(command, 3)), "{meter}");
    struct text reply = is_given ? text_cut(&replies, '^') : text_of(sound_answer(command));

    evbuffer_add(out, reply.data, reply.length);
    return reply.length > 0;
}

static void on_read(struct meter_read *read, int code, const struct error *err)
{
    const char *last = NULL;
    size_t names = 0;

    REQUIRE(open_reads-- > 0 && (code == 0 || err->text[0]));
    MAP_FOREACH (const struct meter_row *, row, &read->rows.map) {
        const char *name = meter_rows_name(&read->rows, row);

        names += !last || strcmp(name, last) != 0;
        last = name;
        REQUIRE(row->charged <= METER_MAX_COUNT && row->refunded <= METER_MAX_COUNT);
        REQUIRE(meter_name_kept_until(name) >= 0);
    }
    /* A reader goes on from the last name. */
    REQUIRE(names <= MOST_NAMES && (code < 0 || read->is_last || last));
    meter_rows_clear(&read->rows);
}

static void count_one(struct usage_meter *meter)
{
    CLEANUP(buffer_free) struct buffer name = {0};

    buffer_add_string(&name, "user=alice");
    meter_name_finish(&name, "plan", CALENDAR_DAY, calendar_span(CALENDAR_DAY, rig_now));
    meter_count(meter,
                meter_find(meter, 1)
                    ?: meter_add(meter, 1, (struct text){name.data, name.length}, true),
                1);
}

/* It saves once a second. Time moves in shorter steps, since a link ignores a timer that is late.
 */
static void play_round(struct event_base *base, struct usage_meter *meter, bool is_fresh)
{
    struct meter_read read = {"", METER_END, MOST_NAMES, is_fresh, on_read, .rows = METER_ROWS};

    count_one(meter);
    open_reads++;
    meter_read(meter, &read);
    stage_run(base);
    for (int saves = 0; open_reads > 0; saves++) {
        REQUIRE(saves < MOST_SAVES);
        meter_save(meter);
        for (int step = 0; step < 4; step++)
            stage_wait(base, SECOND / 4);
    }
}

void fuzz(struct text input)
{
    static struct event_base *base;
    static struct usage_meter *meter;
    static struct policy *policy;
    struct credentials *credentials = NULL;

    if (!base) {
        AUTO_FREE char *directory = rig_path("");

        base = must(event_base_new());
        MUST_SUCCEED(rig_parse_policy(TEXT("store: {redis: one, timeout: 1s}"), &policy, &err));
        MUST_SUCCEED(meter_open(directory, base, &meter, &err));
        meter->budget = 1 << 20;
    }
    replies = input;
    stage_run(base);
    MUST_SUCCEED(credentials_load(&policy->store, &credentials, &err));

    AUTO_ENGINE struct engine *engine = engine_new(policy);
    struct redis_store *redis =
        redis_store_open(base, NULL, credentials, &engine->memory, &engine->timeline);
    struct meter_sync *sync = meter_sync_open(meter, &redis->servers);

    stage_run(base);
    for (int round = 0; round < ROUNDS; round++)
        play_round(base, meter, round != 1);
    meter_sync_stop(sync);
    redis_store_close(redis);
    meter_sync_free(sync);
    stage_clear(base);
}
