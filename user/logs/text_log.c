/*
 * Reads a line whose fields are known by their places. The order of time, client and request tells
 * its layout:
 *
 *     common    [HOST] CLIENT - USER [TIME] "REQUEST" STATUS BYTES
 *               ["REFERER" "AGENT" ["FORWARDED"]]
 *     HAProxy   CLIENT [TIME] NAME NAME TIMERS STATUS BYTES ... "REQUEST"
 *     Envoy     [TIME] "REQUEST" STATUS ... RECEIVED BYTES DURATION ... "FORWARDED" "AGENT" ...
 *     balancer  TIME NAME CLIENT TARGET TIMERS STATUS STATUS RECEIVED BYTES "REQUEST" "AGENT"
 *
 * A client chooses the user, the request and the headers, and some servers escape none of them. So
 * the address is found from the line's start, and the status from the end of the request's
 * protocol.
 */
#include <sys/param.h>

#include "logs/internal.h"
#include "logs/timestamp.h"

static bool is_number(struct text word)
{
    for (size_t i = 0; i < word.length; i++)
        if (!is_digit(word.data[i]))
            return false;
    return word.length > 0;
}

/* The digits that the word starts with, and any fraction, as so many `unit`. */
static nanos duration_of(struct text word, nanos unit)
{
    const char *at = word.data, *end = word.data + MIN(word.length, 9);
    nanos duration = 0;

    for (; at < end && is_digit(*at); at++)
        duration = duration * 10 + (*at - '0') * unit;
    if (at == word.data)
        return NO_DURATION;
    if (at < end && *at == '.')
        while (++at < end && is_digit(*at))
            duration += (*at - '0') * (unit /= 10);
    return duration;
}

static void skip_words(struct text *rest, int count)
{
    while (count-- > 0)
        take_word(rest);
}

static struct text take_last_word(struct text *text)
{
    struct text trimmed = text_trim(*text);
    const char *start = end_of(trimmed);

    while (start > trimmed.data && (unsigned char)start[-1] > ' ')
        start--;
    *text = between(trimmed.data, start);
    return between(start, end_of(trimmed));
}

/* Whether it may be what a collector or a virtual host has put first, rather than a message that
 * quotes a client's text. */
static bool is_prefix(struct text text, int leeway)
{
    size_t quotes = 0;

    for (size_t i = 0; i < text.length; i++)
        quotes += text.data[i] == '"';
    /* A list counts as one word. */
    for (struct text word; (word = take_word(&text)).length > 0;)
        leeway -= !ends_with(word, ',');
    return leeway >= 0 && quotes % 2 == 0;
}

/* Apache writes a quote inside as \", and nginx as \x22. `data` is NULL if there is none. */
static struct text take_quoted(struct text *rest)
{
    const char *end = end_of(*rest), *open = memchr(rest->data, '"', rest->length);

    for (const char *close = open;
         close && (close = memchr(close + 1, '"', (size_t)(end - close - 1)));) {
        const char *escapes = close;

        while (escapes[-1] == '\\')
            escapes--;
        if ((close - escapes) % 2 == 0) {
            *rest = between(close + 1, end);
            return between(open + 1, close);
        }
    }
    return (struct text){NULL, 0};
}

static void give_request(struct log_reader *reader, struct text method, struct text target)
{
    reader_give_field(reader, FIELD_METHOD, method);
    if (reader->attributes_of[FIELD_PATH] | reader->attributes_of[FIELD_HOST])
        reader_give_target(reader, reader_unescape(reader, target));
}

/* How long the ` HTTP/1.1"` or ` HTTP/2"` at the start is, or 0. */
static size_t protocol_length(struct text text)
{
    if (text.length < 8 || !text_starts_with(text, TEXT(" HTTP/")) || !is_digit(text.data[6]))
        return 0;
    if (text.data[7] == '"')
        return 8;
    return text.length >= 10 && text.data[7] == '.' && text.data[9] == '"' ? 10 : 0;
}

/* `*rest` starts at the quote. A valid request has no space in its target, but may have a quote. */
static int take_request(struct log_reader *reader, struct text *rest, struct error *err)
{
    struct text after = between(rest->data + 1, end_of(*rest));
    struct text method = take_word(&after), target = take_word(&after);
    size_t length = protocol_length(after);

    if (length > 0) {
        *rest = between(after.data + length, end_of(after));
    } else {
        struct text request = take_quoted(rest);

        if (!request.data)
            return fail(err, -EINVAL, "it has no request in quotes after the time");
        method = take_word(&request);
        target = take_word(&request);
    }
    give_request(reader, method, target);
    return 0;
}

static void give_response(struct log_reader *reader, struct text status, struct text bytes)
{
    if (status.length == 3 && is_number(status))
        reader_give_field(reader, FIELD_STATUS, status);
    if (text_starts_with(bytes, TEXT("+")))
        bytes = between(bytes.data + 1, end_of(bytes));
    if (is_number(bytes) || text_equal(bytes, TEXT("-")))
        reader_give_field(reader, FIELD_BYTES, is_number(bytes) ? bytes : TEXT("0"));
}

/* HAProxy and AWS write an IPv6 address with its port too, but with no brackets. */
static bool set_peer_before_port(struct log_reader *reader, struct text client)
{
    const char *colon = memrchr(client.data, ':', client.length);

    return colon && is_number(between(colon + 1, end_of(client))) &&
           reader_set_peer(reader, between(client.data, colon), false);
}

/* The common layout */

static const char *find_dash(struct text head)
{
    const char *blank = scan_until(head.data, end_of(head), blank_bytes);

    return text_starts_with(between(blank, end_of(head)), TEXT(" - "))
               ? blank
               : memmem(head.data, head.length, " - ", 3);
}

/* The last word, with the words before it that end in a comma: a proxy's list. */
static struct text take_last_list(struct text *lead)
{
    struct text list = take_last_word(lead);

    while (ends_with(text_trim(*lead), ','))
        list = between(take_last_word(lead).data, end_of(list));
    return list;
}

/* For a head without the dash. Leaves what follows the address in `*head`. */
static bool take_first_address(struct log_reader *reader, struct text *head, struct text *before)
{
    ip_address address;

    for (struct text rest = *head, word; (word = take_word(&rest)).length > 0;) {
        if (text_equal(word, TEXT("-")))
            return false;
        /* With a port, it is a virtual host's. */
        if (address_parse(word, &address) && reader_set_peer(reader, word, false)) {
            *before = between(head->data, word.data);
            *head = rest;
            return true;
        }
    }
    return false;
}

/* As in "example.com - 192.0.2.1 - -", where the name may be the server's or the client's. */
static bool has_another_client(struct text user)
{
    const char *dash = memmem(user.data, user.length, " - ", 3);
    struct text lead = between(user.data, dash ?: user.data);
    ip_address address;

    return normalise_address(take_last_word(&lead), &address);
}

/* Spares the usual line a parse: the engine makes its own, and refuses what is no address. */
static bool has_address_shape(struct text lead)
{
    enum { DIGIT = 1, DOT = 2, HEX = 4, COLON = 8, OTHER = 16 };
    static const uint8_t kinds[UINT8_MAX + 1] = {['0' ... '9'] = OTHER | DIGIT,
                                                 ['.'] = OTHER | DOT,
                                                 ['a' ... 'f'] = OTHER | HEX,
                                                 [':'] = OTHER | COLON};
    unsigned seen = 0;

    for (size_t i = 0; i < lead.length; i++)
        seen |= kinds[(unsigned char)lead.data[i]] ^ OTHER;
    return seen == (DIGIT | DOT) || (seen & (COLON | DOT | OTHER)) == COLON;
}

/*
 * In "CLIENT HOST - USER", a client can make the host or the user look like the address before a
 * dash. So once a line has had a name in second place, the first address counts.
 */
static bool take_leading_client(struct log_reader *reader, struct text *head)
{
    struct text rest = *head, client = take_word(&rest), host = take_word(&rest);
    bool has_dash = text_starts_with(rest, TEXT(" - "));
    ip_address address;

    if (!address_parse(client, &address))
        return false;
    reader->has_client_first |= has_dash && !text_equal(host, TEXT("unix:")) &&
                                !text_equal(host, TEXT("-")) && !normalise_address(host, &address);
    if (!reader->has_client_first)
        return false;
    if (has_dash)
        take_word(&rest);
    reader->record->peer = client;
    *head = rest;
    return true;
}

/* The client is the word before the first dash, after which comes the user. */
static int take_client(struct log_reader *reader, struct text *head, struct text *before,
                       struct error *err)
{
    const char *dash = find_dash(*head);
    bool has_user = dash && dash + 3 < end_of(*head);
    struct text lead = between(head->data, has_user ? dash : head->data);
    struct text user = has_user ? between(dash + 3, end_of(*head)) : TEXT("");

    *before = TEXT("");
    if (has_user && has_address_shape(lead)) {
        reader->record->peer = lead;
    } else if (take_leading_client(reader, head)) {
        return 0;
    } else {
        struct text client = take_last_list(&lead);

        *before = lead;
        if (!reader_set_peer(reader, client, false)) {
            if (take_first_address(reader, head, before)) {
                take_word(head);
                return 0;
            }
            if (has_another_client(user))
                return fail(err, -EINVAL,
                            "it has both a name and an address where the client may be; log the "
                            "client just before the first dash");
            if (!reader_set_peer(reader, client, true))
                return fail(err, -EINVAL, "it has no IP address or host name before the time");
        }
    }
    *head = user;
    return 0;
}

/* Traefik ends a line with "42ms". nginx has no place for $request_time, but a usual label. */
static void read_common_duration(struct record *record, struct text rest)
{
    struct text front = rest, last = take_last_word(&front);

    if (last.length > 2 && memcmp(end_of(last) - 2, "ms", 2) == 0)
        record->duration = duration_of(last, MILLISECOND);
    for (struct text word; record->duration == NO_DURATION && (word = take_word(&rest)).length;) {
        if (word.data[0] == '"') {
            rest = between(word.data, end_of(rest));
            if (!take_quoted(&rest).data)
                return;
            continue;
        }

        struct text label = text_cut(&word, '=');
        record->time_is_end =
            word.data && (text_equal(label, TEXT("rt")) || text_equal(label, TEXT("request_time")));
        if (record->time_is_end)
            record->duration = duration_of(text_unquote(word), SECOND);
    }
}

static void read_common_tail(struct log_reader *reader, struct text rest)
{
    struct record *record = reader->record;
    const uint64_t *wanted = reader->attributes_of;

    if (wanted[FIELD_STATUS] | wanted[FIELD_BYTES]) {
        struct text status = text_unquote(take_word(&rest));

        give_response(reader, status, text_unquote(take_word(&rest)));
    }
    if (reader->wants_duration)
        read_common_duration(record, rest);
    if (!(wanted[FIELD_REFERER] | wanted[FIELD_AGENT]) && !reader->wants_forwarded)
        return;
    reader_give_field(reader, FIELD_REFERER, take_quoted(&rest));
    reader_give_field(reader, FIELD_AGENT, take_quoted(&rest));

    /* Traefik, HAProxy and ingress-nginx go on with a number, and then with names in quotes. */
    if (record->forwarded.length == 0 && text_starts_with(rest, TEXT(" \"")) &&
        !text_starts_with(rest, TEXT(" \"-\"")))
        record->forwarded = take_quoted(&rest);
}

static int read_common(struct log_reader *reader, struct text head, struct text rest, int leeway,
                       struct error *err)
{
    struct text before;

    TRY(take_client(reader, &head, &before, err));
    if (before.length > 0) {
        if (!is_prefix(before, leeway))
            return fail(err, -EINVAL, "the client comes after text that is no syslog header");

        struct text host = take_last_word(&before);
        if (host.length > 1 && !ends_with(host, ',') && !ends_with(host, '"'))
            reader_give_field(reader, FIELD_HOST, host);
    }
    /* Apache writes an empty name as "". */
    if (reader->attributes_of[FIELD_USER] && !text_equal(text_trim(head), TEXT("\"\"")))
        reader_give_field(reader, FIELD_USER, reader_unescape(reader, text_trim(head)));
    TRY(take_request(reader, &rest, err));
    read_common_tail(reader, rest);
    return 0;
}

/* HAProxy's layout */

static int read_haproxy(struct log_reader *reader, struct text head, struct text rest, int leeway,
                        struct error *err)
{
    struct text client = take_last_word(&head);

    skip_words(&rest, 2);

    struct text timers = take_word(&rest), status = take_word(&rest), bytes = take_word(&rest);
    const char *total = memrchr(timers.data, '/', timers.length);
    const char *quote = memmem(rest.data, rest.length, " \"", 2);
    if (!total || !quote)
        return fail(err, -EINVAL, "it has no request in quotes after the time");
    if (!is_prefix(head, leeway) ||
        !(set_peer_before_port(reader, client) || reader_set_peer(reader, client, false)))
        return fail(err, -EINVAL, "it has no IP address before the time");

    /* A long line is cut short, and quotes inside are escaped. */
    struct text after = between(quote + 2, end_of(rest)), request = text_cut(&after, '"');
    struct text method = take_word(&request);
    give_request(reader, method, take_word(&request));
    give_response(reader, status, bytes);
    reader->record->duration = duration_of(between(total + 1, end_of(timers)), MILLISECOND);
    return 0;
}

/* Envoy's layout */

enum { ENVOY_FORWARDED, ENVOY_AGENT, ENVOY_ID, ENVOY_HOST, ENVOY_UPSTREAM, ENVOY_STRINGS };

/* Envoy escapes nothing, so a header that holds `" "` shows only in the number of fields. */
static bool split_envoy_strings(struct text *rest, struct text strings[ENVOY_STRINGS])
{
    const char *at = memchr(rest->data, '"', rest->length);
    const char *end = memrchr(rest->data, '"', rest->length);

    for (int i = 0; at && at < end; i++) {
        const char *next = memmem(at + 1, (size_t)(end - at - 1), "\" \"", 3);

        strings[i] = between(at + 1, next ?: end);
        if (i == ENVOY_UPSTREAM) {
            *rest = between(end + 1, end_of(*rest));
            return !next;
        }
        at = next ? next + 2 : NULL;
    }
    return false;
}

static int read_envoy(struct log_reader *reader, struct text rest, struct error *err)
{
    struct text strings[ENVOY_STRINGS], word;

    TRY(take_request(reader, &rest, err));

    struct text status = take_word(&rest);
    do
        word = take_word(&rest);
    while (word.length > 0 && !is_number(word));
    give_response(reader, status, take_word(&rest));
    reader->record->duration = duration_of(take_word(&rest), MILLISECOND);
    if (!split_envoy_strings(&rest, strings))
        return fail(err, -EINVAL,
                    "it has no client before the time, nor Envoy's five fields in quotes after it");
    reader_give_field(reader, FIELD_AGENT, strings[ENVOY_AGENT]);
    reader_give_field(reader, FIELD_HOST, strings[ENVOY_HOST]);

    /* Istio adds the cluster, two local addresses and the peer's. */
    skip_words(&rest, 3);
    if (reader_set_peer(reader, take_word(&rest), false)) {
        if (!text_equal(strings[ENVOY_FORWARDED], TEXT("-")))
            reader->record->forwarded = strings[ENVOY_FORWARDED];
        return 0;
    }
    if (reader_set_peer(reader, strings[ENVOY_FORWARDED], false))
        return 0;
    return fail(err, -EINVAL,
                "it has no address in X-Forwarded-For; Envoy adds the client's there with "
                "`use_remote_address: true`");
}

/* The layout of AWS's load balancers */

/* The newer kind starts with the protocol, and stamps a request's end. */
static bool take_balancer_start(struct log_reader *reader, struct text *line)
{
    struct record *record = reader->record;
    struct text rest = *line, stamp = take_word(&rest);
    bool has_protocol = stamp.length < sizeof "grpcs";

    if (has_protocol)
        stamp = take_word(&rest);
    take_word(&rest);

    struct text client = take_word(&rest), after = rest;
    skip_words(&after, 8);
    if (!ends_with(stamp, 'Z') || !text_starts_with(after, TEXT(" \"")) ||
        memchr(rest.data, '[', (size_t)(after.data - rest.data)) ||
        !timestamp_parse(stamp, 0, &record->time) || !set_peer_before_port(reader, client))
        return false;
    record->time_is_end = has_protocol;
    *line = rest;
    return true;
}

static int read_balancer(struct log_reader *reader, struct text rest, struct error *err)
{
    take_word(&rest);
    reader->record->duration = 0;
    for (int timer = 0; timer < 3; timer++) {
        nanos duration = duration_of(take_word(&rest), SECOND);

        reader->record->duration += MAX(duration, 0);
    }

    struct text status = take_word(&rest);
    skip_words(&rest, 2);
    give_response(reader, status, take_word(&rest));
    rest = text_trim(rest);
    TRY(take_request(reader, &rest, err));
    reader_give_field(reader, FIELD_AGENT, take_quoted(&rest));
    return 0;
}

/* The time */

/* Returns the closing bracket, if `open` starts a time. A short number is a process id. */
static const char *read_stamp(struct log_reader *reader, const char *open, const char *end)
{
    size_t room = (size_t)(end - open), length = reader->stamp_length;

    if (length == 0 || room < length || memcmp(open, reader->stamp, length) != 0) {
        const char *close = memchr(open, ']', MIN(room, MAX_STAMP));
        nanos time;

        if (!close || close - open <= 10 ||
            !timestamp_parse(between(open + 1, close), reader->zone, &time))
            return NULL;
        reader->stamp_length = length = (size_t)(close + 1 - open);
        reader->stamp_time = time;
        reader->stamp_has_fraction = memchr(open, '.', length);
        reader->stamp_is_date = memchr(memcpy(reader->stamp, open, length), ':', length);
    }
    return open + length - 1;
}

/*
 * Splits the line around its time. A user name can hold brackets and a number, but Basic
 * authentication allows it no colon. So a date is believed, and a number only if it has a request
 * behind it and no date has.
 */
static bool take_time(struct log_reader *reader, struct text line, struct text *head,
                      struct text *rest, bool *is_date)
{
    const char *end = end_of(line);
    bool has_number = false;

    for (const char *open = line.data; (open = memchr(open, '[', (size_t)(end - open))); open++) {
        const char *close = read_stamp(reader, open, end);

        if (!close)
            continue;

        struct text after = between(close + 1, end);
        bool has_request = text_starts_with(after, TEXT(" \"")) &&
                           !text_starts_with(after, TEXT(" \" ")) && after.length > 2;
        if (reader->stamp_is_date ? has_number && !has_request : has_number || !has_request)
            continue;
        *head = between(line.data, open);
        *rest = text_trim(after);
        reader->record->time = reader->stamp_time;
        reader->record->has_whole_seconds = !reader->stamp_has_fraction;
        *is_date = reader->stamp_is_date;
        if (*is_date)
            return true;
        has_number = true;
    }
    return has_number;
}

static bool starts_as_common(struct text line)
{
    ip_address address;

    return normalise_address(take_word(&line), &address) && text_starts_with(line, TEXT(" -"));
}

int text_log_read(struct log_reader *reader, struct text line, int leeway, struct error *err)
{
    struct text head, rest;
    bool is_date = false;

    if (leeway > 0 && take_balancer_start(reader, &line))
        return read_balancer(reader, line, err);

    /* Where a user name is not escaped, a line break in it starts a line of the client's making. */
    bool has_time = take_time(reader, line, &head, &rest, &is_date);
    if (!is_date)
        reader->is_in_broken_line |= starts_as_common(line);
    else if (EXCHANGE(reader->is_in_broken_line, false))
        return fail(err, -EINVAL, "it may be the rest of a line before it, which has no date");
    if (!has_time)
        return fail(err, -EINVAL,
                    "it is not JSON, and has no time like [15/Jan/2027:08:00:00 +0000]");
    if (!text_starts_with(rest, TEXT("\"")))
        return read_haproxy(reader, head, rest, leeway, err);

    int code = read_common(reader, head, rest, leeway, err);
    if (code == 0 || reader->record->peer.length > 0 || find_dash(head) || !is_prefix(head, leeway))
        return code;
    return read_envoy(reader, rest, err);
}
