/* Output for people. Whatever goes through here has its control characters escaped. */
#pragma once

#include "base/json.h"
#include "base/text.h"

/* One line; the newline is added. */
void say(const char *format, ...) PRINTF_LIKE(1);
/* A line for each string of an array, which is the one argument of `format`. */
void say_each(const char *format, const json_t *strings);
/* One line on standard error, where no form of the output hides it. */
void complain(const char *format, ...) PRINTF_LIKE(1);
/* Of a result's "warning", if it has one. */
void complain_of_warning(const json_t *result);

static inline struct words count_at(const json_t *object, const char *key)
{
    return count_words(json_count_at(object, key));
}

/* Rounded for people. */
struct words seconds_words(double seconds);
/* The same of a member; null is "forever". */
struct words seconds_at(const json_t *object, const char *key);

/* The day, in UTC, of a time in seconds since 1970. */
struct words date_words(uint64_t seconds);

struct table;

/* `alignment` has one letter a column: 'l' aligns left and 'r' right. `titles`, unless it is NULL,
 * is the first row, as for table_cells. */
struct table *table_new(const char *alignment, const char *titles);
/* Adds the next cell; a row ends with its last column. */
void table_cell(struct table *table, const char *format, ...) PRINTF_LIKE(2);
/* Adds cells that '|' separates, up to the end of the row. */
void table_cells(struct table *table, const char *cells);
/* Prints and frees. */
void table_print(struct table *table);
