#include "store/redis/backlog_file.h"

#include "base/file.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/memory.h"
#include "store/records.h"

struct __attribute__((packed)) header {
    char magic[sizeof "rateweir backlog 1\n" - 1];
    uint64_t fleet, checksum;
};

struct format {
    const char *name, *magic;
    const char *without_it; /* for the log */
    void (*save)(const struct settlements *settlements, struct buffer *content);
    int (*load)(struct settlements *settlements, struct text content, struct error *err);
};

static void save_usage(const struct settlements *settlements, struct buffer *content)
{
    const struct entries *usage = &settlements->backlog->usage;
    struct records records = {0};

    MAP_FOREACH (const struct entry *, entry, &usage->map)
        records_add(&records, usage, entry);
    buffer_add(content, records.bytes, records.length);
    free(records.bytes);
}

static int load_usage(struct settlements *settlements, struct text content, struct error *err)
{
    struct backlog *backlog = settlements->backlog;

    return records_load(content, &backlog->usage, cache_moment(backlog->cache), err);
}

static const struct format formats[] = {
    {"backlog", "rateweir backlog 1\n", "the store gets the last usage seen instead", save_usage,
     load_usage},
    {"tickets", "rateweir tickets 1\n", "any refunds that the store has yet to hear of are lost",
     settlements_save, settlements_load},
};

static struct header header_for(const struct format *format, const unsigned char *seed,
                                struct text content)
{
    struct header header = {.fleet =
                                hash_stable((struct text){(const char *)seed, STORE_SEED_BYTES}),
                            .checksum = hash_stable(content)};

    memcpy(header.magic, format->magic, sizeof header.magic);
    return header;
}

static int save(const struct format *format, const char *path, const unsigned char *seed,
                const struct settlements *settlements, struct error *err)
{
    CLEANUP(buffer_free) struct buffer file = {0};
    struct header header = {0};

    buffer_add(&file, &header, sizeof header);
    format->save(settlements, &file);
    if (file.length == sizeof header)
        return 0;
    header = header_for(format, seed,
                        (struct text){file.data + sizeof header, file.length - sizeof header});
    memcpy(file.data, &header, sizeof header);
    return file_replace(path, (struct text){file.data, file.length}, err);
}

static int load(const struct format *format, const char *path, const unsigned char *seed,
                struct settlements *settlements, struct error *err)
{
    AUTO_FREE char *bytes = NULL;
    struct header header;
    size_t length;

    TRY(file_read(path, SIZE_MAX / 2, &bytes, &length, err));
    if (unlink(path) < 0)
        return fail_errno(err, "cannot remove it");
    if (length < sizeof header)
        return fail(err, -EBADMSG, "it is cut short");

    struct text content = {bytes + sizeof header, length - sizeof header};
    struct header expected = header_for(format, seed, content);
    memcpy(&header, bytes, sizeof header);
    if (memcmp(header.magic, expected.magic, sizeof header.magic) != 0 ||
        header.checksum != expected.checksum)
        return fail(err, -EBADMSG, "it is damaged, or of another version");
    return header.fleet == expected.fleet ? format->load(settlements, content, err) : 0;
}

void backlog_files_write(const char *directory, const unsigned char *seed,
                         const struct settlements *settlements)
{
    for (const struct format *format = formats; format < formats + COUNT_OF(formats); format++) {
        AUTO_FREE char *path = xasprintf("%s/%s", directory, format->name);
        struct error err;

        if (save(format, path, seed, settlements, &err) < 0)
            log_warning("%s; %s", err.text, format->without_it);
    }
}

void backlog_files_read(const char *directory, const unsigned char *seed,
                        struct settlements *settlements)
{
    for (const struct format *format = formats; format < formats + COUNT_OF(formats); format++) {
        AUTO_FREE char *path = xasprintf("%s/%s", directory, format->name);
        struct error err;
        int code = load(format, path, seed, settlements, &err);

        if (code < 0 && code != -ENOENT)
            log_warning("cannot use %s: %s; %s", path, err.text, format->without_it);
    }
}
