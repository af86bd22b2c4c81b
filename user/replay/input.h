/* A file or standard input, read once in a fixed buffer, with progress on standard error. */
#pragma once

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"

enum { MAX_LINE_BYTES = 1 << 20 };

struct input;

/* "-" is standard input. */
int input_open(const char *path, struct input **input, struct error *err);
void input_close(struct input *input);
DEFINE_CLEANUP(struct input *, input_close)

const char *input_name(const struct input *input);

/* The next bytes, without taking them: at least `count`, unless the input ends first. */
int input_peek(struct input *input, size_t count, struct text *bytes, struct error *err);

/* Takes bytes that have been peeked at. */
void input_skip(struct input *input, size_t count);

/*
 * Takes the next line, without its LF or lone CR, and returns 1, or 0 at the end. A line of
 * MAX_LINE_BYTES or more is cut to that length. It is valid until the next call.
 */
int input_line(struct input *input, struct text *line, struct error *err);
