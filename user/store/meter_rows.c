#include "store/meter_rows.h"

#include <stdlib.h>

struct meter_row *meter_rows_add(struct meter_rows *rows, uint64_t id, struct text name)
{
    struct meter_row *row = map_add(&rows->map, id);

    row->name_at = rows->names.length;
    buffer_add(&rows->names, name.data, name.length);
    buffer_add(&rows->names, "", 1);
    return row;
}

void meter_rows_clear(struct meter_rows *rows)
{
    map_clear(&rows->map);
    buffer_free(&rows->names);
}

void meter_name_finish(struct buffer *name, const char *limit, enum rate_calendar calendar,
                       struct span period)
{
    const int64_t numbers[] = {calendar, period.start / SECOND, period.end / SECOND};

    buffer_add_string(name, METER_FIELD_MARK);
    buffer_add_string(name, limit);
    for (size_t i = 0; i < 3; i++) {
        buffer_add(name, i == 0 ? METER_FIELD_MARK : " ", 1);
        buffer_add_integer(name, numbers[i]);
    }
}

bool meter_name_parse(const char *name, struct meter_name *parsed)
{
    struct text rest = text_of(name);
    char *end;

    parsed->key = text_cut(&rest, *METER_FIELD_MARK);
    parsed->limit = rest.data ? text_cut(&rest, *METER_FIELD_MARK) : rest;
    if (!rest.data)
        return false;

    long long calendar = strtoll(rest.data, &end, 10), start = strtoll(end, &end, 10);
    long long finish = strtoll(end, &end, 10);
    if (*end || calendar < CALENDAR_DAY || calendar > CALENDAR_LAST || start < 0 ||
        finish <= start || finish > (NEVER - MAX_DURATION) / SECOND)
        return false;
    parsed->calendar = (enum rate_calendar)calendar;
    parsed->period = (struct span){start * SECOND, finish * SECOND};
    return true;
}

int64_t meter_name_kept_until(const char *name)
{
    struct meter_name parsed;

    if (!meter_name_parse(name, &parsed))
        return 0;
    return (parsed.period.end + (parsed.calendar == CALENDAR_DAY ? 2 : 32) * DAY) / SECOND;
}
