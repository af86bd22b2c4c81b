#include "logs/tail.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/param.h>
#include <sys/stat.h>

enum {
    MAX_FILES = 8,
    /* A truncated file may have grown again before we look, so its size alone tells nothing. */
    MARK_BYTES = 256,
};

/* A server's old workers write to the old file until their requests end. */
#define KEEP_ROTATED (5 * MINUTE)

struct file {
    int fd;
    dev_t device;
    ino_t inode;
    off_t offset;
    char mark[MARK_BYTES]; /* the bytes before the offset */
    size_t mark_length;
    bool is_in_line; /* of which the start was not seen, or which is too long */
    nanos last_used;
};

struct tail {
    char *path;
    bool is_pipe, is_closed;
    struct file files[MAX_FILES]; /* oldest first; the last is the one at `path` */
    size_t count;
    struct file *current; /* whose bytes are in the buffer */
    size_t start, lines_end, end;
    bool has_more;
    char buffer[TAIL_BYTES];
};

static void remove_file(struct tail *tail, size_t index)
{
    close(tail->files[index].fd);
    memmove(&tail->files[index], &tail->files[index + 1],
            (--tail->count - index) * sizeof *tail->files);
}

static struct file *add_file(struct tail *tail, struct file file)
{
    if (tail->count == MAX_FILES)
        remove_file(tail, 0);
    tail->files[tail->count] = file;
    return &tail->files[tail->count++];
}

static int file_open(const char *path, struct file *file, struct stat *found, struct error *err)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);

    if (fd < 0 || fstat(fd, found))
        return fail_errno(err, "cannot read %s", path);
    if (!S_ISREG(found->st_mode))
        return fail(err, -EINVAL, "%s is not a regular file; for a pipe, use `follow - < PIPE`",
                    path);
    *file = (struct file){.fd = TAKE_FD(fd), .device = found->st_dev, .inode = found->st_ino};
    return 0;
}

static size_t read_mark(const struct file *file, char mark[MARK_BYTES])
{
    off_t length = MIN(file->offset, MARK_BYTES);
    ssize_t found = pread(file->fd, mark, (size_t)length, file->offset - length);

    return found > 0 ? (size_t)found : 0;
}

static bool has_mark(const struct file *file)
{
    char mark[MARK_BYTES];
    size_t length = read_mark(file, mark);

    return length >= file->mark_length &&
           memcmp(mark + length - file->mark_length, file->mark, file->mark_length) == 0;
}

int tail_open(const char *path, struct tail **out, struct error *err)
{
    struct file file = {.fd = -1};
    struct stat found;
    bool is_pipe = strcmp(path, "-") == 0;

    if (is_pipe) {
        file.fd = dup(STDIN_FILENO);
    } else {
        TRY(file_open(path, &file, &found, err));
        file.offset = found.st_size;
        file.mark_length = read_mark(&file, file.mark);
        file.is_in_line = file.mark_length > 0 && file.mark[file.mark_length - 1] != '\n';
    }

    struct tail *tail = *out = xcalloc(1, sizeof *tail);
    tail->path = xstrdup(path);
    tail->is_pipe = is_pipe;
    tail->current = add_file(tail, file);
    return 0;
}

void tail_close(struct tail *tail)
{
    while (tail->count > 0)
        remove_file(tail, 0);
    free(tail->path);
    free(tail);
}

void tail_take(struct tail *tail, size_t length)
{
    struct file *file = tail->current;
    size_t added = MIN(length, MARK_BYTES), kept = MIN(file->mark_length, MARK_BYTES - added);

    tail->start += length;
    file->offset += (off_t)length;
    memmove(file->mark, file->mark + file->mark_length - kept, kept);
    memcpy(file->mark + kept, tail->buffer + tail->start - added, added);
    file->mark_length = kept + added;
}

/* What had not been read when the file was truncated is in logrotate's copy. */
static void start_again(struct tail *tail, nanos now)
{
    AUTO_FREE char *copy_path = xasprintf("%s.1", tail->path);
    struct file emptied = tail->files[--tail->count], copy = emptied, opened;
    struct error ignored;
    struct stat found;

    if (file_open(copy_path, &opened, &found, &ignored) == 0) {
        copy.fd = opened.fd;
        copy.last_used = now;
        if (!has_mark(add_file(tail, copy)))
            remove_file(tail, tail->count - 1);
    }
    /* A writer that does not append leaves a hole. */
    off_t data = lseek(emptied.fd, 0, SEEK_DATA);
    add_file(tail,
             (struct file){emptied.fd, emptied.device, emptied.inode, .offset = MAX(data, 0)});
}

/* Between a rename and the new file there is none, and at first it may be only root's. */
static int notice_rotation(struct tail *tail, nanos now, struct error *err)
{
    struct file *newest = &tail->files[tail->count - 1], next;
    struct stat found;

    if (stat(tail->path, &found) ||
        (found.st_dev == newest->device && found.st_ino == newest->inode)) {
        newest->last_used = now;
        if (!has_mark(newest))
            start_again(tail, now);
        return 0;
    }

    int code = file_open(tail->path, &next, &found, err);
    if (code < 0)
        return now - newest->last_used < 10 * SECOND ? 0 : code;
    newest->last_used = next.last_used = now;
    add_file(tail, next);
    return 0;
}

/* Passes over what starts no line, and finds where the whole lines end. */
static void find_lines(struct tail *tail)
{
    struct file *file = tail->current;
    size_t skipped = 0, length = tail->end - tail->start;
    const char *bytes = tail->buffer + tail->start, *last = memrchr(bytes, '\n', length);

    while (skipped < length && bytes[skipped] == '\0')
        skipped++;
    if (!last && (file->is_in_line || length - skipped == TAIL_BYTES)) {
        file->is_in_line = true;
        skipped = length;
    } else if (EXCHANGE(file->is_in_line, false)) {
        skipped = (size_t)((const char *)memchr(bytes, '\n', length) + 1 - bytes);
    }
    tail_take(tail, skipped);
    tail->lines_end = last ? (size_t)(last + 1 - tail->buffer) : tail->start;
}

static int read_files(struct tail *tail, nanos now, struct error *err)
{
    TRY(notice_rotation(tail, now, err));
    /* A server that has not reopened its log still writes to the old one. */
    if (tail->count > 1 && now - tail->files[0].last_used > KEEP_ROTATED &&
        tail->files[tail->count - 1].offset > 0)
        remove_file(tail, 0);
    for (struct file *file = tail->files; file < tail->files + tail->count; file++) {
        ssize_t length = pread(file->fd, tail->buffer, TAIL_BYTES, file->offset);

        if (length < 0)
            return fail_errno(err, "cannot read %s", tail->path);
        tail->current = file;
        tail->start = 0;
        tail->end = (size_t)length;
        tail->has_more = length == TAIL_BYTES || file < tail->files + tail->count - 1;
        find_lines(tail);
        if (tail->lines_end > 0) {
            file->last_used = now;
            break;
        }
    }
    return 0;
}

static bool is_readable(const struct tail *tail, nanos wait)
{
    return poll(&(struct pollfd){tail->files->fd, POLLIN, 0}, 1, (int)(wait / MILLISECOND)) > 0;
}

static int read_pipe(struct tail *tail, struct error *err)
{
    memmove(tail->buffer, tail->buffer + tail->start, tail->end - tail->start);
    tail->end -= EXCHANGE(tail->start, 0);
    while (!tail->is_closed && tail->end < TAIL_BYTES && is_readable(tail, 0)) {
        ssize_t length = read(tail->files->fd, tail->buffer + tail->end, TAIL_BYTES - tail->end);

        if (length < 0)
            return fail_errno(err, "cannot read standard input");
        tail->end += (size_t)length;
        tail->is_closed = length == 0;
        if (tail->is_closed && tail->end > 0 && tail->buffer[tail->end - 1] != '\n')
            tail->buffer[tail->end++] = '\n';
    }
    tail->has_more = tail->end == TAIL_BYTES;
    find_lines(tail);
    return 0;
}

int tail_peek(struct tail *tail, nanos now, struct text *lines, struct error *err)
{
    TRY(tail->is_pipe ? read_pipe(tail, err) : read_files(tail, now, err));
    *lines = (struct text){tail->buffer + tail->start, tail->lines_end - tail->start};
    return 0;
}

bool tail_is_at_end(const struct tail *tail)
{
    return !tail->has_more && tail->start == tail->lines_end;
}

bool tail_has_ended(const struct tail *tail)
{
    return tail->is_closed && tail->start == tail->end;
}

void tail_wait(const struct tail *tail, nanos longest)
{
    if (tail->is_pipe && !tail->is_closed && tail_is_at_end(tail))
        is_readable(tail, longest);
    else
        poll(NULL, 0, (int)(longest / MILLISECOND));
}
