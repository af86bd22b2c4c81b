#include "attack/archive.h"

#include <dirent.h>
#include <inttypes.h>

#include "base/file.h"
#include "packet/pcap_writer.h"

/* Ten times what MOST_ARCHIVED reports can take. */
enum { LARGEST_ARCHIVE = 8 << 20 };
/* So that counting on cannot overflow. */
#define HIGHEST_ID (INT64_MAX / 2)

static char *path_in(const char *state_dir, const char *name)
{
    AUTO_FREE char *path = xasprintf("%s/attacks/%s", state_dir, name);

    return path_absolute(path);
}

static struct words capture_name(uint64_t id)
{
    return words_printf("%" PRIu64 ".pcap", id);
}

static bool are_reports(const json_t *reports)
{
    const json_t *report;
    uint64_t last = 0;
    size_t i;

    json_array_foreach (reports, i, report) {
        uint64_t id = json_count_at(report, "id");

        if (id <= EXCHANGE(last, id) || id > HIGHEST_ID)
            return false;
    }
    return json_is_array(reports) && json_array_size(reports) <= MOST_ARCHIVED;
}

int archive_read(const char *state_dir, json_t **reports, struct error *err)
{
    AUTO_FREE char *path = path_in(state_dir, "reports.json"), *text = NULL;
    size_t length;
    int code = file_read(path, LARGEST_ARCHIVE, &text, &length, err);

    if (code == -ENOENT) {
        *reports = json_array();
        return 0;
    }
    TRY(code);

    AUTO_JSON *archive = json_loadb(text, length, 0, NULL);
    json_int_t version = json_integer_value(json_object_get(archive, "version"));
    if (version > ARCHIVE_VERSION)
        return fail(err, -EPROTO, "%s is from a later version of rateweir", path);
    if (version != ARCHIVE_VERSION || !are_reports(json_object_get(archive, "attacks")))
        return fail(err, -EBADMSG, "%s is damaged", path);
    *reports = json_incref(json_object_get(archive, "attacks"));
    return 0;
}

int archive_set_aside(const char *state_dir, struct error *err)
{
    AUTO_FREE char *path = path_in(state_dir, "reports.json");
    AUTO_FREE char *aside = path_in(state_dir, "reports.json.damaged");

    return rename(path, aside) ? fail_errno(err, "cannot rename %s", path) : 0;
}

static bool is_capture_of_any(const char *name, const json_t *reports)
{
    const json_t *report;
    size_t i;

    json_array_foreach (reports, i, report)
        if (strcmp(name, capture_name(json_count_at(report, "id")).text) == 0)
            return true;
    return false;
}

static void remove_other_captures(const char *directory, const json_t *reports)
{
    AUTO_CLOSEDIR DIR *listing = opendir(directory);

    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        size_t digits = strspn(entry->d_name, "0123456789");

        if (digits && strcmp(entry->d_name + digits, ".pcap") == 0 &&
            !is_capture_of_any(entry->d_name, reports))
            unlinkat(dirfd(listing), entry->d_name, 0);
    }
}

static int replace(const char *state_dir, const char *name, struct text content, struct error *err)
{
    AUTO_FREE char *path = path_in(state_dir, name), *directory = path_directory(path);

    TRY(directory_make(directory, 0700, err));
    return file_replace(path, content, err);
}

int archive_write(const char *state_dir, json_t *reports, struct error *err)
{
    AUTO_JSON *archive = json_pack("{si sO}", "version", ARCHIVE_VERSION, "attacks", reports);
    AUTO_FREE char *text = must(json_dumps(archive, JSON_COMPACT | JSON_STYLE));
    AUTO_FREE char *directory = path_in(state_dir, "");

    TRY(replace(state_dir, "reports.json", text_of(text), err));
    remove_other_captures(directory, reports);
    return 0;
}

static int by_time(const void *a, const void *b)
{
    const struct sample *first = a, *second = b;

    return (first->time > second->time) - (first->time < second->time);
}

int archive_write_capture(const char *state_dir, uint64_t id, const struct attack *attack,
                          nanos boot_time, struct error *err)
{
    AUTO_FREE struct sample *examples = xmemdup(attack->examples, sizeof attack->examples);
    AUTO_FREE char *bytes = NULL;
    struct pcap_writer *writer;
    size_t length;

    qsort(examples, attack->example_count, sizeof *examples, by_time);
    TRY(pcap_writer_open(must(open_memstream(&bytes, &length)), &writer, err));
    for (size_t i = 0; i < attack->example_count; i++)
        pcap_writer_add(writer, &examples[i], SAMPLE_BYTES, boot_time);
    pcap_writer_close(writer);
    return replace(state_dir, capture_name(id).text, (struct text){bytes, length}, err);
}

json_t *archive_locate(const char *state_dir, json_t *report)
{
    AUTO_FREE char *path = path_in(state_dir, capture_name(json_count_at(report, "id")).text);
    json_t *copy = must(json_copy(report));

    json_set_text(copy, "pcap", path);
    return copy;
}

json_t *archive_list(const char *state_dir, const json_t *reports)
{
    json_t *list = json_array();

    for (size_t i = json_array_size(reports); i-- > 0;)
        json_array_append_new(list, archive_locate(state_dir, json_array_get(reports, i)));
    return list;
}
