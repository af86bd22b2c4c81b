#include "policy/requests/target.h"

#include <sys/param.h>

#include "base/compiler.h"
#include "base/memory.h"
#include "base/scan.h"

/* The ways in which a server departs from the first reading. */
enum {
    KEEPS_DOTS = 1 << 0,        /* . and .. are names like any other */
    KEEPS_EMPTY = 1 << 1,       /* so is the nothing between two slashes */
    KEEPS_HASH = 1 << 2,        /* # starts no fragment */
    DECODES_LAST = 1 << 3,      /* %2F, %3B and %5C divide nothing */
    BACKSLASH_DIVIDES = 1 << 4, /* as a slash does */
    DROPS_PARAMETERS = 1 << 5,  /* from ; to the segment's end */
    ENDS_AT_SEMICOLON = 1 << 6,
    DROPS_HOST = 1 << 7,   /* //host/path is a URL without its scheme */
    BEHIND_PROXY = 1 << 8, /* it is given the first reading, not the target */

    AS_SENT = KEEPS_DOTS | KEEPS_EMPTY,
    WHATWG = BACKSLASH_DIVIDES | DECODES_LAST | KEEPS_EMPTY,
};

static const unsigned other_readings[] = {
    AS_SENT,                                    /* Express, and most routers */
    AS_SENT | BACKSLASH_DIVIDES | DECODES_LAST, /* Express, when the target has a # */
    AS_SENT | ENDS_AT_SEMICOLON,                /* Fastify 4 */
    AS_SENT | KEEPS_HASH,                       /* routers in Go and Python */
    KEEPS_DOTS,                                 /* routers that only merge slashes */
    KEEPS_HASH,                                 /* Caddy */
    DECODES_LAST,                               /* proxies that clean a path and leave it encoded */
    BACKSLASH_DIVIDES,                          /* Windows servers */
    WHATWG,                                     /* JavaScript's new URL(origin + target) */
    WHATWG | DROPS_HOST,                        /* and new URL(target, origin) */
    DROPS_PARAMETERS | DECODES_LAST,            /* Java's servlet containers */
    DROPS_PARAMETERS | DECODES_LAST | KEEPS_DOTS, /* Spring */
    DROPS_PARAMETERS | BEHIND_PROXY,              /* after nginx's proxy_pass with a URI */
    BACKSLASH_DIVIDES | BEHIND_PROXY,
};
_Static_assert(COUNT_OF(other_readings) == MAX_OTHER_PATHS, "one place for each reading");

static const bool is_special[UINT8_MAX + 1] = {
    ['/'] = true, ['%'] = true, ['?'] = true, ['#'] = true, [';'] = true, ['\\'] = true};

static bool is_slash(char c)
{
    return c == '/' || c == '\\';
}

static bool is_delimiter(char c)
{
    return is_slash(c) || c == ';';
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

static size_t after_host(struct text target)
{
    size_t at = 0;

    while (at < target.length && is_slash(target.data[at]))
        at++;
    if (at < 2)
        return path_start(target);
    while (at < target.length && !strchr("/\\?#", target.data[at]))
        at++;
    return at;
}

struct path {
    char *data; /* starts with a slash */
    size_t length;
    bool is_ambiguous;
};

/* Leaves a slash at the path's end. */
ALWAYS_INLINE void close_segment(struct path *path, unsigned rules)
{
    const char *end = path->data + path->length;
    bool is_empty = end[-1] == '/', resolves = end[-1] == '.' && !(rules & KEEPS_DOTS);

    if (is_empty && !(rules & KEEPS_EMPTY)) {
        path->is_ambiguous = true;
    } else if (resolves && end[-2] == '/') {
        path->is_ambiguous = true;
        path->length--;
    } else if (resolves && end[-2] == '.' && end[-3] == '/') {
        const char *parent = memrchr(path->data, '/', path->length - 3);

        path->is_ambiguous = true;
        path->length = parent ? (size_t)(parent - path->data) + 1 : 1;
    } else {
        path->data[path->length++] = '/';
    }
}

/* Takes the byte at `*at`, or the three of an escape. */
static inline char take_decoded(struct text text, size_t *at)
{
    char c = text.data[(*at)++];

    if (c == '%' && *at + 1 < text.length && hex_byte(text.data + *at, &c))
        *at += 2;
    return c;
}

static void decode(struct path *path)
{
    struct text encoded = {path->data, EXCHANGE(path->length, 0)};

    for (size_t at = 0; at < encoded.length;)
        path->data[path->length++] = ascii_lower(take_decoded(encoded, &at));
}

/* Under DECODES_LAST, an escaped dot is still a dot. */
ALWAYS_INLINE char take_special(struct text target, size_t *at, unsigned rules)
{
    size_t start = *at;
    char c = take_decoded(target, at);

    if (!(rules & BEHIND_PROXY) && (c == '.' || !(rules & DECODES_LAST)))
        return c;
    *at = start + 1;
    return target.data[start];
}

ALWAYS_INLINE bool ends_path(char c, unsigned rules)
{
    return !(rules & BEHIND_PROXY) && (c == '?' || (c == '#' && !(rules & KEEPS_HASH)) ||
                                       (c == ';' && rules & ENDS_AT_SEMICOLON));
}

/* Marks a slash that a slash or a dot follows, the other special bytes, and a few more. `next` is
 * the word one byte on. */
static inline uint64_t mark_unusual(uint64_t word, uint64_t next)
{
    return (bytes_equal(word, '/') & bytes_equal(next | EACH_BYTE(1), '/')) |
           bytes_below(word, '&') | bytes_equal(word | EACH_BYTE('?' ^ ';'), '?') |
           bytes_equal(word, '\\');
}

/* Copies the start of a target that every reading takes as it is, and returns its length. It may
 * stop early, and it never takes the last byte. */
static inline size_t copy_usual_start(struct text target, char *buffer)
{
    uint64_t word;
    size_t at = 0;

    while (at + 1 < target.length && target.length > sizeof word) {
        at = MIN(at, target.length - 1 - sizeof word);
        word = load_le64(target.data + at);

        uint64_t marks = mark_unusual(word, load_le64(target.data + at + 1));
        word = htole64(bytes_lower(word));
        memcpy(buffer + at, &word, sizeof word);
        if (marks)
            return at + (size_t)__builtin_ctzll(marks) / 8;
        at += sizeof word;
    }
    return at;
}

/* Inlined, so that the first reading, which every request needs, has none of the others' tests. */
ALWAYS_INLINE struct path read_path(struct text target, unsigned rules, char *buffer)
{
    struct path path = {buffer, 1, false};
    size_t at = rules & DROPS_HOST ? after_host(target) : path_start(target);
    bool in_parameters = false;

    buffer[0] = '/';
    at += at < target.length &&
          (rules & BACKSLASH_DIVIDES ? is_slash(target.data[at]) : target.data[at] == '/');
    if (rules == 0 && at == 1) {
        size_t copied = copy_usual_start(target, buffer);

        at = path.length = MAX(copied, 1);
    }
    while (at < target.length) {
        char sent = target.data[at];

        if (!is_special[(unsigned char)sent]) {
            buffer[path.length] = ascii_lower(sent);
            path.length += !in_parameters;
            at++;
            continue;
        }
        if (sent == '/') {
            close_segment(&path, rules);
            in_parameters = false;
            at++;
            continue;
        }
        path.is_ambiguous |= sent == '#';
        if (ends_path(sent, rules))
            break;

        char c = take_special(target, &at, rules);
        path.is_ambiguous |= is_delimiter(c);
        in_parameters |= c == ';' && rules & DROPS_PARAMETERS;
        if (c == '/' || (c == '\\' && rules & BACKSLASH_DIVIDES)) {
            close_segment(&path, rules);
            in_parameters = false;
        } else if (!in_parameters) {
            buffer[path.length++] = ascii_lower(c);
        }
    }
    if (buffer[path.length - 1] == '.')
        close_segment(&path, rules);
    if (rules & DECODES_LAST)
        decode(&path);
    while (path.length > 1 && buffer[path.length - 1] == '/')
        path.length--;
    return path;
}

struct text target_path(struct text target, char *buffer, bool *is_ambiguous)
{
    struct path path = read_path(target, 0, buffer);

    *is_ambiguous = path.is_ambiguous;
    return (struct text){buffer, path.length};
}

size_t target_other_paths(struct text target, struct text first, struct buffer *room,
                          struct text paths[MAX_OTHER_PATHS])
{
    char *next = buffer_room(room, MAX_OTHER_PATHS * (target.length + 2 * (size_t)PATH_SLACK));
    size_t count = 0;

    for (size_t i = 0; i < MAX_OTHER_PATHS; i++) {
        unsigned rules = other_readings[i];
        struct text path = {next,
                            read_path(rules & BEHIND_PROXY ? first : target, rules, next).length};
        bool is_new = !text_equal(path, first);

        for (size_t j = 0; j < count && is_new; j++)
            is_new = !text_equal(path, paths[j]);
        if (is_new) {
            paths[count++] = path;
            next += path.length;
        }
    }
    return count;
}
