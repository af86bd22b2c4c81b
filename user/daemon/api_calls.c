#include "daemon/api_calls.h"

#include "serve/http/api.h"

struct forwarded_call {
    struct call call; /* first */
    json_t *request;
    api_done *done;
    void *context;
};

static void on_answer(struct call *call)
{
    AUTO_FREE struct forwarded_call *forwarded = (struct forwarded_call *)call;

    forwarded->done(forwarded->context, call->code, &call->error, call->result);
    json_decref(call->result);
    json_decref(forwarded->request);
}

static void run(void *daemon, json_t *command, api_done *done, void *context)
{
    struct forwarded_call *forwarded = xcalloc(1, sizeof *forwarded);
    struct error err;

    *forwarded = (struct forwarded_call){
        {json_text_at(command, "command"), command, json_object(), .answer = on_answer},
        json_incref(command),
        done,
        context};

    struct call *call = call_hold(&forwarded->call);
    call_release(call, daemon_call(daemon, call, &err), &err);
}

void api_calls_start(struct daemon *daemon)
{
    api_use(run, daemon);
}
