#include "store/journal.h"

#include "base/hash.h"
#include "store/blocks.h"
#include "store/records.h"

/* Under a second's work. More damage than this is not of single bytes. */
enum { MOST_REPAIRS = 32 };

static const char schema[] =
    "CREATE TABLE clock (id INTEGER PRIMARY KEY, seed BLOB, now INTEGER, skew INTEGER,"
    "                    checksum INTEGER);"
    "CREATE TABLE journal (sequence INTEGER PRIMARY KEY, checksum INTEGER, records BLOB)";
static const struct database_format format = {"usage.db", schema, 2};

struct __attribute__((packed)) clock_record {
    char kind; /* 'C' */
    unsigned char seed[STORE_SEED_BYTES];
    struct moment moment;
    uint64_t first; /* the blocks before this one have been dropped */
};

struct loader {
    struct journal *journal;
    struct memory_store *memory;
    struct timeline *timeline;
    bool has_clock;
    unsigned repairs_left;
    const char *damage; /* that reading has gone past */
};

static struct text column_bytes(sqlite3_stmt *row, int column)
{
    const char *data = sqlite3_column_blob(row, column);

    return (struct text){data, (size_t)sqlite3_column_bytes(row, column)};
}

/* SQLite checks its own structure, but not what a row holds, nor that none is missing. */
static int64_t clock_checksum(const struct clock_record *clock, uint64_t last, int version)
{
    uint64_t sum = hash_stable((struct text){(const char *)clock->seed, STORE_SEED_BYTES});

    sum = hash_join(hash_join(sum, (uint64_t)clock->moment.now), (uint64_t)clock->moment.skew);
    return (int64_t)(version == 1 ? sum : hash_join(hash_join(sum, clock->first), last));
}

static void use_clock(struct loader *loader, const struct clock_record *clock)
{
    memcpy(loader->memory->store.seed, clock->seed, STORE_SEED_BYTES);
    timeline_resume(loader->timeline, clock->moment);
    loader->journal->first = clock->first;
    loader->has_clock = true;
}

static int load_clock(struct loader *loader, uint64_t *last, struct error *err)
{
    struct database *database = &loader->journal->database;
    AUTO_STATEMENT sqlite3_stmt *row = NULL;

    TRY(database_query(database,
                       "SELECT seed, now, skew, checksum, (SELECT min(sequence) FROM journal),"
                       " (SELECT max(sequence) FROM journal) FROM clock",
                       &row, err));

    struct text seed = column_bytes(row, 0);
    struct clock_record clock = {
        .moment = {sqlite3_column_int64(row, 1), sqlite3_column_int64(row, 2)},
        .first = database->version == 1 ? 1 : (uint64_t)sqlite3_column_int64(row, 4)};
    *last = (uint64_t)sqlite3_column_int64(row, 5);
    if (seed.length == STORE_SEED_BYTES)
        memcpy(clock.seed, seed.data, seed.length);
    if (clock_checksum(&clock, *last, database->version) != sqlite3_column_int64(row, 3))
        return fail(err, -EBADMSG, "its clock has the wrong checksum");
    use_clock(loader, &clock);
    loader->journal->last = clock.first - 1;
    return 0;
}

static const struct clock_record *clock_in(struct block block)
{
    bool is_clock =
        block.content.length == sizeof(struct clock_record) && block.content.data[0] == 'C';

    return is_clock ? (const void *)block.content.data : NULL;
}

static void load_records(struct loader *loader, struct text records)
{
    struct error ignored;

    if (records_load(records, &loader->memory->entries, loader->timeline->moment, &ignored) < 0)
        loader->damage = "a record makes no sense";
    loader->journal->loaded_bytes += records.length;
}

static void load_block(struct loader *loader, struct block block)
{
    if (!clock_in(block))
        load_records(loader, block.content);
    loader->journal->last = block.sequence;
}

static void load_version_1_row(struct loader *loader, sqlite3_stmt *row)
{
    struct text records = column_bytes(row, 1);

    if ((int64_t)hash_stable(records) == sqlite3_column_int64(row, 0))
        load_records(loader, records);
    else
        loader->damage = "a part of it has the wrong checksum";
}

static int load_row(struct loader *loader, struct text bytes, struct error *err)
{
    AUTO_FREE char *copy = NULL;
    struct block block;

    if (!block_read(bytes, &block)) {
        loader->damage = "a part of it has the wrong checksum";
        copy = bytes.data ? xmemdup(bytes.data, bytes.length) : NULL;
        if (!copy || !block_repair(copy, bytes.length, &loader->repairs_left, &block))
            return fail(err, -EBADMSG, "%s", loader->damage);
    }
    if (block.sequence != loader->journal->last + 1)
        return fail(err, -EBADMSG, "a part of it is missing");
    load_block(loader, block);
    return 0;
}

static int load(void *context, struct error *err)
{
    struct loader *loader = context;
    struct database *database = &loader->journal->database;
    AUTO_STATEMENT sqlite3_stmt *row = NULL;
    uint64_t last;
    int found;

    TRY(load_clock(loader, &last, err));
    TRY(database_prepare(database, "SELECT checksum, records FROM journal ORDER BY sequence", &row,
                         err));
    while ((found = database_step(database, row, err)) > 0)
        if (database->version == 1)
            load_version_1_row(loader, row);
        else
            TRY(load_row(loader, column_bytes(row, 1), err));
    TRY(found);
    if (database->version > 1 && loader->journal->last != last)
        return fail(err, -EBADMSG, "a part of it is missing");
    return loader->damage ? fail(err, -EBADMSG, "%s", loader->damage)
                          : database_check_structure(database, err);
}

/*
 * Goes on from the last block that SQLite gave. It stops at damage, and in its write-ahead log it
 * does so without a word. What a round wrote before a crash cut it short is true as well.
 */
static void recover(struct loader *loader)
{
    struct journal *journal = loader->journal;
    const struct database *database = &journal->database;
    AUTO_FREE char *log = xasprintf("%s-wal", database->damaged_path ?: database->path);
    CLEANUP(block_search_clear) struct block_search search = {0};
    const struct clock_record *clock = NULL;

    if (database->damaged_path)
        block_search_file(&search, database->damaged_path, journal->last, &loader->repairs_left);
    block_search_file(&search, log, journal->last, &loader->repairs_left);
    for (size_t i = search.count; !clock && i-- > 0;)
        clock = clock_in(search.blocks[i]);
    if (clock)
        use_clock(loader, clock);
    for (size_t i = 0; loader->has_clock && i < search.count; i++)
        if (search.blocks[i].sequence >= journal->first)
            load_block(loader, search.blocks[i]);
    journal->is_stale |= search.count > 0;
}

int journal_open(struct journal *journal, const char *directory, struct memory_store *memory,
                 struct timeline *timeline, struct error *err)
{
    struct loader loader = {journal, memory, timeline, .repairs_left = MOST_REPAIRS};

    *journal = (struct journal){.seed = memory->store.seed, .first = 1};
    TRY(database_open(&journal->database, directory, &format, load, &loader, err));
    recover(&loader);
    journal->is_stale |= memory->entries.evictions > 0 ||
                         (journal->database.is_blank ? memory->entries.map.count > 0
                                                     : journal->database.version < format.version);
    return 0;
}

int journal_add(struct journal *journal, const char *records, const size_t *ends, size_t count,
                struct error *err)
{
    AUTO_STATEMENT sqlite3_stmt *insert = NULL;

    TRY(database_prepare(&journal->database, "INSERT INTO journal VALUES (?, NULL, ?)", &insert,
                         err));
    for (size_t i = 0, start = 0, size; i < count; start = ends[i++]) {
        char *block =
            block_write((struct block){++journal->last, {records + start, ends[i] - start}}, &size);

        sqlite3_bind_int64(insert, 1, (int64_t)journal->last);
        sqlite3_bind_blob64(insert, 2, block, size, free);
        TRY(database_step(&journal->database, insert, err));
    }
    return 0;
}

static struct clock_record clock_of(const struct journal *journal, struct moment moment,
                                    uint64_t first)
{
    struct clock_record clock = {'C', .moment = moment, .first = first};

    memcpy(clock.seed, journal->seed, STORE_SEED_BYTES);
    return clock;
}

int journal_begin(struct journal *journal, bool rewrites, struct moment moment, struct error *err)
{
    AUTO_STATEMENT sqlite3_stmt *erase = NULL;
    struct clock_record clock = clock_of(journal, moment, journal->first);

    journal->round_first =
        rewrites || journal->database.is_blank ? journal->last + 1 : journal->first;
    TRY(database_begin(&journal->database, err));
    if (rewrites)
        TRY(database_query(&journal->database, "DELETE FROM journal", &erase, err));
    return journal_add(journal, (const char *)&clock, &(size_t){sizeof clock}, 1, err);
}

int journal_commit(struct journal *journal, struct moment moment, struct error *err)
{
    AUTO_STATEMENT sqlite3_stmt *update = NULL;
    struct clock_record clock = clock_of(journal, moment, journal->round_first);

    TRY(journal_add(journal, (const char *)&clock, &(size_t){sizeof clock}, 1, err));
    TRY(database_prepare(&journal->database, "REPLACE INTO clock VALUES (1, ?, ?, ?, ?)", &update,
                         err));
    sqlite3_bind_blob64(update, 1, journal->seed, STORE_SEED_BYTES, SQLITE_STATIC);
    sqlite3_bind_int64(update, 2, moment.now);
    sqlite3_bind_int64(update, 3, moment.skew);
    sqlite3_bind_int64(update, 4, clock_checksum(&clock, journal->last, format.version));
    TRY(database_step(&journal->database, update, err));
    TRY(database_commit(&journal->database, err));
    journal->first = journal->round_first;
    return 0;
}
