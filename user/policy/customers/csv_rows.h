/* The rows of a CSV file as spreadsheets and people save it. */
#pragma once

#include "base/error.h"
#include "base/text.h"

enum { MAX_CSV_COLUMNS = 1024 };

#define NO_COLUMN SIZE_MAX

struct csv_row {
    const struct text *cells; /* trimmed and terminated; empty ones at the end are left off */
    size_t count;             /* at least 1 */
    size_t line;
};

/* One cell that starts with '#', under a header of `width` cells. */
static inline bool csv_row_is_comment(const struct csv_row *row, size_t width)
{
    return row->cells[0].data[0] == '#' && row->count == 1 && width > 1;
}

struct csv_reader {
    /* Whether a cell can only be the header's. What comes before that row is a title. */
    bool (*is_heading)(void *context, const char *cell);
    /* Gets the header, then each row that is not empty. */
    int (*take)(void *context, const struct csv_row *row, struct error *err);
    void *context;
};

/* Separators are those of the header: ',', ';', tab or '|'. -ENOMSG if there is no header. */
int csv_rows_read(const char *path, const struct csv_reader *reader, struct error *err);
