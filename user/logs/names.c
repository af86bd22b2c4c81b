/* The names that logs give their fields. */
#include <ctype.h>

#include "logs/internal.h"

/*
 * In lower case and without punctuation, but for a dot after the object that has the member. Where
 * a line has two names of one field, the earlier here counts. A trace's own names come first.
 */
/* clang-format off */
static const struct field_name rows[] = {
#define ROW(field, name) {(name), FIELD_##field, 0}
    {"startutc", FIELD_TIME, 1}, {"startlocal", FIELD_TIME, 1},
    ROW(TIME, "time"), {"starttime", FIELD_TIME, MILLISECOND}, ROW(TIME, "msec"), ROW(TIME, "ts"),
    ROW(TIME, "timestamp"), ROW(TIME, "timeiso8601"), ROW(TIME, "timelocal"), ROW(TIME, "datetime"),
    {"edgestarttimestamp", FIELD_TIME, MILLISECOND}, ROW(DATE, "date"),

    ROW(PEER, "ip"), ROW(PEER, "remoteaddr"), ROW(PEER, "remoteip"), ROW(PEER, "remoteaddress"),
    ROW(PEER, "clientaddr"), ROW(PEER, "downstreamremoteaddress"), ROW(PEER, "cip"),
    ROW(PEER, "downstreamremoteaddresswithoutport"), ROW(PEER, "request.remoteip"),
    ROW(PEER, "request.remoteaddr"), ROW(PEER, "req.remoteaddress"),
    ROW(PEER, "httprequest.remoteip"), ROW(PEER, "source.ip"), ROW(PEER, "sourceip"),
    ROW(PEER, "srcip"), ROW(PEER, "remotehost"), ROW(PEER, "remote"),
    ROW(CLIENT, "clientip"), ROW(CLIENT, "clienthost"), ROW(CLIENT, "request.clientip"),
    ROW(CLIENT, "client.ip"), ROW(CLIENT, "httprequest.clientip"),
    ROW(CLIENT, "properties.clientip"), ROW(CLIENT, "clientaddress"), ROW(CLIENT, "client"),
    ROW(FORWARDED, "xforwardedfor"), ROW(FORWARDED, "forwardedfor"), ROW(FORWARDED, "xff"),

    ROW(REQUEST, "request"), ROW(REQUEST, "requestline"), ROW(REQUEST, "httprequest"),
    ROW(METHOD, "method"), ROW(METHOD, "requestmethod"), ROW(METHOD, "httpmethod"),
    ROW(METHOD, "verb"), ROW(METHOD, "csmethod"), ROW(METHOD, "request.method"),
    ROW(METHOD, "req.method"), ROW(METHOD, "http.request.method"),
    ROW(METHOD, "httprequest.requestmethod"), ROW(METHOD, "httprequest.httpmethod"),
    ROW(METHOD, "properties.httpmethod"), ROW(METHOD, "clientrequestmethod"),
    ROW(PATH, "path"), ROW(PATH, "requesturi"), ROW(PATH, "requestpath"), ROW(PATH, "requesturl"),
    ROW(PATH, "xenvoyoriginpath"), ROW(PATH, "csuristem"), ROW(PATH, "request.uri"),
    ROW(PATH, "req.url"), ROW(PATH, "url.original"), ROW(PATH, "url.path"),
    ROW(PATH, "httprequest.requesturl"), ROW(PATH, "httprequest.uri"),
    ROW(PATH, "properties.requesturi"), ROW(PATH, "clientrequesturi"), ROW(PATH, "httpuri"),
    ROW(PATH, "clientrequestpath"), ROW(PATH, "url"), ROW(PATH, "uri"),
    ROW(HOST, "host"), ROW(HOST, "httphost"), ROW(HOST, "requesthost"), ROW(HOST, "authority"),
    ROW(HOST, "request.host"), ROW(HOST, "url.domain"), ROW(HOST, "xhostheader"),
    ROW(HOST, "cshost"), ROW(HOST, "properties.host"), ROW(HOST, "clientrequesthost"),
    ROW(HOST, "vhost"), ROW(HOST, "servername"),
    ROW(USER, "user"), ROW(USER, "remoteuser"), ROW(USER, "clientusername"), ROW(USER, "userid"),
    ROW(USER, "csusername"), ROW(USER, "user.name"),
    ROW(REFERER, "referer"), ROW(REFERER, "referrer"), ROW(REFERER, "httpreferrer"),
    ROW(REFERER, "httprequest.referer"), ROW(REFERER, "clientrequestreferer"),
    ROW(AGENT, "agent"), ROW(AGENT, "httprequest.useragent"), ROW(AGENT, "useragent.original"),
    ROW(AGENT, "properties.useragent"), ROW(AGENT, "clientrequestuseragent"),

    ROW(STATUS, "status"), ROW(STATUS, "statuscode"), ROW(STATUS, "responsecode"),
    ROW(STATUS, "downstreamstatus"), ROW(STATUS, "httpstatus"), ROW(STATUS, "responsestatus"),
    ROW(STATUS, "scstatus"), ROW(STATUS, "res.statuscode"), ROW(STATUS, "response.status"),
    ROW(STATUS, "http.response.statuscode"), ROW(STATUS, "httprequest.status"),
    ROW(STATUS, "properties.httpstatus"), ROW(STATUS, "edgeresponsestatus"),
    ROW(STATUS, "response"), ROW(STATUS, "code"),
    ROW(BYTES, "bytes"), ROW(BYTES, "bodybytessent"), ROW(BYTES, "bytessent"), ROW(BYTES, "size"),
    ROW(BYTES, "downstreamcontentsize"), ROW(BYTES, "responsesize"), ROW(BYTES, "scbytes"),
    ROW(BYTES, "response.size"), ROW(BYTES, "http.response.body.bytes"),
    ROW(BYTES, "httprequest.responsesize"), ROW(BYTES, "properties.sentbytes"),
    ROW(BYTES, "edgeresponsebytes"),
    {"requesttime", FIELD_DURATION, SECOND}, {"durationms", FIELD_DURATION, MILLISECOND},
    ROW(DURATION, "duration"), {"responsetime", FIELD_DURATION, MILLISECOND},
    {"timetaken", FIELD_DURATION, MILLISECOND}, {"httprequest.latency", FIELD_DURATION, SECOND},
    {"properties.timetaken", FIELD_DURATION, SECOND},

    ROW(COST, "cost"), ROW(MAX_WAIT, "maxwait"), ROW(LOGGER, "logger"), ROW(MESSAGE, "log"),
    ROW(MESSAGE, "message"), ROW(MESSAGE, "msg"),

    /* Objects that have no row above. */
    ROW(NONE, "req"), ROW(NONE, "res"), ROW(NONE, "http"), ROW(NONE, "http.request"),
    ROW(NONE, "http.response"), ROW(NONE, "http.response.body"), ROW(NONE, "source"),
    ROW(NONE, "properties"), ROW(NONE, "useragent"), ROW(NONE, "request.headers"),
    ROW(NONE, "req.headers"),
#undef ROW
};
/* clang-format on */

/* What comes before a request header's name. */
static const char *const header_prefixes[] = {
    "", "http", "cs", "request", "request.headers.", "req.headers."};

static void append_folded(char folded[MAX_PATH_NAME], struct text name)
{
    size_t length = strlen(folded);

    for (const char *at = name.data; at < end_of(name) && length < MAX_PATH_NAME - 1; at++)
        if (isalnum((unsigned char)*at) || *at == '.')
            folded[length++] = ascii_lower(*at);
    folded[length] = '\0';
}

static const struct field_name *find_row(const char *folded)
{
    for (const struct field_name *row = rows; row < rows + COUNT_OF(rows); row++)
        if (row->name[0] == folded[0] && strcmp(row->name, folded) == 0)
            return row;
    return NULL;
}

static bool has_members(const struct field_name *parent)
{
    size_t length = strlen(parent->name);

    for (const struct field_name *row = rows; row < rows + COUNT_OF(rows); row++)
        if (strncmp(row->name, parent->name, length) == 0 && row->name[length] == '.')
            return true;
    return parent->field == FIELD_NONE;
}

static bool names_header(const char *folded, const char *header)
{
    char own[MAX_PATH_NAME] = "";

    append_folded(own, text_of(header));
    for (size_t i = 0; i < COUNT_OF(header_prefixes) && *own; i++) {
        size_t length = strlen(header_prefixes[i]);

        if (strncmp(folded, header_prefixes[i], length) == 0 && strcmp(folded + length, own) == 0)
            return true;
    }
    return false;
}

/* Traefik's "request_Uri" is a header, which a client can make up; nginx's "request_uri" is not. */
static bool is_only_a_header(struct text name)
{
    const char *mark = memchr(name.data, '_', name.length);

    return mark && mark + 1 < end_of(name) && isupper((unsigned char)mark[1]) &&
           islower((unsigned char)name.data[0]);
}

static struct meaning meaning_of(const struct log_reader *reader, const struct field_name *parent,
                                 struct text name)
{
    char folded[MAX_PATH_NAME] = "";
    struct meaning meaning = {0};

    if (parent)
        snprintf(folded, sizeof folded, "%s.", parent->name);
    append_folded(folded, name);
    if (names_header(folded, "X-Forwarded-For"))
        meaning.row = find_row("xforwardedfor");
    else if (!is_only_a_header(name))
        meaning.row = find_row(folded);
    meaning.is_parent = meaning.row && has_members(meaning.row);
    for (size_t i = 0; i < reader->attribute_count; i++)
        if ((!parent && text_equal_folded(name, reader->names[i])) ||
            names_header(folded, reader->headers[i]))
            meaning.attributes |= UINT64_C(1) << i;
    return meaning;
}

const struct meaning *name_learn(struct log_reader *reader, struct known_name *known,
                                 const struct field_name *parent, struct text name)
{
    *known = (struct known_name){
        .length = name.length, .parent = parent, .meaning = meaning_of(reader, parent, name)};
    memcpy(known->name, name.data, name.length);
    reader->had_unknown_name |= !known->meaning.row && !known->meaning.attributes;
    return &known->meaning;
}
