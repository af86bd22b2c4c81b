#include <math.h>

#include "replay/file_clock.h"
#include "replay/record.h"
#include "replay/timestamp.h"

/* Writers on several threads or machines are seldom further apart. */
#define DISORDER (2 * SECOND)

static struct text text_of_json(const json_t *string)
{
    return (struct text){json_string_value(string), json_string_length(string)};
}

/* A double holds today's times to a quarter of a microsecond. */
static bool read_seconds(const json_t *value, nanos *time)
{
    double seconds = json_number_value(value);

    if (!json_is_number(value) || seconds < 0 || seconds > seconds_of(LATEST_FILE_TIME))
        return false;
    *time = llround(seconds * 1e6) * MICROSECOND;
    return true;
}

static int read_time(const json_t *value, nanos *time, struct error *err)
{
    if (json_is_string(value) ? timestamp_parse(text_trim(text_of_json(value)), time)
                              : read_seconds(value, time))
        return 0;
    return fail(err, -EINVAL,
                "\"time\" must be seconds (not milliseconds) since 1970, or as in "
                "\"2027-01-15T08:00:00Z\"");
}

static int read_max_wait(const json_t *value, nanos *wait, struct error *err)
{
    if (json_is_string(value))
        return duration_parse(json_string_value(value), wait, err);
    return read_seconds(value, wait) ? 0 : fail(err, -EINVAL, "\"max_wait\" must be in seconds");
}

/* Numbers and truth values stand for their text. */
static bool read_scalar(const json_t *value, struct record *record, struct text *text)
{
    char *buffer = record->numbers[record->request.attribute_count];
    const size_t size = sizeof record->numbers[0];

    if (json_is_string(value))
        *text = text_of_json(value);
    else if (json_is_real(value))
        *text =
            (struct text){buffer, (size_t)snprintf(buffer, size, "%.16g", json_real_value(value))};
    else
        *text = (struct text){buffer, json_is_array(value) || json_is_object(value)
                                          ? 0
                                          : json_dumpb(value, buffer, size, JSON_ENCODE_ANY)};
    return json_is_string(value) || text->length > 0;
}

static int read_member(const char *name, const json_t *value, const struct slots *slots,
                       struct record *record, struct error *err)
{
    bool is_cost = strcasecmp(name, "cost") == 0;
    struct text text;

    if (strcasecmp(name, "time") == 0)
        return read_time(value, &record->time, err);
    if (strcasecmp(name, "max_wait") == 0)
        return read_max_wait(value, &record->request.max_wait, err);

    int slot = slots_find(slots, text_of(name));
    if (!is_cost && (slot == NO_SLOT || !(slots->used & SLOT_BIT(slot))))
        return 0;
    if (record->request.attribute_count == REQUEST_MAX_ATTRIBUTES)
        return fail(err, -EINVAL, "there are over %d attributes", REQUEST_MAX_ATTRIBUTES);
    if (!read_scalar(value, record, &text))
        return fail(err, -EINVAL, "\"%s\" must be a string or a number", name);
    if (is_cost)
        return request_parse_cost(text, &record->request.cost, err);
    record_add(record, text_of(name), text);
    return 0;
}

int trace_read(struct text line, const struct policy *policy, struct record *record,
               struct error *err)
{
    json_error_t error;
    const char *name;
    json_t *value;

    /* As when an array was saved with an element on each line. */
    line.length -= line.data[line.length - 1] == ',';
    record_clear(record);
    record_start(record, DISORDER);
    record->time = -1;
    record->parsed = json_loadb(line.data, line.length, JSON_REJECT_DUPLICATES, &error);
    /* The library's message quotes the line, which may hold a secret. */
    if (!record->parsed)
        return fail(err, -EINVAL, "%s, at column %d",
                    json_error_code(&error) == json_error_duplicate_key
                        ? "a name comes twice"
                        : "it is not one whole JSON object",
                    error.column);
    json_object_foreach (record->parsed, name, value)
        if (!json_is_null(value))
            TRY(read_member(name, value, &policy->requests.slots, record, err));
    return record->time < 0 ? fail(err, -EINVAL, "it has no \"time\"") : 0;
}
