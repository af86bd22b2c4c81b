#include "settlement.h"

/* The daemon takes costs of up to 10^15. */
#define MAX_DIGITS 15

struct amount {
    ngx_str_t name; /* the configuration's */
    size_t length;
    u_char digits[MAX_DIGITS];
};

struct settlement {
    struct call call;
    struct link *link;
    ngx_str_t ticket; /* on the heap */
    size_t count;
    struct amount amounts[];
};

static void add_amount(struct settlement *settlement, ngx_str_t name, uint64_t number)
{
    struct amount *amount = &settlement->amounts[settlement->count++];

    amount->name = name;
    amount->length = ngx_snprintf(amount->digits, MAX_DIGITS, "%uL", number) - amount->digits;
}

/* A cost that is left out keeps its estimate. A bad one would make the daemon refuse the rest. */
static void add_cost(struct settlement *settlement, ngx_http_request_t *r, struct named_value *cost)
{
    ngx_str_t value;

    if (ngx_http_complex_value(r, &cost->value, &value) != NGX_OK || value.len == 0)
        return;

    off_t number = value.len <= MAX_DIGITS ? ngx_atoof(value.data, value.len) : NGX_ERROR;
    if (number == NGX_ERROR) {
        ngx_log_error(NGX_LOG_ERR, r->connection->log, 0,
                      "rateweir: the value of rateweir_settle %V is not a whole number of up to "
                      "%d digits, so the estimate stands",
                      &cost->name, MAX_DIGITS);
        return;
    }
    add_amount(settlement, cost->name, number);
}

struct settlement *settlement_new(ngx_http_request_t *r, const ngx_array_t *costs)
{
    struct settlement *settlement =
        calloc(1, sizeof(*settlement) + (1 + costs->nelts) * sizeof(struct amount));
    ngx_uint_t status = r->err_status ?: r->headers_out.status;

    if (!settlement)
        return NULL;
    settlement->link = link_of(r);
    /* Without a status the charge stays: hanging up must not be a way to get work for nothing. */
    if (status && status != NGX_HTTP_CLIENT_CLOSED_REQUEST)
        add_amount(settlement, (ngx_str_t)ngx_string("status"), status);
    for (size_t i = 0; i < costs->nelts; i++)
        add_cost(settlement, r, (struct named_value *)costs->elts + i);
    return settlement;
}

static bool write_settlement(struct call *call, struct link *link)
{
    struct settlement *settlement = (struct settlement *)call;
    ngx_str_t words[2 + 2 * (1 + MAX_VALUES)], *next = words;

    *next++ = (ngx_str_t)ngx_string("RW.SETTLE");
    *next++ = settlement->ticket;
    for (size_t i = 0; i < settlement->count; i++) {
        struct amount *amount = &settlement->amounts[i];

        *next++ = amount->name;
        *next++ = (ngx_str_t){amount->length, amount->digits};
    }
    return link_write(link, words, next - words);
}

static void finish(struct call *call, const struct reply *reply)
{
    struct settlement *settlement = (struct settlement *)call;

    if (reply && reply->kind == REPLY_ERROR)
        link_complain(settlement->link, 0, "did not settle a ticket: ", reply->line);
    free(settlement->ticket.data);
    free(settlement);
}

static const struct call_ops settlement_ops = {.write = write_settlement, .done = finish};

void settlement_send(struct settlement *settlement, struct text ticket)
{
    u_char *copy = ticket.length ? malloc(ticket.length) : NULL;

    settlement->call.ops = &settlement_ops;
    if (copy)
        settlement->ticket = (ngx_str_t){ticket.length, memcpy(copy, ticket.data, ticket.length)};
    if (!copy || !link_submit(settlement->link, &settlement->call))
        finish(&settlement->call, NULL);
}
