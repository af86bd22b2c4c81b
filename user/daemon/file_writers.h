/* Tells whether a file is half written: changed by a program that has not yet closed it. */
#pragma once

#include "base/file_stamps.h"

struct file_writers;

/* Where inotify is used up, or cannot see the writer, as over NFS, no file seems half written. */
struct file_writers *file_writers_new(void);
void file_writers_free(struct file_writers *writers);

/* Replaces the files. They need not exist. */
void file_writers_follow(struct file_writers *writers, const struct file_stamps *files);

bool file_writers_are_busy(struct file_writers *writers);
