/* Which files something was read from, and how they were just before. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* All zeros is none. */
struct file_stamps {
    struct file_stamp *items;
    size_t count;
};

void file_stamps_clear(struct file_stamps *stamps);

const char *file_stamps_path(const struct file_stamps *stamps, size_t index);

/* Until it is called with NULL, this thread's calls of file_stamps_note add to `stamps`. */
void file_stamps_record(struct file_stamps *stamps);
/* The file is about to be read. It need not exist. */
void file_stamps_note(const char *path);

/* Moves over those of `from` whose paths `stamps` lacks. */
void file_stamps_merge(struct file_stamps *stamps, struct file_stamps *from);

/* Looks at each again, through any symbolic links. Returns whether one has changed. */
bool file_stamps_renew(struct file_stamps *stamps);
