#include "engine/usage_report.h"

#include <sodium.h>
#include <sys/param.h>

#include "engine/metering.h"

#define CURSOR_VARIANT sodium_base64_VARIANT_URLSAFE_NO_PADDING

/* A change of time zone moves the start of a period by less than this. */
#define ZONE_SLACK (14 * HOUR)

enum {
    /* Each read holds the loop up for half a millisecond at most. */
    NAMES_PER_READ = 250,
    MAX_READS = 64, /* of a page, which is then short */
    MAX_CURSOR = 4096,
};

/* Rows mostly have the same period, whose times are then written once. */
struct shared_time {
    nanos time;
    json_t *json;
};

struct report {
    struct meter_read read; /* first */
    struct usage_meter *meter;
    bool is_previous;
    char *limit;
    size_t page_size, reads;
    nanos wall;
    char **prefixes; /* sorted, and none begins with another; "" is all keys */
    size_t prefix_count, next_prefix;
    char *position; /* the last name that has been seen */
    struct shared_time start, end;
    json_t *result;
    usage_done *done;
    void *context;
};

static void report_free(struct report *report)
{
    for (size_t i = 0; i < report->prefix_count; i++)
        free(report->prefixes[i]);
    free(report->prefixes);
    free(report->limit);
    free(report->position);
    json_decref(report->start.json);
    json_decref(report->end.json);
    free(report);
}

DEFINE_CLEANUP(struct report *, report_free)

json_t *usage_key_json(struct text key)
{
    json_t *object = json_object();

    while (key.length > 0) {
        struct text value = text_cut(&key, *METER_PART_MARK), name = text_cut(&value, '=');

        json_object_setn_new(object, name.data, name.length,
                             json_of_bytes(value.data, value.length));
    }
    return object;
}

static bool is_wanted(const struct report *report, const struct meter_name *name)
{
    if (report->limit && !text_equal(name->limit, text_of(report->limit)))
        return false;
    if (!report->is_previous)
        return name->period.start <= report->wall && report->wall < name->period.end;
    return name->period.end <= report->wall &&
           name->period.end > calendar_span(name->calendar, report->wall).start - ZONE_SLACK;
}

static json_t *share_time(struct shared_time *shared, nanos time)
{
    if (!shared->json || shared->time != time) {
        json_decref(shared->json);
        *shared = (struct shared_time){time, json_of_time(time)};
    }
    return shared->json;
}

static void add_row(struct report *report, const char *written, uint64_t charged, uint64_t refunded)
{
    struct meter_name name;

    if (!meter_name_parse(written, &name) || !is_wanted(report, &name))
        return;

    json_t *row = json_object();
    json_object_set_new_nocheck(row, "key", usage_key_json(name.key));
    json_object_set_new_nocheck(row, "limit", json_of_bytes(name.limit.data, name.limit.length));
    json_set_count(row, "used", charged - MIN(refunded, charged));
    json_object_set_nocheck(row, "period_start", share_time(&report->start, name.period.start));
    json_object_set_nocheck(row, "period_end", share_time(&report->end, name.period.end));
    json_array_append_new(json_object_get(report->result, "usage"), row);
}

static size_t room_left(const struct report *report)
{
    return report->page_size - json_array_size(json_object_get(report->result, "usage"));
}

/* Returns whether it has taken them all. */
static bool take_rows(struct report *report, const struct meter_rows *rows)
{
    const struct meter_row *row = map_at(&rows->map, 0), *end = row + rows->map.count;
    const char *name = NULL;

    while (row < end && room_left(report) > 0) {
        uint64_t charged = 0, refunded = 0;

        for (name = meter_rows_name(rows, row);
             row < end && strcmp(meter_rows_name(rows, row), name) == 0; row++) {
            charged = meter_sum(charged, row->charged);
            refunded = meter_sum(refunded, row->refunded);
        }
        add_row(report, name, charged, refunded);
    }
    if (name)
        free(EXCHANGE(report->position, xstrdup(name)));
    return row == end;
}

static json_t *cursor_json(const char *position)
{
    size_t length = strlen(position), size = sodium_base64_ENCODED_LEN(length, CURSOR_VARIANT);
    AUTO_FREE char *text = xcalloc(size, 1);

    return json_string(
        sodium_bin2base64(text, size, (const unsigned char *)position, length, CURSOR_VARIANT));
}

static void finish(struct report *report, int code, const struct error *err)
{
    bool has_more = report->next_prefix < report->prefix_count;

    json_object_set_new(report->result, "next_cursor",
                        has_more ? cursor_json(report->position) : json_null());
    json_object_set_new(report->result, "warning", meter_warning(report->meter));
    report->done(report->context, code, err);
    report_free(report);
}

static void read_on(struct report *report);

static void on_read(struct meter_read *read, int code, const struct error *err)
{
    struct report *report = (struct report *)read;

    if (code == 0 && (read->rows.map.count == 0 || take_rows(report, &read->rows)) && read->is_last)
        report->next_prefix++;
    meter_rows_clear(&read->rows);
    free((char *)read->after);
    free((char *)read->before);
    if (code < 0 || report->next_prefix == report->prefix_count || room_left(report) == 0 ||
        (report->reads >= MAX_READS && *report->position))
        finish(report, code, err);
    else
        read_on(report);
}

/* Both marks that can follow a prefix sort just before a space. */
static void read_on(struct report *report)
{
    const char *prefix = report->prefixes[report->next_prefix];
    bool is_within = strcmp(report->position, prefix) > 0;

    report->read =
        (struct meter_read){.after = xstrdup(is_within ? report->position : prefix),
                            .before = *prefix ? xasprintf("%s ", prefix) : xstrdup(METER_END),
                            .most = NAMES_PER_READ,
                            .is_fresh = report->reads++ == 0 && !*report->position,
                            .done = on_read,
                            .rows = METER_ROWS};
    meter_read(report->meter, &report->read);
}

/* NULL unless the subject has the first part of the limit's key. */
static char *prefix_of_limit(const struct usage_query *query, const struct request_limit *limit)
{
    const struct subject *subject = query->subject;
    struct buffer prefix = {0};

    for (int i = 0; i < limit->key_count && query->among & SLOT_BIT(limit->meter_key[i]); i++) {
        int slot = limit->meter_key[i];
        struct text value = subject->values.texts[slot];
        /* As replies show a key. */
        bool is_digest = subject->slots->secret & SLOT_BIT(slot) && is_marked_digest(value) &&
                         written_customer_parse(value, &(struct written_customer){0});

        buffer_add(&prefix, METER_PART_MARK, i > 0);
        metering_add_part(subject->slots, slot, is_digest ? TEXT("") : value, &prefix);
        for (size_t at = 0; is_digest && at < value.length; at++)
            buffer_add(&prefix, &(char){ascii_lower(value.data[at])}, 1);
    }
    buffer_add(&prefix, "", prefix.length > 0);
    return prefix.data;
}

static int compare_texts(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static bool covers(const char *prefix, const char *other)
{
    const char *rest = string_after(other, prefix);

    return rest && (!*rest || *rest == *METER_PART_MARK);
}

static void find_prefixes(struct report *report, const struct request_policy *policy,
                          const struct usage_query *query)
{
    size_t found = 0;

    report->prefixes = xcalloc(policy->count + 1, sizeof(char *));
    if (!query->subject) {
        report->prefixes[report->prefix_count++] = xstrdup("");
        return;
    }
    for (const struct request_limit *limit = policy->limits; limit < policy->limits + policy->count;
         limit++)
        if (limit->meter && (!query->limit || strcmp(query->limit, limit->name) == 0))
            found += (report->prefixes[found] = prefix_of_limit(query, limit)) != NULL;
    qsort(report->prefixes, found, sizeof(char *), compare_texts);
    for (size_t i = 0; i < found; i++) {
        if (report->prefix_count > 0 &&
            covers(report->prefixes[report->prefix_count - 1], report->prefixes[i]))
            free(report->prefixes[i]);
        else
            report->prefixes[report->prefix_count++] = report->prefixes[i];
    }
}

static int read_cursor(const char *cursor, char **position, struct error *err)
{
    size_t length = 0;

    *position = xcalloc(MAX_CURSOR + 1, 1);
    if (cursor &&
        (sodium_base642bin((unsigned char *)*position, MAX_CURSOR, cursor, strlen(cursor), NULL,
                           &length, NULL, CURSOR_VARIANT) ||
         strlen(*position) != length || !meter_name_parse(*position, &(struct meter_name){0})))
        return fail(err, -EINVAL, "cursor: this is not the next_cursor of a page");
    return 0;
}

int usage_report_start(struct usage_meter *meter, const struct request_policy *policy,
                       const struct usage_query *query, json_t *result, usage_done *done,
                       void *context, struct error *err)
{
    CLEANUP(report_free_cleanup) struct report *report = xcalloc(1, sizeof *report);

    *report = (struct report){.meter = meter,
                              .is_previous = query->is_previous,
                              .limit = query->limit ? xstrdup(query->limit) : NULL,
                              .page_size = query->page_size,
                              .wall = query->wall,
                              .result = result,
                              .done = done,
                              .context = context};
    TRY(read_cursor(query->cursor, &report->position, err));
    find_prefixes(report, policy, query);
    json_object_set_new(result, "usage", json_array());
    if (report->prefix_count == 0)
        finish(TAKE(report), 0, NULL);
    else
        read_on(TAKE(report));
    return 0;
}
