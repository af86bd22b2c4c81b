/* What the readers of the kinds of line share. */
#pragma once

#include "base/input.h"
#include "base/json.h"
#include "base/scan.h"
#include "logs/record.h"

/* Apache stamps a line with the request's start and writes it at the end; its default time-out. */
#define LOG_LATENESS (5 * MINUTE)
/* A trace's writers on several threads or machines are seldom further apart. */
#define TRACE_LATENESS (2 * SECOND)

enum log_field {
    FIELD_NONE,
    /* These become attributes. */
    FIELD_METHOD,
    FIELD_PATH,
    FIELD_HOST,
    FIELD_USER,
    FIELD_STATUS,
    FIELD_BYTES,
    FIELD_REFERER,
    FIELD_AGENT,
    ATTRIBUTE_FIELDS,
    FIELD_TIME = ATTRIBUTE_FIELDS,
    FIELD_DATE,
    FIELD_DURATION,
    FIELD_PEER,
    FIELD_CLIENT, /* whom the proxy took for the client, perhaps on a header's word */
    FIELD_FORWARDED,
    FIELD_REQUEST, /* the request line */
    FIELD_COST,
    FIELD_MAX_WAIT,
    FIELD_MESSAGE, /* another line, which a log collector has wrapped */
    FIELD_LOGGER,
    FIELD_COUNT,
};

/* A row of the table of the names that logs give their fields. */
struct field_name {
    const char *name;
    enum log_field field;
    nanos unit; /* of a duration; of a request's start, the unit of `duration` beside it */
};

/* What a member's or a column's name stands for. */
struct meaning {
    const struct field_name *row; /* or NULL */
    uint64_t attributes;          /* a bit for each wanted attribute that it gives */
    bool is_parent;               /* as an object, it may have members that mean something */
};

enum { MAX_PATH_NAME = 64, KNOWN_PAIRS = 512 };

/* Line after line has the same names, so their meanings are cached. */
struct known_name {
    char name[MAX_PATH_NAME];
    size_t length;
    const struct field_name *parent;
    struct meaning meaning;
};

struct value {
    struct text text; /* as written, without quotes */
    enum value_type { VALUE_STRING, VALUE_NUMBER, VALUE_NULL, VALUE_ARRAY, VALUE_OBJECT } type;
    bool is_plain; /* a string without escapes, or a whole number */
};

struct named_value {
    const struct field_name *row;
    struct text name;
    struct value value;
};

enum { MAX_STAMP = sizeof "[Sat, 10 Oct 2026 13:55:36.123456789 +02:00]" };

struct log_reader {
    json_t *wanted;
    size_t attribute_count;
    struct text names[MAX_SLOTS];
    const char *headers[MAX_SLOTS];
    uint64_t attributes_of[ATTRIBUTE_FIELDS]; /* bits by index in `names`, as below */
    uint64_t checked, settled;
    bool wants_forwarded, wants_duration;
    nanos zone;

    /* Of the line being read. */
    struct record *record;
    uint64_t given;
    uint32_t found; /* a bit for each of `fields` */
    struct named_value fields[FIELD_COUNT];
    char *scratch;
    size_t scratch_used;

    /* Of the lines before. */
    uint64_t ever_given;
    bool had_peer, had_duration, had_unknown_name;
    bool is_in_broken_line;
    bool has_client_first; /* and the host behind it */
    bool has_no_header;    /* before such a client */
    char stamp[MAX_STAMP]; /* the last time in brackets, which most lines repeat */
    size_t stamp_length;
    nanos stamp_time;
    bool stamp_is_date, stamp_has_fraction;
    char *columns; /* the names after #Fields, or NULL */
    struct known_name known[KNOWN_PAIRS][2];
};

/* values.c */

enum { SCRATCH_BYTES = 3 * MAX_LINE_BYTES };

/* Memory that lasts until the next line, or NULL. There is enough to decode a line twice. */
char *reader_scratch(struct log_reader *reader, size_t size);
/* Undoes JSON's escapes, and the \xNN of nginx and Apache. */
struct text reader_unescape(struct log_reader *reader, struct text written);
/* Takes an address, the last of a list, or with `may_be_name` a host name, for the peer. */
bool reader_set_peer(struct log_reader *reader, struct text text, bool may_be_name);
/* Also gives the host, if the target is a whole URL. */
void reader_give_target(struct log_reader *reader, struct text target);

/* Gives those of the attributes that have no value yet. */
static inline void reader_give(struct log_reader *reader, uint64_t attributes, struct text value)
{
    if (value.length == 0)
        return;
    attributes &= ~reader->given;
    reader->given |= attributes;
    for (uint64_t bits = attributes & reader->checked; bits; bits &= bits - 1)
        record_add(reader->record, reader->names[__builtin_ctzll(bits)], value);
    for (uint64_t bits = attributes & reader->settled; bits; bits &= bits - 1)
        record_add_ending(reader->record, reader->names[__builtin_ctzll(bits)], value);
}

/* The same with a field, where a dash means that there is none. */
static inline void reader_give_field(struct log_reader *reader, enum log_field field,
                                     struct text value)
{
    if (reader->attributes_of[field] && !text_equal(value, TEXT("-")))
        reader_give(reader, reader->attributes_of[field], value);
}

/* names.c */

const struct meaning *name_learn(struct log_reader *reader, struct known_name *known,
                                 const struct field_name *parent, struct text name);

/* `parent` is the row of the object that has the member, or NULL. Valid until the next call. */
static inline const struct meaning *name_meaning(struct log_reader *reader,
                                                 const struct field_name *parent, struct text name)
{
    static const struct meaning nothing;

    if (name.length == 0 || name.length > MAX_PATH_NAME)
        return &nothing;

    const unsigned char *bytes = (const unsigned char *)name.data;
    uint32_t sample = (uint32_t)name.length << 24 | (uint32_t)bytes[0] << 16 |
                      (uint32_t)bytes[name.length / 2] << 8 | bytes[name.length - 1];
    struct known_name *pair = reader->known[(sample * 0x9e3779b1 >> 16) % KNOWN_PAIRS];

    for (struct known_name *known = pair; known < pair + 2; known++)
        if (known->parent == parent && text_equal(name, (struct text){known->name, known->length}))
            return &known->meaning;
    pair[1] = pair[0];
    return name_learn(reader, pair, parent, name);
}

/* fields.c: lines whose fields have names */

int fields_take(struct log_reader *reader, const struct meaning *meaning, struct text name,
                const struct value *value, struct error *err);
/* Makes the record. `header_time` is from what came before the fields, or -1. */
int fields_finish(struct log_reader *reader, nanos header_time, struct error *err);
/* Empty if the line lacks it. */
struct text fields_text(struct log_reader *reader, enum log_field field);

/* One file for each kind of line. */

int json_log_split(struct log_reader *reader, struct text object, struct error *err);
int column_log_split(struct log_reader *reader, struct text line, struct error *err);
/* `leeway` is how many words may come before the client. */
int text_log_read(struct log_reader *reader, struct text line, int leeway, struct error *err);

/* Words */

static inline struct text between(const char *start, const char *end)
{
    return (struct text){start, (size_t)(end - start)};
}

static inline const char *end_of(struct text text)
{
    return text.data + text.length;
}

static inline bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static inline bool ends_with(struct text text, char last)
{
    return text.length > 0 && text.data[text.length - 1] == last;
}

static inline uint64_t blank_bytes(uint64_t word)
{
    return bytes_below(word, ' ' + 1);
}

/* Empty at the end. */
static inline struct text take_word(struct text *rest)
{
    const char *at = rest->data, *end = end_of(*rest);

    while (at < end && (unsigned char)*at <= ' ')
        at++;

    const char *start = at;
    at = scan_until(at, end, blank_bytes);
    *rest = between(at, end);
    return between(start, at);
}
