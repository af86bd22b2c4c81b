#include "serve/grpc.h"

#include <nghttp2/nghttp2.h>
#include <sys/param.h>

#include "base/memory.h"
#include "serve/pool.h"
#include "serve/protocols.h"
#include "serve/token.h"

/* As many as Envoy lets a cluster have in flight by default. */
#define MAX_STREAMS 1024
#define MAX_METADATA (16 << 10)
/* Envoy takes 60 KiB of headers from a client, and descriptors may repeat them. */
#define MAX_MESSAGE (256 << 10)
#define MAX_SESSION_BYTES (8 << 20)
/* Before each message: whether it is compressed, and its length. */
#define PREFIX_SIZE 5

static const struct grpc_method *const methods[] = {&grpc_should_rate_limit, &grpc_health_check,
                                                    &grpc_health_watch};

struct grpc_call {
    LIST_ENTRY(grpc_call) link;
    struct connection *connection;
    int32_t stream;
    nanos began;
    size_t metadata_size;
    const struct grpc_method *method;
    bool has_token;
    bool taken; /* has been handled or refused: the rest of the request is ignored */

    struct buffer bytes; /* the request, then the response */
    size_t sent;
    void (*cancel)(void *context);
    void *context;
};

struct grpc_session {
    nghttp2_session *http2;
    LIST_HEAD(, grpc_call) calls;
};

static struct grpc_session *session_of(struct connection *connection)
{
    return (struct grpc_session *)connection->session;
}

static nghttp2_session *http2_of(const struct grpc_call *call)
{
    return session_of(call->connection)->http2;
}

struct pool *grpc_pool(const struct grpc_call *call)
{
    return call->connection->pool;
}

/* Replies. */

#define FIELD(name, value)                                                                         \
    {                                                                                              \
        (uint8_t *)(name), (uint8_t *)(value), sizeof(name) - 1, sizeof(value) - 1,                \
            NGHTTP2_NV_FLAG_NO_COPY_NAME | NGHTTP2_NV_FLAG_NO_COPY_VALUE                           \
    }
#define RESPONSE_FIELDS FIELD(":status", "200"), FIELD("content-type", "application/grpc")

/* Moves nghttp2's frames to the connection. */
static void flush(struct connection *connection)
{
    nghttp2_session *http2 = session_of(connection)->http2;
    const uint8_t *frame;
    ssize_t length;

    while ((length = nghttp2_session_mem_send(http2, &frame)) > 0)
        buffer_add(connection_output(connection), frame, length);
    if (length < 0 || !(nghttp2_session_want_read(http2) || nghttp2_session_want_write(http2)))
        connection_finish(connection);
}

static void empty_bytes(struct grpc_call *call)
{
    call->connection->session_bytes -= call->bytes.length;
    buffer_drop(&call->bytes, call->bytes.length);
}

static ssize_t read_response(nghttp2_session *http2, int32_t stream, uint8_t *out, size_t room,
                             uint32_t *flags, nghttp2_data_source *source, void *context)
{
    static const nghttp2_nv ok = FIELD("grpc-status", "0");
    struct grpc_call *call = source->ptr;
    size_t length = MIN(room, call->bytes.length - call->sent);

    memcpy(out, call->bytes.data + call->sent, length);
    call->sent += length;
    if (call->sent == call->bytes.length) {
        *flags |= NGHTTP2_DATA_FLAG_EOF | NGHTTP2_DATA_FLAG_NO_END_STREAM;
        if (!call->method->streams)
            nghttp2_submit_trailer(http2, stream, &ok, 1);
    }
    return (ssize_t)length;
}

void grpc_reply(struct grpc_call *call, const ProtobufCMessage *response)
{
    static const nghttp2_nv fields[] = {RESPONSE_FIELDS};
    struct connection *connection = call->connection;
    size_t length = protobuf_c_message_get_packed_size(response);
    uint32_t wire_length = htonl(length);

    empty_bytes(call);
    buffer_add(&call->bytes, "", 1);
    buffer_add(&call->bytes, &wire_length, sizeof(wire_length));
    call->bytes.length +=
        protobuf_c_message_pack(response, (uint8_t *)buffer_room(&call->bytes, length));
    connection->session_bytes += call->bytes.length;
    nghttp2_submit_response(http2_of(call), call->stream, fields, COUNT_OF(fields),
                            &(nghttp2_data_provider){{.ptr = call}, read_response});
    if (TAKE(call->cancel)) {
        flush(connection);
        connection_wake(connection);
    }
}

void grpc_defer(struct grpc_call *call, void (*cancel)(void *), void *context)
{
    call->cancel = cancel;
    call->context = context;
}

static const char *status_of(int code)
{
    switch (-code) {
    case ENOENT:
        return "5"; /* NOT_FOUND */
    case EMSGSIZE:
        return "8"; /* RESOURCE_EXHAUSTED */
    case ENOTSUP:
        return "12"; /* UNIMPLEMENTED */
    case EACCES:
        return "16"; /* UNAUTHENTICATED */
    default:
        return "3"; /* INVALID_ARGUMENT */
    }
}

static char *percent_encode(const char *text)
{
    char *encoded = xcalloc(strlen(text) + 1, strlen("%XX")), *end = encoded;

    for (const unsigned char *at = (const unsigned char *)text; *at; at++)
        end += sprintf(end, *at < ' ' || *at > '~' || *at == '%' ? "%%%02X" : "%c", *at);
    return encoded;
}

static nghttp2_nv copied_field(const char *name, const char *value)
{
    return (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value), 0};
}

/* Envoy takes any error as leave to go ahead, and only counts it: so the cause is logged too. */
static void refuse(struct grpc_call *call, int code, const struct error *err)
{
    static struct log_gate gate;
    AUTO_FREE char *message = percent_encode(err->text);
    nghttp2_nv fields[] = {RESPONSE_FIELDS, copied_field("grpc-status", status_of(code)),
                           copied_field("grpc-message", message)};

    if (code == -EACCES)
        token_log_refusal(call->connection);
    else if (call->method && log_gate_pass(&gate, grpc_pool(call)->now, MINUTE))
        log_warning("refused a gRPC call: %s", err->text);
    call->taken = true;
    empty_bytes(call);
    nghttp2_submit_response(http2_of(call), call->stream, fields, COUNT_OF(fields), NULL);
}

/* Requests. */

static int admit(struct grpc_call *call, struct error *err)
{
    bool entitled = call->has_token || !token_required(call->connection);

    if (!call->method)
        return fail(err, -ENOTSUP,
                    "this server has " RATE_LIMIT_SERVICE " and grpc.health.v1.Health only");
    if (entitled)
        pool_recognise(call->connection);
    else if (call->method->needs_token)
        return fail(err, -EACCES, "send the token as x-rateweir-token or authorization: Bearer");
    return 0;
}

static int handle(struct grpc_call *call, struct error *err)
{
    const uint8_t *bytes = (const uint8_t *)call->bytes.data;
    size_t length = call->bytes.length - PREFIX_SIZE;
    uint32_t wire_length = htonl(length);

    if (call->bytes.length < PREFIX_SIZE || memcmp(bytes + 1, &wire_length, 4) != 0)
        return fail(err, -EINVAL, "the request must be exactly one gRPC message");
    if (bytes[0])
        return fail(err, -ENOTSUP, "messages must not be compressed");

    ProtobufCMessage *request =
        protobuf_c_message_unpack(call->method->request, NULL, length, bytes + PREFIX_SIZE);
    if (!request)
        return fail(err, -EINVAL, "the message is not a %s", call->method->request->name);
    call->taken = true;

    int result = call->method->handle(call, request, err);
    protobuf_c_message_free_unpacked(request, NULL);
    return result;
}

static int advance(struct grpc_call *call, const nghttp2_frame *frame, struct error *err)
{
    if (frame->hd.type == NGHTTP2_HEADERS)
        TRY(admit(call, err));
    return frame->hd.flags & NGHTTP2_FLAG_END_STREAM ? handle(call, err) : 0;
}

static int on_frame(nghttp2_session *http2, const nghttp2_frame *frame, void *context)
{
    struct grpc_call *call = nghttp2_session_get_stream_user_data(http2, frame->hd.stream_id);
    struct error err;

    if (!call || call->taken ||
        (frame->hd.type != NGHTTP2_HEADERS && frame->hd.type != NGHTTP2_DATA))
        return 0;

    int result = advance(call, frame, &err);
    if (result < 0)
        refuse(call, result, &err);
    return 0;
}

static int on_data(nghttp2_session *http2, uint8_t flags, int32_t stream, const uint8_t *data,
                   size_t length, void *context)
{
    struct grpc_call *call = nghttp2_session_get_stream_user_data(http2, stream);
    struct connection *connection = context;
    struct error err;

    if (!call || call->taken)
        return 0;
    buffer_add(&call->bytes, data, length);
    connection->session_bytes += length;
    if (call->bytes.length > MAX_MESSAGE || connection->session_bytes > MAX_SESSION_BYTES) {
        error_set(&err, "a message has at most %d KiB, and a connection's together %d MiB",
                  MAX_MESSAGE >> 10, MAX_SESSION_BYTES >> 20);
        refuse(call, -EMSGSIZE, &err);
    }
    return 0;
}

static const struct grpc_method *method_at(struct text path)
{
    for (size_t i = 0; i < COUNT_OF(methods); i++) {
        if (text_equal(path, text_of(methods[i]->path)))
            return methods[i];
    }
    return NULL;
}

static int on_field(nghttp2_session *http2, const nghttp2_frame *frame, const uint8_t *name_bytes,
                    size_t name_length, const uint8_t *value_bytes, size_t value_length,
                    uint8_t flags, void *context)
{
    struct grpc_call *call = nghttp2_session_get_stream_user_data(http2, frame->hd.stream_id);
    struct text name = {(const char *)name_bytes, name_length};
    struct text value = {(const char *)value_bytes, value_length};

    if (!call || frame->headers.cat != NGHTTP2_HCAT_REQUEST)
        return 0;
    call->metadata_size += name_length + value_length;
    if (call->metadata_size > MAX_METADATA)
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE; /* resets the stream */
    if (text_equal(name, TEXT(":path")))
        call->method = method_at(value);
    else if (text_equal(name, TEXT("authorization")) || text_equal_folded(name, TEXT(TOKEN_HEADER)))
        call->has_token |= token_matches(call->connection, value);
    return 0;
}

static int on_begin(nghttp2_session *http2, const nghttp2_frame *frame, void *context)
{
    struct connection *connection = context;

    if (frame->headers.cat != NGHTTP2_HCAT_REQUEST)
        return 0;

    struct grpc_call *call = xcalloc(1, sizeof(*call));
    call->connection = connection;
    call->stream = frame->hd.stream_id;
    call->began = connection->pool->now;
    LIST_INSERT_HEAD(&session_of(connection)->calls, call, link);
    connection->session_bytes += POOL_BYTES_PER_WAIT;
    return nghttp2_session_set_stream_user_data(http2, call->stream, call);
}

static void call_free(struct grpc_call *call)
{
    if (call->cancel)
        call->cancel(call->context);
    call->connection->session_bytes -= POOL_BYTES_PER_WAIT + call->bytes.length;
    LIST_REMOVE(call, link);
    buffer_free(&call->bytes);
    free(call);
}

static int on_end(nghttp2_session *http2, int32_t stream, uint32_t code, void *context)
{
    struct grpc_call *call = nghttp2_session_get_stream_user_data(http2, stream);

    if (call)
        call_free(call);
    return 0;
}

/* Connections. */

DEFINE_CLEANUP(nghttp2_session_callbacks *, nghttp2_session_callbacks_del)

static void open_session(struct connection *connection)
{
    /* Without the old priorities, nghttp2 keeps no tree of streams, and no closed ones. */
    static const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, MAX_STREAMS},
        {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, MAX_METADATA},
        {NGHTTP2_SETTINGS_NO_RFC7540_PRIORITIES, 1},
    };
    CLEANUP(nghttp2_session_callbacks_del_cleanup) nghttp2_session_callbacks *callbacks = NULL;
    struct grpc_session *session = session_of(connection);

    nghttp2_session_callbacks_new(&callbacks);
    nghttp2_session_callbacks_set_on_begin_headers_callback(must(callbacks), on_begin);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_field);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_end);
    nghttp2_session_server_new(&session->http2, callbacks, connection);
    nghttp2_submit_settings(must(session->http2), 0, settings, COUNT_OF(settings));
}

static size_t receive(struct connection *connection, char *data, size_t length)
{
    nghttp2_session *http2 = session_of(connection)->http2;

    if (nghttp2_session_mem_recv(http2, (const uint8_t *)data, length) < 0)
        nghttp2_session_terminate_session(http2, NGHTTP2_PROTOCOL_ERROR);
    flush(connection);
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
        flush(connection);
        connection_wake(connection);
    }
}

static void close_session(struct connection *connection)
{
    struct grpc_session *session = session_of(connection);

    nghttp2_session_del(session->http2);
    for (struct grpc_call *next = LIST_FIRST(&session->calls); next;)
        call_free(EXCHANGE(next, LIST_NEXT(next, link)));
}

const struct protocol grpc_protocol = {
    .session_size = sizeof(struct grpc_session),
    .output_limit = 256 << 10,
    .stays_open = true,
    .open = open_session,
    .receive = receive,
    .tick = tick,
    .close = close_session,
};
