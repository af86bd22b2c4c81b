/*
 * Calls ShouldRateLimit on loopback for random users, with many streams on one connection, and
 * fails unless every call is allowed. h2load sends only one body. Usage: grpc_load PORT KEYS CALLS
 * STREAMS
 */
#include <arpa/inet.h>
#include <err.h>
#include <netinet/tcp.h>
#include <nghttp2/nghttp2.h>
#include <ratelimit.pb-c.h>
#include <string.h>

#include "base/buffer.h"
#include "base/memory.h"
#include "serve/grpc.h"

static long keys, started, finished, allowed;

static ssize_t write_request(nghttp2_session *session, int32_t stream, uint8_t *out, size_t room,
                             uint32_t *flags, nghttp2_data_source *source, void *context)
{
    char user[32];
    Pair entry = PAIR__INIT;
    Descriptor descriptor = DESCRIPTOR__INIT;
    RateLimitRequest request = RATE_LIMIT_REQUEST__INIT;

    snprintf(user, sizeof(user), "user%ld", random() % keys);
    entry.key = "user";
    entry.value = user;
    descriptor.entries = (Pair *[]){&entry};
    request.descriptors = (Descriptor *[]){&descriptor};
    request.n_descriptors = descriptor.n_entries = 1;
    request.domain = "site";

    size_t length = rate_limit_request__get_packed_size(&request);
    if (room < 5 + length)
        errx(1, "the server's window is used up");
    memcpy(out, (uint8_t[]){0, 0, 0, 0, length}, 5);
    *flags |= NGHTTP2_DATA_FLAG_EOF;
    return 5 + (ssize_t)rate_limit_request__pack(&request, out + 5);
}

static void start_call(nghttp2_session *session)
{
    static const char *const texts[][2] = {
        {":method", "POST"},        {":scheme", "http"},
        {":authority", "rateweir"}, {":path", "/" RATE_LIMIT_SERVICE "/ShouldRateLimit"},
        {"te", "trailers"},         {"content-type", "application/grpc"},
        {"grpc-timeout", "250m"},
    };
    nghttp2_nv fields[COUNT_OF(texts)];

    for (size_t i = 0; i < COUNT_OF(texts); i++)
        fields[i] = (nghttp2_nv){(uint8_t *)texts[i][0], (uint8_t *)texts[i][1],
                                 strlen(texts[i][0]), strlen(texts[i][1]), 0};
    nghttp2_submit_request(session, NULL, fields, COUNT_OF(fields),
                           &(nghttp2_data_provider){.read_callback = write_request}, NULL);
    started++;
}

/* A reply that a read has cut in two starts only its first piece. */
static int on_data(nghttp2_session *session, uint8_t flags, int32_t stream, const uint8_t *data,
                   size_t length, void *context)
{
    static const uint8_t ok[] = {0x08, CODE__OK};
    size_t seen = (size_t)nghttp2_session_get_stream_user_data(session, stream);

    for (size_t i = 0; i < length && seen + i < 5 + sizeof(ok); i++) {
        if (seen + i >= 5 && data[i] != ok[seen + i - 5])
            errx(1, "a call was denied");
    }
    allowed += seen == 0;
    return nghttp2_session_set_stream_user_data(session, stream, (void *)(seen + length));
}

static int on_end(nghttp2_session *session, int32_t stream, uint32_t code, void *context)
{
    finished++;
    return 0;
}

static nghttp2_session *open_session(void)
{
    nghttp2_session_callbacks *callbacks;
    nghttp2_session *session;

    nghttp2_session_callbacks_new(&callbacks);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_end);
    nghttp2_session_client_new(&session, callbacks, NULL);
    nghttp2_submit_settings(session, 0, NULL, 0);
    nghttp2_session_set_local_window_size(session, 0, 0, 1 << 24);
    return session;
}

static void exchange(nghttp2_session *session, int fd)
{
    static struct buffer out;
    static uint8_t in[65536];
    const uint8_t *frame;
    ssize_t length;

    while ((length = nghttp2_session_mem_send(session, &frame)) > 0)
        buffer_add(&out, frame, length);
    if (out.length && send(fd, out.data, out.length, 0) < 0)
        err(1, "send");
    out.length = 0;
    length = recv(fd, in, sizeof(in), 0);
    if (length <= 0 || nghttp2_session_mem_recv(session, in, length) < 0)
        errx(1, "the connection failed");
}

int main(int argc, char **argv)
{
    if (argc != 5)
        errx(2, "usage: grpc_load PORT KEYS CALLS STREAMS");

    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons(strtol(argv[1], NULL, 10)),
                                  .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    long calls = strtol(argv[3], NULL, 10), streams = strtol(argv[4], NULL, 10);
    nghttp2_session *session = open_session();
    int fd = socket(AF_INET, SOCK_STREAM, 0);

    keys = strtol(argv[2], NULL, 10);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
        err(1, "connect");
    while (finished < calls) {
        while (started < calls && started - finished < streams)
            start_call(session);
        exchange(session, fd);
    }
    if (allowed != calls)
        errx(1, "only %ld of %ld calls had a decision", allowed, calls);
    return 0;
}
