/* Tells a line's kind, behind whatever a log collector has put around it. */
#include "logs/reader.h"

#include "logs/internal.h"
#include "logs/timestamp.h"

enum {
    /* Words before the client: "web-1 | example.com", or only a virtual host after syslog's tag. */
    LEEWAY = 3,
    LEEWAY_AFTER_TAG = 1,
};

struct log_reader *log_reader_new(json_t *wanted)
{
    struct log_reader *reader = xcalloc(1, sizeof *reader);

    reader->scratch = xreallocarray(NULL, SCRATCH_BYTES, 1);
    log_reader_want(reader, wanted);
    return reader;
}

void log_reader_free(struct log_reader *reader)
{
    json_decref(reader->wanted);
    free(reader->columns);
    free(reader->scratch);
    free(reader);
}

static uint64_t attributes_with(const struct log_reader *reader, const char *key, const char *value)
{
    uint64_t attributes = 0;

    for (size_t i = 0; i < reader->attribute_count; i++) {
        const json_t *attribute = json_array_get(json_object_get(reader->wanted, "attributes"), i);

        attributes |= (uint64_t)(strcasecmp(json_text_at(attribute, key), value) == 0) << i;
    }
    return attributes;
}

void log_reader_want(struct log_reader *reader, json_t *wanted)
{
    static const char *const names[] = {
        [FIELD_METHOD] = "method", [FIELD_PATH] = "path",     [FIELD_HOST] = "host",
        [FIELD_USER] = "user",     [FIELD_STATUS] = "status", [FIELD_BYTES] = "bytes"};
    const json_t *attributes = json_object_get(wanted, "attributes");

    json_decref(EXCHANGE(reader->wanted, json_incref(wanted)));
    reader->attribute_count = reader->checked = reader->settled = 0;
    for (size_t i = 0; i < json_array_size(attributes) && i < MAX_SLOTS; i++) {
        const json_t *attribute = json_array_get(attributes, i);

        reader->names[i] = text_of(json_text_at(attribute, "name"));
        reader->headers[i] = json_text_at(attribute, "header");
        reader->checked |= (uint64_t)json_flag_at(attribute, "checks") << i;
        reader->settled |= (uint64_t)json_flag_at(attribute, "settles") << i;
        reader->attribute_count++;
    }
    for (size_t field = FIELD_METHOD; field < COUNT_OF(names); field++)
        reader->attributes_of[field] = attributes_with(reader, "name", names[field]);
    reader->attributes_of[FIELD_REFERER] = attributes_with(reader, "header", "Referer");
    reader->attributes_of[FIELD_AGENT] = attributes_with(reader, "header", "User-Agent");
    reader->wants_forwarded = json_flag_at(wanted, "forwarded");
    reader->wants_duration = json_flag_at(wanted, "duration");
    reader->ever_given = 0;
    memset(reader->known, 0, sizeof reader->known);
}

void log_reader_use_zone(struct log_reader *reader, nanos offset)
{
    reader->zone = offset;
    reader->stamp_length = 0;
}

bool log_reader_has_copied(const struct log_reader *reader)
{
    return reader->scratch_used > 0;
}

json_t *log_reader_lacking(const struct log_reader *reader)
{
    json_t *names = json_array();
    uint64_t expected = reader->settled;

    /* Anonymous requests have no user. */
    for (enum log_field field = FIELD_METHOD; field < ATTRIBUTE_FIELDS; field++)
        expected |= field == FIELD_USER ? 0 : reader->attributes_of[field];
    for (uint64_t bits = expected & ~reader->ever_given; bits; bits &= bits - 1)
        json_array_append_new(names, json_string(reader->names[__builtin_ctzll(bits)].data));
    if (reader->wants_duration && !reader->had_duration)
        json_array_append_new(names, json_string("duration"));
    return names;
}

bool log_reader_found_nothing(const struct log_reader *reader)
{
    return reader->had_unknown_name && !reader->ever_given && !reader->had_peer;
}

/* RFC 5424, after the version: time, host, program, process, message id and structured data. */
static void skip_new_syslog_header(struct text *line)
{
    for (int field = 0; field < 5; field++)
        take_word(line);

    struct text rest = text_trim(*line);
    const char *at = rest.data, *end = end_of(rest);
    if (text_starts_with(rest, TEXT("- ")))
        at++;
    while (at < end && *at == '[') {
        while (at < end && *at != ']')
            at += *at == '\\' && end - at > 1 ? 2 : 1;
        at += at < end;
    }
    *line = text_without_bom(text_trim(between(at, end)));
}

/* Syslog's tag is the first word to end in a colon, after a priority, a date and a host. */
static bool skip_syslog_header(struct text *line)
{
    enum { MAX_HEADER_WORDS = 7 };
    struct text rest = *line, word = take_word(&rest);

    if (text_starts_with(word, TEXT("<")) && word.length > 3 &&
        !memcmp(end_of(word) - 2, ">1", 2)) {
        *line = rest;
        skip_new_syslog_header(line);
        return true;
    }
    for (int i = 0; i < MAX_HEADER_WORDS && word.length > 0; i++, word = take_word(&rest)) {
        if (text_equal(word, TEXT("-")) || word.data[0] == '[' ||
            memchr(word.data, '"', word.length))
            return false;
        if (word.length > 1 && ends_with(word, ':') && word.data[word.length - 2] != ':' &&
            !text_equal(word, TEXT("unix:"))) {
            *line = text_trim(rest);
            return true;
        }
    }
    return false;
}

/* "Jan 15 08:00:00", of a header without a tag. */
static void skip_syslog_date(struct text *line)
{
    struct text rest = *line;

    take_word(&rest);
    take_word(&rest);

    struct text time = take_word(&rest);
    if (time.length == strlen("08:00:00") && time.data[2] == ':' && time.data[5] == ':')
        *line = rest;
}

/* The time that a line starts with, in one word or two, or -1. */
static nanos header_time_of(const struct log_reader *reader, struct text line)
{
    struct text first = take_word(&line), second = take_word(&line);
    nanos time;

    return timestamp_parse(first, reader->zone, &time) ||
                   timestamp_parse(between(first.data, end_of(second)), reader->zone, &time)
               ? time
               : -1;
}

/* Where the object starts, if the line ends in one and has only a header before it. */
static const char *find_object(struct text line)
{
    const char *quote = ends_with(line, '}') ? memchr(line.data, '"', line.length) : NULL;
    const char *brace = quote ? memrchr(line.data, '{', (size_t)(quote - line.data)) : NULL;

    if (!brace || text_trim(between(brace + 1, quote)).length > 0 ||
        memmem(line.data, (size_t)(brace - line.data), " - ", 3))
        return NULL;
    return brace;
}

/* Most lines start so, and need no further look. A host or a user can resemble syslog's tag. */
static bool starts_with_client(const struct log_reader *reader, struct text line)
{
    struct text first = take_word(&line);
    ip_address address;

    return text_starts_with(line, TEXT(" - ")) ||
           (reader->has_no_header && address_parse(first, &address));
}

static void start_record(struct log_reader *reader)
{
    record_start(reader->record);
    reader->record->max_lateness = LOG_LATENESS;
    reader->given = reader->found = 0;
}

/* Leaves in `*wrapped` the line that a collector has put in a member, if that is all there is. */
static int read_object(struct log_reader *reader, struct text object, nanos header_time,
                       struct text *wrapped, struct error *err)
{
    TRY(json_log_split(reader, object, err));
    if (wrapped && reader->found >> FIELD_MESSAGE & 1 && !reader->given &&
        !(reader->found & (1 << FIELD_PEER | 1 << FIELD_CLIENT))) {
        *wrapped = text_trim(fields_text(reader, FIELD_MESSAGE));
        if (memchr(wrapped->data, '"', wrapped->length))
            return 0;
        wrapped->length = 0;
    }
    return fields_finish(reader, header_time, err);
}

static int read_line(struct log_reader *reader, struct text line, struct text *wrapped,
                     struct error *err)
{
    start_record(reader);
    /* A comma is left when an array was saved with an element on each line. */
    if (line.data[0] == '{')
        return read_object(reader, (struct text){line.data, line.length - ends_with(line, ',')}, -1,
                           wrapped, err);
    if (starts_with_client(reader, line))
        return text_log_read(reader, line, 0, err);
    if (line.data[0] == '[' && (line.length == 1 || line.data[1] == '{'))
        return fail(err, -EINVAL, "it starts a JSON array; `jq -c '.[]'` makes lines of one");
    if (reader->columns) {
        TRY(column_log_split(reader, line, err));
        return fields_finish(reader, -1, err);
    }

    struct text body = line;
    bool has_tag = skip_syslog_header(&body);
    const char *object = find_object(body);
    if (object && (!has_tag || object == body.data))
        return read_object(reader, between(object, end_of(body)), header_time_of(reader, line),
                           wrapped, err);
    if (!has_tag)
        skip_syslog_date(&body);
    TRY(text_log_read(reader, body, has_tag ? LEEWAY_AFTER_TAG : LEEWAY, err));
    reader->has_no_header |= reader->has_client_first && reader->record->peer.data == line.data;
    return 0;
}

/* Servers write a status such as 0 when they sent none, and that is left out. */
static int check_ending(struct record *record, struct error *err)
{
    for (size_t i = record->ending_count; i-- > 0;) {
        struct attribute *attribute = &record->ending[i];
        uint64_t number;
        bool is_number = request_parse_cost(text_trim(attribute->value), &number, err) == 0;

        if (text_equal(attribute->value, TEXT("-")) ||
            (text_equal_folded(attribute->name, TEXT("status")) &&
             (!is_number || number < FIRST_STATUS || number >= END_STATUS)))
            *attribute = record->ending[--record->ending_count];
        else if (!is_number)
            return fail(err, -EINVAL, "%.*s is a cost, and must be a whole number from 0 to 10^15",
                        TEXT_ARGS(attribute->name));
    }
    return 0;
}

int log_reader_read(struct log_reader *reader, struct text line, struct record *record,
                    struct error *err)
{
    struct text wrapped = {0};

    if (line.length >= MAX_LINE_BYTES)
        return fail(err, -EINVAL, "it is longer than 1 MiB");
    line = text_trim(line);
    if (text_starts_with(line, TEXT("#Fields:")))
        free(EXCHANGE(reader->columns,
                      xstrndup(line.data + strlen("#Fields:"), line.length - strlen("#Fields:"))));
    if (line.length == 0 || line.data[0] == '#' || text_starts_with(line, TEXT("//")))
        return 0;
    reader->record = record;
    reader->scratch_used = 0;
    TRY(read_line(reader, line, &wrapped, err));
    if (wrapped.length > 0)
        TRY(read_line(reader, wrapped, NULL, err));
    TRY(check_ending(record, err));
    if (!reader->wants_duration)
        record->duration = NO_DURATION;
    reader->had_duration |= record->duration != NO_DURATION;
    reader->ever_given |= reader->given;
    reader->had_peer |= record->peer.length > 0;
    return 1;
}
