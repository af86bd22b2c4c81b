#include "replay/input.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/log.h"

/* Small enough to stay in the processor's cache. */
enum { READ_BYTES = 128 << 10 };

struct input {
    int fd;
    const char *name;
    size_t start, end; /* of what is unread in the buffer */
    bool has_ended;
    bool is_in_long_line;
    char line_end;             /* 0 until the first line is asked for */
    uint64_t bytes_read, size; /* the size is 0 for a pipe */
    bool on_terminal, shows_progress;
    struct log_gate progress;
    char buffer[MAX_LINE_BYTES + READ_BYTES];
};

int input_open(const char *path, struct input **out, struct error *err)
{
    bool is_standard = strcmp(path, "-") == 0;
    int fd = is_standard ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    struct stat file;

    if (fd < 0)
        return fail_errno(err, "cannot open %s", path);

    struct input *input = xcalloc(1, sizeof *input);
    input->fd = fd;
    input->name = is_standard ? "standard input" : path;
    input->size = fstat(fd, &file) == 0 && S_ISREG(file.st_mode) ? (uint64_t)file.st_size : 0;
    input->on_terminal = isatty(STDERR_FILENO);
    input->progress.opens_at = clock_monotonic() + SECOND;
    *out = input;
    return 0;
}

static void end_progress(struct input *input)
{
    if (EXCHANGE(input->shows_progress, false) && input->on_terminal)
        fputs("\r\033[K", stderr);
}

void input_close(struct input *input)
{
    end_progress(input);
    close(input->fd);
    free(input);
}

const char *input_name(const struct input *input)
{
    return input->name;
}

static void show_progress(struct input *input)
{
    if (!log_gate_pass(&input->progress, clock_monotonic(),
                       input->on_terminal ? SECOND / 4 : 5 * SECOND))
        return;
    input->shows_progress = true;
    fprintf(stderr, "%sreplayed %s MB", input->on_terminal ? "\r" : "",
            count_words(input->bytes_read / 1000000).text);
    if (input->size > 0)
        fprintf(stderr, " (%.0f%%)", 100.0 * (double)input->bytes_read / (double)input->size);
    fputs(input->on_terminal ? "" : "\n", stderr);
}

static struct text unread(const struct input *input)
{
    return (struct text){input->buffer + input->start, input->end - input->start};
}

static int read_more(struct input *input, struct error *err)
{
    memmove(input->buffer, input->buffer + input->start, input->end - input->start);
    input->end -= EXCHANGE(input->start, 0);

    ssize_t length = TEMP_FAILURE_RETRY(read(input->fd, input->buffer + input->end, READ_BYTES));
    if (length < 0)
        return fail_errno(err, "cannot read %s", input->name);
    input->end += (size_t)length;
    input->bytes_read += (size_t)length;
    input->has_ended = length == 0;
    if (input->has_ended)
        end_progress(input);
    else
        show_progress(input);
    return 0;
}

int input_peek(struct input *input, size_t count, struct text *bytes, struct error *err)
{
    while (unread(input).length < count && unread(input).length < MAX_LINE_BYTES &&
           !input->has_ended)
        TRY(read_more(input, err));
    *bytes = unread(input);
    return 0;
}

void input_skip(struct input *input, size_t count)
{
    input->start += count;
}

/* Takes a line, or as much of one as the buffer holds. */
static int take_piece(struct input *input, struct text *piece, struct error *err)
{
    for (size_t searched = 0;;) {
        struct text bytes = unread(input);
        const char *end = memchr(bytes.data + searched, input->line_end, bytes.length - searched);

        if (end || input->has_ended || bytes.length >= MAX_LINE_BYTES) {
            *piece = (struct text){bytes.data, end ? (size_t)(end - bytes.data) : bytes.length};
            input->start += piece->length + (end != NULL);
            input->is_in_long_line = !end && !input->has_ended;
            return bytes.length > 0;
        }
        searched = bytes.length;
        TRY(read_more(input, err));
    }
}

static int choose_line_end(struct input *input, struct error *err)
{
    struct text start;

    TRY(input_peek(input, 1, &start, err));
    input->line_end = '\n';
    if (start.length > 1 && !memchr(start.data, '\n', start.length) &&
        memchr(start.data, '\r', start.length - 1))
        input->line_end = '\r';
    return 0;
}

int input_line(struct input *input, struct text *line, struct error *err)
{
    if (!input->line_end)
        TRY(choose_line_end(input, err));
    while (input->is_in_long_line)
        TRY(take_piece(input, line, err));

    int found = take_piece(input, line, err);
    if (found > 0 && line->length > MAX_LINE_BYTES)
        line->length = MAX_LINE_BYTES;
    return found;
}
