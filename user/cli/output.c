#include "cli/output.h"

#include <math.h>
#include <stdarg.h>
#include <sys/param.h>

struct table {
    const char *alignment;
    char **cells;
    size_t columns, count;
};

static char *format_escaped(const char *format, va_list args)
{
    AUTO_FREE char *raw = xvasprintf(format, args);

    return text_escape(text_of(raw));
}

void say(const char *format, ...)
{
    va_list args;

    va_start(args, format);
    AUTO_FREE char *line = format_escaped(format, args);
    va_end(args);
    puts(line);
}

void say_each(const char *format, const json_t *strings)
{
    for (size_t i = 0; i < json_array_size(strings); i++)
        say(format, json_string_value(json_array_get(strings, i)) ?: "");
}

void complain(const char *format, ...)
{
    va_list args;

    va_start(args, format);
    AUTO_FREE char *line = format_escaped(format, args);
    va_end(args);
    fflush(stdout);
    fprintf(stderr, "%s\n", line);
}

void complain_of_warning(const json_t *result)
{
    if (*json_text_at(result, "warning"))
        complain("Warning: %s", json_text_at(result, "warning"));
}

struct words seconds_words(double exact)
{
    long whole = lround(ceil(exact));

    if (exact < 10)
        return words_printf("%.3gs", ceil(exact * 100) / 100);
    if (whole < 60)
        return words_printf("%lds", whole);
    if (whole < 3600)
        return words_printf(whole % 60 ? "%ldmin %lds" : "%ldmin", whole / 60, whole % 60);
    if (whole < 86400)
        return words_printf(whole / 60 % 60 ? "%ldh %ldmin" : "%ldh", whole / 3600,
                            whole / 60 % 60);
    return words_printf(whole / 3600 % 24 ? "%ldd %ldh" : "%ldd", whole / 86400, whole / 3600 % 24);
}

struct words seconds_at(const json_t *object, const char *key)
{
    const json_t *seconds = json_object_get(object, key);

    return json_is_number(seconds) ? seconds_words(json_number_value(seconds))
                                   : words_printf("forever");
}

struct words date_words(uint64_t seconds)
{
    struct words date = utc_words("%F", (time_t)seconds);

    return *date.text ? date : words_printf("an unknown day");
}

struct table *table_new(const char *alignment, const char *titles)
{
    struct table *table = xcalloc(1, sizeof *table);

    table->alignment = alignment;
    table->columns = strlen(alignment);
    if (titles)
        table_cells(table, titles);
    return table;
}

void table_cell(struct table *table, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    *APPEND(table->cells, table->count) = format_escaped(format, args);
    va_end(args);
}

void table_cells(struct table *table, const char *cells)
{
    for (struct text rest = text_of(cells); rest.data;) {
        bool ends_row = (table->count + 1) % table->columns == 0;
        struct text cell = text_cut(&rest, ends_row ? '\0' : '|');

        table_cell(table, "%.*s", TEXT_ARGS(cell));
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
    size_t columns = MAX(table->columns, 1);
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
