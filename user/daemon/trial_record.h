/*
 * What outlasts a daemon: confirmed.json, the manifest of the last confirmed policy, and
 * trial.json, which exists only while something is on trial or has been left unconfirmed.
 *
 * A policy's parts are its text and each of its files. A trial marks, by their digests, the parts
 * that it changes, and only confirming them takes the marks off. What confirmed.json names counts
 * as confirmed whatever the marks say, so a crash between the two files' writes does no harm.
 */
#pragma once

#include "daemon/options.h"
#include "daemon/snapshot.h"

/* From best to worst. */
enum policy_state {
    POLICY_CONFIRMED,
    POLICY_NEW,
    POLICY_WITHHELD,    /* somebody has to be there when it is put in force */
    POLICY_UNCONFIRMED, /* it has been on trial */
};

struct trial_record {
    const struct paths *paths;
    json_t *confirmed; /* a manifest, or NULL */
    json_t *trial;
    struct error damage; /* of trial.json; every change then counts as unconfirmed */
};

/* Fails only for a later version's files. */
int trial_record_open(struct trial_record *record, const struct paths *paths, struct error *err);
void trial_record_clear(struct trial_record *record);

enum policy_state trial_record_judge(const struct trial_record *record, const json_t *manifest);

/* How long this policy's trial has left, or 0. */
nanos trial_record_time_left(const struct trial_record *record, const json_t *manifest);

/* Whether the last trial goes back, or went back, to no filter. */
bool trial_record_is_detached(const struct trial_record *record);

/* These change the record in memory. */
void trial_record_begin(struct trial_record *record, const json_t *manifest, nanos length);
void trial_record_end(struct trial_record *record);
void trial_record_set_detached(struct trial_record *record, bool is_detached);
void trial_record_withhold(struct trial_record *record, const json_t *manifest);
/* Takes the marks off the policy, or with `withhold` leaves it at POLICY_WITHHELD. */
void trial_record_unmark(struct trial_record *record, const json_t *manifest, bool withhold);

/* Whether confirmed.json is not as it was left: the directory may have been replaced. */
bool trial_record_is_missing(const struct trial_record *record);

int trial_record_save_trial(const struct trial_record *record, struct error *err);
int trial_record_save_confirmed(const struct trial_record *record, struct error *err);
