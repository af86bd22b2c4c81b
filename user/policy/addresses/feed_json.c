#include "policy/addresses/feed_json.h"

#include <ctype.h>
#include <inttypes.h>

#include "base/flat_json.h"
#include "base/memory_limit.h"

/* No number's value is used, and an IPv6 network's size is too big for an integer. */
#define ANY_NUMBER JSON_DECODE_INT_AS_REAL

/* jansson's tree takes up to about this many times the text. JSON Lines need no tree. */
enum { MOST_DOCUMENT_BYTES = 64 << 20, TREE_FACTOR = 20 };

/* What one object's members have shown. Arrays are by whether the family is IPv6. */
struct record {
    struct feed_entry entries[2];
    struct text names[2];
    bool is_bare[2];
    int nested;         /* a bit for each family that its arrays and objects hold */
    struct text length; /* the name of a number that looks like a prefix's length */
    struct text verb;
};

static int fail_rivals(struct text one, struct text other, struct error *err)
{
    return fail(err, -EINVAL,
                "an object has addresses in both \"%.*s\" and \"%.*s\", and does not say which is "
                "meant; pick one, as with jq",
                TEXT_ARGS(text_head(one, 60)), TEXT_ARGS(text_head(other, 60)));
}

static void record_number(struct record *record, struct text name)
{
    if (is_one_of(name, " prefix prefix_length prefixlength prefix_len prefixlen cidr mask netmask "
                        "mask_length masklen bits "))
        record->length = name;
}

static int record_text(struct record *record, struct text name, struct text text, struct error *err)
{
    struct feed_entry entry = {.text = text_trim(text)};
    enum spelling spelling = feed_parse(entry.text, &entry.range);

    /* A version can have four parts too. */
    if (spelling && name.length >= 7 &&
        is_one_of((struct text){name.data + name.length - 7, 7}, " version "))
        return 0;
    if (spelling == SPELT_BROKEN)
        return feed_explain_broken(entry.text, err);
    if (spelling < SPELT_ADDRESS) {
        if (feed_verb(text))
            record->verb = text;
        else if (text.length > 0 && isdigit((unsigned char)text.data[text.length - 1]))
            record_number(record, name);
        return 0;
    }

    bool family = !address_is_ipv4(entry.range.first);
    struct feed_entry *held = &record->entries[family];
    struct text other = record->names[family];
    bool is_pair = record->is_bare[family] && spelling == SPELT_ADDRESS;

    if (!held->text.data) {
        *held = entry;
        record->names[family] = name;
        record->is_bare[family] = spelling == SPELT_ADDRESS;
        return 0;
    }
    if (held->range.first == entry.range.first && held->range.last == entry.range.last)
        return 0;
    record->is_bare[family] = false;
    if (is_pair && feed_names_start(other) && feed_names_end(name) &&
        feed_join(held->range, entry.range, &held->range))
        return 0;
    if (is_pair && feed_names_end(other) && feed_names_start(name) &&
        feed_join(entry.range, held->range, &held->range))
        return 0;
    return fail_rivals(other, name, err);
}

/* Returns the families that the object holds. */
static int record_finish(struct feed *feed, const struct record *record, struct error *err)
{
    int families = record->nested;

    for (int family = 0; family < 2; family++) {
        if (!record->entries[family].text.data)
            continue;
        if (record->nested & 1 << family)
            return fail_rivals(record->names[family], TEXT("a part of it"), err);
        if (record->is_bare[family] && record->length.data)
            return fail(err, -EINVAL,
                        "\"%.*s\" may be the length of the network at %.*s; write ADDRESS/LENGTH",
                        TEXT_ARGS(record->length), TEXT_ARGS(record->entries[family].text));
        TRY(feed_add(feed, record->entries[family], err));
        families |= 1 << family;
    }
    if (families)
        TRY(feed_check_verb(feed, feed_verb(record->verb), record->verb, err));
    return families;
}

/* An array's item or a member's name. Returns its family, or 0. */
static int read_alone(struct feed *feed, struct text text, struct error *err)
{
    struct record record = {0};

    TRY(record_text(&record, TEXT(""), text, err));
    return record_finish(feed, &record, err);
}

static struct text text_of_string(const json_t *string)
{
    return (struct text){json_string_value(string), json_string_length(string)};
}

static int check_said(struct feed *feed, const json_t *value, struct error *err)
{
    struct text word = text_of_string(value);

    return feed_check_verb(feed, feed_verb(word), word, err);
}

/* What a member says of the address that is its name: "allow", or {"action": "allow"}. */
static int check_description(struct feed *feed, json_t *description, struct error *err)
{
    const char *key;
    json_t *value;

    json_object_foreach (description, key, value)
        TRY(check_said(feed, value, err));
    return check_said(feed, description, err);
}

/* A table's row of two addresses may be a range, or a source and a destination. */
static int check_row(const json_t *row, struct error *err)
{
    struct text first = text_of_string(json_array_get(row, 0));
    struct text second = text_of_string(json_array_get(row, 1));
    struct address_range one, other;

    if (feed_parse(first, &one) != SPELT_ADDRESS || feed_parse(second, &other) != SPELT_ADDRESS ||
        address_is_ipv4(one.first) != address_is_ipv4(other.first) ||
        feed_parse(text_of_string(json_array_get(row, 2)), &other) != SPELT_OTHER)
        return 0;
    return fail(err, -EINVAL,
                "a row has both %.*s and %.*s, and does not say which is meant; keep one, or write "
                "a range as FIRST-LAST",
                TEXT_ARGS(first), TEXT_ARGS(second));
}

static int read_value(struct feed *feed, json_t *value, struct error *err);

static int read_object(struct feed *feed, json_t *object, struct error *err)
{
    struct record record = {0};
    const char *key;
    json_t *value;

    json_object_foreach (object, key, value) {
        struct text name = text_of(key);
        int families = read_alone(feed, name, err);

        if (families > 0)
            TRY(check_description(feed, value, err));
        else if (families == 0 && json_is_string(value))
            TRY(record_text(&record, name, text_of_string(value), err));
        else if (families == 0 && json_is_number(value))
            record_number(&record, name);
        else if (families == 0 && (families = read_value(feed, value, err)) > 0)
            TRY(feed_check_verb(feed, feed_verb(name), name, err));
        TRY(families);
        record.nested |= families;
    }
    return record_finish(feed, &record, err);
}

/* Returns the families that it holds. */
static int read_value(struct feed *feed, json_t *value, struct error *err)
{
    int families = 0;
    json_t *item;
    size_t i;

    if (json_is_string(value))
        return read_alone(feed, text_of_string(value), err);
    if (json_is_object(value))
        return read_object(feed, value, err);
    json_array_foreach (value, i, item) {
        TRY(check_row(item, err));

        int more = read_value(feed, item, err);
        TRY(more);
        families |= more;
    }
    return families;
}

/* Only read_object takes those. An address has a dot or a colon, which spares most names a parse.
 */
static bool has_address_as_name(const struct member *members, size_t count)
{
    struct address_range unused;

    for (size_t i = 0; i < count; i++) {
        struct text name = members[i].name;

        if ((memchr(name.data, '.', name.length) || memchr(name.data, ':', name.length)) &&
            feed_parse(text_trim(name), &unused))
            return true;
    }
    return false;
}

/* Returns 0 if the line is not JSON by itself, and says why. */
static int read_line(struct feed *feed, struct text line, struct error *err)
{
    struct member members[MAX_FLAT_MEMBERS];
    size_t count = flat_json_split(line, members);
    struct record record = {0};
    json_error_t error;

    if (count == 0 || has_address_as_name(members, count)) {
        AUTO_JSON *tree = json_loadb(line.data, line.length, ANY_NUMBER, &error);

        if (!tree)
            return fail(err, 0, "%s", error.text);
        TRY(read_value(feed, tree, err));
        return 1;
    }
    for (const struct member *member = members; member < members + count; member++) {
        if (member->type == JSON_STRING)
            TRY(record_text(&record, member->name, member->text, err));
        else if (member->type == JSON_INTEGER || member->type == JSON_REAL)
            record_number(&record, member->name);
    }
    TRY(record_finish(feed, &record, err));
    return 1;
}

static size_t read_bytes(void *buffer, size_t size, void *input)
{
    struct error unused;
    ssize_t length = input_read(input, buffer, size, &unused);

    return length < 0 ? (size_t)-1 : (size_t)length;
}

static int read_document(struct feed *feed, struct input *input, struct error *err)
{
    struct text start;
    json_error_t error;

    if (input->size > MOST_DOCUMENT_BYTES)
        return fail(err, -EFBIG, "%s: one JSON document can have %d MiB; use JSON Lines",
                    input->name, MOST_DOCUMENT_BYTES >> 20);
    TRY(memory_check_available(input->size * TREE_FACTOR, err));
    input_rewind(input);
    TRY(input_peek(input, 3, &start, err));
    input_skip(input, start.length - text_without_bom(start).length);

    AUTO_JSON *tree =
        json_load_callback(read_bytes, input, ANY_NUMBER | JSON_REJECT_DUPLICATES, &error);
    if (!tree)
        return fail(err, -EINVAL, "%s:%d:%d: %s", input->name, error.line, error.column,
                    error.text);

    int code = read_value(feed, tree, err);
    return code < 0 ? fail_within(err, code, "%s", input->name) : 0;
}

int feed_read_json(struct feed *feed, struct input *input, struct error *err)
{
    uint64_t records = 0;
    struct text line;
    int found;

    while ((found = input_line(input, &line, err)) > 0) {
        line = text_trim(line);
        if (!line.length || line.data[0] == '#')
            continue;

        int code = read_line(feed, line, err);
        if (code == 0 && records == 0) {
            found = read_document(feed, input, err);
            break;
        }
        if (code <= 0)
            return fail_within(err, code ?: -EINVAL, "%s:%" PRIu64, input->name, input->line);
        records++;
    }
    TRY(found);
    /* A server's complaint is JSON too. With no entry the file counts as blank, which a reload
     * refuses if it had some. */
    feed->is_blank = feed->entries == 0;
    if (feed->is_blank && input->size > sizeof "[]\r\n" + 3)
        return fail(err, -EINVAL, "%s: this JSON holds no address, as after a failed download",
                    input->name);
    return 0;
}
