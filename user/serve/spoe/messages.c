#include "serve/spoe/messages.h"

#include "base/memory.h"
#include "serve/decide.h"
#include "serve/headers.h"
#include "serve/http/forwarded.h"
#include "serve/parameters.h"
#include "serve/token.h"

/* Arguments that are not attributes. */
#define HEADERS_ARGUMENT "headers"
#define TOKEN_ARGUMENT "rateweir_token"

/* The attributes, and room for the settings. */
#define MAX_ARGUMENTS (REQUEST_MAX_ATTRIBUTES + 8)
/* tune.http.maxhdr is 101 by default. */
#define MAX_HEADERS 1024

struct message {
    uint64_t id;
    struct text name, token, headers;
    size_t count;
    struct attribute arguments[MAX_ARGUMENTS];
    struct words texts[MAX_ARGUMENTS]; /* of those that came as numbers or addresses */
};

/* Answers. */

/* The variable that carries each header to the configuration's `set-header`. */
static struct text variable_of(struct text header)
{
    const struct attribute variables[] = {
        {TEXT("X-RateLimit-Limit"), TEXT("limit")},
        {TEXT("X-RateLimit-Remaining"), TEXT("remaining")},
        {TEXT("X-RateLimit-Reset"), TEXT("reset")},
        {TEXT("RateLimit"), TEXT("state")},
        {TEXT("RateLimit-Policy"), TEXT("policy")},
        {TEXT("Retry-After"), TEXT("retry_after")},
    };

    for (size_t i = 0; i < COUNT_OF(variables); i++) {
        if (text_equal(header, variables[i].name))
            return variables[i].value;
    }
    return header;
}

static void set_headers(struct buffer *out, const struct decision *decision)
{
    static struct buffer lines; /* kept, to spare each decision its allocation */

    lines.length = 0;
    headers_write(&lines, decision);
    for (struct text rest = {lines.data, lines.length}; rest.length;) {
        struct text value = text_cut(&rest, '\n');
        struct text name = text_cut(&value, ':');

        spop_set_text(out, variable_of(name), text_trim(value));
    }
}

/* `status` is what HAProxy is to answer in the server's place, or 200 to go ahead. */
static size_t begin_ack(struct buffer *out, uint64_t id, llhttp_status_t status)
{
    size_t start = spop_begin(out, SPOP_ACK, id);

    spop_set_number(out, TEXT("status"), status);
    return start;
}

static void write_decision(struct buffer *out, const struct decision *decision, uint64_t id)
{
    size_t start =
        begin_ack(out, id, decision->allowed ? HTTP_STATUS_OK : HTTP_STATUS_TOO_MANY_REQUESTS);

    set_headers(out, decision);
    if (!decision->allowed) {
        spop_set_text(out, TEXT("body"), text_of(refusal_body(decision).text));
        spop_set_text(out, TEXT("denied_by"), text_of(decision->rule));
    } else if (decision->dry_run_rule) {
        spop_set_text(out, TEXT("would_deny"), text_of(decision->dry_run_rule));
    }
    if (decision->ticket.length > 0)
        spop_set_text(out, TEXT("ticket"), decision->ticket);
    spop_end(out, start);
}

void spoe_give_up(struct buffer *out, nanos wait, uint64_t id)
{
    size_t start = begin_ack(out, id, HTTP_STATUS_SERVICE_UNAVAILABLE);

    spop_set_number(out, TEXT("retry_after"), seconds_up(wait));
    spop_end(out, start);
}

/* Neither kind fails open: a client can make its request unreadable at will, and a wrong token
 * would leave the site unlimited for good. */
static void refuse(struct connection *connection, uint64_t id, int code, const struct error *err)
{
    static struct log_throttle throttle;
    struct buffer *out = connection_output(connection);

    if (code == -EACCES)
        token_note_refusal(connection);
    else if (log_throttle_pass(&throttle, connection->pool->now, MINUTE))
        log_warning("refused a message from HAProxy: %s", err->text);
    spop_end(out, begin_ack(out, id,
                            code == -EACCES ? HTTP_STATUS_INTERNAL_SERVER_ERROR
                                            : HTTP_STATUS_BAD_REQUEST));
}

/* check and settle. */

static struct http_span span_in(struct text whole, struct text part)
{
    return (struct http_span){part.data - whole.data, part.length};
}

/* req.hdrs_bin has names and values in turn, and ends with an empty pair. */
static int read_headers(struct text bytes, struct http_field *fields, size_t *count,
                        struct error *err)
{
    for (struct spop_reader reader = spop_reader_of(bytes); spop_has_more(&reader);) {
        struct text name = spop_read_string(&reader), value = spop_read_string(&reader);

        if (reader.has_failed)
            return fail(err, -EINVAL, "the argument " HEADERS_ARGUMENT " must be req.hdrs_bin");
        if (!name.length)
            break;
        if (*count == MAX_HEADERS)
            return fail(err, -EINVAL, "a request has at most %d headers", MAX_HEADERS);
        fields[(*count)++] = (struct http_field){span_in(bytes, name), span_in(bytes, value)};
    }
    return 0;
}

static struct attribute *find_argument(struct message *message, struct text name)
{
    for (size_t i = 0; i < message->count; i++) {
        if (text_equal_folded(message->arguments[i].name, name))
            return &message->arguments[i];
    }
    return NULL;
}

/* An argument with the attribute's name, or the header's, replaces what the client sent. */
static int add_from_header(const struct policy *policy, struct message *message,
                           const struct http_request *http, const struct header_source *source,
                           struct text client, struct parameters *parameters, struct error *err)
{
    const struct attribute *stand_in = find_argument(message, text_of(source->header));
    struct attribute attribute = {.name = text_of(source->attribute)};

    if (find_argument(message, attribute.name))
        return 0;
    if (stand_in && !source->cookie)
        attribute.value = stand_in->value;
    else if (is_from_client(source))
        TRY(forwarded_attribute(policy, http, source, client, &attribute, err));
    return parameters_add(parameters, attribute.name, attribute.value, err);
}

/* Adds what /v1/auth would take from the headers, and puts the client in a trusted proxy's place.
 */
static int add_from_headers(struct connection *connection, struct message *message,
                            struct parameters *parameters, struct error *err)
{
    const struct policy *policy = engine_policy(connection->pool->engine);
    struct http_field fields[MAX_HEADERS];
    struct http_request http = {.bytes = message->headers.data, .fields = fields};
    struct attribute *ip = find_argument(message, TEXT("ip"));
    struct text client = {0};

    TRY(read_headers(message->headers, fields, &http.field_count, err));
    if (ip && ip->value.length)
        client = ip->value = forwarded_address(connection, &http, ip->value);
    if (!find_argument(message, TEXT("host")))
        TRY(parameters_add(parameters, TEXT("host"), http_header(&http, TEXT("Host")), err));
    for (size_t i = 0; i < policy->headers.count; i++)
        TRY(add_from_header(policy, message, &http, &policy->headers.items[i], client, parameters,
                            err));
    return 0;
}

/* A sample that HAProxy does not have comes as null, which is left out. */
static int add_arguments(const struct message *message, struct parameters *parameters,
                         struct error *err)
{
    for (const struct attribute *argument = message->arguments;
         argument < message->arguments + message->count; argument++) {
        if (argument->value.length)
            TRY(parameters_add(parameters, argument->name, argument->value, err));
    }
    return 0;
}

static int check(struct connection *connection, struct message *message, struct error *err)
{
    struct parameters parameters;

    parameters_init(&parameters);
    parameters.request.max_wait = pool_settings(connection->pool)->max_hold;
    if (message->headers.data)
        TRY(add_from_headers(connection, message, &parameters, err));
    TRY(add_arguments(message, &parameters, err));
    return decide_and_reply(connection, &parameters.request,
                            (struct reply_format){write_decision, message->id, true}, err);
}

/* The response does not wait for a remote store. */
static int settle(struct connection *connection, struct message *message)
{
    const struct attribute *ticket = find_argument(message, TEXT("ticket"));
    struct buffer *out = connection_output(connection);

    if (ticket && ticket->value.length)
        settle_for_proxy(connection->pool,
                         (struct settle_request){.ticket = ticket->value,
                                                 .attributes = message->arguments,
                                                 .attribute_count = message->count});
    spop_end(out, spop_begin(out, SPOP_ACK, message->id));
    return 0;
}

/* Messages. */

static int read_message(struct spop_reader *reader, struct message *message, struct error *err)
{
    message->name = spop_read_string(reader);
    message->token = message->headers = (struct text){0};
    message->count = 0;
    for (unsigned left = spop_read_byte(reader); left > 0; left--) {
        struct text name = spop_read_string(reader);
        struct spop_value value = spop_read_value(reader);
        size_t next = message->count;

        if (!name.length)
            return fail(err, -EINVAL, "every argument needs a name, as in ip=src");
        if (next == MAX_ARGUMENTS)
            return fail(err, -EINVAL, "a request has at most %d attributes",
                        REQUEST_MAX_ATTRIBUTES);
        if (text_equal(name, TEXT(TOKEN_ARGUMENT)))
            message->token = value.bytes;
        else if (text_equal(name, TEXT(HEADERS_ARGUMENT)))
            message->headers = value.bytes;
        else
            message->arguments[message->count++] =
                (struct attribute){name, spop_value_text(&value, &message->texts[next])};
    }
    if (spop_has_more(reader))
        return fail(err, -EINVAL, "a group or an event must have only one message");
    return 0;
}

/* A suffix lets a configuration have several of a kind, such as check-api. */
static int handle(struct connection *connection, struct message *message, struct error *err)
{
    struct text suffix = message->name, kind = text_cut(&suffix, '-');

    if (token_required(connection) && !token_matches(connection, message->token))
        return -EACCES;
    connection_authorized(connection);
    if (text_equal(kind, TEXT("check")))
        return check(connection, message, err);
    if (text_equal(kind, TEXT("settle")))
        return settle(connection, message);
    return fail(err, -EINVAL, "the message '%.*s' is neither check nor settle",
                TEXT_ARGS(text_head(message->name, NAME_SIZE)));
}

bool spoe_notify(struct connection *connection, struct spop_frame *frame)
{
    struct message message;
    struct error err;
    int result = read_message(&frame->payload, &message, &err);

    if (frame->payload.has_failed)
        return false;
    message.id = frame->id;
    if (result == 0)
        result = handle(connection, &message, &err);
    if (result < 0)
        refuse(connection, frame->id, result, &err);
    return true;
}
