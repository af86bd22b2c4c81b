#include "check.h"

#include "header_list.h"
#include "settlement.h"

/* Of a command's words: under the daemon's limit, at which it would close the connection. */
#define MAX_COMMAND (120 << 10)
#define FIXED_WORDS 7

/* RW.PROXY. It is on the heap, since the reply may come after the request has gone. */
struct query {
    struct call call;
    struct link *link;
    struct check *check;           /* NULL once the request has gone */
    struct settlement *settlement; /* how that request ended */
    enum verdict failure;          /* if there is no reply */
};

/* The command. */

/* As the client sent it: error_page changes r->method_name. */
static ngx_str_t method_of(ngx_http_request_t *r)
{
    ngx_str_t line = r->request_line;
    u_char *space = line.len ? memchr(line.data, ' ', line.len) : NULL;

    return (ngx_str_t){space ? space - line.data : 0, line.data};
}

static ngx_str_t host_of(ngx_http_request_t *r)
{
    ngx_http_core_srv_conf_t *server = ngx_http_get_module_srv_conf(r, ngx_http_core_module);

    return r->headers_in.server.len ? r->headers_in.server : server->server_name;
}

/* An attribute is named even without a value, which keeps the client's header from supplying it. */
static bool write_query(struct call *call, struct link *link)
{
    struct query *query = (struct query *)call;
    struct check *check = query->check;

    if (!check || check->verdict != VERDICT_PENDING)
        return false;

    ngx_http_request_t *r = check->request;
    struct named_value *attributes = check->location->attributes.elts;
    ngx_str_t words[FIXED_WORDS + 2 * MAX_VALUES], *next = words;
    size_t size = 0;

    query->failure = VERDICT_ERROR;
    *next++ = (ngx_str_t)ngx_string("RW.PROXY");
    *next++ = r->connection->addr_text;
    *next++ = method_of(r);
    *next++ = host_of(r);
    *next++ = r->unparsed_uri;
    *next++ = header_list_text(link->wanted_headers);
    if (!header_list_select(link->wanted_headers, r, next++))
        return false;
    for (size_t i = 0; i < check->location->attributes.nelts; i++, next++) {
        *next++ = attributes[i].name;
        *next = (ngx_str_t)ngx_null_string;
        if (check->has_attributes &&
            ngx_http_complex_value(r, &attributes[i].value, next) != NGX_OK)
            return false;
    }
    for (const ngx_str_t *word = words; word < next; word++)
        size += word->len;
    if (size > MAX_COMMAND) {
        ngx_log_error(NGX_LOG_ERR, r->connection->log, 0,
                      "rateweir: the request's target and attributes are over %d KiB",
                      MAX_COMMAND >> 10);
        query->failure = VERDICT_INVALID;
        return false;
    }
    if (!link_write(link, words, next - words))
        return false;
    query->failure = VERDICT_UNAVAILABLE;
    return true;
}

/* The reply. */

static bool take_prefix(struct text *text, struct text prefix)
{
    if (text->length < prefix.length || memcmp(text->data, prefix.data, prefix.length) != 0)
        return false;
    *text = (struct text){text->data + prefix.length, text->length - prefix.length};
    return true;
}

/* Until the daemon has listed them, and when a reload has changed them, it answers with those. */
static bool learn_headers(struct link *link, const struct reply *reply)
{
    if (!reply || reply->kind != REPLY_ERROR)
        return false;

    struct text names = reply->line;
    struct header_list *list =
        take_prefix(&names, TEXT("HEADERS ")) ? header_list_new(names) : NULL;
    if (!list)
        return false;
    free(link->wanted_headers);
    link->wanted_headers = list;
    return true;
}

static bool keep(ngx_pool_t *pool, struct text *kept, struct text text)
{
    char *copy = text.length ? ngx_pnalloc(pool, text.length) : NULL;

    if (copy)
        *kept = (struct text){memcpy(copy, text.data, text.length), text.length};
    return copy || !text.length;
}

static enum verdict read_decision(struct check *check, const struct reply *reply)
{
    ngx_pool_t *pool = check->request->pool;
    bool is_dry_run = reply->dry_run_rule.length && !reply->is_refused;

    if (!keep(pool, &check->ticket, reply->ticket) ||
        !keep(pool, &check->rule, is_dry_run ? reply->dry_run_rule : reply->rule) ||
        !keep(pool, &check->headers, reply->headers) || !keep(pool, &check->body, reply->body))
        return VERDICT_ERROR;
    if (reply->is_refused)
        return VERDICT_REFUSED;
    check->delay = reply->delay;
    return is_dry_run ? VERDICT_DRY_RUN : reply->delay ? VERDICT_DELAYED : VERDICT_ALLOWED;
}

/*
 * Neither kind of error fails open. A client can cause the first at will, and the second, such as a
 * wrong token, would leave the site unlimited for good.
 */
static enum verdict read_error(struct check *check, struct text line)
{
    ngx_http_request_t *r = check->request;

    if (!take_prefix(&line, TEXT("INVALID "))) {
        link_complain(link_of(r), 0, "cannot be used: ", line);
        return VERDICT_ERROR;
    }
    ngx_log_error(NGX_LOG_ERR, r->connection->log, 0, "rateweir: %*s", line.length, line.data);
    return VERDICT_INVALID;
}

static void conclude(struct check *check, enum verdict verdict)
{
    check->verdict = verdict;
    check->on_verdict(check);
}

static void on_overdue(struct call *call)
{
    struct check *check = ((struct query *)call)->check;

    if (check)
        conclude(check, VERDICT_UNAVAILABLE);
}

static void on_reply(struct call *call, const struct reply *reply)
{
    struct query *query = (struct query *)call;

    if (learn_headers(query->link, reply)) {
        if (link_submit(query->link, call))
            return;
        reply = NULL;
    }

    struct check *check = query->check;
    enum verdict failure = query->failure;
    bool is_decision = reply && reply->kind == REPLY_DECISION;

    if (query->settlement)
        settlement_send(query->settlement, is_decision ? reply->ticket : TEXT(""));
    free(query);
    if (!check)
        return;
    check->query = NULL;
    if (check->verdict != VERDICT_PENDING) {
        if (is_decision)
            keep(check->request->pool, &check->ticket, reply->ticket);
    } else if (is_decision) {
        conclude(check, read_decision(check, reply));
    } else {
        conclude(check, reply ? read_error(check, reply->line) : failure);
    }
}

static const struct call_ops query_ops = {write_query, on_overdue, on_reply};

/* The request's side. */

static void check_end(void *data)
{
    struct check *check = data;

    if (check->query)
        check->query->check = NULL;
    if (check->delay_timer && check->delay_timer->timer_set)
        ngx_del_timer(check->delay_timer);
}

static enum verdict ask(struct check *check, struct link *link)
{
    /* Nobody waits for a frozen daemon, and nothing piles up behind it. */
    if (link->is_stalled)
        return VERDICT_UNAVAILABLE;

    struct query *query = malloc(sizeof(*query));
    if (!query)
        return VERDICT_ERROR;
    *query = (struct query){.call.ops = &query_ops, .link = link, .check = check};
    if (link_submit(link, &query->call)) {
        check->query = query;
        return VERDICT_PENDING;
    }

    enum verdict failure = query->failure;
    free(query);
    return failure;
}

struct check *check_start(ngx_http_request_t *r, bool has_attributes,
                          void (*on_verdict)(struct check *check))
{
    ngx_pool_cleanup_t *cleanup = ngx_pool_cleanup_add(r->pool, sizeof(struct check));

    if (!cleanup)
        return NULL;

    struct check *check = cleanup->data;
    *check = (struct check){.request = r,
                            .location = location_of(r),
                            .has_attributes = has_attributes,
                            .on_verdict = on_verdict};
    cleanup->handler = check_end;
    ngx_http_set_ctx(r, check, ngx_http_rateweir_module);
    check->verdict = ask(check, link_of(r));
    return check;
}

/* An internal redirect wipes every module's context, but not the pool's list of cleanups. */
struct check *check_of(ngx_http_request_t *r)
{
    struct check *check = ngx_http_get_module_ctx(r, ngx_http_rateweir_module);

    if (check || !(r->internal || r->filter_finalize))
        return check;
    for (ngx_pool_cleanup_t *cleanup = r->pool->cleanup; cleanup; cleanup = cleanup->next) {
        if (cleanup->handler == check_end) {
            ngx_http_set_ctx(r, cleanup->data, ngx_http_rateweir_module);
            return cleanup->data;
        }
    }
    return NULL;
}

ngx_int_t check_settle(ngx_http_request_t *r)
{
    struct check *check = r == r->main ? check_of(r) : NULL;

    if (!check || !(check->ticket.length || check->query))
        return NGX_OK;

    /* The location that made the response knows its cost best. */
    const struct location *last = location_of(r);
    struct settlement *settlement =
        settlement_new(r, last->costs.nelts ? &last->costs : &check->location->costs);

    if (check->query)
        check->query->settlement = settlement;
    else if (settlement)
        settlement_send(settlement, check->ticket);
    return NGX_OK;
}
