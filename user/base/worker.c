#include "base/worker.h"

#include <signal.h>
#include <sys/eventfd.h>
#include <sys/queue.h>

#include "base/memory.h"

struct job {
    void (*work)(void *);
    void (*done)(void *);
    void *context;
    STAILQ_ENTRY(job) link;
};

struct worker {
    pthread_t thread;
    pthread_mutex_t lock; /* guards the two queues and `stopping` */
    pthread_cond_t wanted;
    STAILQ_HEAD(job_queue, job) waiting, finished;
    bool stopping;
    size_t unfinished;  /* the loop's own count of jobs that are not done */
    int finished_count; /* a semaphore that the loop can poll */
    struct event *on_finished;
};

/* Waits for a job; NULL once the queue is empty and the worker is stopping. */
static struct job *take(struct worker *worker, struct job_queue *queue)
{
    pthread_mutex_lock(&worker->lock);
    while (STAILQ_EMPTY(queue) && !worker->stopping)
        pthread_cond_wait(&worker->wanted, &worker->lock);

    struct job *job = STAILQ_FIRST(queue);
    if (job)
        STAILQ_REMOVE_HEAD(queue, link);
    pthread_mutex_unlock(&worker->lock);
    return job;
}

static void put(struct worker *worker, struct job_queue *queue, struct job *job, bool goes_first)
{
    pthread_mutex_lock(&worker->lock);
    if (goes_first)
        STAILQ_INSERT_HEAD(queue, job, link);
    else
        STAILQ_INSERT_TAIL(queue, job, link);
    pthread_mutex_unlock(&worker->lock);
}

static void *run_jobs(void *argument)
{
    struct worker *worker = argument;

    for (struct job *job; (job = take(worker, &worker->waiting));) {
        job->work(job->context);
        put(worker, &worker->finished, job, false);
        eventfd_write(worker->finished_count, 1);
    }
    return NULL;
}

static void finish_one(struct worker *worker)
{
    eventfd_t one;

    if (!worker->unfinished || eventfd_read(worker->finished_count, &one))
        return;

    AUTO_FREE struct job *job = take(worker, &worker->finished);
    worker->unfinished--;
    if (job && job->done)
        job->done(job->context);
}

static void on_finished(evutil_socket_t fd, short what, void *worker)
{
    finish_one(worker);
}

int thread_start(pthread_t *thread, void *(*run)(void *), void *argument)
{
    sigset_t all, before;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int failure = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return failure;
}

int worker_new(struct event_base *base, struct worker **made, struct error *err)
{
    AUTO_CLOSE int count = eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE);
    AUTO_FREE struct worker *worker = xcalloc(1, sizeof *worker);

    pthread_mutex_init(&worker->lock, NULL);
    pthread_cond_init(&worker->wanted, NULL);
    STAILQ_INIT(&worker->waiting);
    STAILQ_INIT(&worker->finished);
    worker->finished_count = count;
    if (count < 0 || (errno = thread_start(&worker->thread, run_jobs, worker)))
        return fail_errno(err, "cannot start the background thread");
    worker->on_finished =
        must(event_new(base, TAKE_FD(count), EV_READ | EV_PERSIST, on_finished, worker));
    event_add(worker->on_finished, NULL);
    *made = TAKE(worker);
    return 0;
}

static void submit(struct worker *worker, struct job job, bool goes_first)
{
    worker->unfinished++;
    put(worker, &worker->waiting, xmemdup(&job, sizeof job), goes_first);
    pthread_cond_signal(&worker->wanted);
}

void worker_submit(struct worker *worker, void (*work)(void *), void (*done)(void *), void *context)
{
    submit(worker, (struct job){.work = work, .done = done, .context = context}, false);
}

void worker_submit_first(struct worker *worker, void (*work)(void *), void (*done)(void *),
                         void *context)
{
    submit(worker, (struct job){.work = work, .done = done, .context = context}, true);
}

bool worker_is_idle(const struct worker *worker)
{
    return !worker->unfinished;
}

void worker_drain(struct worker *worker)
{
    while (worker->unfinished)
        finish_one(worker);
}

void worker_free(struct worker *worker)
{
    worker_drain(worker);
    pthread_mutex_lock(&worker->lock);
    worker->stopping = true;
    pthread_mutex_unlock(&worker->lock);
    pthread_cond_signal(&worker->wanted);
    pthread_join(worker->thread, NULL);
    event_free(worker->on_finished);
    close(worker->finished_count);
    free(worker);
}
