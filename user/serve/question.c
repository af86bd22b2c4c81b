#include "serve/question.h"

#include <event2/event.h>
#include <sys/param.h>

#include "base/memory.h"
#include "serve/pool.h"

struct question {
    struct inquiry inquiry;
    struct decision decision;
    struct answer_form form;

    /* Only for an answer that comes later. */
    struct connection *connection;
    struct reply *reply;
    struct buffer answer;
    struct event *timer;
    nanos turn; /* on the monotonic clock */
};

static void question_free(void *context)
{
    struct question *question = context;

    engine_cancel(question->connection->pool->engine, &question->inquiry);
    if (question->timer)
        event_free(question->timer);
    buffer_free(&question->answer);
    free(question);
}

/* libevent's clock is coarse and its timers may fire a tick early, so this looks for itself. */
static void deliver_in_turn(int fd, short what, void *context)
{
    struct question *question = context;
    nanos wait = question->timer ? question->turn - clock_monotonic() : 0;

    if (wait > 0) {
        struct timeval timeout = timeval_of(wait);

        evtimer_add(question->timer, &timeout);
        return;
    }
    connection_complete(question->connection, question->reply, &question->answer);
    question_free(question);
}

/* A held reply is written now, while the rule's name is valid, with its times as they will be. */
static void on_decided(struct inquiry *inquiry)
{
    struct question *question = inquiry->context;
    struct decision *decision = &question->decision;

    if (question->form.hold && decision->delay > 0) {
        struct event_base *base = question->connection->pool->base;

        question->turn = clock_monotonic() + decision->delay;
        question->timer = must(evtimer_new(base, deliver_in_turn, question));
        decision->reset = MAX(decision->reset - decision->delay, 0);
        decision->delay = 0;
    }
    question->form.write(&question->answer, decision, question->form.style);
    deliver_in_turn(-1, 0, question);
}

/* The engine may keep the inquiry, so it is on the heap; one that it does not keep is used again.
 */
int question_ask(struct connection *connection, const struct request *request,
                 struct answer_form form, struct error *err)
{
    struct pool *pool = connection->pool;

    if (!pool->spare_question)
        pool->spare_question = xcalloc(1, sizeof(struct question));

    struct question *question = pool->spare_question;
    question->inquiry = (struct inquiry){.requests = request,
                                         .count = 1,
                                         .decisions = &question->decision,
                                         .done = on_decided,
                                         .context = question};
    int result = engine_decide(pool->engine, &question->inquiry, pool->now, err);
    if (result < 0)
        return result;
    if (result != ENGINE_PENDING && !(form.hold && question->decision.delay > 0)) {
        form.write(connection_output(connection), &question->decision, form.style);
        return 0;
    }

    pool->spare_question = NULL;
    question->form = form;
    question->connection = connection;
    question->reply = connection_reserve(connection, question_free, question);
    if (result != ENGINE_PENDING)
        on_decided(&question->inquiry);
    return 0;
}
