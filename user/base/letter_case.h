/* Text without regard to letter case, in any script. */
#pragma once

#include "base/error.h"
#include "base/text.h"

/* Loads the C library's Unicode tables. It must have succeeded before any text is folded. */
int letter_case_load(struct error *err);

/* Writes one spelling, mostly in lower case, for all that differ only in case. It is no longer than
 * `text`, which may lie in `buffer`. Bytes that are not UTF-8 stay as they are. */
struct text letter_case_fold(struct text text, char *buffer);
