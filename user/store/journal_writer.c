#include "store/journal_writer.h"

#include "store/blocks.h"
#include "store/journal.h"

enum {
    /* Either takes the event loop well under a millisecond. */
    SLICE_ENTRIES = 16384,
    SLICE_BLOCKS = 128,
    /* Stands for the headers and the clocks, which are most of a round with few changes. */
    SLICE_OVERHEAD = 200,
    /* Rewriting at this many times the live size keeps both the file and the writes in bounds. */
    JOURNAL_GROWTH = 2,
    JOURNAL_SLACK = 1 << 20,
};

/* While a slice is being written, only the background thread touches this. */
struct round {
    bool rewrites;
    bool has_begun;
    uint32_t slots_left; /* counts down: a removal moves only an entry that is already copied */
    bool is_last_slice;
    struct records slice;
    size_t block_ends[SLICE_BLOCKS + 2], block_count;
    struct moment moment;
    size_t bytes;
    int code;
    struct error err;
};

struct journal_writer {
    struct journal journal;
    struct memory_store *memory;
    struct timeline *timeline;
    struct worker *worker;
    size_t journal_bytes;
    bool must_rewrite; /* the file lacks entries that are not flagged as unsaved */
    nanos saved_skew;
    bool is_saving, is_released;
    struct round round;
    struct waiter *waiters;
    size_t waiter_count;
    size_t round_waiters; /* the first so many came before the round began */
};

int journal_writer_open(const char *directory, struct memory_store *memory,
                        struct timeline *timeline, struct worker *worker,
                        struct journal_writer **out, struct error *err)
{
    AUTO_FREE struct journal_writer *writer = xcalloc(1, sizeof *writer);

    *writer = (struct journal_writer){.memory = memory, .timeline = timeline, .worker = worker};

    int code = journal_open(&writer->journal, directory, memory, timeline, err);
    if (code < 0) {
        database_close(&writer->journal.database);
        return code;
    }
    writer->journal_bytes = writer->journal.loaded_bytes;
    writer->must_rewrite = writer->journal.is_stale;
    writer->saved_skew = timeline->moment.skew;
    memory->entries.is_saved = true;
    *out = TAKE(writer);
    return 0;
}

static int try_slice(struct journal_writer *writer, struct error *err)
{
    struct round *round = &writer->round;

    if (!EXCHANGE(round->has_begun, true))
        TRY(journal_begin(&writer->journal, round->rewrites, round->moment, err));
    TRY(journal_add(&writer->journal, round->slice.bytes, round->block_ends, round->block_count,
                    err));
    return round->is_last_slice ? journal_commit(&writer->journal, round->moment, err) : 0;
}

static void write_slice(void *context)
{
    struct journal_writer *writer = context;

    writer->round.code = try_slice(writer, &writer->round.err);
    if (writer->round.code < 0)
        database_roll_back(&writer->journal.database);
}

static void on_written(void *context);

/* Ends the slice's last block if it has more than so many bytes. */
static void end_block_over(struct round *round, size_t bytes)
{
    size_t start = round->block_count ? round->block_ends[round->block_count - 1] : 0;

    if (round->slice.length - start > bytes) {
        round->block_ends[round->block_count++] = round->slice.length;
        records_cut(&round->slice);
    }
}

static bool has_room(const struct round *round)
{
    return round->block_count < SLICE_BLOCKS &&
           round->slice.length < SLICE_BLOCKS * BLOCK_CONTENT_BYTES;
}

static void copy_entry(struct round *round, struct entries *entries, struct entry *entry)
{
    /* A block that runs over a page could not be found in a damaged file, so it takes no others. */
    if (usage_heap_bytes(&entry->usage, entries_allowance(entries, entry)) > BLOCK_CONTENT_BYTES)
        end_block_over(round, 0);
    (round->rewrites ? records_add : records_add_change)(&round->slice, entries, entry);
    entries_mark_saved(entries, entry);
    end_block_over(round, BLOCK_CONTENT_BYTES);
}

/* Evictions come first, since their ids may have entries again. */
static void copy_slice(struct journal_writer *writer)
{
    struct entries *entries = &writer->memory->entries;
    struct round *round = &writer->round;

    records_restart(&round->slice);
    round->block_count = 0;
    while (entries->evicted_count > 0 && has_room(round)) {
        records_add_eviction(&round->slice, entries->evicted[--entries->evicted_count]);
        end_block_over(round, BLOCK_CONTENT_BYTES);
    }
    if (round->slots_left > entries->map.count)
        round->slots_left = entries->map.count;
    for (int i = 0; i < SLICE_ENTRIES && round->slots_left > 0 && has_room(round); i++) {
        struct entry *entry = round->rewrites ? map_at(&entries->map, --round->slots_left)
                                              : entries_next_unsaved(entries, &round->slots_left);

        if (entry)
            copy_entry(round, entries, entry);
    }
    end_block_over(round, 0);
    round->is_last_slice = round->slots_left == 0;
    round->bytes += round->slice.length + SLICE_OVERHEAD;
    round->moment = writer->timeline->moment;
    worker_submit(writer->worker, write_slice, on_written, writer);
}

/* Those who came during the round need another. */
static void tell_waiters(struct journal_writer *writer)
{
    AUTO_FREE struct waiter *waiters = TAKE(writer->waiters);
    size_t count = EXCHANGE(writer->waiter_count, 0), served = writer->round_waiters;

    for (size_t i = 0; i < served; i++)
        waiters[i].done(waiters[i].context, writer->round.code, &writer->round.err);
    for (size_t i = served; i < count; i++)
        journal_writer_flush(writer, waiters[i].done, waiters[i].context);
}

static void on_written(void *context)
{
    struct journal_writer *writer = context;
    struct round *round = &writer->round;

    if (round->code == 0 && !round->is_last_slice) {
        copy_slice(writer);
        return;
    }
    writer->is_saving = false;
    writer->must_rewrite = round->code < 0;
    writer->saved_skew = round->moment.skew;
    writer->journal_bytes = round->bytes + (round->rewrites ? 0 : writer->journal_bytes);
    database_note_write(&writer->journal.database, round->code, &round->err);
    if (round->code == -ESTALE)
        journal_writer_save(writer);
    else
        tell_waiters(writer);
}

bool journal_writer_is_current(const struct journal_writer *writer)
{
    const struct entries *entries = &writer->memory->entries;

    return !writer->is_saving && !writer->must_rewrite && entries->unsaved == 0 &&
           entries->evicted_count == 0 && !entries->has_unlisted_evictions &&
           writer->saved_skew == writer->timeline->moment.skew;
}

void journal_writer_save(struct journal_writer *writer)
{
    struct entries *entries = &writer->memory->entries;

    if (writer->is_saving || writer->is_released || journal_writer_is_current(writer))
        return;
    writer->is_saving = true;
    writer->round_waiters = writer->waiter_count;
    writer->round = (struct round){
        .rewrites = writer->must_rewrite || entries->has_unlisted_evictions ||
                    writer->journal_bytes > JOURNAL_GROWTH * entries_bytes(entries) + JOURNAL_SLACK,
        .slots_left = entries->map.count,
        .slice = writer->round.slice};
    if (writer->round.rewrites)
        entries_drop_evicted(entries);
    copy_slice(writer);
}

void journal_writer_flush(struct journal_writer *writer, save_done *done, void *context)
{
    if (journal_writer_is_current(writer)) {
        done(context, 0, &(struct error){""});
        return;
    }
    *APPEND(writer->waiters, writer->waiter_count) = (struct waiter){done, context};
    journal_writer_save(writer);
}

void journal_writer_rewrite(struct journal_writer *writer)
{
    writer->must_rewrite = true;
}

void journal_writer_report(const struct journal_writer *writer, json_t *problems)
{
    database_report(&writer->journal.database, problems);
}

void journal_writer_release(struct journal_writer *writer)
{
    writer->is_released = true;
    worker_submit(writer->worker, database_release, NULL, &writer->journal.database);
}

void journal_writer_reclaim(struct journal_writer *writer)
{
    writer->is_released = false;
    database_reclaim(&writer->journal.database);
}

void journal_writer_add_unsaved(const struct journal_writer *writer, struct records *records)
{
    const struct entries *entries = &writer->memory->entries;

    for (size_t i = 0; i < entries->evicted_count; i++)
        records_add_eviction(records, entries->evicted[i]);
    for (uint32_t slot = entries->map.count; slot > 0;) {
        const struct entry *entry = writer->must_rewrite ? map_at(&entries->map, --slot)
                                                         : entries_next_unsaved(entries, &slot);

        if (entry)
            records_add(records, entries, entry);
    }
}

void journal_writer_close(struct journal_writer *writer)
{
    worker_drain(writer->worker);
    journal_writer_save(writer);
    worker_drain(writer->worker);
    writer->memory->entries.is_saved = false;
    database_close(&writer->journal.database);
    free(writer->round.slice.bytes);
    free(writer);
}
