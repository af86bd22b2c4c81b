/* Output for people. Whatever goes through here has its control characters escaped. */
#pragma once

#include "base/error.h"
#include "base/memory.h"

/* One line; the newline is added. */
void say(const char *format, ...) PRINTF_LIKE(1);

struct table;

/* One letter a column: 'l' aligns left and 'r' right. */
struct table *table_new(const char *alignment);
/* Adds the next cell; a row ends with its last column. */
void table_cell(struct table *table, const char *format, ...) PRINTF_LIKE(2);
/* Adds a cell for each of the titles that '|' separates. */
void table_titles(struct table *table, const char *titles);
/* Prints and frees. */
void table_print(struct table *table);
