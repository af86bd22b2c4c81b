#include "policy/syntax/data_file.h"

#include <inttypes.h>

#include "base/compression.h"
#include "base/hash.h"
#include "policy/syntax/quantity.h"

#define MAX_BYTES (UINT64_C(1) << 30)

struct data_file *data_files_add(struct data_files *files, const char *name, const char *path)
{
    AUTO_FREE char *key = name ? xasprintf("list %s", name) : xstrdup("customers");
    struct data_file *file = map_obtain(&files->map, hash_text(text_of(key), 0));

    if (!file->key) {
        file->path = xstrdup(json_string_at(files->copies, key) ?: path);
        file->key = TAKE(key);
        file->holds_customers = !name;
        stat(file->path, &file->stamp);
    }
    return file;
}

void data_files_clear(struct data_files *files)
{
    MAP_FOREACH (struct data_file *, file, &files->map) {
        free(file->key);
        free(file->path);
    }
    map_clear(&files->map);
}

int data_file_check_unchanged(const struct data_file *file, struct error *err)
{
    struct stat now;

    if (stat(file->path, &now) || now.st_ino != file->stamp.st_ino ||
        now.st_size != file->stamp.st_size ||
        nanos_of_timespec(now.st_mtim) != nanos_of_timespec(file->stamp.st_mtim))
        return fail(err, -EAGAIN, "%s has changed while it was being read; try again", file->path);
    return 0;
}

int data_quota_take_line(struct data_quota *quota, struct error *err)
{
    if (++quota->lines > quota->max_lines)
        return fail(err, -E2BIG, "%s can have at most %s lines", quota->what,
                    count_words(quota->max_lines).text);
    return 0;
}

static int check_line(struct text line, struct data_quota *quota, struct error *err)
{
    if (memchr(line.data, '\0', line.length))
        return fail(
            err, -EINVAL,
            "this is not plain text; save it as UTF-8 (in a spreadsheet, as \"CSV UTF-8\")");
    if (line.length == MAX_LINE_BYTES &&
        !(quota->takes_json && strchr("[{", text_without_bom(line).data[0])))
        return fail(err, -EFBIG, "a line must be shorter than %s", size_words(MAX_LINE_BYTES).text);
    return data_quota_take_line(quota, err);
}

static int check_size(const char *path, uint64_t size, const struct data_quota *quota,
                      struct error *err)
{
    if (quota->bytes + size > MAX_BYTES)
        return fail(err, -EFBIG, "%s: %s can have at most %s", path, quota->what,
                    size_words(MAX_BYTES).text);
    return 0;
}

int data_file_open(const char *path, struct data_quota *quota, struct input **out,
                   struct error *err)
{
    AUTO_INPUT struct input *input = NULL;
    struct text line;
    int found;

    TRY(input_open(path, &input, err));
    if (!input->is_regular)
        return fail(err, -EINVAL, "%s is not a regular file, which a reload could read again",
                    path);
    TRY(check_size(path, input->size, quota, err));
    TRY(input_decompress(&input, err));
    while ((found = input_line(input, &line, err)) > 0) {
        int code = check_line(line, quota, err);

        if (code < 0)
            return fail_within(err, code, "%s:%" PRIu64, path, input->line);
        TRY(check_size(path, input->bytes_read, quota, err));
    }
    TRY(found);
    input->size = input->bytes_read;
    quota->bytes += input->size;
    input_rewind(input);
    *out = TAKE(input);
    return 0;
}
