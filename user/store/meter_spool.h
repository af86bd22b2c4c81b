/*
 * Rows on their way into meter.db, from a daemon that has given that file up to its successor and
 * still decides. A spool is a file of text: a line with its version, then for each row
 * "IS_LISTED CHARGED REFUNDED NAME".
 */
#pragma once

#include <glob.h>

#include "base/error.h"
#include "store/meter_rows.h"

int meter_spool_write(const char *directory, const struct meter_rows *rows, struct error *err);

/* The paths of those in a directory, for globfree. */
glob_t meter_spools_find(const char *directory);

/* Appends its rows. */
int meter_spool_read(const char *path, struct meter_rows *rows, struct error *err);
