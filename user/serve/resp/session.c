/* The protocol of `listen.resp`: pipelining, the command table, and MULTI. */
#include "serve/resp/commands.h"

#include <sys/param.h>

#include "base/memory.h"
#include "serve/protocols.h"
#include "serve/token.h"

/* EXEC runs them without a pause, so they bound how long it keeps other clients waiting. */
#define MAX_QUEUED 10000
#define MAX_QUEUE_BYTES (2 << 20)
/* Many clients write a whole pipeline before they read: this lets one hold about 80,000 checks. */
#define OUTPUT_LIMIT (4 << 20)

static resp_handler multi, exec, discard;

enum { BEFORE_AUTH = 1, NEVER_QUEUED = 2, ANY = RESP_MAX_WORDS };

#define NAME(literal)                                                                              \
    {                                                                                              \
        literal, sizeof(literal) - 1                                                               \
    }
static const struct command_spec {
    struct text name;
    size_t least, most; /* arguments */
    const char *usage;
    resp_parser *parse; /* either this or `handle` */
    resp_handler *handle;
    unsigned flags;
    resp_refuser *refuse;
} specs[] = {
    {NAME("RW.CHECK"), 0, ANY, "[attribute value]...", .parse = resp_check},
    {NAME("RW.PROXY"), 6, ANY, "peer method host target header-names headers [attribute value]...",
     .parse = resp_proxy, .refuse = resp_refuse_proxy},
    {NAME("RW.SETTLE"), 1, 1 + 2 * REQUEST_MAX_ATTRIBUTES,
     "ticket [status code] [attribute cost]...", .handle = resp_settle},
    {NAME("CL.THROTTLE"), 4, 5, "key max_burst count period [quantity]", .parse = resp_throttle},
    {NAME("DEL"), 1, ANY, "key...", .handle = resp_delete},
    {NAME("UNLINK"), 1, ANY, "key...", .handle = resp_delete},
    {NAME("PING"), 0, 1, "[message]", .handle = resp_ping},
    {NAME("ECHO"), 1, 1, "message", .handle = resp_ping},
    {NAME("MULTI"), 0, 0, "", .handle = multi, NEVER_QUEUED},
    {NAME("EXEC"), 0, 0, "", .handle = exec, NEVER_QUEUED},
    {NAME("DISCARD"), 0, 0, "", .handle = discard, NEVER_QUEUED},
    {NAME("HELLO"), 0, 6, "[2|3 [AUTH user token] [SETNAME name]]", .handle = resp_hello,
     BEFORE_AUTH},
    {NAME("AUTH"), 1, 2, "[user] token", .handle = resp_auth, BEFORE_AUTH},
    {NAME("QUIT"), 0, 0, "", .handle = resp_quit, BEFORE_AUTH | NEVER_QUEUED},
    {NAME("CLIENT"), 1, ANY, "SETINFO|SETNAME ...", .handle = resp_client},
    {NAME("INFO"), 0, ANY, "[section]...", .handle = resp_info},
    {NAME("SELECT"), 1, 1, "0", .handle = resp_select},
    {NAME("COMMAND"), 0, ANY, "...", .handle = resp_list_commands},
    {NAME("CONFIG"), 2, 2, "GET name", .handle = resp_config},
};

/* A command that has been parsed and not yet run. */
struct parsed {
    struct text bytes;
    struct resp_command command;
    const struct command_spec *spec; /* NULL if it is empty, unknown or of the wrong length */
    bool has_request;
    struct resp_request request;
};

struct pipeline {
    size_t count;
    bool is_authorized; /* only a reload takes that back, and none comes in between */
    struct text words[4 * RESP_MAX_WORDS];
    struct parsed commands[MAX_PREFETCHED_REQUESTS];
};

/* RW.CHECK and RW.PROXY, as they are usually written, are one word to compare. */
static inline const struct command_spec *usual_spec(const struct resp_command *command)
{
    struct text name = command->words[0];

    for (const struct command_spec *spec = specs; name.length == 8 && spec < specs + 2; spec++)
        if (memcmp(name.data, spec->name.data, 8) == 0 && command->count > spec->least)
            return spec;
    return NULL;
}

/* Clients recognise both messages by the words that they start with. */
static int find_spec(const struct resp_command *command, const struct command_spec **found,
                     struct error *err)
{
    struct text name = command->words[0];

    for (const struct command_spec *spec = specs; spec < specs + COUNT_OF(specs); spec++) {
        if (!text_equal_folded(name, spec->name))
            continue;
        if (command->count - 1 < spec->least || command->count - 1 > spec->most)
            return fail(err, -EINVAL, "wrong number of arguments; usage: %s %s", spec->name.data,
                        spec->usage);
        *found = spec;
        return 0;
    }
    name.length = MIN(name.length, 32);
    return fail(err, -EINVAL,
                "unknown command '%.*s': this is Rateweir; use RW.CHECK or CL.THROTTLE",
                TEXT_ARGS(name));
}

static void refuse(struct connection *connection, int code, const struct error *err)
{
    const char *kind = "ERR";

    switch (-code) {
    case EPERM:
    case EACCES:
        token_note_refusal(connection);
        kind = code == -EPERM ? "NOAUTH" : "WRONGPASS";
        break;
    case EPROTONOSUPPORT:
        kind = "NOPROTO";
        break;
    case ECANCELED:
        kind = "EXECABORT";
        break;
    }
    resp_add_error(connection_output(connection), kind, err->text);
}

static int enqueue(struct connection *connection, struct text bytes, struct error *err)
{
    struct resp_session *session = resp_session_of(connection);

    if (session->queued == MAX_QUEUED || session->queue.length + bytes.length > MAX_QUEUE_BYTES)
        return fail(err, -E2BIG, "MULTI holds at most %d commands and %d MiB; use a plain pipeline",
                    MAX_QUEUED, MAX_QUEUE_BYTES >> 20);
    buffer_add(&session->queue, bytes.data, bytes.length);
    session->queued++;
    buffer_add_string(connection_output(connection), "+QUEUED\r\n");
    return 0;
}

/* A step that failed while parsing ahead is taken again here, for its message. */
static int dispatch(struct connection *connection, struct pipeline *pipeline, struct parsed *parsed,
                    struct error *err)
{
    struct resp_session *session = resp_session_of(connection);
    const struct command_spec *spec = parsed->spec;

    if (!spec)
        TRY(find_spec(&parsed->command, &spec, err));
    if (!pipeline->is_authorized && resp_check_authorized(connection, err) == 0) {
        pipeline->is_authorized = true;
        connection_authorized(connection);
    }
    if (!pipeline->is_authorized && !(spec->flags & BEFORE_AUTH))
        return -EPERM;
    if (session->in_multi && !(spec->flags & NEVER_QUEUED))
        return enqueue(connection, parsed->bytes, err);
    if (spec->handle)
        return spec->handle(connection, &parsed->command, err);
    if (!parsed->has_request)
        TRY(spec->parse(&parsed->command, &parsed->request, err));
    return decide_and_reply(connection, &parsed->request.parameters.request,
                            (struct reply_format){parsed->request.write, session->resp3, false},
                            err);
}

/* A web page can have a browser send a request here, with a command as its method or body. */
static bool is_http(const struct resp_command *command)
{
    struct text version = command->words[command->count - 1];

    return (command->count == 3 && text_equal(text_cut(&version, '.'), TEXT("HTTP/1"))) ||
           text_equal(command->words[0], TEXT("POST")) ||
           text_equal_folded(command->words[0], TEXT("Host:"));
}

/* Parses the whole commands at the front of `input`, as many as fit. Fails only if the first does.
 */
static int parse_pipeline(const struct connection *connection, struct text input,
                          struct pipeline *pipeline, struct error *err)
{
    struct text *words = pipeline->words;
    const struct text *last_start = words + COUNT_OF(pipeline->words) - RESP_MAX_WORDS;

    for (pipeline->count = 0; pipeline->count < MAX_PREFETCHED_REQUESTS && words <= last_start;
         pipeline->count++) {
        struct parsed *parsed = &pipeline->commands[pipeline->count];
        struct resp_command *command = &parsed->command;

        command->words = words;
        ssize_t used = resp_parse(input, command, err);
        if (used > 0 && command->count > 0 && input.data[0] != '*' && is_http(command))
            used =
                fail(err, -EPROTO, "this port speaks the Redis protocol; HTTP is at listen.http");
        if (used <= 0)
            return pipeline->count > 0 ? 0 : (int)used;
        parsed->bytes = (struct text){input.data, used};
        parsed->spec = command->count > 0 ? usual_spec(command) : NULL;
        parsed->request.connection = connection;
        if (command->count > 0 && !parsed->spec)
            find_spec(command, &parsed->spec, err);
        parsed->has_request = parsed->spec && parsed->spec->parse &&
                              parsed->spec->parse(command, &parsed->request, err) == 0;
        input = (struct text){input.data + used, input.length - used};
        words += command->count;
    }
    return 0;
}

/* A cache miss on its key costs more than the rest of a decision, so the misses are overlapped. */
static void prefetch(struct pool *pool, struct pipeline *pipeline)
{
    struct request *requests[MAX_PREFETCHED_REQUESTS];
    size_t count = 0;

    for (size_t i = 0; i < pipeline->count; i++) {
        if (pipeline->commands[i].has_request)
            requests[count++] = &pipeline->commands[i].request.parameters.request;
    }
    if (count > 1)
        engine_prefetch(pool->context, requests, count, pool->now);
}

/* Returns the length of the commands that it ran. EXEC's are not subject to backpressure. */
static size_t run_pipeline(struct connection *connection, struct text input, bool is_exec)
{
    struct pipeline pipeline;
    struct error err;
    size_t used = 0;

    if (parse_pipeline(connection, input, &pipeline, &err) < 0) {
        refuse(connection, fail_within(&err, -EPROTO, "Protocol error"), &err);
        connection_finish(connection);
        return 0;
    }
    pipeline.is_authorized = false;
    prefetch(connection->pool, &pipeline);
    for (size_t i = 0; i < pipeline.count && (is_exec || connection_can_receive(connection)); i++) {
        struct parsed *parsed = &pipeline.commands[i];
        int result = parsed->command.count > 0 ? dispatch(connection, &pipeline, parsed, &err) : 0;

        if (result < 0) {
            resp_refuser *own = parsed->spec && result != -EPERM ? parsed->spec->refuse : NULL;

            resp_session_of(connection)->has_error = true;
            (own ?: refuse)(connection, result, &err);
        }
        used += parsed->bytes.length;
    }
    return used;
}

static size_t receive(struct connection *connection, char *data, size_t length)
{
    size_t used = run_pipeline(connection, (struct text){data, length}, false);

    /* The protocol has no notice, but an end that comes with a reply is seen before the next use.
     */
    if (connection->closing && used == length && !resp_session_of(connection)->in_multi)
        connection_finish(connection);
    return used;
}

/* Some clients wrap every pipeline in MULTI. Each check in it still stands alone. */
static int multi(struct connection *connection, const struct resp_command *command,
                 struct error *err)
{
    struct resp_session *session = resp_session_of(connection);

    if (session->in_multi)
        return fail(err, -EINVAL, "MULTI calls can not be nested");
    session->in_multi = true;
    session->has_error = false;
    session->queued = 0;
    return resp_reply_ok(connection);
}

static int end_queue(struct connection *connection, struct buffer *queue, struct error *err)
{
    struct resp_session *session = resp_session_of(connection);

    if (!EXCHANGE(session->in_multi, false))
        return fail(err, -EINVAL, "EXEC or DISCARD without MULTI");
    *queue = EXCHANGE(session->queue, (struct buffer){0});
    return 0;
}

static int exec(struct connection *connection, const struct resp_command *command,
                struct error *err)
{
    struct resp_session *session = resp_session_of(connection);
    CLEANUP(buffer_free) struct buffer queue = {0};

    TRY(end_queue(connection, &queue, err));
    if (session->has_error)
        return fail(err, -ECANCELED, "nothing was run, because of an earlier error");
    resp_add_number(connection_output(connection), '*', (int64_t)session->queued);
    for (size_t at = 0; at < queue.length;)
        at += run_pipeline(connection, (struct text){queue.data + at, queue.length - at}, true);
    return 0;
}

static int discard(struct connection *connection, const struct resp_command *command,
                   struct error *err)
{
    CLEANUP(buffer_free) struct buffer queue = {0};

    TRY(end_queue(connection, &queue, err));
    return resp_reply_ok(connection);
}

static void timed_out(struct connection *connection)
{
    resp_add_error(connection_output(connection), "ERR",
                   "the command did not arrive within listen.timeout");
}

static size_t footprint(struct connection *connection)
{
    return resp_session_of(connection)->queue.capacity;
}

static void close_session(struct connection *connection)
{
    struct resp_session *session = resp_session_of(connection);

    free(session->password);
    buffer_free(&session->queue);
}

static json_t *save(struct connection *connection, struct ipc_message *message)
{
    const struct resp_session *session = resp_session_of(connection);

    return json_pack(
        "{sb so* sb sb so sI}", "resp3", session->resp3, "password",
        session->password ? message_add_bytes(message, text_of(session->password)) : NULL,
        "in_multi", session->in_multi, "has_error", session->has_error, "queue",
        message_add_bytes(message, (struct text){session->queue.data, session->queue.length}),
        "queued", (json_int_t)session->queued);
}

static void restore(struct connection *connection, const struct ipc_message *message,
                    const json_t *saved)
{
    struct resp_session *session = resp_session_of(connection);
    struct text password = message_bytes_at(message, saved, "password");
    struct text queue = message_bytes_at(message, saved, "queue");

    session->resp3 = json_flag_at(saved, "resp3");
    session->password = password.data ? xstrdup(password.data) : NULL;
    session->in_multi = json_flag_at(saved, "in_multi");
    session->has_error = json_flag_at(saved, "has_error");
    session->queued = json_count_at(saved, "queued");
    buffer_add(&session->queue, queue.data, queue.length);
}

const struct protocol resp_protocol = {
    .session_size = sizeof(struct resp_session),
    .output_limit = OUTPUT_LIMIT,
    .stays_open = true,
    .receive = receive,
    .footprint = footprint,
    .timed_out = timed_out,
    .close = close_session,
    .can_move = connection_always_moves,
    .save = save,
    .restore = restore,
};
