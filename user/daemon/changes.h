/* Takes the parts from one policy to the next, as daemon/trial.h decides. Changes are queued and do
 * not stall the loop; one that fails changes nothing. */
#pragma once

#include "daemon/part.h"

/* With `watches`, a change of the policy's files is as good as SIGHUP. */
struct changes *changes_new(struct daemon *daemon, bool watches);
/* After the worker has drained. Ctrl-C also ends a trial, since it removes the filter. */
void changes_free(struct changes *changes, bool interrupted);

/* The first policy, before the loop runs. */
int changes_start(struct changes *changes, const char *path, struct safeguards safeguards,
                  struct error *err);

/* Each releases `call` when it is done. A NULL `path` is the current one. */
void changes_reload(struct changes *changes, const char *path, struct safeguards safeguards,
                    struct call *call);
void changes_reload_lists(struct changes *changes, struct safeguards safeguards, struct call *call);
void changes_confirm(struct changes *changes, struct call *call);

/* An unattended reload: it neither ends a trial nor brings back a policy that failed one. */
void changes_hang_up(struct changes *changes);

/* True once no change is under way or queued. Later ones then wait until it is resumed. */
bool changes_suspend(struct changes *changes);
void changes_resume(struct changes *changes);

/* Adds "digest" and "reloads"; "reverts_in" during a trial, "reverted" after one that was not
 * confirmed, "fallback" after a start that did not take its file, and "unsaved" while the confirmed
 * policy is not on the disk. */
void changes_status(const struct changes *changes, json_t *status);
