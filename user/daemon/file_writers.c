#include "daemon/file_writers.h"

#include <string.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"

/* All but the first end a writing. */
enum { EVENTS = IN_MODIFY | IN_CLOSE_WRITE | IN_MOVED_TO | IN_DELETE };

/* Its directory is watched, since a writer may make the file anew. */
struct followed_file {
    int directory;
    char *name;
    bool is_being_written;
};

struct file_writers {
    int inotify;
    struct followed_file *files;
    size_t count;
};

struct file_writers *file_writers_new(void)
{
    struct file_writers *writers = xcalloc(1, sizeof *writers);

    writers->inotify = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    return writers;
}

static void forget_files(struct file_writers *writers)
{
    while (writers->count > 0)
        free(writers->files[--writers->count].name);
    free(TAKE(writers->files));
}

void file_writers_free(struct file_writers *writers)
{
    fd_close(&writers->inotify);
    forget_files(writers);
    free(writers);
}

void file_writers_follow(struct file_writers *writers, const struct file_stamps *files)
{
    forget_files(writers);
    for (size_t i = 0; i < files->count; i++) {
        AUTO_FREE char *target = realpath(file_stamps_path(files, i), NULL);
        const char *path = target ?: file_stamps_path(files, i);
        AUTO_FREE char *directory = path_directory(path);

        *APPEND(writers->files, writers->count) = (struct followed_file){
            .directory = inotify_add_watch(writers->inotify, directory, EVENTS | IN_EXCL_UNLINK),
            .name = xstrdup(basename(path))};
    }
}

static void note_event(struct file_writers *writers, const struct inotify_event *event)
{
    for (size_t i = 0; i < writers->count; i++) {
        struct followed_file *file = &writers->files[i];

        if (event->mask & IN_Q_OVERFLOW ||
            (event->wd == file->directory && event->len && strcmp(event->name, file->name) == 0))
            file->is_being_written = event->mask & IN_MODIFY;
    }
}

bool file_writers_are_busy(struct file_writers *writers)
{
    _Alignas(struct inotify_event) char events[64 << 10];
    ssize_t length;

    /* A read that is far from full has emptied the queue, however busy the directory is. */
    do {
        length = read(writers->inotify, events, sizeof events);
        for (const char *at = events; at - events < length;) {
            const struct inotify_event *event = (const struct inotify_event *)at;

            note_event(writers, event);
            at += sizeof *event + event->len;
        }
    } while (length > (ssize_t)sizeof events / 2);
    for (size_t i = 0; i < writers->count; i++)
        if (writers->files[i].is_being_written)
            return true;
    return false;
}
