#include "policy/customers/csv_rows.h"

#include <csv.h>

#include "policy/syntax/data_file.h"

enum {
    /* Room for ten million customers. */
    MAX_LINES = 12000000,
    MAX_ROW_BYTES = 1 << 20,
    MAX_TITLE_LINES = 100,
};

struct rows {
    struct csv_parser parser;
    const struct csv_reader *reader;
    struct text cells[MAX_CSV_COLUMNS];
    size_t count;
    size_t used; /* of `bytes` */
    size_t line; /* where the row starts */
    size_t fed;  /* bytes of it that the parser has had */
    bool has_heading;
    int code;
    struct error *err;
    char bytes[MAX_ROW_BYTES];
};

/* Spreadsheets leave no-break spaces around what was pasted into them. */
static struct text trim_cell(struct text cell)
{
    for (;;) {
        cell = text_trim(cell);
        if (text_starts_with(cell, TEXT(NO_BREAK_SPACE)))
            cell = (struct text){cell.data + 2, cell.length - 2};
        else if (cell.length >= 2 && memcmp(cell.data + cell.length - 2, NO_BREAK_SPACE, 2) == 0)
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
    rows->count = rows->used = rows->fed = 0;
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
    return text_starts_with(line, TEXT("# ")) || text_starts_with(line, TEXT("##"));
}

/* If so, the parser is left with its separator. */
static bool is_header(struct rows *rows, struct text line)
{
    for (const char *separator = ",;\t|"; *separator && !rows->has_heading; separator++) {
        csv_set_delim(&rows->parser, (unsigned char)*separator);
        csv_parse(&rows->parser, line.data, line.length, on_possible_heading, NULL, rows);
        csv_fini(&rows->parser, on_possible_heading, NULL, rows);
    }
    if (rows->has_heading)
        csv_set_opts(&rows->parser, CSV_STRICT | CSV_STRICT_FINI | CSV_REPALL_NL);
    return rows->has_heading;
}

/* Lines go in one at a time, as libcsv does not count them. */
static int feed(struct rows *rows, struct text line, struct error *err)
{
    rows->fed += line.length + 1;
    if (rows->fed > MAX_ROW_BYTES)
        return fail(err, -EFBIG, "this row runs on for over 1 MiB; is a closing quote missing?");
    if (csv_parse(&rows->parser, line.data, line.length, on_cell, on_row, rows) != line.length)
        return fail(err, -EINVAL, "a quote is misplaced; inside a quoted cell, write it twice");
    csv_parse(&rows->parser, "\n", 1, on_cell, on_row, rows);
    return rows->code;
}

static int read_rows(struct rows *rows, struct input *input, struct error *err)
{
    struct text line;
    int found;

    while ((found = input_line(input, &line, err)) > 0) {
        bool starts_row = rows->fed == 0;

        if (starts_row)
            rows->line = input->line;
        if (starts_row && is_comment(line))
            continue;
        if (rows->has_heading || is_header(rows, line))
            TRY(feed(rows, line, err));
        else if (input->line >= MAX_TITLE_LINES)
            break;
    }
    TRY(found);
    if (rows->fed > 0)
        return fail(err, -EINVAL, "the file ends inside a quoted cell");
    return rows->has_heading ? 0 : -ENOMSG;
}

int csv_rows_read(const char *path, const struct csv_reader *reader, struct error *err)
{
    struct data_quota quota = {.what = "a customer file", .max_lines = MAX_LINES};
    AUTO_FREE struct rows *rows = xcalloc(1, sizeof *rows);
    AUTO_INPUT struct input *input = NULL;

    TRY(data_file_open(path, &quota, &input, err));
    rows->reader = reader;
    rows->err = err;
    csv_init(&rows->parser, 0);

    int code = read_rows(rows, input, err);
    csv_free(&rows->parser);
    if (code < 0 && code != -ENOMSG)
        error_prefix(err, "%s:%zu", path, rows->line);
    return code;
}
