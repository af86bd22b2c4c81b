/*
 * RW.PROXY, the nginx module's command: /v1/auth, with the site's own attributes beside the
 * client's headers. A proxy sends only the headers that the policy reads. Each command lists the
 * names that it looked for, so one that a reload has overtaken is sent back rather than decided
 * without them.
 */
#include "serve/headers.h"
#include "serve/http/forwarded.h"
#include "serve/resp/commands.h"

#define FORWARDED_FOR "x-forwarded-for "
#define MAX_FIELDS 1024

/* The request's own four, and one for each other slot. */
_Static_assert(4 + MAX_SLOTS - FIXED_SLOTS <= REQUEST_MAX_ATTRIBUTES, "room for the attributes");

enum word { PEER = 1, METHOD, HOST, TARGET, HEADER_NAMES, HEADER_LINES, FIRST_ATTRIBUTE };

/* Each name is in lower case, and followed by a space. */
static void list_headers(struct buffer *out, const struct header_sources *sources)
{
    buffer_add_string(out, FORWARDED_FOR);
    for (size_t i = 0; i < sources->count; i++) {
        if (!is_from_client(&sources->items[i]))
            continue;
        for (const char *letter = sources->items[i].header; *letter; letter++)
            buffer_add(out, &(char){ascii_lower(*letter)}, 1);
        buffer_add_string(out, " ");
    }
}

static bool is_current(struct text names, const struct header_sources *sources)
{
    if (!text_equal(text_cut(&names, ' '), text_trim(TEXT(FORWARDED_FOR))))
        return false;
    for (size_t i = 0; i < sources->count; i++) {
        if (is_from_client(&sources->items[i]) &&
            !(names.data &&
              text_equal_folded(text_cut(&names, ' '), text_of(sources->items[i].header))))
            return false;
    }
    return names.length == 0;
}

/* Lines of "name:value\n". */
static int read_fields(struct text lines, struct http_field *fields, struct http_request *http,
                       struct error *err)
{
    *http = (struct http_request){.bytes = lines.data, .fields = fields};
    while (lines.length) {
        struct text value = text_cut(&lines, '\n'), name = text_cut(&value, ':');

        if (!value.data)
            return fail(err, -EINVAL, "a header's line needs a colon");
        if (http->field_count == MAX_FIELDS)
            return fail(err, -EINVAL, "a request has at most %d headers", MAX_FIELDS);
        fields[http->field_count++] = (struct http_field){{name.data - http->bytes, name.length},
                                                          {value.data - http->bytes, value.length}};
    }
    return 0;
}

/* The site's word on an attribute; its `data` is NULL if there is none. */
static struct text site_value(const struct resp_command *command, struct text name)
{
    for (size_t i = FIRST_ATTRIBUTE; i < command->count; i += 2) {
        if (text_equal_folded(command->words[i], name))
            return command->words[i + 1];
    }
    return (struct text){0};
}

static struct text add_unless_given(const struct resp_command *command,
                                    struct parameters *parameters, struct text name,
                                    struct text value)
{
    struct text given = site_value(command, name);

    if (given.length)
        return given;
    parameters->attributes[parameters->request.attribute_count++] = (struct attribute){name, value};
    return value;
}

static void warn_of_no_address(const struct connection *connection)
{
    static struct log_throttle throttle;

    if (log_throttle_pass(&throttle, connection->pool->now, 10 * MINUTE))
        log_warning("nginx sent no client address, so those clients share one allowance. If it "
                    "listens on a Unix socket, add `set_real_ip_from unix:;`");
}

static void write_decision(struct buffer *out, const struct decision *decision, uint64_t style)
{
    static struct buffer headers; /* whose length must be written before them */

    headers.length = 0;
    headers_write(&headers, decision);
    /* A reply that comes later has a buffer of its own, which then grows only once. */
    buffer_room(out, headers.length + decision->ticket.length + 128);
    buffer_add_string(out, decision->allowed ? "*7\r\n:0\r\n" : "*7\r\n:1\r\n");
    resp_add_number(out, ':', (decision->delay + MILLISECOND - 1) / MILLISECOND);
    resp_add_text(out, text_of(decision->rule ?: ""));
    resp_add_text(out, text_of(decision->dry_run_rule ?: ""));
    resp_add_text(out, (struct text){headers.data, headers.length});
    resp_add_text(out, decision->allowed ? TEXT("") : text_of(refusal_body(decision).text));
    resp_add_text(out, decision->ticket);
}

int resp_proxy(const struct resp_command *command, struct resp_request *request, struct error *err)
{
    const struct policy *policy = engine_policy(request->connection->pool->engine);
    const struct text *words = command->words;
    struct parameters *parameters = &request->parameters;
    struct http_field fields[MAX_FIELDS];
    struct http_request http;

    if (command->count % 2 != FIRST_ATTRIBUTE % 2)
        return fail(err, -EINVAL, "wrong number of arguments: every attribute needs a value");
    if (!is_current(words[HEADER_NAMES], &policy->headers))
        return fail(err, -ESTALE, "the policy reads other headers");
    TRY(read_fields(words[HEADER_LINES], fields, &http, err));
    request->write = write_decision;
    parameters_init(parameters);
    parameters->request.max_wait = policy->listen.max_hold;

    struct text address =
        add_unless_given(command, parameters, TEXT("ip"),
                         forwarded_address(request->connection, &http, words[PEER]));
    if (!address.length)
        warn_of_no_address(request->connection);
    add_unless_given(command, parameters, TEXT("method"), words[METHOD]);
    add_unless_given(command, parameters, TEXT("host"), words[HOST]);
    add_unless_given(command, parameters, TEXT("path"), words[TARGET]);
    for (size_t i = 0; i < policy->headers.count; i++) {
        const struct header_source *source = &policy->headers.items[i];

        if (is_from_client(source) && !site_value(command, text_of(source->attribute)).data)
            TRY(forwarded_attribute(policy, &http, source, address,
                                    &parameters->attributes[parameters->request.attribute_count++],
                                    err));
    }
    for (size_t i = FIRST_ATTRIBUTE; i < command->count; i += 2) {
        if (words[i + 1].length)
            TRY(parameters_add(parameters, words[i], words[i + 1], err));
    }
    return 0;
}

void resp_refuse_proxy(struct connection *connection, int code, const struct error *err)
{
    struct buffer *out = connection_output(connection);

    if (code != -ESTALE) {
        resp_add_error(out, "INVALID", err->text);
        return;
    }
    buffer_add_string(out, "-HEADERS ");
    list_headers(out, &engine_policy(connection->pool->engine)->headers);
    buffer_add_string(out, "\r\n");
}
