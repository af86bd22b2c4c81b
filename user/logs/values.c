/* Decodes a field of any kind of line, and puts it in the record. */
#include <ctype.h>

#include "base/hash.h"
#include "logs/internal.h"

char *reader_scratch(struct log_reader *reader, size_t size)
{
    if (size > SCRATCH_BYTES - reader->scratch_used)
        return NULL;
    reader->scratch_used += size;
    return reader->scratch + reader->scratch_used - size;
}

/* Decodes a run of \uXXXX, which may hold surrogate pairs. Returns how many bytes it took. */
static size_t unescape_unicode(struct text written, char **out)
{
    size_t length = 0;

    while (written.length - length >= 6 && memcmp(written.data + length, "\\u", 2) == 0)
        length += 6;

    AUTO_FREE char *quoted = xasprintf("\"%.*s\"", (int)length, written.data);
    AUTO_JSON *string = json_loads(quoted, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    struct text decoded = string
                              ? (struct text){json_string_value(string), json_string_length(string)}
                              : (struct text){written.data, length};

    *out = mempcpy(*out, decoded.data, decoded.length);
    return length;
}

struct text reader_unescape(struct log_reader *reader, struct text written)
{
    static const char letters[] = "\"\\/bfnrtv", bytes[] = "\"\\/\b\f\n\r\t\v";
    char *start =
        memchr(written.data, '\\', written.length) ? reader_scratch(reader, written.length) : NULL;
    char *out = start;

    if (!start)
        return written;
    for (const char *at = written.data, *end = end_of(written); at < end;) {
        bool is_escape = *at == '\\' && end - at >= 2;
        const char *letter = is_escape ? memchr(letters, at[1], sizeof letters - 1) : NULL;

        if (letter) {
            *out++ = bytes[letter - letters];
            at += 2;
        } else if (is_escape && at[1] == 'x' && end - at >= 4 && hex_byte(at + 2, out)) {
            out++;
            at += 4;
        } else if (is_escape && at[1] == 'u' && end - at >= 6) {
            at += unescape_unicode(between(at, end), &out);
        } else {
            *out++ = *at++;
        }
    }
    return between(start, out);
}

static bool is_host_name(struct text text)
{
    bool has_letter = false;

    for (const char *at = text.data; at < end_of(text); at++) {
        if (!isalnum((unsigned char)*at) && *at != '.' && *at != '-' && *at != '_')
            return false;
        has_letter |= isalpha((unsigned char)*at) != 0;
    }
    return has_letter && text.length <= 253;
}

/* Each name gets a /64 of its own in 100::/8, which is reserved, and so no real client's. */
static bool set_named_peer(struct log_reader *reader, struct text name)
{
    uint64_t network = UINT64_C(1) << 56 | hash_stable(name) >> 8;
    struct words address = address_words((ip_address)network << 64);
    char *copy = reader_scratch(reader, sizeof address.text);

    if (!copy)
        return false;
    reader->record->peer = text_of(memcpy(copy, address.text, sizeof address.text));
    reader->record->peer_name = name;
    return true;
}

bool reader_set_peer(struct log_reader *reader, struct text text, bool may_be_name)
{
    struct record *record = reader->record;
    ip_address address;

    if (normalise_address(text, &address)) {
        record->peer = text;
        return true;
    }

    const char *comma = memrchr(text.data, ',', text.length);
    if (!comma)
        return may_be_name && is_host_name(text) && set_named_peer(reader, text);

    struct text last = text_trim(between(comma + 1, end_of(text)));
    if (!normalise_address(last, &address))
        return false;
    record->peer = last;
    record->forwarded = between(text.data, comma);
    return true;
}

static uint64_t authority_end_bytes(uint64_t word)
{
    return bytes_equal(word, '/') | bytes_equal(word, '?');
}

void reader_give_target(struct log_reader *reader, struct text target)
{
    reader_give_field(reader, FIELD_PATH, target);
    if (!text_starts_with(target, TEXT("http://")) && !text_starts_with(target, TEXT("https://")))
        return;

    const char *host = target.data + (target.data[4] == 's') + strlen("http://");
    reader_give_field(reader, FIELD_HOST,
                      between(host, scan_until(host, end_of(target), authority_end_bytes)));
}
