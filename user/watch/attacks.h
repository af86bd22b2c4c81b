/* Feeds a filter's samples to the detector, and takes what it finds to the filter, the log, the
 * archive and the hook. */
#pragma once

#include "base/json.h"
#include "base/worker.h"
#include "packet/filter.h"

struct attack_watch;

/* Files are written by `worker`. The paths must outlive it. */
struct attack_watch *attack_watch_new(struct event_base *base, struct worker *worker,
                                      const char *state_dir, const char *socket);
void attack_watch_free(struct attack_watch *watch);

/* Call it with each policy that comes into force. */
void attack_watch_configure(struct attack_watch *watch, struct policy *policy);
/* Goes over to another filter, or to none. Times are on the monotonic clock. */
void attack_watch_follow(struct attack_watch *watch, const struct filter *filter, nanos now);

void attack_watch_add(struct attack_watch *watch, const struct sample *sample);
/* Call it every SAMPLE_INTERVAL, after the samples. */
void attack_watch_tick(struct attack_watch *watch, nanos now);

/* Leaves the archive to another daemon, and from now on only keeps the fingerprints in force. Call
 * it until it returns true, when all is saved. */
bool attack_watch_suspend(struct attack_watch *watch);
void attack_watch_resume(struct attack_watch *watch);

/* All reports with their captures' paths, the latest first. */
json_t *attack_watch_list(const struct attack_watch *watch);
/* The latest few, without paths. */
json_t *attack_watch_latest(const struct attack_watch *watch, size_t most);
/* Counters, and the "current" report or null. */
json_t *attack_watch_status(const struct attack_watch *watch);
