/* The lines that are added to a log, however it is rotated; or those of a pipe. */
#pragma once

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"

/* A line that does not fit is passed over. */
enum { TAIL_BYTES = 256 << 10 };

struct tail;

/* Starts at the end of the file. "-" is standard input. */
int tail_open(const char *path, struct tail **tail, struct error *err);
void tail_close(struct tail *tail);
DEFINE_CLEANUP(struct tail *, tail_close)

/* The next whole lines, each with its LF, or none. They come again until they are taken. */
int tail_peek(struct tail *tail, nanos now, struct text *lines, struct error *err);
void tail_take(struct tail *tail, size_t length);

/* Whether the last peek found all that there was, and all of it has been taken. */
bool tail_is_at_end(const struct tail *tail);
/* Whether it is a pipe that has been closed and read. */
bool tail_has_ended(const struct tail *tail);

/* Returns after this long, on a signal, or when an empty pipe has more. */
void tail_wait(const struct tail *tail, nanos longest);
