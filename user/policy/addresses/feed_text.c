#include "policy/addresses/feed_text.h"

#include <ctype.h>
#include <inttypes.h>

/* Titles and column names come before the first entry. */
enum { MOST_HEADER_LINES = 100 };

struct word {
    struct text text;
    struct address_range range;
    enum spelling spelling;
    bool starts_column, ends_column;
    bool is_in_braces;
};

struct reader {
    struct feed *feed;
    struct word *words; /* of the line */
    size_t count, capacity;
    const char *blamed; /* where in the line an error lies */

    unsigned braces, header_lines;
    struct words header;      /* the start of its last line, which joined files repeat */
    struct error headless;    /* what is wrong if no entry follows the header */
    struct words heading;     /* a verb, such as "allow:", that speaks for the next entry */
    unsigned heading_braces;  /* unless these close first */
    bool has_ranges;          /* two addresses in a row are a range's ends */
    bool has_commands;        /* so it also has lines that set things up */
    bool has_values[2];       /* nginx's `geo` gives its addresses 0, or something else */
    uint64_t sized, narrowed; /* entries that a number follows which may be their size; under /32 */
};

static void reader_clear(struct reader *reader)
{
    free(reader->words);
}

static bool is_entry(const struct word *word)
{
    return word->spelling >= SPELT_ADDRESS;
}

static bool is_column(const struct word *word)
{
    return word->starts_column && word->ends_column;
}

static struct text span_of(const struct word *first, const struct word *last)
{
    return (struct text){first->text.data,
                         (size_t)(last->text.data - first->text.data) + last->text.length};
}

/* ---- Splitting ---- */

enum gap { GAP_NONE, GAP_WORD, GAP_COLUMN };

static enum gap gap_at(const char *at, const char *end)
{
    static const uint8_t gaps[UINT8_MAX + 1] = {
        [' '] = GAP_WORD,    ['"'] = GAP_WORD,  ['\''] = GAP_WORD,  ['='] = GAP_WORD,
        ['{'] = GAP_WORD,    ['}'] = GAP_WORD,  ['('] = GAP_WORD,   [')'] = GAP_WORD,
        ['\v'] = GAP_WORD,   ['\f'] = GAP_WORD, [','] = GAP_COLUMN, ['|'] = GAP_COLUMN,
        ['\t'] = GAP_COLUMN, [';'] = GAP_COLUMN};

    if ((unsigned char)*at >= 0x80)
        return end - at >= 2 && memcmp(at, NO_BREAK_SPACE, 2) == 0 ? GAP_WORD : GAP_NONE;
    return gaps[(unsigned char)*at];
}

/* "a - b" becomes one word. */
static void join_dash(struct reader *reader)
{
    struct word *last = &reader->words[reader->count - 1], *first = last - 2;

    if (reader->count < 3 || first->spelling != SPELT_ADDRESS || last->spelling == SPELT_OTHER ||
        first->ends_column || !text_equal(last[-1].text, TEXT("-")))
        return;
    first->text = span_of(first, last);
    first->spelling = feed_parse(first->text, &first->range) ?: SPELT_BROKEN;
    reader->count -= 2;
}

static void add_word(struct reader *reader, struct text text, bool starts_column)
{
    if (reader->count == reader->capacity) {
        reader->capacity = 2 * reader->capacity + 16;
        reader->words = xreallocarray(reader->words, reader->capacity, sizeof *reader->words);
    }

    struct word *word = &reader->words[reader->count++];
    *word = (struct word){text, .starts_column = starts_column, .is_in_braces = reader->braces};
    word->spelling = feed_parse(text, &word->range);
    if (reader->count > 1) {
        word[-1].ends_column = starts_column;
        join_dash(reader);
    }
}

/* A semicolon after a line's leading entry starts a comment, unless it divides columns. */
static bool starts_comment(const struct reader *reader, const char *at, const char *end)
{
    if (*at == '#' || (*at == '/' && end - at >= 2 && at[1] == '/'))
        return true;
    return *at == ';' && (!reader->count || (is_entry(reader->words) &&
                                             (at[-1] == ' ' || at + 1 == end || at[1] == ' ')));
}

static void split(struct reader *reader, struct text line)
{
    const char *at = line.data, *end = at + line.length;
    bool starts_column = true;

    for (reader->count = 0; at < end && !starts_comment(reader, at, end);) {
        enum gap gap = gap_at(at, end);
        const char *start = at;

        if (gap) {
            starts_column |= gap == GAP_COLUMN;
            reader->braces += (*at == '{') - (*at == '}' && reader->braces);
            at += (unsigned char)*at >= 0x80 ? 2 : 1;
            continue;
        }
        while (at < end && !gap_at(at, end) &&
               (*at != '#' || reader->count || at == start || !isxdigit((unsigned char)*start)))
            at++;
        add_word(reader, (struct text){start, (size_t)(at - start)},
                 EXCHANGE(starts_column, false));
    }
    if (reader->count)
        reader->words[reader->count - 1].ends_column = true;
}

/* ---- What the other words say ---- */

static int blame(struct reader *reader, const struct word *word, int code)
{
    reader->blamed = word->text.data;
    return code;
}

/* It has words before its entry, and is no row of a table. */
static bool is_command(const struct reader *reader, const struct word *entry)
{
    for (const struct word *word = reader->words + 1; word <= entry; word++)
        if (word->starts_column)
            return entry == reader->words + 1 && feed_verb(reader->words->text);
    return entry > reader->words;
}

static bool has_known_word(const struct reader *reader)
{
    for (const struct word *word = reader->words; word < reader->words + reader->count; word++)
        if (word->is_in_braces || feed_verb(word->text) ||
            is_one_of(word->text, " add -a -s route prefix-list "))
            return true;
    return false;
}

/* iptables and Postfix let an address through with words that mean something else elsewhere. */
static enum list_purpose verb_of(const struct reader *reader, const struct word *word)
{
    return text_equal(word->text, TEXT("RETURN")) ||
                   (reader->count == 2 && text_equal(word->text, TEXT("OK")))
               ? LIST_ALLOWS
               : feed_verb(word->text);
}

static bool makes_exception(struct text word)
{
    return text_equal(word, TEXT("-D")) ||
           is_one_of(word, " ! not no except nomatch del delete --delete remove unless ");
}

/* Of a line without an entry: "allow:", "[allow]" or "set allowlist {". */
static void note_heading(struct reader *reader, struct text line)
{
    if (reader->count > 1 && line.data[line.length - 1] != '{')
        return;

    struct text name = reader->words[reader->count - 1].text;
    size_t bracket = name.data[0] == '[';
    name = (struct text){name.data + bracket, name.length - bracket};
    name.length -= name.length > 0 && name.data[name.length - 1] == (bracket ? ']' : ':');
    if (!feed_verb(name) && reader->braces > reader->heading_braces)
        return;
    reader->heading = words_printf("%.*s", TEXT_ARGS(name));
    reader->heading_braces = reader->braces;
}

static int check_words(struct reader *reader, const struct word *entry, struct error *err)
{
    bool in_command = is_command(reader, entry);

    for (const struct word *word = reader->words; word < reader->words + reader->count; word++) {
        if (is_entry(word) || !(in_command || is_column(word) || reader->count == 2))
            continue;

        enum list_purpose verb = verb_of(reader, word);
        /* Apache's way to deny. */
        if (verb == LIST_ALLOWS && word < entry && is_one_of(word[1].text, " not ")) {
            TRY(blame(reader, word,
                      feed_check_verb(reader->feed, LIST_DENIES, span_of(word, word + 1), err)));
            word++;
        } else if (verb) {
            TRY(blame(reader, word, feed_check_verb(reader->feed, verb, word->text, err)));
        } else if (in_command && makes_exception(word->text)) {
            return blame(reader, word,
                         fail(err, -EINVAL,
                              "\"%.*s\" makes an exception, which a list cannot hold; leave the "
                              "line out, or move its address to another list",
                              TEXT_ARGS(word->text)));
        }
    }
    if (in_command && entry > reader->words + 1 && !has_known_word(reader))
        return fail(err, -EINVAL,
                    "this is neither a list nor a command that allows or denies; "
                    "start the line with its address, or with # for a comment");
    reader->has_commands |= in_command || entry->is_in_braces;
    return 0;
}

/* Of the word after a bare address. One line cannot tell a length or a size from a count of
 * sightings, but a whole file can. */
static void note_size(struct reader *reader, const struct word *entry, struct text next)
{
    unsigned bits = address_is_ipv4(entry->range.first) ? 32 : 128;
    uint64_t number = 0;

    for (size_t i = next.data[0] == '/'; i < next.length; i++) {
        if (!isdigit((unsigned char)next.data[i]) || number > UINT32_MAX)
            return;
        number = number * 10 + (uint64_t)(next.data[i] - '0');
    }

    bool is_length =
        number >= 8 && number <= bits &&
        prefix_of(entry->range.first, (unsigned)number + 128 - bits).address == entry->range.first;
    bool is_size =
        bits == 32 && number >= 256 && (number | (uint32_t)entry->range.first) % 256 == 0;
    reader->sized += is_length || is_size;
    reader->narrowed += (is_length && number < bits) || is_size;
}

static int check_next(struct reader *reader, const struct word *entry, struct text line,
                      struct error *err)
{
    const struct word *next = entry + 1;
    uint32_t low = (uint32_t)entry->range.last;

    if (next == reader->words + reader->count)
        return 0;
    if (next->spelling == SPELT_BROKEN)
        return blame(reader, next, feed_explain_broken(next->text, err));
    if (entry->spelling == SPELT_ADDRESS)
        note_size(reader, entry, next->text);
    if (entry->spelling == SPELT_ADDRESS && address_is_ipv4(entry->range.last) &&
        (low == 0 || low == 0x7f000001) && memchr(next->text.data, '.', next->text.length))
        return fail(err, -EINVAL, "this is a hosts file, which lists names and not addresses");

    const char *after = next->text.data + next->text.length;
    if (reader->count == 2 && !next->starts_column && after < line.data + line.length &&
        *after == ';')
        reader->has_values[!text_equal(next->text, TEXT("0"))] = true;
    if (reader->has_values[false] && reader->has_values[true])
        return blame(reader, next,
                     fail(err, -EINVAL,
                          "some addresses have the value 0 and others not, so some are exceptions; "
                          "keep each kind in a file of its own"));
    return 0;
}

/* ---- A line's entries ---- */

static int add(struct reader *reader, struct feed_entry entry, struct error *err)
{
    if (reader->heading.text[0]) {
        struct text heading = text_of(reader->heading.text);

        TRY(feed_check_verb(reader->feed, feed_verb(heading), heading, err));
        reader->heading.text[0] = '\0';
    }
    return feed_add(reader->feed, entry, err);
}

/* Two addresses in a row may be just that. They are a range if they are a network's ends, or if the
 * file has shown that it holds ranges. */
static bool join_ends(struct reader *reader, struct word *first)
{
    const struct word *last = first + 1;
    struct address_range range;

    if (last == reader->words + reader->count || first->spelling != SPELT_ADDRESS ||
        last->spelling != SPELT_ADDRESS || first->is_in_braces ||
        (last + 1 < reader->words + reader->count && last[1].spelling == SPELT_ADDRESS) ||
        !feed_join(first->range, last->range, &range))
        return false;

    ip_address hosts = range.first ^ range.last;
    bool is_prefix = (hosts & (hosts + 1)) == 0 && (range.first & hosts) == 0;
    reader->has_ranges |= (uint8_t)range.first == 0 && (uint8_t)range.last == UINT8_MAX;
    if (!is_prefix && !reader->has_ranges)
        return false;
    *first = (struct word){span_of(first, last), range, SPELT_RANGE, first->starts_column,
                           .ends_column = last->ends_column};
    memmove(first + 1, last + 1, (size_t)(reader->words + --reader->count - last) * sizeof *first);
    return true;
}

/* The entries that stand in a row from `first` on, where that can only be a list of them. */
static size_t length_of_list(const struct reader *reader, const struct word *first)
{
    size_t length = 1;

    while (first + length < reader->words + reader->count && is_entry(first + length))
        length++;
    /* Cisco's wildcard masks start with 0. */
    if (length == 2 && first[1].range.first >> 24 == IPV4_FIRST >> 24)
        return 1;
    return first->is_in_braces || is_command(reader, first) ||
                   (length == reader->count && (length > 2 || (first->spelling == SPELT_RANGE &&
                                                               first[1].spelling == SPELT_RANGE)))
               ? length
               : 1;
}

/* An address within a remark is no rival to one that has a column. */
static int check_rivals(struct reader *reader, const struct word *entry, size_t length,
                        struct error *err)
{
    for (const struct word *word = entry + length; word < reader->words + reader->count; word++)
        if (is_entry(word) && (is_column(word) || !is_column(entry)) &&
            (word->range.first != entry->range.first || word->range.last != entry->range.last))
            return blame(reader, word,
                         fail(err, -EINVAL,
                              "the line has both %.*s and %.*s, and does not say which is meant; "
                              "keep one column, or write a range as FIRST-LAST",
                              TEXT_ARGS(entry->text), TEXT_ARGS(word->text)));
    return 0;
}

/* The first that has a column, or else the first; or what was meant to be one. */
static struct word *find_entry(const struct reader *reader)
{
    struct word *found = NULL;

    for (struct word *word = reader->words; word < reader->words + reader->count; word++) {
        if (word->spelling && (is_column(word) || word == reader->words))
            return found && is_command(reader, found) ? found : word;
        if (word->spelling && !found)
            found = word;
    }
    return found;
}

/* "deny 198.51.100" and "deny bad.example" set nothing up: they are entries that cannot be read. */
static int check_command(struct reader *reader, struct error *err)
{
    if (!has_known_word(reader) || (!reader->has_commands && reader->count > 3))
        return 0;
    for (const struct word *word = reader->words; word < reader->words + reader->count; word++)
        if (memchr(word->text.data, '.', word->text.length))
            return blame(reader, word, feed_explain_broken(word->text, err));
    return 0;
}

static int read_other(struct reader *reader, struct text line, struct error *err)
{
    const struct word *words = reader->words;
    struct words start = words_printf("%.*s", TEXT_ARGS(text_trim(line)));
    bool is_name = reader->count == 1 && (memchr(words->text.data, '.', words->text.length) ||
                                          text_contains(words->text, TEXT("::")));

    if (words->text.data[0] == '!' && words->text.length > 1)
        return fail(err, -EINVAL, "\"!\" makes an exception, which a list cannot hold");
    if (reader->count > 1 && reader->feed->purpose &&
        feed_verb(words->text) == reader->feed->purpose &&
        is_one_of(words[reader->count - 1].text, " all any "))
        return fail(err, -EINVAL, "\"%s\" is about every address; leave the line out", start.text);
    TRY(check_command(reader, err));
    note_heading(reader, line);
    for (size_t i = 0; i + 1 < reader->count && !reader->feed->entries; i++)
        reader->has_ranges |= feed_names_start(words[i].text) &&
                              (feed_names_end(words[i + 1].text) ||
                               (i + 2 < reader->count && feed_names_end(words[i + 2].text)));
    if (!is_name && (reader->has_commands || strcmp(start.text, reader->header.text) == 0))
        return 0;
    feed_explain_broken(span_of(words, &words[reader->count - 1]), err);
    if (is_name || reader->feed->entries || ++reader->header_lines > MOST_HEADER_LINES)
        return -EINVAL;
    reader->header = start;
    return 0;
}

/* PeerGuardian's NAME:FIRST-LAST, whose name can be anything. */
static bool is_named_range(struct text line, struct feed_entry *entry)
{
    const char *colon = memrchr(line.data, ':', line.length), *end = line.data + line.length;
    struct address_range leading;
    struct text rest = line;

    if (!colon || !line.length || strchr("#;", line.data[0]) ||
        !memchr(colon, '-', (size_t)(end - colon)))
        return false;
    entry->text = (struct text){colon + 1, (size_t)(end - colon) - 1};
    return isdigit((unsigned char)colon[1]) &&
           feed_parse(entry->text, &entry->range) == SPELT_RANGE &&
           address_is_ipv4(entry->range.first) && !text_contains(line, TEXT("::")) &&
           !text_contains(line, TEXT(" #")) && !text_contains(line, TEXT(" ;")) &&
           feed_parse(text_cut(&rest, ' '), &leading) < SPELT_ADDRESS;
}

static int read_line(struct reader *reader, struct text line, struct error *err)
{
    struct feed_entry plain = {.text = line};

    if (feed_parse(line, &plain.range) >= SPELT_ADDRESS || is_named_range(line, &plain))
        return add(reader, plain, err);
    if (reader->braces < reader->heading_braces)
        reader->heading.text[0] = '\0';
    split(reader, line);
    if (!reader->count)
        return 0;

    struct word *entry = find_entry(reader);
    if (!entry)
        return read_other(reader, line, err);
    reader->blamed = entry->text.data;
    if (!is_entry(entry))
        return feed_explain_broken(entry->text, err);

    size_t length = join_ends(reader, entry) ? 1 : length_of_list(reader, entry);
    TRY(check_words(reader, entry, err));
    TRY(check_rivals(reader, entry, length, err));
    TRY(check_next(reader, entry + length - 1, line, err));
    for (size_t i = 0; i < length; i++)
        TRY(add(reader, (struct feed_entry){entry[i].text, entry[i].range}, err));
    return 0;
}

int feed_read_text(struct feed *feed, struct input *input, struct error *err)
{
    CLEANUP(reader_clear) struct reader reader = {.feed = feed};
    struct text line;
    int found;

    while ((found = input_line(input, &line, err)) > 0) {
        struct text content = text_trim(line);
        unsigned header_lines = reader.header_lines;

        reader.blamed = content.data;
        feed->is_blank &= content.length == 0;

        int code = line.length < MAX_LINE_BYTES
                       ? read_line(&reader, content, err)
                       : fail(err, -EFBIG, "a line must be shorter than 1MiB");
        if (code < 0 || (header_lines == 0 && reader.header_lines == 1))
            error_prefix(err, "%s:%" PRIu64 ":%td", input->name, input->line,
                         reader.blamed - line.data + 1);
        if (header_lines == 0 && reader.header_lines == 1)
            reader.headless = *err;
        if (reader.header_lines > MOST_HEADER_LINES)
            *err = reader.headless;
        TRY(code);
    }
    TRY(found);
    if (reader.header_lines && !feed->entries)
        return fail(err, -EINVAL, "%s", reader.headless.text);
    if ((reader.narrowed && reader.sized == feed->entries) || 2 * reader.narrowed > feed->entries)
        return fail(err, -EINVAL,
                    "%s: the number after each address may be its network's length or size, or "
                    "mean nothing; write ADDRESS/LENGTH, or keep only the addresses",
                    input->name);
    return 0;
}
