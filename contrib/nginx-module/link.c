#include "link.h"

#include <ngx_event_connect.h>

/* A restart costs one, and so does a change in the headers that the policy reads. */
#define MAX_SENDINGS 5
/* So many commands in one turn show a busy worker, whose next turn is sure to bring more. */
#define BUSY_TURN 8
/* For which another machine may be silent. A frozen daemon's kernel still answers for it. */
#define SILENT_SECONDS 5
/* What frames a word or a command: a mark, a length, and two line ends. */
#define FRAME_SIZE (1 + NGX_SIZE_T_LEN + 4)

static struct call *take_first(struct calls *calls)
{
    struct call *call = TAILQ_FIRST(calls);

    if (call)
        TAILQ_REMOVE(calls, call, entry);
    return call;
}

void link_complain(struct link *link, ngx_err_t error, const char *what, struct text detail)
{
    if (link->complained == ngx_time())
        return;
    link->complained = ngx_time();
    ngx_log_error(NGX_LOG_ERR, ngx_cycle->log, error, "rateweir: the daemon at %V %s%*s",
                  &link->server->name, what, detail.length, detail.data);
}

/* Writing. */

static inline u_char *add_length(u_char *out, u_char mark, size_t length)
{
    *out++ = mark;
    if (length >= 100)
        return ngx_sprintf(out, "%uz" CRLF, length);
    if (length >= 10)
        *out++ = '0' + length / 10;
    *out++ = '0' + length % 10;
    return ngx_cpymem(out, CRLF, 2);
}

bool link_write(struct link *link, const ngx_str_t *words, size_t count)
{
    size_t most = link->output.length + (1 + count) * FRAME_SIZE;

    for (size_t i = 0; i < count; i++)
        most += words[i].len;
    if (most > link->output.capacity) {
        u_char *larger = realloc(link->output.data, 2 * most);

        if (!larger)
            return false;
        link->output.data = larger;
        link->output.capacity = 2 * most;
    }

    u_char *out = add_length(link->output.data + link->output.length, '*', count);
    for (size_t i = 0; i < count; i++) {
        out = add_length(out, '$', words[i].len);
        if (words[i].len)
            out = ngx_cpymem(out, words[i].data, words[i].len);
        out = ngx_cpymem(out, CRLF, 2);
    }
    link->output.length = out - link->output.data;
    return true;
}

static bool write_login(struct call *call, struct link *link)
{
    return link_write(link, (ngx_str_t[]){ngx_string("AUTH"), link->token}, 2);
}

/* A wrong token shows in the reply to each later command. */
static void ignore_reply(struct call *call, const struct reply *reply)
{
}

static const struct call_ops login_ops = {.write = write_login, .done = ignore_reply};

static bool enqueue(struct link *link, struct call *call)
{
    if (++call->sendings > MAX_SENDINGS || !call->ops->write(call, link))
        return false;
    TAILQ_INSERT_TAIL(&link->calls, call, entry);
    link->unsent++;
    link->timer.cancelable = false; /* a worker that is shutting down stays for the reply */
    ngx_post_event(&link->flush, &ngx_posted_events);
    if (!link->timer.timer_set)
        ngx_add_timer(&link->timer, link->timeout);
    return true;
}

static void begin_connection(struct link *link)
{
    if (link->token.len && !link->connection && TAILQ_EMPTY(&link->calls)) {
        /* It is never the one to be late: the calls behind it may have less time. */
        link->login = (struct call){.ops = &login_ops, .is_overdue = true};
        enqueue(link, &link->login);
    }
}

bool link_submit(struct link *link, struct call *call)
{
    begin_connection(link);
    call->has_deadline = call->is_overdue = false;
    return enqueue(link, call);
}

/* The end of a connection. */

/* Moves its calls to `calls`, since ending one may submit another. */
static void disconnect(struct link *link, struct calls *calls)
{
    if (TAILQ_FIRST(&link->calls) == &link->login)
        take_first(&link->calls);
    TAILQ_INIT(calls);
    TAILQ_CONCAT(calls, &link->calls, entry);
    if (link->connection)
        ngx_close_connection(link->connection);
    link->connection = NULL;
    link->is_stalled = false;
    link->timer.cancelable = true;
    link->input_length = link->output.length = 0;
}

static void end_calls(struct link *link, const struct reply *reply)
{
    struct calls calls;

    disconnect(link, &calls);
    for (struct call *call; (call = take_first(&calls));)
        call->ops->done(call, reply);
}

/* A daemon that is stopping answers whatever it has charged, so nothing is charged twice. */
static void reconnect(struct link *link)
{
    struct calls calls, lost;

    disconnect(link, &calls);
    TAILQ_INIT(&lost);
    for (struct call *call; (call = take_first(&calls));) {
        if (call->sendings < MAX_SENDINGS)
            begin_connection(link);
        else
            link_complain(link, link->last_error, "cannot be reached", TEXT(""));
        if (!enqueue(link, call))
            TAILQ_INSERT_TAIL(&lost, call, entry);
    }
    link->last_error = 0;
    for (struct call *call; (call = take_first(&lost));)
        call->ops->done(call, NULL);
}

/* Reading. */

static bool take_replies(struct link *link)
{
    struct text input = {link->input, link->input_length};
    struct reply reply;

    for (ssize_t used; (used = reply_parse(input, &reply));) {
        struct call *call = used > 0 ? take_first(&link->calls) : NULL;

        if (!call)
            return false;
        input = (struct text){input.data + used, input.length - used};
        link->is_stalled = false;
        call->ops->done(call, &reply);
    }
    ngx_memmove(link->input, input.data, input.length);
    link->input_length = input.length;
    link->timer.cancelable = TAILQ_EMPTY(&link->calls);
    return true;
}

static void receive(struct link *link)
{
    ngx_connection_t *c = link->connection;

    while (c->read->ready) {
        ssize_t length = c->recv(c, (u_char *)link->input + link->input_length,
                                 sizeof(link->input) - link->input_length);

        if (length == NGX_AGAIN)
            break;
        if (length <= 0) {
            link->last_error = length < 0 ? ngx_socket_errno : link->last_error;
            reconnect(link);
            return;
        }
        link->input_length += length;
        if (!take_replies(link)) {
            end_calls(link, &(struct reply){REPLY_ERROR, .line = TEXT("this is not listen.resp")});
            return;
        }
    }
}

/* Reads though no event has said that there is anything. */
static void receive_now(struct link *link)
{
    link->connection->read->ready = 1;
    link->connection->read->available = -1;
    receive(link);
}

static void on_readable(ngx_event_t *event)
{
    receive(((ngx_connection_t *)event->data)->data);
}

/* Sending. */

static void send_output(struct link *link)
{
    ngx_connection_t *c = link->connection;
    ssize_t sent = 0;

    if (link->output.length && c->write->ready)
        sent = c->send(c, link->output.data, link->output.length);
    if (sent == NGX_ERROR) {
        /* The replies that came before the end still count. */
        link->last_error = ngx_socket_errno;
        receive_now(link);
        return;
    }
    if (sent > 0) {
        link->output.length -= sent;
        ngx_memmove(link->output.data, link->output.data + sent, link->output.length);
    }
    /* Left on, the write event would wake the worker each time that the daemon reads. */
    if (link->output.length)
        ngx_handle_write_event(c->write, 0);
    else if (c->write->active)
        ngx_del_event(c->write, NGX_WRITE_EVENT, NGX_CLEAR_EVENT);
}

static void on_writable(ngx_event_t *event)
{
    send_output(((ngx_connection_t *)event->data)->data);
}

static void set_tcp_option(ngx_connection_t *c, int option, int value)
{
    setsockopt(c->fd, IPPROTO_TCP, option, &value, sizeof(value));
}

static bool open_connection(struct link *link)
{
    ngx_peer_connection_t peer = {.sockaddr = link->server->sockaddr,
                                  .socklen = link->server->socklen,
                                  .name = &link->server->name,
                                  .get = ngx_event_get_peer,
                                  .log = &link->silent,
                                  .so_keepalive = 1};

    ngx_set_socket_errno(0);
    ngx_int_t result = ngx_event_connect_peer(&peer);
    if (result != NGX_OK && result != NGX_AGAIN) {
        link_complain(link, ngx_socket_errno, "cannot be reached", TEXT(""));
        return false;
    }

    ngx_connection_t *c = link->connection = peer.connection;
    c->data = link;
    c->read->handler = on_readable;
    c->write->handler = on_writable;
    if (peer.sockaddr->sa_family != AF_UNIX) {
        set_tcp_option(c, TCP_NODELAY, 1);
        set_tcp_option(c, TCP_KEEPIDLE, SILENT_SECONDS);
        set_tcp_option(c, TCP_KEEPINTVL, 1);
        set_tcp_option(c, TCP_USER_TIMEOUT, SILENT_SECONDS * 1000);
    }
    return true;
}

/* The time runs from now: a long turn of nginx's own is no reason to give up on the daemon. */
static void set_deadlines(struct link *link)
{
    ngx_time_update();
    for (struct call *call = TAILQ_LAST(&link->calls, calls); call && !call->has_deadline;
         call = TAILQ_PREV(call, calls, entry)) {
        call->deadline = ngx_current_msec + link->timeout;
        call->has_deadline = true;
    }
}

static void on_flush(ngx_event_t *event)
{
    struct link *link = event->data;

    /* A busy worker saves two system calls and a waking by sending every other turn. */
    link->has_waited = !link->has_waited && link->unsent >= BUSY_TURN;
    if (link->has_waited) {
        ngx_post_event(event, &ngx_posted_next_events);
        return;
    }
    link->unsent = 0;
    if (TAILQ_EMPTY(&link->calls))
        return;
    if (!link->connection && !open_connection(link)) {
        end_calls(link, NULL);
        return;
    }
    set_deadlines(link);
    send_output(link);
}

/* Deadlines rise along the queue, so one timer serves all. An overdue call keeps its place. */
static void on_timer(ngx_event_t *event)
{
    struct link *link = event->data;

    if (link->connection)
        receive_now(link);
    for (struct call *call = TAILQ_FIRST(&link->calls); call; call = TAILQ_NEXT(call, entry)) {
        ngx_msec_t left = call->has_deadline ? call->deadline - ngx_current_msec : link->timeout;

        if (call->is_overdue)
            continue;
        if ((ngx_msec_int_t)left > 0) {
            if (link->timer.timer_set)
                ngx_del_timer(&link->timer);
            ngx_add_timer(&link->timer, left);
            return;
        }
        link_complain(link, 0, "has not answered within rateweir_timeout", TEXT(""));
        link->is_stalled = call->is_overdue = true;
        if (call->ops->overdue)
            call->ops->overdue(call);
    }
}

/* nginx would log each failed attempt to connect, so it is given a log that takes nothing. */
void link_init(struct link *link)
{
    TAILQ_INIT(&link->calls);
    link->flush = (ngx_event_t){.handler = on_flush, .data = link, .log = &link->silent};
    link->timer = (ngx_event_t){.handler = on_timer, .data = link, .log = &link->silent};
}

void link_close(struct link *link)
{
    /* Ending a call would resume its request. */
    if (ngx_terminate)
        return;
    end_calls(link, NULL);
    free(link->output.data);
    free(link->wanted_headers);
}
