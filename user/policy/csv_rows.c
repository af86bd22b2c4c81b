#include "policy/csv_rows.h"

#include <csv.h>

#include "base/file.h"
#include "base/memory.h"

enum {
    MAX_FILE_BYTES = 1 << 30,
    MAX_ROW_BYTES = 1 << 20,
    MAX_TITLE_LINES = 100,
};

struct rows {
    struct csv_parser parser;
    const struct csv_reader *reader;
    struct text cells[MAX_CSV_COLUMNS];
    size_t count;
    size_t used; /* of `bytes` */
    size_t line;
    bool has_heading;
    int code;
    struct error *err;
    char bytes[MAX_ROW_BYTES];
};

/* Takes off the next line with its ending, which may be LF, CRLF or CR. */
static struct text next_line(struct text *rest)
{
    size_t length = strcspn(rest->data, "\r\n");

    length += rest->data[length] == '\r';
    length += rest->data[length] == '\n';

    struct text line = {rest->data, length};
    *rest = (struct text){rest->data + length, rest->length - length};
    return line;
}

/* Spreadsheets leave no-break spaces around what was pasted into them. */
static struct text trim_cell(struct text cell)
{
    for (;;) {
        cell = text_trim(cell);
        if (cell.length >= 2 && memcmp(cell.data, "\u00a0", 2) == 0)
            cell = (struct text){cell.data + 2, cell.length - 2};
        else if (cell.length >= 2 && memcmp(cell.data + cell.length - 2, "\u00a0", 2) == 0)
            cell.length -= 2;
        else
            return cell;
    }
}

static void on_cell(void *data, size_t length, void *argument)
{
    struct rows *rows = argument;
    struct text cell = trim_cell((struct text){data ?: "", length});

    if (rows->code < 0)
        return;
    if (rows->count == MAX_CSV_COLUMNS || cell.length >= MAX_ROW_BYTES - rows->used) {
        rows->code =
            fail(rows->err, -EINVAL, "a row can have at most %d cells and 1 MiB", MAX_CSV_COLUMNS);
        return;
    }
    char *copy = memcpy(rows->bytes + rows->used, cell.data, cell.length);
    copy[cell.length] = '\0';
    rows->used += cell.length + 1;
    rows->cells[rows->count++] = (struct text){copy, cell.length};
}

static void on_row(int terminator, void *argument)
{
    struct rows *rows = argument;
    struct csv_row row = {rows->cells, rows->count, rows->line};

    while (row.count > 0 && row.cells[row.count - 1].length == 0)
        row.count--;
    if (row.count > 0 && rows->code == 0)
        rows->code = rows->reader->take(rows->reader->context, &row, rows->err);
    rows->count = rows->used = 0;
}

static void on_possible_heading(void *data, size_t length, void *argument)
{
    struct rows *rows = argument;
    struct text cell = trim_cell((struct text){data ?: "", length});

    rows->has_heading |=
        rows->reader->is_heading(rows->reader->context, words_printf("%.*s", TEXT_ARGS(cell)).text);
}

/* "#42,pro" is a row, and "#,user,tier" a header. */
static bool is_comment(struct text line)
{
    return line.data[0] == '#' && (line.data[1] == ' ' || line.data[1] == '#');
}

static bool has_odd_quotes(struct text line)
{
    bool odd = false;

    for (size_t i = 0; i < line.length; i++)
        odd ^= line.data[i] == '"';
    return odd;
}

/* Leaves `rest` at the header, and returns its separator, or 0. */
static char find_header(struct rows *rows, struct text *rest)
{
    for (; rest->length > 0 && rows->line < MAX_TITLE_LINES; rows->line++, next_line(rest)) {
        struct text after = *rest, line = next_line(&after);

        for (const char *separator = ",;\t|"; *separator && !is_comment(line); separator++) {
            csv_set_delim(&rows->parser, (unsigned char)*separator);
            csv_parse(&rows->parser, line.data, line.length, on_possible_heading, NULL, rows);
            csv_fini(&rows->parser, on_possible_heading, NULL, rows);
            if (rows->has_heading)
                return *separator;
        }
    }
    return 0;
}

/* Lines go in one at a time, as libcsv does not count them. */
static int read_rows(struct rows *rows, struct text rest, struct error *err)
{
    csv_set_opts(&rows->parser, CSV_STRICT | CSV_STRICT_FINI);
    for (bool in_quotes = false; rest.length > 0;) {
        struct text line = next_line(&rest);

        rows->line++;
        if (!in_quotes && is_comment(line))
            continue;
        in_quotes ^= has_odd_quotes(line);
        if (csv_parse(&rows->parser, line.data, line.length, on_cell, on_row, rows) != line.length)
            return fail(err, -EINVAL, "a quote is misplaced; inside a quoted cell, write it twice");
        TRY(rows->code);
    }
    if (csv_fini(&rows->parser, on_cell, on_row, rows) != 0)
        return fail(err, -EINVAL, "the file ends inside a quoted cell");
    return rows->code;
}

int csv_rows_read(const char *path, const struct csv_reader *reader, struct error *err)
{
    AUTO_FREE struct rows *rows = xcalloc(1, sizeof *rows);
    AUTO_FREE char *content = NULL;
    size_t length;

    TRY(file_read(path, MAX_FILE_BYTES, &content, &length, err));
    if (memchr(content, '\0', length))
        return fail(err, -EINVAL, "%s is not UTF-8 text; save it as \"CSV UTF-8\"", path);

    struct text rest = text_without_bom((struct text){content, length});
    rows->reader = reader;
    rows->err = err;
    csv_init(&rows->parser, 0);
    int code = find_header(rows, &rest) ? read_rows(rows, rest, err) : -ENOMSG;
    csv_free(&rows->parser);
    if (code < 0 && code != -ENOMSG)
        error_prefix(err, "%s:%zu", path, rows->line);
    return code;
}
