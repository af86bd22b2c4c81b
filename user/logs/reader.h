/* Reads the lines of an access log or a trace, whichever kind each is. docs/logs.md has the rules.
 */
#pragma once

#include "base/json.h"
#include "logs/record.h"

struct log_reader;

/* `wanted` is from logs/wanted.h. */
struct log_reader *log_reader_new(json_t *wanted);
void log_reader_free(struct log_reader *reader);
DEFINE_CLEANUP(struct log_reader *, log_reader_free)

void log_reader_want(struct log_reader *reader, json_t *wanted);

/* How far east of UTC a time without a zone is; 0 at first. */
void log_reader_use_zone(struct log_reader *reader, nanos offset);

/*
 * Returns 1, or 0 for a blank line or a comment. The record points into the line and the reader,
 * until the next call. It lacks `ip`: see record_add_client.
 */
int log_reader_read(struct log_reader *reader, struct text line, struct record *record,
                    struct error *err);

/* Whether the last record points into the reader. If not, it lasts as long as its line. */
bool log_reader_has_copied(const struct log_reader *reader);

/* The names of the wanted attributes that logs can have, but no line has had so far. */
json_t *log_reader_lacking(const struct log_reader *reader);

/* Whether the lines so far had members, but none with a name that means anything. */
bool log_reader_found_nothing(const struct log_reader *reader);
