/* Output for people. Whatever goes through here has its control characters escaped. */
#pragma once

#include "base/json.h"
#include "base/text.h"

/* One line; the newline is added. */
void say(const char *format, ...) PRINTF_LIKE(1);
/* The same on standard error, where no form of the output hides it. */
void complain(const char *format, ...) PRINTF_LIKE(1);

static inline struct words count_at(const json_t *object, const char *key)
{
    return count_words(json_count_at(object, key));
}

/* A number of seconds, rounded for people; null is "forever". */
struct words seconds_at(const json_t *object, const char *key);

struct table;

/* One letter a column: 'l' aligns left and 'r' right. */
struct table *table_new(const char *alignment);
/* Adds the next cell; a row ends with its last column. */
void table_cell(struct table *table, const char *format, ...) PRINTF_LIKE(2);
/* Adds cells that '|' separates, up to the end of the row. */
void table_cells(struct table *table, const char *cells);
/* Prints and frees. */
void table_print(struct table *table);
