/*
 * Splits a line of JSON into its fields, in place.
 *
 * jansson would be many times slower. It would also refuse what servers write when a client sends
 * odd bytes, such as nginx's \xNN and text that is not UTF-8, and so let that client go uncounted.
 */
#include "logs/internal.h"

enum { MAX_DEPTH = 2048 };

struct scanner {
    const char *at, *end;
    struct text line;
    size_t depth; /* within a value that is passed over */
};

static int fail_syntax(const struct scanner *scanner, struct error *err)
{
    return fail(err, -EINVAL, "%s, at column %td",
                scanner->depth > MAX_DEPTH ? "it is nested too deep"
                                           : "it is not one whole JSON object",
                scanner->at - scanner->line.data + 1);
}

/* The next byte that is no white space, or 0 at the end. */
static inline char peek(struct scanner *scanner)
{
    for (; scanner->at < scanner->end; scanner->at++)
        if ((unsigned char)*scanner->at > ' ')
            return *scanner->at;
    return '\0';
}

static inline bool take_mark(struct scanner *scanner, char mark)
{
    if (peek(scanner) != mark)
        return false;
    scanner->at++;
    return true;
}

static uint64_t string_end_bytes(uint64_t word)
{
    return bytes_equal(word, '"') | bytes_equal(word, '\\');
}

static inline bool take_string(struct scanner *scanner, struct value *value)
{
    if (!take_mark(scanner, '"'))
        return false;

    const char *start = scanner->at, *at = scan_until(start, scanner->end, string_end_bytes);
    value->type = VALUE_STRING;
    value->is_plain = true;
    while (scanner->end - at >= 2 && *at == '\\') {
        value->is_plain = false;
        at = scan_until(at + 2, scanner->end, string_end_bytes);
    }
    value->text = between(start, at);
    scanner->at = at;
    return take_mark(scanner, '"');
}

/* Passes over an object or an array. Its last string stands for it, as a header's last line does.
 */
static bool take_nested(struct scanner *scanner, struct value *value)
{
    enum value_type type = peek(scanner) == '{' ? VALUE_OBJECT : VALUE_ARRAY;

    *value = (struct value){.text = TEXT("")};
    do {
        char next = peek(scanner);

        if (!next || scanner->depth > MAX_DEPTH || (next == '"' && !take_string(scanner, value)))
            return false;
        scanner->depth += (size_t)(next == '{' || next == '[') - (next == '}' || next == ']');
        scanner->at += next != '"';
    } while (scanner->depth > 0);
    value->type = type;
    return true;
}

static bool take_literal(struct scanner *scanner, struct text word, enum value_type type,
                         struct value *value)
{
    if (!text_starts_with(between(scanner->at, scanner->end), word))
        return false;
    *value = (struct value){word, type, true};
    scanner->at += word.length;
    return true;
}

/* A log format with a bare number has a dash where there is none. */
static inline bool take_number(struct scanner *scanner, struct value *value)
{
    const char *start = scanner->at, *at = start;

    value->is_plain = true;
    for (; at < scanner->end; at++) {
        if (is_digit(*at))
            continue;
        if (*at != '.' && *at != '-' && *at != '+' && ascii_lower(*at) != 'e')
            break;
        value->is_plain = false;
    }
    value->text = between(start, scanner->at = at);
    value->type = text_equal(value->text, TEXT("-")) ? VALUE_NULL : VALUE_NUMBER;
    return at > start;
}

static inline bool take_value(struct scanner *scanner, struct value *value)
{
    switch (peek(scanner)) {
    case '"':
        return take_string(scanner, value);
    case '{':
    case '[':
        return take_nested(scanner, value);
    case 't':
        return take_literal(scanner, TEXT("true"), VALUE_STRING, value);
    case 'f':
        return take_literal(scanner, TEXT("false"), VALUE_STRING, value);
    case 'n':
        return take_literal(scanner, TEXT("null"), VALUE_NULL, value);
    default:
        return take_number(scanner, value);
    }
}

/* Only the objects in the table of names are entered, which bounds the depth. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static int take_object(struct log_reader *reader, struct scanner *scanner,
                       const struct field_name *parent, struct error *err)
{
    if (!take_mark(scanner, '{'))
        return fail_syntax(scanner, err);
    if (take_mark(scanner, '}'))
        return 0;
    do {
        struct value name, value;

        if (!take_string(scanner, &name) || !take_mark(scanner, ':'))
            return fail_syntax(scanner, err);
        if (!name.is_plain)
            name.text = reader_unescape(reader, name.text);

        const struct meaning *meaning = name_meaning(reader, parent, name.text);
        if (meaning->is_parent && peek(scanner) == '{')
            TRY(take_object(reader, scanner, meaning->row, err));
        else if (!take_value(scanner, &value))
            return fail_syntax(scanner, err);
        else if (meaning->row || meaning->attributes)
            TRY(fields_take(reader, meaning, name.text, &value, err));
    } while (take_mark(scanner, ','));
    return take_mark(scanner, '}') ? 0 : fail_syntax(scanner, err);
}

int json_log_split(struct log_reader *reader, struct text object, struct error *err)
{
    struct scanner scanner = {object.data, end_of(object), .line = object};

    TRY(take_object(reader, &scanner, NULL, err));
    return peek(&scanner) ? fail_syntax(&scanner, err) : 0;
}
