/*
 * Which policy is in force, and what it goes back to. All of it runs on the background thread.
 *
 * A policy comes into force in one of three ways:
 *
 *   adopted   It becomes the confirmed policy, and any trial ends.
 *   tried     It gets a deadline. Its rollback policy is what was in force before the first of the
 *             trials that have followed each other.
 *   restored  The rollback policy returns, and nothing is confirmed.
 *
 *                  with no trial       during a trial    of an unconfirmed policy
 *   start          adopts              goes on with it   restores
 *   reload         adopts              adopts            adopts
 *   unattended     adopts              joins it          is refused
 *   lists          adopts              joins it          is refused
 *   confirm        does nothing        adopts
 *   deadline       does nothing        restores
 *
 * With `revert_after`, the first four try instead. An unattended start that fails restores too.
 */
#pragma once

#include "daemon/part.h"

enum trial_event_kind { TRIAL_START, TRIAL_RELOAD, TRIAL_LISTS, TRIAL_CONFIRM, TRIAL_TICK };

struct trial_event {
    enum trial_event_kind kind;
    const char *path; /* or NULL for that of the policy in force */
    struct safeguards safeguards;
    struct guard guard;
    /* Puts a policy in force, or changes nothing. Only a start calls it again after a failure. */
    int (*apply)(void *context, struct policy *policy, const struct rollout *rollout,
                 struct error *err);
    void *context;
};

/* The state after an event. */
struct trial_status {
    struct words digest;   /* SHA-256 of the text of the policy in force */
    nanos ends;            /* on CLOCK_BOOTTIME; 0 without a trial */
    bool has_reverted;     /* what is in force was restored after a trial */
    struct error fallback; /* empty, or why the start did not take the file */
    struct error unsaved;  /* empty, or why what is confirmed is not all on the disk */
    bool would_be_undone;  /* by a restart, because of that */
};

struct trial *trial_new(const struct paths *paths);
void trial_free(struct trial *trial);

/* A tick ends a trial that is due, and otherwise saves what the disk lacks. */
int trial_handle(struct trial *trial, const struct trial_event *event, struct error *err);
struct trial_status trial_status(const struct trial *trial);

/* The filter has been removed, and the end of a trial is not to bring it back. */
void trial_note_detach(struct trial *trial);
/* Ctrl-C has removed it, which also ends the trial. */
void trial_note_interrupt(struct trial *trial);
