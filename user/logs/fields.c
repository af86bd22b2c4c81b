/* Makes a record of a line whose fields have names. */
#include <math.h>

#include "base/flat_json.h"
#include "logs/internal.h"
#include "logs/timestamp.h"

static bool has(const struct log_reader *reader, enum log_field field)
{
    return reader->found >> field & 1;
}

/* Returns what follows the number; `*number` is NAN if there is none. */
static struct text read_real(struct text text, double *number)
{
    struct words copy = words_printf("%.*s", TEXT_ARGS(text));
    char *end;

    *number = strtod(copy.text, &end);
    if (end == copy.text)
        *number = NAN;
    return text_trim(between(text.data + (end - copy.text), end_of(text)));
}

/* A number reads as a query would write it: 7.0 is 7. */
static inline struct text text_of_value(struct log_reader *reader, const struct value *value)
{
    if (value->is_plain)
        return value->text;
    if (value->type != VALUE_NUMBER)
        return reader_unescape(reader, value->text);

    struct member member = {.type = JSON_REAL};
    char *buffer = reader_scratch(reader, NUMBER_SIZE);
    read_real(value->text, &member.number);
    return buffer ? member_text(&member, buffer) : value->text;
}

struct text fields_text(struct log_reader *reader, enum log_field field)
{
    return has(reader, field) ? text_of_value(reader, &reader->fields[field].value) : TEXT("");
}

/* A header may be an array of its lines. */
static int take_attributes(struct log_reader *reader, uint64_t attributes, struct text name,
                           const struct value *value, struct error *err)
{
    size_t first = (size_t)__builtin_ctzll(attributes);
    bool is_header = *reader->headers[first] && !text_equal_folded(name, reader->names[first]);

    if (!is_header && value->type >= VALUE_ARRAY)
        return fail(err, -EINVAL, "\"%.*s\" must be a string or a number", TEXT_ARGS(name));
    if (attributes & reader->given && !*reader->headers[first])
        return fail(err, -EINVAL, "\"%.*s\" comes twice", TEXT_ARGS(name));
    if (!is_header || !text_equal(value->text, TEXT("-")))
        reader_give(reader, attributes, text_of_value(reader, value));
    return 0;
}

int fields_take(struct log_reader *reader, const struct meaning *meaning, struct text name,
                const struct value *value, struct error *err)
{
    const struct field_name *row = meaning->row;

    if (value->type == VALUE_NULL)
        return 0;
    if (meaning->attributes)
        TRY(take_attributes(reader, meaning->attributes, name, value, err));
    if (!row || (value->text.length == 0 && value->type == VALUE_STRING))
        return 0;

    struct named_value *field = &reader->fields[row->field];
    if (value->type >= VALUE_ARRAY && row->field != FIELD_FORWARDED)
        return row->field == FIELD_COST ? request_fail_cost(err) : 0;
    /* A format that escapes nothing lets a client add members. */
    if (has(reader, row->field) && field->row == row && text_equal(field->name, name))
        return fail(err, -EINVAL, "\"%.*s\" comes twice", TEXT_ARGS(name));
    if (!has(reader, row->field) || row < field->row)
        *field = (struct named_value){row, name, *value};
    reader->found |= 1U << row->field;
    return 0;
}

static bool parse_time(struct log_reader *reader, enum log_field field, nanos *time)
{
    const struct value *value = &reader->fields[field].value;
    double number;

    if (timestamp_parse(value->text, reader->zone, time))
        return true;
    if (value->type == VALUE_NUMBER)
        return read_real(value->text, &number).length == 0 &&
               timestamp_parse(text_of(words_printf("%.6f", number).text), 0, time);

    struct text text = text_trim(fields_text(reader, field));
    if (text_starts_with(text, TEXT("[")) && text.length > 1 && ends_with(text, ']'))
        text = (struct text){text.data + 1, text.length - 2};
    if (timestamp_parse(text, reader->zone, time))
        return true;

    /* The W3C format has the date apart, and is in UTC. */
    struct text date = fields_text(reader, FIELD_DATE);
    return timestamp_parse(
        text_of(words_printf("%.*s %.*s", TEXT_ARGS(date), TEXT_ARGS(text)).text), 0, time);
}

static int read_time(struct log_reader *reader, nanos header_time, struct error *err)
{
    enum log_field field = has(reader, FIELD_TIME) ? FIELD_TIME : FIELD_DATE;

    reader->record->time = header_time;
    if (!has(reader, field))
        return header_time < 0 ? fail(err, -EINVAL, "it has no \"time\"") : 0;
    if (parse_time(reader, field, &reader->record->time))
        return 0;
    return fail(err, -EINVAL,
                "\"%.*s\" must be seconds since 1970, or as in \"2027-01-15T08:00:00Z\"",
                TEXT_ARGS(reader->fields[field].name));
}

/* A number of `unit`, or with a unit of its own. */
static bool parse_duration(struct text text, nanos unit, nanos *duration)
{
    struct error ignored;
    double number;

    if (read_real(text, &number).length > 0)
        return duration_parse(words_printf("%.*s", TEXT_ARGS(text)).text, duration, &ignored) == 0;
    number *= (double)unit;
    if (!(number >= 0 && number <= (double)MAX_DURATION))
        return false;
    *duration = llround(number);
    return true;
}

static void read_duration(struct log_reader *reader, bool is_trace)
{
    const struct field_name *row = reader->fields[FIELD_DURATION].row;
    nanos start_unit = has(reader, FIELD_TIME) ? reader->fields[FIELD_TIME].row->unit : 0;
    struct text text = fields_text(reader, FIELD_DURATION);
    nanos unit = row->unit ?: start_unit ?: SECOND;

    /* The W3C format has seconds with a fraction, but IIS writes whole milliseconds there. */
    if (reader->columns && memchr(text.data, '.', text.length))
        unit = SECOND;
    if (!parse_duration(text, unit, &reader->record->duration))
        reader->record->duration = NO_DURATION;
    reader->record->time_is_end = !is_trace && !start_unit;

    struct text time = has(reader, FIELD_TIME) ? reader->fields[FIELD_TIME].value.text : TEXT("");
    reader->record->has_whole_seconds =
        !is_trace && reader->record->time % SECOND == 0 && !memchr(time.data, '.', time.length);
}

static bool is_named(const struct log_reader *reader, enum log_field field, const char *name)
{
    return has(reader, field) && strcmp(reader->fields[field].row->name, name) == 0;
}

/* The engine checks a trace's `ip`. Another name may mean something else, as "client" can. */
static void read_client(struct log_reader *reader, bool has_ip)
{
    struct record *record = reader->record;
    struct text peer = fields_text(reader, FIELD_PEER), client = fields_text(reader, FIELD_CLIENT);

    if (has_ip)
        record->peer = peer;
    else if (peer.length > 0)
        reader_set_peer(reader, peer, is_named(reader, FIELD_PEER, "remotehost"));
    else if (client.length > 0)
        reader_set_peer(reader, EXCHANGE(client, TEXT("")), false);
    if (!reader->wants_forwarded || record->forwarded.length > 0)
        return;
    record->forwarded = fields_text(reader, FIELD_FORWARDED);
    if (record->forwarded.length == 0 || text_equal(record->forwarded, TEXT("-")))
        record->forwarded = has_ip ? TEXT("") : client;
}

static void give_fields(struct log_reader *reader)
{
    struct text request = fields_text(reader, FIELD_REQUEST), method = take_word(&request);
    struct text target = take_word(&request);

    /* The request line has the path as it came; nginx's $uri has been rewritten. */
    if (has(reader, FIELD_PATH) && !(target.length > 0 && is_named(reader, FIELD_PATH, "uri")))
        target = fields_text(reader, FIELD_PATH);
    else if (text_starts_with(method, TEXT("/")))
        target = EXCHANGE(method, TEXT(""));
    for (enum log_field field = FIELD_METHOD; field < ATTRIBUTE_FIELDS; field++)
        if (field != FIELD_PATH && reader->attributes_of[field] & ~reader->given)
            reader_give_field(reader, field, fields_text(reader, field));
    reader_give_field(reader, FIELD_METHOD, target.length > 0 ? method : TEXT(""));
    reader_give_target(reader, target);
}

static int read_options(struct log_reader *reader, struct error *err)
{
    struct request *request = &reader->record->request;

    if (has(reader, FIELD_COST))
        TRY(request_parse_cost(fields_text(reader, FIELD_COST), &request->cost, err));
    if (has(reader, FIELD_MAX_WAIT) &&
        !parse_duration(fields_text(reader, FIELD_MAX_WAIT), SECOND, &request->max_wait))
        return fail(err, -EINVAL, "\"max_wait\" must be in seconds");
    return 0;
}

static int fail_no_client(const struct log_reader *reader, struct error *err)
{
    if (has(reader, FIELD_PEER) || has(reader, FIELD_CLIENT))
        return fail(
            err, -EINVAL, "\"%.*s\" is not an IP address",
            TEXT_ARGS(reader->fields[has(reader, FIELD_PEER) ? FIELD_PEER : FIELD_CLIENT].name));
    if (has(reader, FIELD_FORWARDED))
        return fail(err, -EINVAL,
                    "its only address is X-Forwarded-For, which a client can make up; log the "
                    "peer's too, as \"remote_addr\"");
    return fail(err, -EINVAL, "it has no client address under a name such as \"remote_addr\"");
}

int fields_finish(struct log_reader *reader, nanos header_time, struct error *err)
{
    struct record *record = reader->record;
    bool has_ip = is_named(reader, FIELD_PEER, "ip"), has_own_attributes = reader->given;

    TRY(read_time(reader, header_time, err));
    /* Caddy reports a failed request twice. */
    if (text_starts_with(fields_text(reader, FIELD_LOGGER), TEXT("http.log.error")))
        return fail(err, -EINVAL, "it is from the error log");
    read_client(reader, has_ip);

    /* A trace need not have a client, and a program's other messages are no trace. */
    bool is_trace = is_named(reader, FIELD_TIME, "time") && !reader->columns &&
                    (has_ip || record->peer.length == 0);
    uint32_t of_logs = 1 << FIELD_MESSAGE | 1 << FIELD_REQUEST | 1 << FIELD_FORWARDED;
    if (record->peer.length == 0 && (!is_trace || (reader->found & of_logs && !has_own_attributes)))
        return fail_no_client(reader, err);
    record->max_lateness = is_trace ? TRACE_LATENESS : LOG_LATENESS;
    if (reader->wants_duration && has(reader, FIELD_DURATION))
        read_duration(reader, is_trace);
    if (__builtin_popcountll(reader->given) < (int)reader->attribute_count)
        give_fields(reader);
    return read_options(reader, err);
}
