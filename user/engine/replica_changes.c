#include "engine/replica_changes.h"

#include <sys/param.h>

#include "base/log.h"
#include "engine/engine.h"
#include "engine/internal.h"

/* The shortest that a tombstone is kept: long enough for every daemon that is up to read it. */
#define LEAST_KEPT MINUTE
/* Of what is known only to be older than any other change. */
#define OLDEST_STAMP 1

static char *ban_name(struct prefix prefix, const char *owner)
{
    bool is_short = strcmp(owner, MANUAL_BAN) == 0;

    return xasprintf("ban %s%s%s", prefix_words(prefix).text, is_short ? "" : " ",
                     is_short ? "" : owner);
}

/* 0.1.0 also spelt some prefixes differently, such as those behind NAT64. */
char *replica_change_name(const char *name, const char *value)
{
    const char *subject = string_after(name, "ban ");
    struct prefix prefix;
    struct error ignored;

    if (!subject || strchr(subject, ' ') || prefix_parse(text_of(subject), &prefix, &ignored) < 0)
        return xstrdup(name);
    return ban_name(prefix, *value ? value : MANUAL_BAN);
}

static void record_tier(struct replica *replica, const char *customer, const char *tier, nanos now)
{
    AUTO_FREE char *name = xasprintf("tier %s", customer);

    if (!replica->is_applying)
        replica_record(replica, (struct change){.name = name,
                                                .value = tier ?: "",
                                                .until = tier ? NEVER : 0,
                                                .kept_until = NEVER,
                                                .made_at = now});
}

/* Bans can be many, so a daemon that is in no fleet records only what a fleet has heard of. */
static void record_ban(struct replica *replica, struct prefix prefix, const char *owner,
                       struct change change)
{
    if (replica->is_applying || (!replica->queued && replica->changes.count == 0))
        return;

    AUTO_FREE char *name = ban_name(prefix, owner), *name_of_all = ban_name(prefix, MANUAL_BAN);
    const struct change *all = replica_find(replica, name_of_all);
    change.name = name;
    change.stamp = all ? all->stamp : 0;
    if (replica->queued || replica_find(replica, name))
        replica_record(replica, change);
}

static void on_ban(void *context, const struct ban *ban, nanos left)
{
    struct engine *engine = context;
    nanos now = engine->timeline.moment.now, until = ban->term.until;

    if (until <= now)
        return;
    /* What the policy of a lone daemon lifts stays in force in any fleet that it returns to. */
    if (left || engine->replica.queued ||
        bans_permit(engine->policy, ban->prefix, &(struct error){0}) == 0)
        record_ban(&engine->replica, ban->prefix, ban->owner,
                   (struct change){.value = ban->owner,
                                   .until = left ? until : 0,
                                   .kept_until = left ? until : MAX(until, now + LEAST_KEPT),
                                   .made_at = now});
}

static void on_all_lifted(void *context, struct prefix prefix, nanos ended_by)
{
    struct engine *engine = context;
    nanos now = engine->timeline.moment.now;

    record_ban(&engine->replica, prefix, MANUAL_BAN,
               (struct change){
                   .value = "", .kept_until = MAX(ended_by, now + LEAST_KEPT), .made_at = now});
}

void replica_follow_bans(struct engine *engine)
{
    engine->replica_listener =
        (struct ban_listener){.changed = on_ban, .all_lifted = on_all_lifted, .context = engine};
    bans_listen(&engine->bans, &engine->replica_listener);
}

struct replica *engine_replica(struct engine *engine)
{
    return &engine->replica;
}

bool replica_set_tier(struct engine *engine, const char *customer, const char *tier)
{
    if (!tier_changes_set(&engine->customers.tiers, customer, tier,
                          &engine->policy->requests.tiers))
        return false;
    record_tier(&engine->replica, customer, tier, engine_now(engine));
    return true;
}

void replica_set_customer(struct engine *engine, struct change change)
{
    struct error unused;

    change.made_at = engine_now(engine);
    customer_records_apply(&engine->customers.records, &change, change.made_at, &unused);
    replica_record(&engine->replica, change);
}

void replica_load_customers(struct engine *engine)
{
    struct error err;

    MAP_FOREACH (const struct change *, change, &engine->replica.changes)
        if (is_customer_change(change) &&
            customer_records_apply(&engine->customers.records, change, engine->timeline.moment.now,
                                   &err) < 0)
            log_warning("cannot follow the saved \"%.200s\": %s", change->name, err.text);
}

void replica_record_unshared(struct replica *replica, const struct engine *engine, const char *name)
{
    struct text subject = text_of(name), kind = text_cut(&subject, ' ');
    nanos now = engine->timeline.moment.now;
    struct prefix prefix;
    struct error ignored;

    if (subject.data && text_equal(kind, TEXT("tier"))) {
        record_tier(replica, subject.data,
                    tier_changes_tier(&engine->customers.tiers, subject.data), now);
    } else if (subject.data && prefix_parse(subject, &prefix, &ignored) == 0) {
        const struct ban *ban = bans_at(&engine->bans, prefix, NULL, now);
        AUTO_FREE char *own = ban_name(prefix, ban ? ban->owner : MANUAL_BAN);

        if (ban || text_equal(kind, TEXT("unban")))
            replica_record(replica, (struct change){.name = own,
                                                    .value = ban ? ban->owner : "",
                                                    .until = ban ? ban->term.until : 0,
                                                    .kept_until = ban ? 0 : now + LEAST_KEPT,
                                                    .made_at = now});
    }
}

static void adopt(struct replica *replica, const char *name, const char *value, nanos until,
                  nanos made_at)
{
    struct change change = {
        .name = name, .value = value, .until = until, .stamp = OLDEST_STAMP, .made_at = made_at};

    if (!replica_find(replica, name) && made_at)
        replica_record(replica, change);
    else if (!replica_find(replica, name))
        replica_put(replica, &change);
}

static void adopt_ban(void *replica, const struct ban *ban, nanos left)
{
    AUTO_FREE char *name = ban_name(ban->prefix, ban->owner);

    adopt(replica, name, ban->owner, ban->term.until, ban->term.made_at);
}

void replica_adopt(struct replica *replica, const struct engine *engine, nanos now)
{
    const struct tier_changes *tiers = &engine->customers.tiers;

    bans_replay(&engine->bans, &(struct ban_listener){.changed = adopt_ban, .context = replica},
                now);
    MAP_FOREACH (const struct tier_change *, change, &tiers->changes.map) {
        AUTO_FREE char *name = xasprintf("tier %s", change->customer);

        adopt(replica, name, tiers->tiers[change->tier].name, NEVER, 0);
    }
}

static int apply_tier(struct engine *engine, const char *customer, const char *tier,
                      struct error *err)
{
    if (strcmp(tier_changes_tier(&engine->customers.tiers, customer) ?: "", tier) == 0)
        return 0;
    if (*tier && !is_tier_name(text_of(tier)))
        return fail(err, -EINVAL, "its value is no tier's name");
    return replica_set_tier(engine, customer, *tier ? tier : NULL)
               ? 0
               : fail(err, -EINVAL, "it names no customer");
}

/*
 * Undoes an owner's ban that is older than the lifting of all on its prefix, of which the daemon
 * that lifted them may not have known. Returns whether it has.
 */
static bool undo_if_older(struct replica *replica, struct prefix prefix, const char *owner,
                          nanos redis_lead)
{
    AUTO_FREE char *name = ban_name(prefix, owner), *name_of_all = ban_name(prefix, MANUAL_BAN);
    struct change *all = replica_find(replica, name_of_all), *own = replica_find(replica, name);

    if (!all || *all->value || !own || own == all ||
        change_stamp(own, redis_lead) >= change_stamp(all, redis_lead))
        return false;

    struct change tombstone = {
        .name = name, .value = owner, .stamp = change_stamp(all, redis_lead)};
    replica_queue(replica, replica_put(replica, &tombstone));
    return true;
}

static void apply_unban(struct replica *replica, struct bans *bans, struct prefix prefix,
                        nanos redis_lead, nanos now)
{
    bans_lift(bans, prefix, MANUAL_BAN, now);
    for (const struct ban *ban = bans_at(bans, prefix, NULL, now); ban && ban->term.until > now;) {
        struct words owner = words_printf("%s", ban->owner);

        ban = ban->next;
        if (undo_if_older(replica, prefix, owner.text, redis_lead)) {
            bans_lift(bans, prefix, owner.text, now);
            ban = bans_at(bans, prefix, NULL, now);
        }
    }
}

/* A ban that this machine's policy protects is taken too, and stays suspended. */
static int apply_ban(struct replica *replica, struct engine *engine, struct text subject,
                     const struct change *change, nanos redis_lead, struct error *err)
{
    nanos now = engine->timeline.moment.now;
    struct ban_term term = {.until = change->until};
    struct words owner = words_printf("%s", change->value);
    struct prefix prefix;

    TRY(prefix_parse(text_cut(&subject, ' '), &prefix, err));
    if (!subject.data && !*change->value) {
        apply_unban(replica, &engine->bans, prefix, redis_lead, now);
        return 0;
    }
    TRY(name_check(change->value, err));

    const struct ban *ban = bans_at(&engine->bans, prefix, owner.text, now);
    if (term.until <= now || undo_if_older(replica, prefix, owner.text, redis_lead))
        bans_lift(&engine->bans, prefix, owner.text, now);
    else if (!ban || ban->term.until != term.until)
        TRY(bans_set(&engine->bans, prefix, owner.text, term, now, err));
    return 0;
}

int replica_apply(struct replica *replica, struct engine *engine, const struct change *change,
                  nanos redis_lead, struct error *err)
{
    struct text subject = text_of(change->name), kind = text_cut(&subject, ' ');

    if (subject.data && text_equal(kind, TEXT("tier")))
        return apply_tier(engine, subject.data, change->value, err);
    if (subject.data && text_equal(kind, TEXT("ban")))
        return apply_ban(replica, engine, subject, change, redis_lead, err);
    if (is_customer_change(change))
        return customer_records_apply(&engine->customers.records, change,
                                      engine->timeline.moment.now, err);
    return fail(err, -EINVAL, "this version knows no change of its kind");
}
