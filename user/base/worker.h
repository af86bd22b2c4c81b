/* The one background thread, for whatever would stall the event loop. Jobs run one at a time, in
 * the order given. */
#pragma once

#include <event2/event.h>
#include <pthread.h>
#include <stdbool.h>

#include "base/error.h"

/* pthread_create, for a thread that takes no signals: those belong to the loop's. */
int thread_start(pthread_t *thread, void *(*run)(void *), void *argument);

struct worker;

int worker_new(struct event_base *base, struct worker **worker, struct error *err);

/* Runs `work(context)` in the background, then `done(context)`, if given, on the loop. Call it on
 * the loop's thread. */
void worker_submit(struct worker *worker, void (*work)(void *), void (*done)(void *),
                   void *context);

/* The same, but before the jobs that are waiting. */
void worker_submit_first(struct worker *worker, void (*work)(void *), void (*done)(void *),
                         void *context);

/* Whether every job has run and is done. */
bool worker_is_idle(const struct worker *worker);

/* Blocks until every job, and each that their `done` submits, has run and is done. */
void worker_drain(struct worker *worker);

/* Drains first. */
void worker_free(struct worker *worker);
