#include "base/input.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/param.h>
#include <sys/stat.h>

enum {
    /* Small enough to stay in the processor's cache. */
    READ_BYTES = 128 << 10,
    MAX_SKIPPED_MIB = 64,
    /* For a writer that was started at the same time as we were. */
    WRITER_TIMEOUT_MS = 500,
};

static ssize_t read_file(struct input *input, char *buffer, size_t size, struct error *err)
{
    ssize_t length = TEMP_FAILURE_RETRY(read(input->fd, buffer, size));

    return length < 0 ? fail_errno(err, "cannot read %s", input->name) : length;
}

static void rewind_file(struct input *input)
{
    lseek(input->fd, 0, SEEK_SET);
}

static void close_file(struct input *input)
{
    close_cleanup(&input->fd);
}

static struct input *input_new(int fd, const char *name, const struct stat *file)
{
    static const struct input_source source = {read_file, rewind_file, close_file};
    struct input *input = xcalloc(1, sizeof *input);

    input->source = &source;
    input->fd = fd;
    input->name = xstrdup(name);
    input->is_regular = S_ISREG(file->st_mode);
    input->size = input->is_regular ? (uint64_t)file->st_size : 0;
    input->buffer = xreallocarray(NULL, MAX_LINE_BYTES + READ_BYTES, 1);
    return input;
}

int input_open(const char *path, struct input **out, struct error *err)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    struct stat file;
    struct text start;

    if (fd < 0 || fstat(fd, &file) || fcntl(fd, F_SETFL, 0))
        return fail_errno(err, "cannot read %s", path);

    AUTO_INPUT struct input *input = input_new(TAKE_FD(fd), path, &file);
    if (S_ISFIFO(file.st_mode)) {
        poll(&(struct pollfd){input->fd, POLLIN, 0}, 1, WRITER_TIMEOUT_MS);
        TRY(input_peek(input, 1, &start, err));
        if (start.length == 0)
            return fail(err, -EPIPE, "%s is a pipe, and nothing is written to it", path);
    }
    *out = TAKE(input);
    return 0;
}

struct input *input_of_stdin(void)
{
    struct stat file = {0};

    fstat(STDIN_FILENO, &file);
    return input_new(dup(STDIN_FILENO), "standard input", &file);
}

struct input *input_of_source(const char *name, const struct input_source *source, void *context)
{
    struct input *input = input_new(-1, name, &(struct stat){0});

    input->source = source;
    input->context = context;
    return input;
}

void input_close(struct input *input)
{
    if (!EXCHANGE(input->has_ended, true) && input->on_read)
        input->on_read(input);
    input->source->close(input);
    free(input->buffer);
    free(input->name);
    free(input);
}

void input_rewind(struct input *input)
{
    input->source->rewind(input);
    *input = (struct input){.name = input->name,
                            .is_regular = input->is_regular,
                            .size = input->size,
                            .source = input->source,
                            .context = input->context,
                            .fd = input->fd,
                            .buffer = input->buffer};
}

static struct text unread(const struct input *input)
{
    return (struct text){input->buffer + input->start, input->end - input->start};
}

static int read_more(struct input *input, struct error *err)
{
    if (input->start > 0)
        memmove(input->buffer, input->buffer + input->start, input->end - input->start);
    input->end -= EXCHANGE(input->start, 0);
    input->next_return = 0;

    ssize_t length = input->source->read(input, input->buffer + input->end, READ_BYTES, err);
    if (length < 0)
        return (int)length;

    const char *newline = memrchr(input->buffer + input->end, '\n', (size_t)length);
    input->last_newline = newline ? (size_t)(newline - input->buffer) : 0;
    input->end += (size_t)length;
    input->bytes_read += (size_t)length;
    input->has_ended = length == 0;
    if (input->on_read)
        input->on_read(input);
    return 0;
}

int input_peek(struct input *input, size_t count, struct text *bytes, struct error *err)
{
    while (unread(input).length < MIN(count, MAX_LINE_BYTES) && !input->has_ended)
        TRY(read_more(input, err));
    *bytes = unread(input);
    return 0;
}

void input_skip(struct input *input, size_t count)
{
    input->start += count;
}

ssize_t input_read(struct input *input, void *buffer, size_t size, struct error *err)
{
    struct text bytes;

    TRY(input_peek(input, 1, &bytes, err));
    size = MIN(size, bytes.length);
    memcpy(buffer, bytes.data, size);
    input_skip(input, size);
    return (ssize_t)size;
}

static size_t find(const struct input *input, char byte, size_t from, size_t to)
{
    const char *found = memchr(input->buffer + from, byte, to - from);

    return found ? (size_t)(found - input->buffer) : to;
}

/* The next CR or LF, or the end. Neither search goes over the same bytes twice. */
static size_t find_line_end(struct input *input, size_t from)
{
    if (input->next_return <= from)
        input->next_return = find(input, '\r', from, input->end);
    return find(input, '\n', from, input->next_return);
}

/* Takes a line, or as much of one as the buffer holds. */
static int take_piece(struct input *input, struct text *piece, struct error *err)
{
    for (size_t searched = 0;;) {
        struct text bytes = unread(input);
        size_t length = find_line_end(input, input->start + searched) - input->start;
        bool is_whole = length < bytes.length;

        if (is_whole || input->has_ended || length >= MAX_LINE_BYTES) {
            *piece = (struct text){bytes.data, length};
            input->start += length + is_whole;
            input->is_after_return = is_whole && bytes.data[length] == '\r';
            input->is_in_long_line = !is_whole && !input->has_ended;
            return bytes.length > 0;
        }
        searched = length;
        TRY(read_more(input, err));
    }
}

static int finish_last_line(struct input *input, struct error *err)
{
    struct text rest;

    for (int pieces = 1; input->is_in_long_line; pieces++) {
        if (pieces > MAX_SKIPPED_MIB)
            return fail(err, -EFBIG, "%s:%s: the line has not ended after %d MiB", input->name,
                        count_words(input->line).text, MAX_SKIPPED_MIB);
        TRY(take_piece(input, &rest, err));
    }
    if (EXCHANGE(input->is_after_return, false)) {
        TRY(input_peek(input, 1, &rest, err));
        input_skip(input, rest.length > 0 && rest.data[0] == '\n');
    }
    return 0;
}

int input_line(struct input *input, struct text *line, struct error *err)
{
    TRY(finish_last_line(input, err));

    int found = take_piece(input, line, err);
    if (found <= 0)
        return found;
    input->line++;
    /* Files that were joined may each have brought their byte order mark. */
    *line = line->length < MAX_LINE_BYTES ? text_without_bom(*line)
                                          : (struct text){line->data, MAX_LINE_BYTES};
    return 1;
}
