#include "policy/requests/canonical.h"

#include <sys/param.h>

#include "base/buffer.h"
#include "base/letter_case.h"
#include "base/scan.h"

void lower_case(char *text)
{
    for (; *text; text++)
        *text = ascii_lower(*text);
}

static struct text in_upper_case(struct text value, char *buffer)
{
    for (size_t i = 0; i < value.length; i++) {
        char c = value.data[i];
        buffer[i] = c >= 'a' && c <= 'z' ? (char)(c - ('a' - 'A')) : c;
    }
    return (struct text){buffer, value.length};
}

static struct text in_lower_case(struct text value, char *buffer)
{
    uint64_t word;

    for (size_t i = 0; i < value.length && value.length < sizeof word; i++)
        buffer[i] = ascii_lower(value.data[i]);
    for (size_t i = 0; i < value.length && value.length >= sizeof word; i += sizeof word) {
        size_t at = MIN(i, value.length - sizeof word);

        memcpy(&word, value.data + at, sizeof word);
        word = bytes_lower(word);
        memcpy(buffer + at, &word, sizeof word);
    }
    return (struct text){buffer, value.length};
}

static struct text canonical_host(struct text value, char *buffer)
{
    const char *colon = memrchr(value.data, ':', value.length);
    size_t length = value.length;

    if (colon && colon > value.data &&
        (colon[-1] == ']' || memchr(value.data, ':', length) == colon))
        length = (size_t)(colon - value.data);
    while (length > 0 && value.data[length - 1] == '.')
        length--;
    return in_lower_case((struct text){value.data, length}, buffer);
}

static struct text without_bearer(struct text value)
{
    const size_t length = sizeof "bearer" - 1;

    if (value.length > length && (value.data[length] == ' ' || value.data[length] == '\t') &&
        strncasecmp(value.data, "bearer", length) == 0)
        return text_trim((struct text){value.data + length, value.length - length});
    return value;
}

struct text canonical_value(struct text value, enum form form, char *buffer)
{
    value = text_trim(value);
    if (value.length == 0)
        return TEXT("");
    switch (form) {
    case FORM_METHOD:
    case FORM_COUNTRY:
        return in_upper_case(value, buffer);
    case FORM_ASN:
        return value.length > 2 && strncasecmp(value.data, "AS", 2) == 0
                   ? (struct text){value.data + 2, value.length - 2}
                   : value;
    case FORM_HOST:
        return canonical_host(value, buffer);
    case FORM_PATH:
        return target_path(value, buffer, &(bool){false});
    case FORM_CASELESS:
        return letter_case_fold(without_bearer(value), buffer);
    default:
        return without_bearer(value);
    }
}

static char *format_group(char *out, unsigned group)
{
    for (int shift = 12; shift >= 0; shift -= 4)
        if (group >> shift || shift == 0)
            *out++ = "0123456789abcdef"[group >> shift & 0xf];
    return out;
}

/* prefix_words would cost more than the rest of a decision. */
struct text canonical_network(ip_address address, char buffer[NETWORK_TEXT_SIZE])
{
    char *out = buffer;

    if (address_is_ipv4(address)) {
        for (int shift = 24; shift > 0; shift -= 8) {
            out = format_integer(out, (uint32_t)address >> shift & 0xff);
            *out++ = '.';
        }
        out = stpcpy(out, "0/24");
    } else {
        for (uint64_t groups = (uint64_t)(address >> 80) << 16; groups; groups <<= 16) {
            if (out > buffer)
                *out++ = ':';
            out = format_group(out, (unsigned)(groups >> 48));
        }
        out = stpcpy(out, "::/48");
    }
    return (struct text){buffer, (size_t)(out - buffer)};
}
