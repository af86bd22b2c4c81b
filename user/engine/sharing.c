#include "engine/sharing.h"

#include <inttypes.h>

#include "base/hash.h"

#define TAG "control"
/* A message on the channel brings a daemon to ask sooner. */
#define POLL (500 * MILLISECOND)
/* So that a storm of bans has each daemon ask in batches. */
#define PAUSE (20 * MILLISECOND)
/* How long Redis keeps a reset, or the lifting of a ban that it never had. */
#define NEWS_LASTS MINUTE

enum {
    PAGE = 500
};

typedef char version_text[24];

struct sharing {
    struct engine *engine;
    struct redis_store *redis;
    struct outbox *outbox;
    struct outbox offers; /* what Redis may never have had; it takes only what it lacks */
    struct event *turn;
    version_text first, cursor;
    uint64_t owner; /* a hash of the address of the server that last answered */
    bool is_asking, has_news, is_caught_up, owes_offers;
    nanos asked_at;
};

static void take_turn_in(struct sharing *sharing, nanos span)
{
    struct timeval wait = timeval_of(span);

    event_add(sharing->turn, &wait);
}

static void hurry(void *context)
{
    struct sharing *sharing = context;

    if (!EXCHANGE(sharing->has_news, true) && !sharing->is_asking)
        take_turn_in(sharing, sharing->asked_at + PAUSE - clock_monotonic());
}

static void on_forgotten(void *context, uint64_t id)
{
    struct sharing *sharing = context;

    outbox_add(sharing->outbox, "reset", words_printf("%016" PRIx64, id).text);
}

static bool is_about(const struct ban *ban, nanos left, nanos now)
{
    if (left == NEVER || ban->until == NEVER)
        return left == ban->until;
    return llabs(ban_left(ban, now) - left) < SECOND;
}

/* A change from here that is on its way will win. No ban reaches what this policy protects. */
static void take_ban(struct sharing *sharing, const char *subject, const char *reason, nanos left)
{
    struct engine *engine = sharing->engine;
    nanos now = engine_now(engine);
    struct prefix prefix;
    struct error ignored;

    if (prefix_parse(text_of(subject), &prefix, &ignored) < 0)
        return;

    const struct ban *ban = bans_at(&engine->bans, prefix, now);
    if (outbox_holds(sharing->outbox, ban ? "ban" : "unban", subject))
        return;
    if (left == 0)
        bans_lift(&engine->bans, prefix, now);
    else if (!(ban && is_about(ban, left, now)) &&
             bans_permit(engine->policy, prefix, &ignored) == 0)
        bans_add(&engine->bans, prefix, left, reason, now, &ignored);
}

static void take_tier(struct sharing *sharing, const char *customer, const char *tier)
{
    struct engine *engine = sharing->engine;

    if (!outbox_holds(sharing->outbox, "tier", customer) &&
        strcmp(tier_changes_tier(&engine->tier_changes, customer) ?: "", tier) != 0)
        keeper_change_tier(engine->keeper, customer, *tier ? tier : NULL);
}

/* Reasons and tiers are names, which go into logs and replies as they are. */
static bool is_name(const char *value)
{
    size_t length = 0;

    while (value[length] > ' ' && value[length] <= '~' && !strchr("\"\\", value[length]))
        length++;
    return !value[length] && length < NAME_SIZE;
}

static void take_fact(struct sharing *sharing, const char *name, const char *value,
                      long long left_ms)
{
    const char *subject = strchrnul(name, ' ');
    struct text kind = {name, (size_t)(subject++ - name)};
    bool is_endless = left_ms < 0 || left_ms > MAX_DURATION / MILLISECOND;

    if (!name[kind.length] || !is_name(value))
        return;
    if (text_equal(kind, TEXT("reset")) && left_ms > 0)
        redis_store_note_reset(sharing->redis, strtoull(subject, NULL, 16));
    else if (text_equal(kind, TEXT("ban")))
        take_ban(sharing, subject, value, is_endless ? NEVER : left_ms * MILLISECOND);
    else if (text_equal(kind, TEXT("tier")))
        take_tier(sharing, subject, value);
}

static void offer_ban(void *context, const struct ban *ban, nanos left)
{
    outbox_add(context, "ban", prefix_words(ban->prefix).text);
}

static void offer_everything(struct sharing *sharing)
{
    struct engine *engine = sharing->engine;
    const struct map *changes = &engine->tier_changes.changes.map;

    bans_tell(&engine->bans,
              &(struct ban_listener){.changed = offer_ban, .context = &sharing->offers},
              engine_now(engine));
    for (uint32_t slot = 0; slot < changes->count; slot++)
        outbox_add(&sharing->offers, "tier",
                   ((const struct tier_change *)map_at(changes, slot))->customer);
}

/* A Redis that was emptied, or a replica that took over, may lack what the fleet knows. */
static bool may_have_lost(struct sharing *sharing, const char *first, const char *last)
{
    const struct server *server = sharing->redis->servers->owners[servers_slot_of(TAG)];
    uint64_t owner = server ? hash_stable(text_of(server_address_words(&server->address).text)) : 0;
    bool is_other = EXCHANGE(sharing->owner, owner) != owner || strcmp(first, sharing->first) != 0;

    snprintf(sharing->first, sizeof sharing->first, "%s", first);
    return strcmp(sharing->cursor, "0") != 0 && (is_other || strverscmp(last, sharing->cursor) < 0);
}

static void take_page(struct sharing *sharing, const redisReply *reply)
{
    const char *last = reply_text(reply_at(reply, 1));

    sharing->outbox->is_deaf = true;
    for (size_t i = 3; i + 2 < reply->elements; i += 3)
        take_fact(sharing, reply_text(reply->element[i]), reply_text(reply->element[i + 1]),
                  strtoll(reply_text(reply->element[i + 2]), NULL, 10));
    sharing->outbox->is_deaf = false;

    bool starts_over = may_have_lost(sharing, reply_text(reply_at(reply, 0)), last);
    snprintf(sharing->cursor, sizeof sharing->cursor, "%s",
             starts_over ? "0" : reply_text(reply_at(reply, 2)));
    sharing->owes_offers |= starts_over;
    sharing->is_caught_up = strcmp(sharing->cursor, last) == 0;
    if (sharing->is_caught_up && EXCHANGE(sharing->owes_offers, false))
        offer_everything(sharing);
}

bool sharing_is_current(const struct sharing *sharing)
{
    return sharing->is_caught_up && outbox_count(sharing->outbox) == 0 &&
           outbox_count(&sharing->offers) == 0;
}

bool sharing_is_hindered(const struct sharing *sharing)
{
    return servers_problem(sharing->redis->servers);
}

/* A change that is in doubt is sent again: to make it twice does no harm. */
static void on_answer(void *context, enum call_result result, const redisReply *reply)
{
    struct sharing *sharing = context;
    bool is_answered = reply_at(reply, 2);

    sharing->is_asking = sharing->is_caught_up = false;
    outbox_settle(sharing->outbox, is_answered);
    outbox_settle(&sharing->offers, is_answered);
    if (is_answered)
        take_page(sharing, reply);
    if (is_answered && !sharing_is_current(sharing))
        take_turn_in(sharing, 0);
    else
        take_turn_in(sharing, is_answered && sharing->has_news ? PAUSE : POLL);
    sharing->has_news &= is_answered;
}

struct message {
    struct engine *engine;
    struct arguments arguments;
    bool only_offers;
};

static void add_fact(struct message *message, const char *kind, const char *subject,
                     const char *merge, const char *value, nanos left)
{
    AUTO_FREE char *name = xasprintf("%s %s", kind, subject);

    arguments_add(&message->arguments, text_of(name));
    arguments_add(&message->arguments, text_of(message->only_offers ? "offer" : merge));
    arguments_add(&message->arguments, text_of(value));
    arguments_add(&message->arguments,
                  text_of(words_printf("%" PRId64, left == NEVER ? -1 : left / MILLISECOND).text));
}

/* A limit's ban never cuts another short, and one that has run out here lifts none. */
static void add_ban(struct message *message, const char *subject, bool was_lifted)
{
    nanos now = message->engine->timeline.moment.now;
    struct prefix prefix;
    struct error ignored;

    if (prefix_parse(text_of(subject), &prefix, &ignored) < 0)
        return;

    const struct ban *ban = bans_at(&message->engine->bans, prefix, now);
    if (ban)
        add_fact(message, "ban", subject,
                 was_lifted || strcmp(ban->reason, MANUAL_BAN) == 0 ? "set" : "extend", ban->reason,
                 ban_left(ban, now));
    else if (was_lifted)
        add_fact(message, "ban", subject, "set", "", NEWS_LASTS);
}

static void add_change(void *context, struct text kind, const char *subject)
{
    struct message *message = context;

    if (text_equal(kind, TEXT("reset")))
        add_fact(message, "reset", subject, "set", "done", NEWS_LASTS);
    else if (text_equal(kind, TEXT("tier")))
        add_fact(message, "tier", subject, "set",
                 tier_changes_tier(&message->engine->tier_changes, subject) ?: "", NEVER);
    else
        add_ban(message, subject, text_equal(kind, TEXT("unban")));
}

static struct words name_of(const struct redis_store *redis, const char *part)
{
    return words_printf("%s:" KEY_VERSION ":{" TAG "}%s", redis->access->policy->prefix, part);
}

static void on_turn(evutil_socket_t fd, short what, void *context)
{
    static const char *const keys[] = {"facts", "versions", "ends"};
    struct sharing *sharing = context;
    struct redis_store *redis = sharing->redis;
    struct message message = {sharing->engine, arguments_new(COUNT_OF(keys)), false};

    engine_now(sharing->engine);
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        arguments_add(&message.arguments, text_of(name_of(redis, keys[i]).text));
    arguments_add(&message.arguments, text_of(sharing->cursor));
    arguments_add(&message.arguments, text_of(name_of(redis, "changed").text));
    outbox_take(sharing->outbox, PAGE, add_change, &message);
    message.only_offers = true;
    outbox_take(&sharing->offers, PAGE, add_change, &message);
    sharing->is_asking = true;
    sharing->has_news = false;
    sharing->asked_at = clock_monotonic();
    call_script(redis->servers, SCRIPT_CONTROL, servers_slot_of(TAG), message.arguments, on_answer,
                sharing);
}

struct sharing *sharing_open(struct engine *engine, struct redis_store *redis)
{
    struct sharing *sharing = xcalloc(1, sizeof *sharing);

    *sharing = (struct sharing){.engine = engine,
                                .redis = redis,
                                .outbox = keeper_outbox(engine->keeper),
                                .cursor = "0",
                                .owes_offers = true};
    outbox_init(&sharing->offers);
    sharing->outbox->added = hurry;
    sharing->outbox->context = sharing;
    redis->forgotten = on_forgotten;
    redis->forgotten_context = sharing;
    sharing->turn = must(evtimer_new(redis->servers->setup.base, on_turn, sharing));
    servers_listen(redis->servers, name_of(redis, "changed").text, servers_slot_of(TAG), hurry,
                   sharing);
    take_turn_in(sharing, 0);
    return sharing;
}

void sharing_close(struct sharing *sharing)
{
    redis_store_close(sharing->redis);
    sharing->outbox->added = NULL;
    outbox_clear(&sharing->offers);
    event_free(sharing->turn);
    free(sharing);
}
