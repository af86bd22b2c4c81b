/* The protocol of `listen.spoe`: frames, the handshake and the farewell. */
#include <netinet/in.h>
#include <sys/param.h>

#include "serve/protocols.h"
#include "serve/spoe/messages.h"

/* HAProxy's own bound is tune.bufsize, 16 KiB by default. */
#define MAX_FRAME (256 << 10)
/* HAProxy reads its acks at once: this is ample for all that one read can ask. */
#define OUTPUT_LIMIT (1 << 20)

struct spoe_session {
    uint32_t max_frame; /* 0 until the handshake */
};

static struct spoe_session *session_of(struct connection *connection)
{
    return (struct spoe_session *)connection->session;
}

static void write_disconnect(struct connection *connection, enum spop_status status,
                             const char *message)
{
    struct buffer *out = connection_output(connection);
    size_t start = spop_begin(out, SPOP_AGENT_DISCONNECT, 0);

    spop_add_number(out, TEXT("status-code"), status);
    spop_add_text(out, TEXT("message"), text_of(message));
    spop_end(out, start);
}

static void disconnect(struct connection *connection, enum spop_status status, const char *message)
{
    static struct log_throttle throttle;

    if (status != SPOP_NORMAL && log_throttle_pass(&throttle, connection->pool->now, MINUTE))
        log_warning("closed a connection to listen.spoe: %s", message);
    write_disconnect(connection, status, message);
    connection_finish(connection);
}

static bool offers_version_2(struct text versions)
{
    while (versions.data) {
        struct text version = text_trim(text_cut(&versions, ','));

        if (text_equal(text_cut(&version, '.'), TEXT("2")))
            return true;
    }
    return false;
}

static void write_hello(struct buffer *out, uint32_t max_frame)
{
    size_t start = spop_begin(out, SPOP_AGENT_HELLO, 0);

    spop_add_text(out, TEXT("version"), TEXT("2.0"));
    spop_add_number(out, TEXT("max-frame-size"), max_frame);
    spop_add_text(out, TEXT("capabilities"), TEXT("pipelining"));
    spop_end(out, start);
}

/* A health check is a hello too, after which HAProxy hangs up. */
static void greet(struct connection *connection, struct spop_reader *items)
{
    bool has_version = false;
    uint32_t max_frame = 0;

    while (spop_has_more(items)) {
        struct text name = spop_read_string(items);
        struct spop_value value = spop_read_value(items);

        if (text_equal(name, TEXT("supported-versions")))
            has_version = offers_version_2(value.bytes);
        else if (text_equal(name, TEXT("max-frame-size")))
            max_frame = MIN(value.number, MAX_FRAME);
    }
    if (items->has_failed)
        disconnect(connection, SPOP_INVALID, "the hello is malformed");
    else if (!has_version)
        disconnect(connection, SPOP_BAD_VERSION, "only SPOP 2.0 is supported");
    else if (max_frame < SPOE_MIN_FRAME)
        disconnect(connection, SPOP_BAD_FRAME_SIZE,
                   words_printf("max-frame-size must be at least %d", SPOE_MIN_FRAME).text);
    else
        write_hello(connection_output(connection), session_of(connection)->max_frame = max_frame);
}

/* A frame of an unknown type may be skipped. */
static void take_frame(struct connection *connection, struct spop_frame *frame)
{
    if (frame->payload.has_failed)
        disconnect(connection, SPOP_INVALID, "a frame is malformed");
    else if (!frame->is_whole)
        disconnect(connection, SPOP_FRAGMENTED, "fragments are not supported");
    else if (frame->type == SPOP_HAPROXY_DISCONNECT)
        disconnect(connection, SPOP_NORMAL, "goodbye");
    else if ((frame->type == SPOP_HAPROXY_HELLO) == (session_of(connection)->max_frame != 0))
        disconnect(connection, SPOP_INVALID, "the first frame must be a hello, and no other");
    else if (frame->type == SPOP_HAPROXY_HELLO)
        greet(connection, &frame->payload);
    else if (frame->type == SPOP_NOTIFY && !spoe_notify(connection, frame))
        disconnect(connection, SPOP_INVALID, "a message is malformed");
}

static size_t receive(struct connection *connection, char *data, size_t length)
{
    uint32_t max_frame = session_of(connection)->max_frame, size;

    if (length < SPOP_LENGTH_SIZE)
        return 0;
    memcpy(&size, data, sizeof size);
    size = ntohl(size);
    if (size > (max_frame ?: MAX_FRAME)) {
        disconnect(connection, SPOP_TOO_BIG,
                   max_frame ? "a frame is over max-frame-size"
                             : "this port speaks HAProxy's SPOP; HTTP is at listen.http");
        return 0;
    }
    if (length - SPOP_LENGTH_SIZE < size)
        return 0;

    struct spop_frame frame = spop_read_frame((struct text){data + SPOP_LENGTH_SIZE, size});
    take_frame(connection, &frame);
    if (connection->closing && frame.type == SPOP_NOTIFY && length == SPOP_LENGTH_SIZE + size)
        connection_finish(connection);
    return SPOP_LENGTH_SIZE + size;
}

static void timed_out(struct connection *connection)
{
    write_disconnect(connection, SPOP_TIMEOUT, "the frame did not arrive within listen.timeout");
}

static size_t footprint(struct connection *connection)
{
    return 0;
}

static void close_session(struct connection *connection)
{
}

static json_t *save(struct connection *connection, struct ipc_message *message)
{
    return json_pack("{sI}", "max_frame", (json_int_t)session_of(connection)->max_frame);
}

static void restore(struct connection *connection, const struct ipc_message *message,
                    const json_t *saved)
{
    session_of(connection)->max_frame = MIN(json_count_at(saved, "max_frame"), MAX_FRAME);
}

const struct protocol spoe_protocol = {
    .session_size = sizeof(struct spoe_session),
    .output_limit = OUTPUT_LIMIT,
    .stays_open = true,
    .any_order = true,
    .receive = receive,
    .footprint = footprint,
    .close = close_session,
    .timed_out = timed_out,
    .can_move = connection_always_moves,
    .save = save,
    .restore = restore,
    .give_up = spoe_give_up,
};
