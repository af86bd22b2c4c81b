#include "store/redis/call.h"

#include "base/memory.h"
#include "base/timer.h"

/* While a link opens or a slot moves. */
#define RETRY_DELAY (2 * MILLISECOND)

struct script_call {
    struct caller *caller;
    enum script script;
    unsigned slot;
    struct arguments arguments;
    call_done *done;
    void *context;
    nanos deadline;
    struct server *server; /* of the last try */
    struct event *retry;
    LIST_ENTRY(script_call) next;
};

static void on_reply(void *context, const redisReply *reply);
static void on_retry(evutil_socket_t fd, short what, void *context);

static void add_bulk_string(struct buffer *bytes, struct text word)
{
    buffer_add_string(bytes, "$");
    buffer_add_integer(bytes, (int64_t)word.length);
    buffer_add_string(bytes, "\r\n");
    buffer_add(bytes, word.data, word.length);
    buffer_add_string(bytes, "\r\n");
}

void arguments_add(struct arguments *arguments, struct text word)
{
    add_bulk_string(&arguments->bytes, word);
    arguments->count++;
}

void arguments_add_number(struct arguments *arguments, int64_t number)
{
    arguments_add(arguments, text_of(words_printf("%lld", (long long)number).text));
}

static void finish(struct script_call *call, enum call_result result, const redisReply *reply)
{
    call->done(call->context, result, reply);
    buffer_free(&call->arguments.bytes);
    free(call);
}

static bool is_hopeless(const struct script_call *call)
{
    return clock_monotonic() >= call->deadline ||
           servers_state(call->caller->servers, call->slot) == SERVER_DOWN;
}

static void retry_later(struct script_call *call)
{
    call->retry = must(evtimer_new(call->caller->servers->setup.base, on_retry, call));
    timer_start(call->retry, is_hopeless(call) ? 0 : RETRY_DELAY);
    LIST_INSERT_HEAD(&call->caller->retrying, call, next);
}

/* `importer` is the server that an ASK has named, or NULL. */
static void attempt(struct script_call *call, struct server *importer)
{
    struct servers *servers = call->caller->servers;
    struct server *server = call->server = importer ?: servers->owners[call->slot];
    CLEANUP(buffer_free) struct buffer command = {0};

    if (!server || server->state != SERVER_UP) {
        retry_later(call);
        return;
    }
    if (importer)
        link_command(&server->link, NULL, NULL, "ASKING");

    bool is_loaded = server->loaded_scripts & 1U << call->script;
    buffer_add_string(&command, "*");
    buffer_add_integer(&command, 2 + (int64_t)call->arguments.count);
    buffer_add_string(&command, "\r\n");
    add_bulk_string(&command, is_loaded ? TEXT("EVALSHA") : TEXT("EVAL"));
    add_bulk_string(&command, text_of(is_loaded ? servers->digests[call->script].text
                                                : script_text(call->script)));
    buffer_add(&command, call->arguments.bytes.data, call->arguments.bytes.length);
    link_send(&server->link, on_reply, call, (struct text){command.data, command.length});
}

static void retry(struct script_call *call, struct server *importer)
{
    if (is_hopeless(call))
        finish(call, CALL_NOT_RUN, NULL);
    else
        attempt(call, importer);
}

static void on_retry(evutil_socket_t fd, short what, void *context)
{
    struct script_call *call = context;

    LIST_REMOVE(call, next);
    event_free(call->retry);
    retry(call, NULL);
}

/* "MOVED 3999 10.0.0.6:6379", or ASK. If it names no host, discovery may yet find the owner. */
static void redirect(struct script_call *call, const redisReply *reply)
{
    struct servers *servers = call->caller->servers;
    const char *host = strrchr(reply->str, ' ') + 1, *colon = strrchr(host, ':');
    struct server *target = NULL;

    if (colon)
        target = servers_obtain(servers, &call->server->address,
                                (struct text){host, (size_t)(colon - host)},
                                strtoll(colon + 1, NULL, 10));
    if (reply_is_error(reply, "MOVED")) {
        servers_assign(servers, call->slot, call->slot, target);
        servers->is_cluster = servers->is_stale = true;
    }
    if (!target || target == call->server)
        retry_later(call);
    else
        retry(call, reply_is_error(reply, "ASK") ? target : NULL);
}

static void on_error(struct script_call *call, const redisReply *reply)
{
    /* A script that fails halfway keeps what it has written. Redis then says where it was. */
    bool has_begun = strstr(reply->str, "@user_script");

    if (reply_is_error(reply, "NOSCRIPT")) {
        call->server->loaded_scripts = 0;
        retry(call, NULL);
    } else if (call->script == SCRIPT_CROSS_SLOT && !has_begun) {
        finish(call, CALL_REFUSED, NULL);
    } else if (reply_is_redirection(reply)) {
        redirect(call, reply);
    } else if (reply_is_error(reply, "TRYAGAIN")) {
        retry_later(call);
    } else {
        /* A Cluster that lists no slots: the user may not ask, or a proxy stands in front. */
        call->caller->servers->is_cluster |= strstr(reply->str, "CROSSSLOT") != NULL;
        server_fail(call->server, reply->str);
        finish(call, has_begun ? CALL_IN_DOUBT : CALL_NOT_RUN, NULL);
    }
}

static void on_reply(void *context, const redisReply *reply)
{
    struct script_call *call = context;

    if (!reply) {
        finish(call, CALL_IN_DOUBT, NULL);
    } else if (reply->type == REDIS_REPLY_ERROR) {
        on_error(call, reply);
    } else {
        call->server->loaded_scripts |= 1U << call->script;
        finish(call, CALL_ANSWERED, reply);
    }
}

void call_script(struct caller *caller, enum script script, unsigned slot,
                 struct arguments arguments, call_done *done, void *context)
{
    struct script_call *call = xcalloc(1, sizeof *call);

    *call = (struct script_call){caller,
                                 script,
                                 slot,
                                 arguments,
                                 done,
                                 context,
                                 .deadline =
                                     clock_monotonic() + servers_policy(caller->servers)->timeout};
    attempt(call, NULL);
}

void caller_clear(struct caller *caller)
{
    for (struct script_call *next, *call = LIST_FIRST(&caller->retrying); call; call = next) {
        next = LIST_NEXT(call, next);
        event_free(call->retry);
        finish(call, CALL_NOT_RUN, NULL);
    }
}
