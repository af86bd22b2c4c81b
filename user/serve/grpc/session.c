/* The protocol of `listen.grpc`: HTTP/2 connections on nghttp2, with a call for each stream. */
#include <malloc.h>
#include <sys/param.h>

#include "base/memory.h"
#include "serve/grpc/call.h"
#include "serve/protocols.h"

/* As many as Envoy puts on a connection by default. */
#define MAX_STREAMS 1024
/* Room for all of them to send an ordinary request at once. */
#define WINDOW (1 << 20)
/*
 * Envoy resets every call that it has given up on, and nghttp2 would end the connection after
 * 1,000 of those and 33 a second: one stall, and the calls after it would go unlimited too.
 */
#define RESET_BURST (UINT64_C(16) * MAX_STREAMS)
#define RESETS_A_SECOND MAX_STREAMS
/* nghttp2's buffers and tables for a connection that is in no call. Its weight pays for these. */
#define IDLE_BYTES (30 << 10)
#define IDLE_WEIGHT 6

static struct grpc_session *session_of(struct connection *connection)
{
    return (struct grpc_session *)connection->session;
}

/* nghttp2's memory. A client can make it hold 128 KiB for half a header, so it is all counted. */

static void *counted(void *block, struct grpc_session *session)
{
    session->other_bytes += malloc_usable_size(block);
    return block;
}

static void *uncounted(void *block, struct grpc_session *session)
{
    session->other_bytes -= malloc_usable_size(block);
    return block;
}

static void *counting_malloc(size_t size, void *session)
{
    return counted(must(malloc(size)), session);
}

static void *counting_calloc(size_t count, size_t size, void *session)
{
    return counted(xcalloc(count, size), session);
}

static void *counting_realloc(void *block, size_t size, void *session)
{
    return counted(xreallocarray(uncounted(block, session), size, 1), session);
}

static void counting_free(void *block, void *session)
{
    free(uncounted(block, session));
}

static size_t footprint(struct connection *connection)
{
    const struct grpc_session *session = session_of(connection);

    return session->message_bytes + MAX(session->other_bytes, IDLE_BYTES) - IDLE_BYTES;
}

/* nghttp2's callbacks. */

static int on_begin(nghttp2_session *http2, const nghttp2_frame *frame, void *session)
{
    int32_t stream = frame->hd.stream_id;

    if (frame->headers.cat != NGHTTP2_HCAT_REQUEST)
        return 0;
    return nghttp2_session_set_stream_user_data(http2, stream, grpc_call_new(session, stream));
}

static int on_field(nghttp2_session *http2, const nghttp2_frame *frame, const uint8_t *name,
                    size_t name_length, const uint8_t *value, size_t value_length, uint8_t flags,
                    void *session)
{
    struct grpc_call *call = nghttp2_session_get_stream_user_data(http2, frame->hd.stream_id);

    if (!call || frame->headers.cat != NGHTTP2_HCAT_REQUEST ||
        grpc_call_add_field(call, (struct text){(const char *)name, name_length},
                            (struct text){(const char *)value, value_length}))
        return 0;
    return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE; /* resets the stream */
}

static int on_data(nghttp2_session *http2, uint8_t flags, int32_t stream, const uint8_t *data,
                   size_t length, void *session)
{
    struct grpc_call *call = nghttp2_session_get_stream_user_data(http2, stream);

    if (call)
        grpc_call_add_data(call, data, length);
    return 0;
}

static int on_frame(nghttp2_session *http2, const nghttp2_frame *frame, void *session)
{
    struct grpc_call *call = nghttp2_session_get_stream_user_data(http2, frame->hd.stream_id);

    if (!call || (frame->hd.type != NGHTTP2_HEADERS && frame->hd.type != NGHTTP2_DATA))
        return 0;
    if (frame->hd.type == NGHTTP2_HEADERS)
        grpc_call_end_fields(call);
    if (frame->hd.flags & NGHTTP2_FLAG_END_STREAM)
        grpc_call_end(call);
    return 0;
}

static int on_end(nghttp2_session *http2, int32_t stream, uint32_t code, void *session)
{
    struct grpc_call *call = nghttp2_session_get_stream_user_data(http2, stream);

    if (call)
        grpc_call_free(call);
    return 0;
}

/* The connection. */

DEFINE_CLEANUP(nghttp2_session_callbacks *, nghttp2_session_callbacks_del)
DEFINE_CLEANUP(nghttp2_option *, nghttp2_option_del)

static void start_http2(struct grpc_session *session)
{
    CLEANUP(nghttp2_session_callbacks_del_cleanup) nghttp2_session_callbacks *callbacks = NULL;
    CLEANUP(nghttp2_option_del_cleanup) nghttp2_option *options = NULL;
    nghttp2_mem memory = {session, counting_malloc, counting_free, counting_calloc,
                          counting_realloc};

    nghttp2_session_callbacks_new(&callbacks);
    nghttp2_session_callbacks_set_on_begin_headers_callback(must(callbacks), on_begin);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_field);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_end);
    nghttp2_option_new(&options);
    nghttp2_option_set_stream_reset_rate_limit(must(options), RESET_BURST, RESETS_A_SECOND);
    nghttp2_session_server_new3(&session->http2, callbacks, session, options, &memory);
}

static void open_session(struct connection *connection)
{
    /* Without the old priorities, nghttp2 keeps no tree of streams, and no closed ones. */
    static const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, MAX_STREAMS},
        {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, GRPC_MAX_METADATA},
        {NGHTTP2_SETTINGS_NO_RFC7540_PRIORITIES, 1},
    };
    struct grpc_session *session = session_of(connection);

    session->connection = connection;
    start_http2(session);
    nghttp2_submit_settings(session->http2, 0, settings, COUNT_OF(settings));
    nghttp2_session_set_local_window_size(session->http2, 0, 0, WINDOW);
}

static size_t receive(struct connection *connection, char *data, size_t length)
{
    nghttp2_session *http2 = session_of(connection)->http2;

    if (nghttp2_session_mem_recv(http2, (const uint8_t *)data, length) < 0)
        nghttp2_session_terminate_session(http2, NGHTTP2_PROTOCOL_ERROR);
    grpc_session_flush(session_of(connection));
    return length;
}

/* Ends the calls whose client has not finished sending, or leaves us no window to answer in. */
static void tick(struct connection *connection)
{
    struct grpc_session *session = session_of(connection);
    nanos oldest = connection->pool->now - pool_settings(connection->pool)->timeout;
    struct grpc_call *call;

    LIST_FOREACH (call, &session->calls, link) {
        bool watching = call->sent && call->method->streams;

        if (call->began <= oldest && !call->cancel && !watching)
            nghttp2_submit_rst_stream(session->http2, 0, call->stream, NGHTTP2_CANCEL);
    }
    if (nghttp2_session_want_write(session->http2)) {
        grpc_session_flush(session);
        connection_wake(connection);
    }
}

/* Says which calls were taken, so that the client can safely make the others elsewhere. */
static void listener_closed(struct connection *connection)
{
    struct grpc_session *session = session_of(connection);

    nghttp2_submit_goaway(session->http2, 0,
                          nghttp2_session_get_last_proc_stream_id(session->http2), NGHTTP2_NO_ERROR,
                          NULL, 0);
    grpc_session_flush(session);
}

/* Calls that are on their way are still taken, and the client makes the next ones elsewhere. */
static void announce_close(struct connection *connection)
{
    nghttp2_submit_shutdown_notice(session_of(connection)->http2);
    grpc_session_flush(session_of(connection));
    connection_wake(connection);
}

static void close_session(struct connection *connection)
{
    struct grpc_session *session = session_of(connection);

    nghttp2_session_del(session->http2);
    for (struct grpc_call *next = LIST_FIRST(&session->calls); next;)
        grpc_call_free(EXCHANGE(next, LIST_NEXT(next, link)));
}

static const struct grpc_method *const methods[] = {&grpc_should_rate_limit, &grpc_health_check,
                                                    &grpc_health_watch, NULL};

const struct protocol grpc_protocol = {
    .session_size = sizeof(struct grpc_session),
    .output_limit = 256 << 10,
    .extra_weight = IDLE_WEIGHT - 1,
    .stays_open = true,
    .alpn = "h2",
    .context = methods,
    .open = open_session,
    .receive = receive,
    .footprint = footprint,
    .tick = tick,
    .listener_closed = listener_closed,
    .announce_close = announce_close,
    .close = close_session,
};
