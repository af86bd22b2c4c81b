/* Reads gzipped input as if it were plain. */
#pragma once

#include "base/input.h"

static inline bool starts_gzip(struct text start)
{
    return text_starts_with(start, TEXT("\x1f\x8b"));
}

/*
 * Replaces gzipped input, of which nothing has been taken, by what it holds, whose `size` is not
 * known. Refuses other compression by name. Either way, the caller closes `*input`.
 */
int input_decompress(struct input **input, struct error *err);
