/* Whole files and their paths. */
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "base/text.h"

/* Reads a file or pipe of at most `limit` bytes. `*data` is terminated; the caller frees it. */
int file_read(const char *path, size_t limit, char **data, size_t *length, struct error *err);

/* Replaces a file so that a crash leaves the old content or the new, and syncs it. */
int file_replace(const char *path, struct text content, struct error *err);

/* Makes a directory and any missing parents. */
int directory_make(const char *path, mode_t mode, struct error *err);

/* Each returns a string to free. */
char *path_directory(const char *path);
char *path_absolute(const char *path);
/* `path`, taken from the directory of the file `origin` unless it is absolute. */
char *path_beside(const char *origin, const char *path);
