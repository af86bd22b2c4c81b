/* Reads whole files, replaces them atomically, and builds paths. */
#pragma once

#include <dirent.h>
#include <sys/types.h>

#include "base/memory.h"
#include "base/text.h"

/* Reads a file or pipe of at most `limit` bytes. `*data` is terminated; the caller frees it. */
int file_read(const char *path, size_t limit, char **data, size_t *length, struct error *err);

/* Whether the file can be read, and has exactly this content. */
bool file_holds(const char *path, struct text content);

/* Replaces a file so that a crash leaves the old content or the new, and syncs it. */
int file_replace(const char *path, struct text content, struct error *err);

/* The same for content that comes in pieces: write to `stream`, then commit. Starts as {0}. */
struct atomic_file {
    FILE *stream;
    char *path, *temporary_path;
};

int atomic_file_open(const char *path, struct atomic_file *file, struct error *err);
int atomic_file_commit(struct atomic_file *file, struct error *err);
/* Removes the temporary file unless it was committed. */
void atomic_file_clear(struct atomic_file *file);
#define AUTO_ATOMIC_FILE CLEANUP(atomic_file_clear)

/* Removes a file, if it is there, so that a power cut does not bring it back. */
int file_remove(const char *path, struct error *err);

DEFINE_CLEANUP(DIR *, closedir)
#define AUTO_CLOSEDIR CLEANUP(closedir_cleanup)

/* Makes a directory and any missing parents. */
int directory_make(const char *path, mode_t mode, struct error *err);

/* Each returns a string to free. */
char *path_directory(const char *path);
char *path_absolute(const char *path);
/* `path`, taken from the directory of the file `origin` unless it is absolute. */
char *path_beside(const char *origin, const char *path);
