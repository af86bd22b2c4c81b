/* `customers.file`: a CSV file with a row for each customer and a column for each attribute. */
#pragma once

#include "policy/customers/customers.h"

/* The slot of `naming` that a heading is for, as such or as its digests; or NO_SLOT. */
int customer_file_heading(const struct customers *customers, const struct slots *slots,
                          const char *cell);

/* Fills in `listed` and the columns; `by` and `default_tier` must have been read. */
int customer_file_read(const char *path, const struct slots *slots, struct tiers *tiers,
                       struct customers *customers, struct error *err);
