/*
 * A worker's one connection to the daemon. The commands of a turn of the event loop, or of two when
 * it is busy, go out in one write, and their replies come back in order. Those that the daemon had
 * not answered when it closed the connection are sent again on a new one.
 */
#pragma once

#include <ngx_config.h>
#include <ngx_core.h>
#include <ngx_event.h>

#include <sys/queue.h>

#include "reply.h"

#pragma GCC visibility push(hidden)

struct link;
struct call;
struct header_list;

/* None is called from within link_submit but `write`. */
struct call_ops {
    /* Writes the command with link_write, each time it is sent. False if it is not to be. */
    bool (*write)(struct call *call, struct link *link);
    /* Optional. The timeout has passed, though a reply may still come. */
    void (*overdue)(struct call *call);
    /* The link's last use of the call. `reply` is NULL if none will come. */
    void (*done)(struct call *call, const struct reply *reply);
};

/* One command. Its owner sets `ops`, and zeroes the rest. */
struct call {
    const struct call_ops *ops;
    TAILQ_ENTRY(call) entry;
    ngx_msec_t deadline;
    unsigned sendings;
    bool has_deadline, is_overdue;
};

TAILQ_HEAD(calls, call);

struct link {
    /* From the configuration. */
    ngx_addr_t *server;
    ngx_str_t token;
    ngx_msec_t timeout;

    /* A call is overdue, and the daemon has said nothing since. */
    bool is_stalled;
    /* The headers that the daemon's policy reads, as it last listed them, or NULL. */
    struct header_list *wanted_headers;

    /* The rest is link.c's. */
    ngx_connection_t *connection;
    struct calls calls; /* written, and not yet answered */
    struct call login;
    ngx_event_t flush, timer;
    size_t unsent;   /* calls since the last flush */
    bool has_waited; /* a turn, for more of them */
    ngx_log_t silent;
    ngx_err_t last_error;
    time_t complained;
    struct {
        u_char *data;
        size_t length, capacity;
    } output;
    size_t input_length;
    char input[MAX_REPLY];
};

void link_init(struct link *link);
/* As the worker exits. */
void link_close(struct link *link);

/* False if the call was not taken: it wrote nothing, or has been sent too often. */
bool link_submit(struct link *link, struct call *call);

/* Adds a command, which must be within the daemon's limits. False without the memory for it. */
bool link_write(struct link *link, const ngx_str_t *words, size_t count);

/* Logs an error, unless one was logged a moment ago. */
void link_complain(struct link *link, ngx_err_t error, const char *what, struct text detail);

#pragma GCC visibility pop
