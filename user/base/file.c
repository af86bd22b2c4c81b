#include "base/file.h"

#include <fcntl.h>
#include <libgen.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "base/input.h"

int file_read(const char *path, size_t limit, char **data, size_t *length, struct error *err)
{
    AUTO_INPUT struct input *input = NULL;
    AUTO_FREE char *content = NULL;
    struct text bytes;

    TRY(input_open(path, &input, err));
    do {
        TRY(input_peek(input, 1, &bytes, err));
        if (input->size > limit || input->bytes_read > limit)
            return fail(err, -EFBIG, "%s is larger than the limit of %s bytes", path,
                        count_words(limit).text);
        if (!content || input->bytes_read > input->size)
            content = xreallocarray(content, MAX(input->size, input->bytes_read) + 1, 1);
        memcpy(content + input->bytes_read - bytes.length, bytes.data, bytes.length);
        input_skip(input, bytes.length);
    } while (bytes.length > 0);
    content[input->bytes_read] = '\0';
    *data = TAKE(content);
    *length = input->bytes_read;
    return 0;
}

int file_replace(const char *path, struct text content, struct error *err)
{
    AUTO_FREE char *draft = xasprintf("%s.new", path), *parent = path_directory(path);
    AUTO_CLOSE int directory = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_CLOSE int fd = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

    if (fd < 0)
        return fail_errno(err, "cannot write %s", draft);
    errno = ENOSPC; /* what a short write means */
    if (write(fd, content.data, content.length) != (ssize_t)content.length || fsync(fd) ||
        rename(draft, path) || fsync(directory))
        return fail_errno(err, "cannot write %s", path);
    return 0;
}

int directory_make(const char *path, mode_t mode, struct error *err)
{
    if (access(path, F_OK) == 0)
        return 0;
    if (errno == ENOENT) {
        AUTO_FREE char *parent = path_directory(path);

        if (strcmp(parent, path) != 0)
            TRY(directory_make(parent, 0755, err));
    }
    if (mkdir(path, mode) && errno != EEXIST)
        return fail_errno(err, "cannot make the directory %s", path);
    return 0;
}

char *path_directory(const char *path)
{
    AUTO_FREE char *copy = xstrdup(path);

    return xstrdup(dirname(copy));
}

char *path_absolute(const char *path)
{
    AUTO_FREE char *here = getcwd(NULL, 0);

    return path[0] == '/' || !here ? xstrdup(path) : xasprintf("%s/%s", here, path);
}

char *path_beside(const char *origin, const char *path)
{
    AUTO_FREE char *directory = path_directory(origin);

    if (path[0] == '/' || strcmp(directory, ".") == 0)
        return xstrdup(path);
    return xasprintf("%s/%s", directory, path);
}
