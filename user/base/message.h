/*
 * What one process sends another over a Unix stream socket: JSON, bytes and descriptors.
 *
 * The socket carries one byte for each batch of descriptors: '+' if more follow, or '.' for the
 * last, which ends with a memfd that holds the JSON, a zero byte, and the bytes.
 */
#pragma once

#include "base/buffer.h"
#include "base/clock.h"
#include "base/json.h"

struct ipc_message {
    json_t *fields; /* an object */
    struct buffer bytes;
    int *fds;
    size_t fd_count;
    bool owns_fds; /* as one that was received does */
};

static inline struct ipc_message message_new(void)
{
    return (struct ipc_message){.fields = json_object()};
}

void message_clear(struct ipc_message *message);
#define AUTO_MESSAGE CLEANUP(message_clear)

/* Each returns a reference to put among the fields. The descriptor is borrowed. */
json_t *message_add_bytes(struct ipc_message *message, struct text bytes);
json_t *message_add_fd(struct ipc_message *message, int fd);

/* The bytes that the member `key` of `object` refers to, with a zero byte behind them. Their `data`
 * is NULL if it is no such reference. */
struct text message_bytes_at(const struct ipc_message *message, const json_t *object,
                             const char *key);
/* The same for a descriptor, which becomes the caller's; or -1. */
int message_take_fd(struct ipc_message *message, const json_t *object, const char *key);

/* Both block, for as long as the socket's timeouts allow. Receiving fills a message that is all
 * zeros. It fails with -EPIPE at the stream's end, and takes nothing of what is not a message. */
int message_send(int socket, const struct ipc_message *message, struct error *err);
int message_receive(int socket, struct ipc_message *message, struct error *err);
