#include "store/redis/control.h"

#include <sys/param.h>

#include "base/memory.h"
#include "base/timer.h"

#define HASH_TAG "control"
#define POLL_INTERVAL (500 * MILLISECOND)
/* So that a storm of bans has each daemon ask in batches. */
#define LEAST_INTERVAL (20 * MILLISECOND)

/* Of control.lua's answer, and of each change in it. */
enum { HEAD_TIME, HEAD_LAST, HEAD_CURSOR, HEAD_LOST, HEAD_FIELDS };
enum { CHANGE_NAME, CHANGE_VALUE, CHANGE_LEFT, CHANGE_KEPT, CHANGE_STAMP, CHANGE_FIELDS };

void control_wake(void *context)
{
    struct control *control = context;

    if (!EXCHANGE(control->has_news, true) && !control->is_in_flight)
        timer_start(control->poll, control->sent_at + LEAST_INTERVAL - clock_monotonic());
}

/* Rounded, so that a ban for an hour is logged as that, and not as 3599999ms. */
static nanos end_of(const redisReply *milliseconds, nanos now)
{
    long long count = reply_number(milliseconds);

    if (count < 0 || count > 3 * MAX_DURATION / MILLISECOND)
        return NEVER;

    nanos left = count * MILLISECOND;
    return left == 0 ? 0 : now + (left < MINUTE ? left : (left + SECOND / 2) / SECOND * SECOND);
}

static int64_t microseconds_of(const redisReply *time)
{
    return MIN(MAX(reply_number(time), 0), REDIS_LATEST_TIME);
}

/*
 * Redis read its clock between the call and the answer. The lead moves no further than that
 * demands, so a slow answer does not spoil what a quick one has shown.
 */
static void learn_lead(struct control *control, const redisReply *time, nanos now)
{
    nanos least = microseconds_of(time) * MICROSECOND - now;
    nanos most = least + clock_monotonic() - control->sent_at;

    control->redis_lead = MIN(MAX(control->redis_lead, least), most);
    control->knows_lead = true;
}

/* Returns whether there is more to send or to read. */
static bool take_page(struct control *control, const redisReply *reply)
{
    nanos now = timeline_read(control->timeline);
    bool is_lost = *reply_text(reply->element[HEAD_LOST]);
    size_t count = is_lost ? 0 : (reply->elements - HEAD_FIELDS) / CHANGE_FIELDS;
    AUTO_FREE struct control_change *changes = xcalloc(count + 1, sizeof *changes);

    learn_lead(control, reply->element[HEAD_TIME], now);
    for (size_t i = 0; i < count; i++) {
        redisReply *const *fields = reply->element + HEAD_FIELDS + i * CHANGE_FIELDS;

        changes[i] = (struct control_change){
            reply_text(fields[CHANGE_NAME]), reply_text(fields[CHANGE_VALUE]),
            end_of(fields[CHANGE_LEFT], now), end_of(fields[CHANGE_KEPT], now),
            microseconds_of(fields[CHANGE_STAMP])};
    }
    control->last = is_lost ? 0 : reply_number(reply->element[HEAD_LAST]);
    control->cursor = is_lost ? 0 : reply_number(reply->element[HEAD_CURSOR]);
    control->is_caught_up = !is_lost && control->cursor == control->last;
    control->has_read_all = !is_lost && (control->has_read_all || control->is_caught_up);
    return control->owner.done(control->owner.context,
                               &(struct control_page){is_lost, changes, count}) ||
           !control->is_caught_up;
}

static void on_answer(void *context, enum call_result result, const redisReply *reply)
{
    struct control *control = context;
    nanos wait = POLL_INTERVAL;

    if (!reply_at(reply, HEAD_FIELDS - 1)) {
        control->owner.done(control->owner.context, NULL);
        control->is_caught_up = control->has_news = false;
    } else if (take_page(control, reply)) {
        wait = 0;
    } else if (control->has_news) {
        wait = LEAST_INTERVAL;
    }
    control->is_in_flight = false;
    timer_start(control->poll, wait);
}

static void add_end(struct arguments *arguments, nanos end, nanos now)
{
    arguments_add_number(arguments, end == NEVER ? -1 : end > now ? (end - now) / MILLISECOND : 0);
}

void control_add(struct control *control, struct control_change change)
{
    arguments_add(&control->arguments, text_of(change.name));
    arguments_add(&control->arguments, text_of(change.value));
    add_end(&control->arguments, change.until, control->timeline->moment.now);
    add_end(&control->arguments, change.kept_until, control->timeline->moment.now);
    arguments_add_number(&control->arguments, change.stamp);
}

static struct words name_of(const struct control *control, const char *version, const char *part)
{
    return words_printf("%s:%s:{" HASH_TAG "}%s", servers_policy(control->caller.servers)->prefix,
                        version, part);
}

static void on_poll(evutil_socket_t fd, short what, void *context)
{
    static const char *const keys[] = {"facts", "versions", "ends", "history"};
    struct control *control = context;
    struct arguments *arguments = &control->arguments;

    *arguments = (struct arguments){0};
    arguments_add_number(arguments, COUNT_OF(keys) + 1);
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        arguments_add(arguments, text_of(name_of(control, KEY_VERSION, keys[i]).text));
    arguments_add(arguments, text_of(name_of(control, KEY_VERSION_2, "stamps").text));
    arguments_add_number(arguments, control->cursor);
    arguments_add_number(arguments, control->last);
    arguments_add(arguments, text_of(name_of(control, KEY_VERSION, "changed").text));
    timeline_read(control->timeline);
    control->owner.fill(control->owner.context);
    control->is_in_flight = true;
    control->has_news = false;
    control->sent_at = clock_monotonic();
    call_script(&control->caller, SCRIPT_CONTROL, slot_of(HASH_TAG), *arguments, on_answer,
                control);
}

static void on_message(void *control, const redisReply *reply)
{
    if (reply)
        control_wake(control);
}

static void subscribe(void *context)
{
    struct control *control = context;

    link_command(&control->subscriber, on_message, control, "SUBSCRIBE %s",
                 name_of(control, KEY_VERSION, "changed").text);
}

/* The server's own link reports its trouble. */
static void on_subscriber_failed(void *context, const char *problem)
{
}

static void on_resubscribe(evutil_socket_t fd, short what, void *context)
{
    struct control *control = context;
    struct link *link = &control->subscriber;
    const struct server *owner = control->caller.servers->owners[slot_of(HASH_TAG)];
    bool is_up = owner && owner->state == SERVER_UP;

    if (!is_up || !server_address_equal(&owner->address, &link->address))
        link_close(link);
    if (is_up && link->state == LINK_CLOSED)
        link_open(link, &owner->address);
    timer_start(control->resubscribe, SERVERS_TICK);
}

void control_start(struct control *control, struct servers *servers, struct timeline *timeline,
                   struct control_owner owner)
{
    *control = (struct control){
        .caller.servers = servers,
        .timeline = timeline,
        .owner = owner,
        .subscriber = {&servers->setup, subscribe, on_subscriber_failed, on_message,
                       .owner = control},
        .poll = must(evtimer_new(servers->setup.base, on_poll, control)),
        .resubscribe = must(evtimer_new(servers->setup.base, on_resubscribe, control)),
    };
    on_resubscribe(-1, 0, control);
    timer_start(control->poll, 0);
}

void control_clear(struct control *control)
{
    link_close(&control->subscriber);
    caller_clear(&control->caller);
    event_free(control->poll);
    event_free(control->resubscribe);
}
