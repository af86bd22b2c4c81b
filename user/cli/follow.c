/* Reads a live access log, and has the daemon count its requests. */
#include <signal.h>

#include "base/log.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "control/client.h"
#include "logs/batch.h"
#include "logs/pace.h"
#include "logs/reader.h"
#include "logs/tail.h"

#define POLL_INTERVAL (50 * MILLISECOND)
/* Bans for what is older would come too late to help. */
#define MAX_BEHIND (10 * MINUTE)

/* Leaves room in a call for the last line, which may give several attributes one value. */
enum { BATCH_BYTES = 256 << 10 };

struct follower {
    const char *socket, *name;
    struct tail *tail;
    struct log_reader *reader;
    json_t *wanted;
    struct pace pace;
    struct buffer batch; /* read, and not yet sent */
    uint64_t batch_count;
    nanos caught_up;
    bool is_daemon_away, has_warned_of_policy;
    struct log_throttle complaints, hints;
    uint64_t total, refused, unreadable, skipped;
};

static volatile sig_atomic_t is_stopping;

static void on_signal(int number)
{
    is_stopping = true;
}

static void count_unreadable(struct follower *follower, uint64_t count, const char *cause)
{
    follower->unreadable += count;
    if (log_throttle_pass(&follower->complaints, clock_monotonic(), MINUTE))
        log_warning("%s: lines that do not count so far: %s. The latest: %s", follower->name,
                    count_words(follower->unreadable).text, cause);
}

static void take_policy(struct follower *follower, const json_t *result)
{
    json_t *wanted = json_object_get(result, "wanted");
    bool can_ban = json_flag_at(result, "can_ban");

    if (!json_equal(wanted, follower->wanted)) {
        json_decref(EXCHANGE(follower->wanted, json_incref(wanted)));
        log_reader_want(follower->reader, wanted);
    }
    if (!EXCHANGE(follower->has_warned_of_policy, !can_ban) && !can_ban)
        log_warning("no limit of the policy has `ban`, so following a log stops nobody");
}

static void take_counts(struct follower *follower, const json_t *result)
{
    uint64_t invalid = json_count_at(result, "invalid"), total = json_count_at(result, "total");
    AUTO_JSON *lacking = total > 0 ? log_reader_lacking(follower->reader) : NULL;

    follower->total += total;
    follower->refused += json_count_at(result, "refused");
    follower->skipped += follower->batch_count - MIN(total + invalid, follower->batch_count);
    if (invalid > 0)
        count_unreadable(follower, invalid, json_text_at(result, "cause"));
    if (json_array_size(lacking) > 0 && log_throttle_pass(&follower->hints, clock_monotonic(), DAY))
        log_warning("the policy uses %s, but no line of %s has had it",
                    json_string_value(json_array_get(lacking, 0)), follower->name);
}

/* Sends what has been read, if anything, and learns what the policy needs. Returns whether the
 * daemon has answered. */
static int send_batch(struct follower *follower, struct error *err)
{
    AUTO_JSON *request = json_pack("{sssO?}", "command", "follow", "wanted", follower->wanted);
    AUTO_JSON *result = NULL;
    struct text records = {follower->batch.data, follower->batch.length};
    int code = control_call_with_data(follower->socket, request, records, &result, err);

    if (code == -EREMOTE || code == -EACCES)
        return code;
    if (code < 0 && !EXCHANGE(follower->is_daemon_away, true) && !is_stopping)
        log_warning("waiting for the daemon: %s", err->text);
    /* A daemon that is only slow will still count them. */
    if (code < 0 && code != -ETIMEDOUT)
        return false;
    if (code == 0) {
        if (EXCHANGE(follower->is_daemon_away, false))
            log_info("the daemon answers");
        take_counts(follower, result);
        take_policy(follower, result);
    }
    follower->batch.length = follower->batch_count = 0;
    return code == 0;
}

static int read_line(struct follower *follower, struct text line, struct record *record,
                     struct error *err)
{
    int found = log_reader_read(follower->reader, line, record, err);

    if (found > 0 && record->peer_name.length > 0)
        return fail(err, -EINVAL, "it has a host name for the client, and a ban needs the address");
    if (found > 0 && record->peer.length == 0)
        return fail(err, -EINVAL, "it has no client address under a name such as \"remote_addr\"");
    for (size_t i = 0; found > 0 && i < record->request.attribute_count; i++)
        if (record->attributes[i].value.length > REQUEST_MAX_VALUE)
            return fail(err, -EINVAL, "a value is longer than %d bytes", REQUEST_MAX_VALUE);
    return found;
}

/* Returns whether the next line has to wait for its time. */
static bool read_lines(struct follower *follower, struct text lines, nanos now)
{
    nanos wall = clock_wall();
    time_t seconds = wall / SECOND;
    struct record record;
    struct error cause;
    struct tm local;

    log_reader_use_zone(follower->reader, localtime_r(&seconds, &local)->tm_gmtoff * SECOND);

    size_t taken = 0;
    bool must_wait = false;
    for (struct text rest = lines; rest.length > 0 && follower->batch.length < BATCH_BYTES;) {
        struct text line = text_cut(&rest, '\n');
        int found = read_line(follower, text_without_bom(line), &record, &cause);

        must_wait = found > 0 && !pace_pass(&follower->pace, record.time, wall, now);
        if (must_wait)
            break;
        taken += line.length + 1;
        if (found < 0)
            count_unreadable(follower, 1, cause.text);
        if (found > 0) {
            log_batch_add(&follower->batch, &record);
            follower->batch_count++;
        }
    }
    tail_take(follower->tail, taken);
    return must_wait;
}

static int skip_backlog(struct follower *follower, nanos now, struct error *err)
{
    uint64_t count = EXCHANGE(follower->batch_count, 0);
    struct text lines;

    follower->batch.length = 0;
    do {
        TRY(tail_peek(follower->tail, now, &lines, err));
        tail_take(follower->tail, lines.length);
        for (; lines.length > 0; count++)
            text_cut(&lines, '\n');
    } while (!tail_is_at_end(follower->tail) && !is_stopping);
    follower->skipped += count;
    follower->caught_up = now;
    pace_rest(&follower->pace);
    log_warning("%s: behind for %.0f minutes, so skipped to the end, over %s lines", follower->name,
                seconds_of(MAX_BEHIND) / 60, count_words(count).text);
    return 0;
}

/* Returns whether there is more to do at once. */
static int step(struct follower *follower, nanos now, struct error *err)
{
    struct text lines;

    if (now - follower->caught_up > MAX_BEHIND)
        TRY(skip_backlog(follower, now, err));
    TRY(tail_peek(follower->tail, now, &lines, err));

    int can_go_on = true;
    /* The policy may have changed since the last lines. */
    if (lines.length > 0 || follower->batch_count > 0)
        TRY(can_go_on = send_batch(follower, err));
    if (can_go_on && lines.length > 0) {
        bool must_wait = read_lines(follower, lines, now);

        if (follower->batch_count > 0)
            TRY(can_go_on = send_batch(follower, err));
        can_go_on &= !must_wait;
    }
    if (!tail_is_at_end(follower->tail) || follower->batch_count > 0)
        return can_go_on;
    follower->caught_up = now;
    pace_rest(&follower->pace);
    return false;
}

static void print(const json_t *result)
{
    say("Requests counted: %s, of them over a limit or banned: %s. Lines unreadable: %s, skipped: "
        "%s.",
        count_at(result, "total").text, count_at(result, "refused").text,
        count_at(result, "unreadable").text, count_at(result, "skipped").text);
}

static void follower_clear(struct follower *follower)
{
    tail_close_cleanup(&follower->tail);
    log_reader_free(follower->reader);
    json_decref(follower->wanted);
    buffer_free(&follower->batch);
}

static int run(const struct invocation *invocation, struct error *err)
{
    const char *path = invocation->arguments[0];
    CLEANUP(follower_clear)
    struct follower follower = {.socket = invocation->paths.socket,
                                .name = strcmp(path, "-") == 0 ? "standard input" : path,
                                .reader = log_reader_new(NULL),
                                .caught_up = clock_monotonic()};

    sigaction(SIGINT, &(struct sigaction){.sa_handler = on_signal}, NULL);
    sigaction(SIGTERM, &(struct sigaction){.sa_handler = on_signal}, NULL);
    TRY(tail_open(path, &follower.tail, err));
    TRY(send_batch(&follower, err));
    log_info("following %s", follower.name);
    while (!is_stopping && !(tail_has_ended(follower.tail) && follower.batch_count == 0)) {
        int has_more = step(&follower, clock_monotonic(), err);

        TRY(has_more);
        if (!has_more)
            tail_wait(follower.tail, POLL_INTERVAL);
    }

    AUTO_JSON *result = json_object();
    json_set_count(result, "total", follower.total);
    json_set_count(result, "refused", follower.refused);
    json_set_count(result, "unreadable", follower.unreadable);
    json_set_count(result, "skipped", follower.skipped + follower.batch_count);
    invocation_print(invocation, result, print);
    if (follower.total == 0 && follower.unreadable > 0 && !is_stopping)
        return fail(err, -EINVAL, "no line of %s can be read", follower.name);
    return 0;
}

const struct command follow_command = {
    .name = "follow",
    .arguments = "FILE",
    .summary = "count the requests of a live access log, so that limits can ban",
    .least_arguments = 1,
    .most_arguments = 1,
    .run = run,
};
