#include "engine/persistence.h"

#include <inttypes.h>

#include "base/file.h"
#include "base/log.h"
#include "engine/engine.h"
#include "engine/internal.h"
#include "engine/replica_changes.h"
#include "store/journal_writer.h"

struct persistence {
    struct engine *engine;
    struct worker *worker; /* its own: a slow reload must not hold saving up */
    struct journal_writer *writer;
    struct ledger *ledger;
    char **unshared; /* the names of such rows, while the ledger is read */
    size_t unshared_count;
    struct ban_listener ban_listener;
    enum { FILES_HELD, FILES_SAVING, FILES_RELEASED } files;
};

/* A ban's name is "PREFIX OWNER". Its value is "TRIAL_ENDS UNTIL_IF_CONFIRMED MADE_AT". */
static void save_ban(void *context, const struct ban *ban, nanos left)
{
    struct persistence *persistence = context;

    /* The ledger drops by itself what has expired. */
    if (ban->term.until <= persistence->engine->timeline.moment.now)
        return;

    AUTO_FREE char *name = xasprintf("%s %s", prefix_words(ban->prefix).text, ban->owner);
    struct words value = words_printf("%" PRId64 " %" PRId64 " %" PRId64, ban->term.trial_ends,
                                      ban->term.until_if_confirmed, ban->term.made_at);

    ledger_put(persistence->ledger,
               &(struct ledger_row){"ban", name, left ? value.text : NULL, ban->term.until});
}

static bool load_ban(struct engine *engine, const struct ledger_row *row)
{
    nanos now = engine->timeline.moment.now;
    struct text owner = text_of(row->name);
    struct ban_term term = {.until = row->until};
    struct prefix prefix;
    struct error err;
    char *rest;

    if (prefix_parse(text_cut(&owner, ' '), &prefix, &err) < 0 || !owner.data)
        return false;
    term.trial_ends = strtoll(row->value, &rest, 10);
    term.until_if_confirmed = strtoll(rest, &rest, 10);
    term.made_at = strtoll(rest, NULL, 10);
    if (term.until > now)
        bans_set(&engine->bans, prefix, owner.data, term, now, &err);
    return true;
}

static bool load_row(void *context, const struct ledger_row *row)
{
    struct persistence *persistence = context;
    struct engine *engine = persistence->engine;

    if (strcmp(row->kind, UNSHARED_ROW) == 0) {
        *APPEND(persistence->unshared, persistence->unshared_count) = xstrdup(row->name);
        return true;
    }
    if (strcmp(row->kind, REPLICA_ROW) == 0)
        return replica_load(&engine->replica, row);
    if (strcmp(row->kind, KEY_SPACE_ROW) == 0)
        return key_spaces_load(&engine->key_spaces, row);
    if (strcmp(row->kind, "ban") == 0)
        return load_ban(engine, row);
    return strcmp(row->kind, "tier") == 0 &&
           tier_changes_set(&engine->customers.tiers, row->name, row->value,
                            &engine->policy->requests.tiers);
}

static void save_tier(void *ledger, const char *customer, const char *tier)
{
    ledger_put(ledger, &(struct ledger_row){"tier", customer, tier, NEVER});
}

/* Whatever has become of the ledger's file has most likely become of the usage's too. */
static void put_all(void *context)
{
    struct persistence *persistence = context;
    struct engine *engine = persistence->engine;
    const struct tier_changes *changes = &engine->customers.tiers;

    bans_replay(&engine->bans, &(struct ban_listener){.changed = save_ban, .context = persistence},
                engine_now(engine));
    MAP_FOREACH (const struct tier_change *, change, &changes->changes.map)
        save_tier(persistence->ledger, change->customer, changes->tiers[change->tier].name);
    replica_save_all(&engine->replica);
    key_spaces_save_all(&engine->key_spaces, persistence->ledger);
    journal_writer_rewrite(persistence->writer);
}

static void migrate_unshared(struct persistence *persistence)
{
    while (persistence->unshared_count > 0) {
        AUTO_FREE char *name = persistence->unshared[--persistence->unshared_count];

        replica_record_unshared(&persistence->engine->replica, persistence->engine, name);
        ledger_put(persistence->ledger, &(struct ledger_row){UNSHARED_ROW, name, NULL, NEVER});
    }
}

DEFINE_CLEANUP(struct persistence *, persistence_close)

int persistence_open(struct engine *engine, const char *directory, struct event_base *base,
                     struct persistence **out, struct error *err)
{
    CLEANUP(persistence_close_cleanup)
    struct persistence *persistence = xcalloc(1, sizeof *persistence);

    persistence->engine = engine;
    engine_now(engine);
    TRY(directory_make(directory, 0700, err));
    TRY(worker_new(base, &persistence->worker, err));
    TRY(journal_writer_open(directory, &engine->memory, &engine->timeline, persistence->worker,
                            &persistence->writer, err));
    TRY(ledger_open(directory, &engine->timeline, persistence->worker,
                    (struct ledger_owner){load_row, put_all, persistence}, &persistence->ledger,
                    err));
    bans_sort(&engine->bans);
    engine->replica.ledger = engine->customers.tiers.context = persistence->ledger;
    engine->customers.tiers.changed = save_tier;
    persistence->ban_listener = (struct ban_listener){.changed = save_ban, .context = persistence};
    bans_listen(&engine->bans, &persistence->ban_listener);
    replica_load_customers(engine);
    migrate_unshared(persistence);
    *out = TAKE(persistence);
    return 0;
}

void persistence_close(struct persistence *persistence)
{
    struct engine *engine = persistence->engine;

    if (TAKE(engine->replica.ledger))
        bans_unlisten(&engine->bans, &persistence->ban_listener);
    engine->customers.tiers.changed = NULL;
    if (persistence->ledger)
        ledger_close(persistence->ledger);
    if (persistence->writer)
        journal_writer_close(persistence->writer);
    if (persistence->worker)
        worker_free(persistence->worker);
    while (persistence->unshared_count > 0)
        free(persistence->unshared[--persistence->unshared_count]);
    free(persistence->unshared);
    free(persistence);
}

void persistence_save(struct persistence *persistence)
{
    if (persistence->files != FILES_HELD)
        return;
    ledger_flush(persistence->ledger, NULL, NULL);
    journal_writer_save(persistence->writer);
}

void persistence_note_store(struct persistence *persistence)
{
    struct engine *engine = persistence->engine;

    key_spaces_follow(&engine->key_spaces, engine->store, persistence->ledger, engine_now(engine));
    ledger_flush(persistence->ledger, NULL, NULL);
}

void persistence_confirm(struct persistence *persistence, save_done *done, void *context)
{
    ledger_flush(persistence->ledger, done, context);
}

struct confirmation {
    struct journal_writer *writer;
    struct waiter waiter;
};

static void on_ledger_saved(void *context, int code, const struct error *err)
{
    AUTO_FREE struct confirmation *confirmation = context;

    if (code < 0)
        confirmation->waiter.done(confirmation->waiter.context, code, err);
    else
        journal_writer_flush(confirmation->writer, confirmation->waiter.done,
                             confirmation->waiter.context);
}

void persistence_confirm_usage(struct persistence *persistence, save_done *done, void *context)
{
    struct confirmation *confirmation = xcalloc(1, sizeof *confirmation);

    *confirmation = (struct confirmation){persistence->writer, {done, context}};
    persistence_confirm(persistence, on_ledger_saved, confirmation);
}

bool persistence_release(struct persistence *persistence)
{
    if (persistence->files == FILES_HELD) {
        persistence_save(persistence);
        persistence->files = FILES_SAVING;
    }
    if (persistence->files == FILES_SAVING && worker_is_idle(persistence->worker)) {
        ledger_release(persistence->ledger);
        journal_writer_release(persistence->writer);
        persistence->files = FILES_RELEASED;
    }
    return worker_is_idle(persistence->worker);
}

void persistence_reclaim(struct persistence *persistence)
{
    ledger_reclaim(persistence->ledger);
    journal_writer_reclaim(persistence->writer);
    persistence->files = FILES_HELD;
}

/* The new daemon hears of the fleet's changes from Redis, and tells it of the bans among these. */
static void export_row(void *context, const struct ledger_row *row)
{
    struct ipc_message *message = context;

    if (strcmp(row->kind, REPLICA_ROW) == 0 || strcmp(row->kind, KEY_SPACE_ROW) == 0)
        return;
    json_array_append_new(
        json_object_get(message->fields, "rows"),
        json_pack("{ss so so* sI}", "kind", row->kind, "name",
                  message_add_bytes(message, text_of(row->name)), "value",
                  row->value ? message_add_bytes(message, text_of(row->value)) : NULL, "until",
                  (json_int_t)row->until));
}

void persistence_export(const struct persistence *persistence, struct ipc_message *message)
{
    struct records records = {0};

    journal_writer_add_unsaved(persistence->writer, &records);
    json_object_set_new(message->fields, "usage",
                        message_add_bytes(message, (struct text){records.bytes, records.length}));
    free(records.bytes);
    json_object_set_new(message->fields, "rows", json_array());
    ledger_visit_queued(persistence->ledger, export_row, message);
}

static void import_row(struct persistence *persistence, const struct ledger_row *row)
{
    struct engine *engine = persistence->engine;
    struct text owner = text_of(row->name);
    struct prefix prefix;
    struct error ignored;

    if (row->value)
        load_row(persistence, row);
    else if (strcmp(row->kind, "ban") == 0 &&
             prefix_parse(text_cut(&owner, ' '), &prefix, &ignored) == 0)
        bans_lift(&engine->bans, prefix, owner.data, engine->timeline.moment.now);
    ledger_put(persistence->ledger, row);
}

void persistence_import(struct persistence *persistence, const struct ipc_message *message)
{
    struct engine *engine = persistence->engine;
    struct text usage = message_bytes_at(message, message->fields, "usage");
    const json_t *item;
    struct error err;
    size_t i;

    engine_now(engine);
    if (records_load(usage, &engine->memory.entries, engine->timeline.moment, &err) < 0)
        log_error("some of the old daemon's latest usage is lost: %s", err.text);
    /* What has been loaded counts as being in the file, which only its changes would then reach. */
    if (usage.length)
        journal_writer_rewrite(persistence->writer);
    json_array_foreach (json_object_get(message->fields, "rows"), i, item)
        import_row(persistence,
                   &(struct ledger_row){json_text_at(item, "kind"),
                                        message_bytes_at(message, item, "name").data ?: "",
                                        message_bytes_at(message, item, "value").data,
                                        (nanos)json_count_at(item, "until")});
}

void persistence_status(const struct persistence *persistence, json_t *store)
{
    json_t *problems = json_array();

    journal_writer_report(persistence->writer, problems);
    ledger_report(persistence->ledger, problems);
    json_object_set_new(store, "problems", problems);
    json_set_flag(store, "saved", journal_writer_is_current(persistence->writer));
}
