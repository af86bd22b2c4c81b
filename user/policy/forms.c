#include "policy/forms.h"

void lower_case(char *text)
{
    for (; *text; text++)
        *text = ascii_lower(*text);
}

static struct text method_form(struct text value, char *buffer)
{
    for (size_t i = 0; i < value.length; i++) {
        char c = value.data[i];
        buffer[i] = c >= 'a' && c <= 'z' ? (char)(c - ('a' - 'A')) : c;
    }
    return (struct text){buffer, value.length};
}

static struct text host_form(struct text value, char *buffer)
{
    const char *colon = memrchr(value.data, ':', value.length);
    size_t length = value.length;

    if (colon && colon > value.data &&
        (colon[-1] == ']' || memchr(value.data, ':', length) == colon))
        length = (size_t)(colon - value.data);
    while (length > 0 && value.data[length - 1] == '.')
        length--;
    for (size_t i = 0; i < length; i++)
        buffer[i] = ascii_lower(value.data[i]);
    return (struct text){buffer, length};
}

/* Where the path starts: a request target may be a whole URL. */
static size_t path_start(struct text target)
{
    size_t at = 0;

    while (at < target.length && ascii_lower(target.data[at]) >= 'a' &&
           ascii_lower(target.data[at]) <= 'z')
        at++;
    if (at == 0 || target.length - at < 3 || memcmp(target.data + at, "://", 3) != 0)
        return 0;
    for (at += 3; at < target.length; at++)
        if (target.data[at] == '/' || target.data[at] == '?' || target.data[at] == '#')
            break;
    return at;
}

/* `path` starts with a slash and its last segment is complete. The result ends with a slash. */
static size_t close_segment(char *path, size_t length)
{
    if (path[length - 1] == '/')
        return length;
    if (path[length - 1] == '.' && path[length - 2] == '/')
        return length - 1;
    if (length >= 3 && memcmp(path + length - 3, "/..", 3) == 0) {
        const char *parent = memrchr(path, '/', length - 3);
        return parent ? (size_t)(parent - path) + 1 : 1;
    }
    path[length] = '/';
    return length + 1;
}

static struct text path_form(struct text target, char *path)
{
    size_t length = 1;

    path[0] = '/';
    for (size_t i = path_start(target); i < target.length; i++) {
        char c = target.data[i];

        if (c == '?' || c == '#')
            break;
        if (c == '%' && i + 2 < target.length && hex_byte(target.data + i + 1, &c))
            i += 2;
        if (c == '/')
            length = close_segment(path, length);
        else
            path[length++] = ascii_lower(c);
    }
    length = close_segment(path, length);
    return (struct text){path, length > 1 ? length - 1 : 1};
}

static struct text without_bearer(struct text value)
{
    const size_t length = sizeof "bearer" - 1;

    if (value.length > length && (value.data[length] == ' ' || value.data[length] == '\t') &&
        strncasecmp(value.data, "bearer", length) == 0)
        return text_trim((struct text){value.data + length, value.length - length});
    return value;
}

struct text form_of(int slot, struct text value, char *buffer)
{
    if (value.length > 0 && (value.data[0] <= ' ' || value.data[value.length - 1] <= ' '))
        value = text_trim(value);
    if (value.length == 0)
        return TEXT("");
    switch (slot) {
    case SLOT_METHOD:
        return method_form(value, buffer);
    case SLOT_HOST:
        return host_form(value, buffer);
    case SLOT_PATH:
        return path_form(value, buffer);
    default:
        return without_bearer(value);
    }
}
