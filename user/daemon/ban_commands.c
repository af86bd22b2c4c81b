/* The commands that make, lift, confirm and list bans. */
#include <math.h>

#include "base/log.h"
#include "daemon/engine_commands.h"
#include "daemon/guard.h"

static json_t *left_json(const struct ban *ban, nanos now)
{
    nanos left = ban_left(ban, now);

    return left == NEVER ? json_null() : json_real(seconds_of(left));
}

json_t *ban_json(struct engine *engine, const struct ban *longest)
{
    nanos now = engine_timeline(engine)->moment.now;

    if (!longest || ban_left(longest, now) == 0)
        return NULL;

    json_t *owners = json_array();
    for (const struct ban *ban = longest; ban && ban_left(ban, now); ban = ban->next)
        json_array_append_new(
            owners, json_pack("{ssso}", "owner", ban->owner, "expires_in", left_json(ban, now)));
    return json_pack("{sssossso}", "prefix", prefix_words(longest->prefix).text, "expires_in",
                     left_json(longest, now), "reason", longest->owner, "owners", owners);
}

/* `*owner` is left alone if the call names none. */
static int read_owner(const struct call *call, const char **owner, struct error *err)
{
    const char *named = json_string_at(call->request, "owner");

    if (named && name_check(named, err) < 0)
        return fail_within(err, -EINVAL, "owner");
    *owner = named ?: *owner;
    return 0;
}

/* Returns how many. */
static int read_prefixes(const struct call *call, struct prefix **prefixes, struct error *err)
{
    const json_t *written = json_object_get(call->request, "prefixes"), *item;
    size_t i;

    *prefixes = xcalloc(json_array_size(written), sizeof **prefixes);
    json_array_foreach (written, i, item)
        TRY(prefix_parse(text_of(json_string_value(item) ?: ""), &(*prefixes)[i], err));
    return (int)json_array_size(written);
}

static nanos trial_of(const struct call *call)
{
    double seconds = fmin(json_number_at(call->request, "revert_after"), seconds_of(MAX_DURATION));

    return seconds > 0 ? llround(ceil(seconds * 1000)) * MILLISECOND : 0;
}

int command_ban(struct daemon *daemon, struct call *call, struct error *err)
{
    struct engine *engine = daemon->engine;
    AUTO_FREE struct prefix *prefixes = NULL;
    int count = read_prefixes(call, &prefixes, err);
    nanos now = engine_now(engine), duration, trial = trial_of(call);
    CLEANUP(guard_clear) struct guard guard = guard_of(json_text_at(call->request, "ssh"));
    AUTO_JSON *made = json_array();
    const char *owner = MANUAL_BAN;

    TRY(count);
    TRY(read_owner(call, &owner, err));
    if (ban_duration_parse(json_text_at(call->request, "for"), &duration, err) < 0)
        return fail_within(err, -EINVAL, "for");
    guard_note_bans(&guard, engine);
    for (int i = 0; i < count; i++) {
        TRY(bans_permit(engine_policy(engine), prefixes[i], err));
        if (!trial)
            TRY(guard_check_ban(&guard, engine_policy(engine), prefixes[i], err));
    }
    for (int i = 0; i < count; i++) {
        TRY(trial ? bans_try(engine_bans(engine), prefixes[i], duration, owner, trial, now, err)
                  : bans_add(engine_bans(engine), prefixes[i], duration, owner, now, err));
        json_array_append_new(
            made, ban_json(engine, bans_at(engine_bans(engine), prefixes[i], NULL, now)));
    }
    json_object_set(call->result, "bans", made);
    if (trial)
        json_set_seconds(call->result, "reverts_in", trial);
    answer_when_saved(daemon, call);
    return 0;
}

int command_confirm(struct daemon *daemon, struct call *call, struct error *err)
{
    AUTO_JSON *confirmed = json_array();

    bans_confirm(engine_bans(daemon->engine), engine_now(daemon->engine), confirmed);
    if (json_array_size(confirmed) > 0) {
        json_object_set(call->result, "bans", confirmed);
        answer_when_saved(daemon, call);
    }
    return 0;
}

/* A limit bans an IPv6 client's whole /64, and the operator knows only its address. */
static int find_ban(const struct bans *bans, struct prefix *prefix, const char *owner, nanos now,
                    struct error *err)
{
    if (bans_at(bans, *prefix, owner, now))
        return 0;
    if (prefix->length == 128 && bans_at(bans, client_prefix(prefix->address), owner, now)) {
        *prefix = client_prefix(prefix->address);
        return 0;
    }
    if (owner)
        return fail(err, -ENOENT, "%s is not banned by %s", prefix_words(*prefix).text, owner);

    const struct ban *wider = bans_find(bans, *prefix, now);
    if (wider)
        return fail(err, -ENOENT, "%s has no ban of its own; it is refused by the ban on %s",
                    prefix_words(*prefix).text, prefix_words(wider->prefix).text);
    return fail(err, -ENOENT, "%s is not banned", prefix_words(*prefix).text);
}

int command_unban(struct daemon *daemon, struct call *call, struct error *err)
{
    struct engine *engine = daemon->engine;
    AUTO_FREE struct prefix *prefixes = NULL;
    int count = read_prefixes(call, &prefixes, err);
    nanos now = engine_now(engine);
    AUTO_JSON *lifted = json_array();
    const char *owner = NULL;

    TRY(count);
    TRY(read_owner(call, &owner, err));
    for (int i = 0; i < count; i++)
        TRY(find_ban(engine_bans(engine), &prefixes[i], owner, now, err));
    for (int i = 0; i < count; i++)
        bans_lift(engine_bans(engine), prefixes[i], owner, now);
    for (int i = 0; i < count; i++) {
        const struct ban *wider = bans_find(engine_bans(engine), prefixes[i], now);

        json_array_append_new(lifted, json_pack("{ssso*}", "prefix", prefix_words(prefixes[i]).text,
                                                "still_under", ban_json(engine, wider)));
    }
    if (count > 0)
        log_info("lifted the ban on %s%s", prefix_words(prefixes[0]).text,
                 count > 1 ? words_printf(" and %d more", count - 1).text : "");
    json_object_set(call->result, "lifted", lifted);
    answer_when_saved(daemon, call);
    return 0;
}

int command_ban_get(struct daemon *daemon, struct call *call, struct error *err)
{
    nanos now = engine_now(daemon->engine);
    struct prefix prefix;

    TRY(prefix_parse(text_of(json_text_at(call->request, "address")), &prefix, err));

    json_t *ban = ban_json(daemon->engine, bans_find(engine_bans(daemon->engine), prefix, now));
    if (!ban)
        return fail(err, -ENOENT, "%s is not banned", prefix_words(prefix).text);
    json_object_set_new(call->result, "bans", json_pack("[o]", ban));
    return 0;
}

/* NULL if it is suspended. */
static json_t *banned_prefix_json(struct engine *engine, const void *item)
{
    const struct banned_prefix *entry = item;

    return entry->item.tag == BAN_ENFORCED ? ban_json(engine, entry->longest) : NULL;
}

int command_bans(struct daemon *daemon, struct call *call, struct error *err)
{
    engine_now(daemon->engine);
    answer_with_page(call, "bans", &engine_bans(daemon->engine)->map, banned_prefix_json,
                     daemon->engine, PAGE_ITEMS);
    return 0;
}
