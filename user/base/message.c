#include "base/message.h"

#include <sys/mman.h>
#include <sys/param.h>
#include <sys/socket.h>

/* The kernel takes up to 253 at once. */
enum { BATCH = 250 };

union descriptors {
    struct cmsghdr header;
    char room[CMSG_SPACE((BATCH + 1) * sizeof(int))];
};

void message_clear(struct ipc_message *message)
{
    for (size_t i = 0; message->owns_fds && i < message->fd_count; i++)
        close_cleanup(&message->fds[i]);
    free(message->fds);
    buffer_free(&message->bytes);
    json_decref(message->fields);
    *message = (struct ipc_message){0};
}

json_t *message_add_bytes(struct ipc_message *message, struct text bytes)
{
    json_t *place = json_pack("[II]", (json_int_t)message->bytes.length, (json_int_t)bytes.length);

    buffer_add(&message->bytes, bytes.data, bytes.length);
    buffer_add(&message->bytes, "", 1);
    return place;
}

json_t *message_add_fd(struct ipc_message *message, int fd)
{
    *APPEND(message->fds, message->fd_count) = fd;
    return json_integer((json_int_t)message->fd_count - 1);
}

struct text message_bytes_at(const struct ipc_message *message, const json_t *object,
                             const char *key)
{
    const json_t *place = json_object_get(object, key);
    size_t start = (size_t)json_integer_value(json_array_get(place, 0));
    size_t length = (size_t)json_integer_value(json_array_get(place, 1));

    if (!json_is_array(place) || start >= message->bytes.length ||
        length >= message->bytes.length - start || message->bytes.data[start + length])
        return (struct text){0};
    return (struct text){message->bytes.data + start, length};
}

int message_take_fd(struct ipc_message *message, const json_t *object, const char *key)
{
    size_t index = json_count_at(object, key);

    return json_is_integer(json_object_get(object, key)) && index < message->fd_count
               ? TAKE_FD(message->fds[index])
               : -1;
}

/* With a `content`, it is the last. */
static int send_batch(int socket, const int *fds, size_t count, int content, struct error *err)
{
    union descriptors control = {.header = {.cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
    int batch[BATCH + 1];
    char mark = content < 0 ? '+' : '.';

    for (size_t i = 0; i < count; i++)
        batch[i] = fds[i];
    if (content >= 0)
        batch[count++] = content;
    memcpy(CMSG_DATA(&control.header), batch, count * sizeof(int));
    control.header.cmsg_len = CMSG_LEN(count * sizeof(int));

    struct msghdr header = {.msg_iov = &(struct iovec){&mark, 1},
                            .msg_iovlen = 1,
                            .msg_control = &control,
                            .msg_controllen = CMSG_SPACE(count * sizeof(int))};
    return TEMP_FAILURE_RETRY(sendmsg(socket, &header, MSG_NOSIGNAL)) < 0
               ? fail_errno(err, "cannot send")
               : 0;
}

int message_send(int socket, const struct ipc_message *message, struct error *err)
{
    int content = memfd_create("rateweir-message", MFD_CLOEXEC);
    size_t sent = 0;

    if (content < 0)
        return fail_errno(err, "cannot make a memfd");

    AUTO_FCLOSE FILE *stream = must(fdopen(content, "w"));
    json_dumpf(message->fields, stream, JSON_COMPACT);
    fputc(0, stream);
    if (message->bytes.length)
        fwrite(message->bytes.data, 1, message->bytes.length, stream);
    if (fflush(stream) || ferror(stream))
        return fail_errno(err, "cannot write to a memfd");
    for (; message->fd_count - sent > BATCH; sent += BATCH)
        TRY(send_batch(socket, message->fds + sent, BATCH, -1, err));
    return send_batch(socket, sent ? message->fds + sent : message->fds, message->fd_count - sent,
                      content, err);
}

static int peek_mark(int socket, char *mark, struct error *err)
{
    ssize_t length = TEMP_FAILURE_RETRY(recv(socket, mark, 1, MSG_PEEK));

    if (length == 0 || (length < 0 && errno == ECONNRESET))
        return fail(err, -EPIPE, "it has stopped");
    if (length < 0)
        return errno == EAGAIN ? fail(err, -ETIMEDOUT, "it does not answer")
                               : fail_errno(err, "cannot receive");
    return *mark == '+' || *mark == '.' ? 0 : fail(err, -EPROTO, "see its log");
}

static int receive_batch(int socket, struct ipc_message *message, struct error *err)
{
    union descriptors control = {0};
    struct msghdr header = {.msg_iov = &(struct iovec){&(char){0}, 1},
                            .msg_iovlen = 1,
                            .msg_control = &control,
                            .msg_controllen = sizeof control};

    if (recvmsg(socket, &header, MSG_CMSG_CLOEXEC) < 0)
        return fail_errno(err, "cannot receive");
    for (size_t at = 0; CMSG_LEN(at) < control.header.cmsg_len; at += sizeof(int))
        memcpy(APPEND(message->fds, message->fd_count), CMSG_DATA(&control.header) + at,
               sizeof(int));
    return header.msg_flags & MSG_CTRUNC || !control.header.cmsg_len
               ? fail(err, -EMFILE, "there is no room for its descriptors; raise `ulimit -n`")
               : 0;
}

static int read_content(int content, struct ipc_message *message, struct error *err)
{
    size_t size = (size_t)MAX(lseek(content, 0, SEEK_END), 0);
    char *data = mmap(NULL, size, PROT_READ, MAP_PRIVATE, content, 0);

    if (data == MAP_FAILED)
        return fail_errno(err, "cannot read its message");

    struct text bytes = {data, size}, json = text_cut(&bytes, '\0');
    message->fields = json_loadb(json.data, json.length, 0, NULL);
    buffer_add(&message->bytes, bytes.data, bytes.length);
    munmap(data, size);
    return json_is_object(message->fields) ? 0 : fail(err, -EBADMSG, "its message is not JSON");
}

int message_receive(int socket, struct ipc_message *message, struct error *err)
{
    message->owns_fds = true;
    for (char mark = '+'; mark == '+';) {
        TRY(peek_mark(socket, &mark, err));
        TRY(receive_batch(socket, message, err));
    }

    AUTO_CLOSE int content = message->fds[--message->fd_count];
    return read_content(content, message, err);
}
