/* Conveniences over jansson. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"

#define AUTO_JSON json_auto_t

/* Fifteen digits show a time to ten microseconds, and 0.6 as 0.6. */
#define JSON_STYLE JSON_REAL_PRECISION(15)

/* A member of an object; NULL if it is missing or no string. */
static inline const char *json_string_at(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

/* These give "", 0 or false if it is missing or of another type. */
static inline const char *json_text_at(const json_t *object, const char *key)
{
    return json_string_at(object, key) ?: "";
}

static inline uint64_t json_count_at(const json_t *object, const char *key)
{
    return (uint64_t)json_integer_value(json_object_get(object, key));
}

static inline double json_number_at(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

static inline bool json_flag_at(const json_t *object, const char *key)
{
    return json_is_true(json_object_get(object, key));
}

/* As json_loadb, but an integer beyond 64 bits, which that refuses, is the string of its digits. */
json_t *json_load_wide(struct text json, size_t flags);

/* A JSON string of any bytes: if they are not UTF-8, those beyond ASCII become '?'. */
json_t *json_of_bytes(const char *bytes, size_t length);

json_t *json_of_string(const char *string);
/* The same of a formatted string. */
json_t *json_printf(const char *format, ...) PRINTF_LIKE(1);

/* The strings of an array, as one to free. */
char *json_join(const json_t *strings, const char *separator);

/* A time on the wall clock, to the second: "2027-01-15T08:00:00Z". */
json_t *json_of_time(nanos wall);

static inline void json_set_count(json_t *object, const char *key, uint64_t count)
{
    json_object_set_new(object, key, json_integer((json_int_t)count));
}

static inline void json_set_text(json_t *object, const char *key, const char *text)
{
    json_object_set_new(object, key, json_of_string(text));
}

static inline void json_set_flag(json_t *object, const char *key, bool flag)
{
    json_object_set_new(object, key, json_boolean(flag));
}

static inline void json_set_seconds(json_t *object, const char *key, nanos span)
{
    json_object_set_new(object, key, json_real(seconds_of(span)));
}
