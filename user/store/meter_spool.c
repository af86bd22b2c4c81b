#include "store/meter_spool.h"

#include <inttypes.h>
#include <sys/param.h>

#include "base/file.h"

#define HEADING "rateweir meter spool 1"
#define MAX_BYTES ((size_t)1 << 31)

int meter_spool_write(const char *directory, const struct meter_rows *rows, struct error *err)
{
    AUTO_ATOMIC_FILE struct atomic_file draft = {0};
    uint64_t random;

    arc4random_buf(&random, sizeof random);

    AUTO_FREE char *path = xasprintf("%s/meter-%016" PRIx64 ".spool", directory, random);
    TRY(atomic_file_open(path, &draft, err));
    fputs(HEADING "\n", draft.stream);
    MAP_FOREACH (const struct meter_row *, row, &rows->map)
        fprintf(draft.stream, "%u %" PRIu64 " %" PRIu64 " %s\n", row->item.tag, row->charged,
                row->refunded, meter_rows_name(rows, row));
    return atomic_file_commit(&draft, err);
}

glob_t meter_spools_find(const char *directory)
{
    CLEANUP(buffer_free) struct buffer pattern = {0};
    glob_t found = {0};

    for (const char *c = directory; *c; c++) {
        buffer_add(&pattern, "\\", strchr("\\*?[", *c) != NULL);
        buffer_add(&pattern, c, 1);
    }
    buffer_add(&pattern, "/meter-*.spool", sizeof "/meter-*.spool");
    glob(pattern.data, 0, NULL, &found);
    return found;
}

static void read_row(struct text line, struct meter_rows *rows)
{
    uint64_t numbers[3];

    for (size_t i = 0; i < COUNT_OF(numbers) && line.data; i++)
        numbers[i] = strtoull(text_cut(&line, ' ').data, NULL, 10);
    if (!line.data)
        return;

    struct meter_row *row = meter_rows_append(rows, line);
    row->item.tag = numbers[0] != 0;
    row->charged = MIN(numbers[1], METER_MAX_COUNT);
    row->refunded = MIN(numbers[2], METER_MAX_COUNT);
}

int meter_spool_read(const char *path, struct meter_rows *rows, struct error *err)
{
    AUTO_FREE char *content = NULL;
    size_t length;

    TRY(file_read(path, MAX_BYTES, &content, &length, err));

    struct text rest = {content, length};
    if (!text_equal(text_cut(&rest, '\n'), TEXT(HEADING)))
        return fail(err, -EPROTO, "%s is damaged, or of a later version; move it away", path);
    while (rest.data)
        read_row(text_cut(&rest, '\n'), rows);
    return 0;
}
