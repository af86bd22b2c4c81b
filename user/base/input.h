/* A file or a pipe, read through a fixed buffer as bytes or as lines. */
#pragma once

#include "base/memory.h"
#include "base/text.h"

enum { MAX_LINE_BYTES = 1 << 20 };

struct input;

/* A file, or what stands in for one. */
struct input_source {
    /* Returns a length, 0 at the end, or -errno. */
    ssize_t (*read)(struct input *input, char *buffer, size_t size, struct error *err);
    void (*rewind)(struct input *input);
    void (*close)(struct input *input);
};

struct input {
    char *name;
    bool is_regular;
    uint64_t size; /* of a regular file */
    uint64_t bytes_read;
    uint64_t line; /* how many have been taken */
    bool has_ended;
    /* If set, called after each read, and with `has_ended` on closing. */
    void (*on_read)(const struct input *input);
    const struct input_source *source;
    void *context; /* the source's */

    int fd;
    char *buffer;
    size_t start, end;   /* of what is unread */
    size_t next_return;  /* no CR lies between `start` and here */
    size_t last_newline; /* or 0 */
    bool is_after_return, is_in_long_line;
};

/* Refuses a named pipe that nothing writes to, rather than wait for ever. */
int input_open(const char *path, struct input **input, struct error *err);
struct input *input_of_stdin(void);
struct input *input_of_source(const char *name, const struct input_source *source, void *context);
void input_close(struct input *input);
DEFINE_CLEANUP(struct input *, input_close)
#define AUTO_INPUT CLEANUP(input_close_cleanup)

/* For a regular file, or what is read from one. */
void input_rewind(struct input *input);

/* The next bytes, without taking them: at least `count`, unless the input ends first. */
int input_peek(struct input *input, size_t count, struct text *bytes, struct error *err);

/* Takes bytes that have been peeked at. */
void input_skip(struct input *input, size_t count);
/* Takes up to `size` bytes, as read(2) does. Returns how many, 0 at the end, or -errno. */
ssize_t input_read(struct input *input, void *buffer, size_t size, struct error *err);

/*
 * Takes the next line, without its LF, CRLF or CR or a byte order mark, and returns 1, or 0 at the
 * end. It is valid until the next call. A line of MAX_LINE_BYTES or more is cut to that length, and
 * the next call fails if it seems to have no end.
 */
int input_line(struct input *input, struct text *line, struct error *err);

/* Whether the next line has been read already, so that taking it leaves the earlier ones valid. */
static inline bool input_has_line(const struct input *input)
{
    return input->start < input->last_newline;
}
