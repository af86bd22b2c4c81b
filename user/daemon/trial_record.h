/* What lets a trial outlast its daemon. The state directory says which policy is unconfirmed, by
 * its digest. The last confirmed policy may hold secrets, so its copy is no part of that directory:
 * it lies beside the control socket, which a reboot clears. */
#pragma once

#include "daemon/daemon.h"
#include "policy/policy.h"

/* Records that `policy` is on trial for `length`, and `confirmed`, if given, as the way back. */
int trial_record_begin(const struct paths *paths, const struct policy *policy, nanos length,
                       const struct policy *confirmed, struct error *err);

/* The record as it is, to free; and putting that back after a trial has failed to start. */
char *trial_record_save(const struct paths *paths);
void trial_record_restore(const struct paths *paths, const char *saved);

/* A filter that was detached is nothing to go back to. */
void trial_record_forget_confirmed(const struct paths *paths);

/* Records that nothing is on trial, and what is in force, if that filters packets. */
void trial_record_end(const struct paths *paths, const struct policy *confirmed);

/* Returns whether `policy` is the one on trial, and how long it has left, which may be negative. */
int trial_record_find(const struct paths *paths, const struct policy *policy, nanos *left,
                      struct error *err);

/* Whether a file has changed since a policy was last confirmed or, with none, since the boot. */
bool trial_record_is_news(const struct paths *paths, const char *policy_path);

/* The last confirmed policy, or NULL. */
struct policy *trial_record_confirmed(const struct paths *paths);
