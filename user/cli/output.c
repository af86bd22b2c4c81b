#include "cli/output.h"

#include <stdarg.h>
#include <sys/param.h>

#include "base/text.h"

struct table {
    const char *alignment;
    char **cells;
    size_t count;
};

static char *format_escaped(const char *format, va_list args)
{
    AUTO_FREE char *raw = NULL;
    int length = vasprintf(&raw, format, args);

    return text_escape(text_of(must(length < 0 ? NULL : raw)));
}

void say(const char *format, ...)
{
    va_list args;

    va_start(args, format);
    AUTO_FREE char *line = format_escaped(format, args);
    va_end(args);
    puts(line);
}

struct table *table_new(const char *alignment)
{
    struct table *table = xcalloc(1, sizeof *table);

    table->alignment = alignment;
    return table;
}

void table_cell(struct table *table, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    *APPEND(table->cells, table->count) = format_escaped(format, args);
    va_end(args);
}

void table_titles(struct table *table, const char *titles)
{
    for (struct text rest = text_of(titles); rest.data;) {
        struct text title = text_cut(&rest, '|');

        table_cell(table, "%.*s", TEXT_ARGS(title));
    }
}

/* In characters of UTF-8. */
static int width_of(const char *cell)
{
    int width = 0;

    for (; *cell; cell++)
        width += (*cell & 0xc0) != 0x80;
    return width;
}

void table_print(struct table *table)
{
    size_t columns = MAX(strlen(table->alignment), 1);
    AUTO_FREE int *widths = xcalloc(columns, sizeof *widths);
    int owed = 0; /* spaces, printed only if text follows on the line */

    for (size_t i = 0; i < table->count; i++)
        widths[i % columns] = MAX(widths[i % columns], width_of(table->cells[i]));
    for (size_t i = 0; i < table->count; i++) {
        AUTO_FREE char *cell = table->cells[i];
        int spare = widths[i % columns] - width_of(cell);
        bool right = table->alignment[i % columns] == 'r';

        owed += right ? spare : 0;
        if (*cell)
            printf("%*s%s", EXCHANGE(owed, 0), "", cell);
        owed += 2 + (right ? 0 : spare);
        if ((i + 1) % columns == 0) {
            putchar('\n');
            owed = 0;
        }
    }
    free(table->cells);
    free(table);
}
