/* The daemon is a list of parts around one event loop. A new policy goes through all of them in
 * three steps (prepare, activate, commit), so that it takes effect everywhere or nowhere. */
#pragma once

#include "base/worker.h"
#include "control/server.h"
#include "daemon/guard.h"
#include "daemon/options.h"

/* How a new policy is being put in force. */
struct rollout {
    nanos trial_ends;        /* on CLOCK_BOOTTIME; 0 unless it is on trial */
    struct policy *rollback; /* what the trial goes back to; may be NULL */
    bool is_confirmed;       /* from now on, so what it leaves no room for may be deleted */
    bool detached;           /* it is to filter no packets, whatever it says */
    struct guard guard;
};

struct daemon {
    struct event_base *base;
    struct worker *worker;
    const struct paths *paths;
    struct policy *policy;  /* in force; NULL until the first commit has ended */
    struct rollout rollout; /* only for those three steps */
    struct control_server *control;
    struct handover *handover; /* set while a new daemon takes over from this one */
    struct takeover *takeover; /* set while this one is the new */
    struct changes *changes;
    struct frontend *frontend;
    struct trial *trial; /* the background thread's */

    /* Each belongs to one part, which makes it at its first commit. */
    struct engine *engine;
    struct engine_services *services;
    struct filter *filter; /* NULL while nothing is attached */
    /* If set, called when `filter` has become another view, just before the old one is freed. */
    void (*filter_changed)(struct daemon *daemon);
};

/* Every part that names a command has its handler called, in the parts' order, on one result. */
struct handler {
    const char *command;
    int (*run)(struct daemon *daemon, struct call *call, struct error *err);
};

/* Any member may be NULL. */
struct part {
    /* On the background thread, one policy at a time: does all that is slow or can fail, and leaves
     * it in `*staged`. It may read only what nothing but `commit` changes. It changes nothing that
     * `discard` cannot undo, and if it fails, it has cleaned up. */
    int (*prepare)(const struct daemon *daemon, struct policy *next, void **staged,
                   struct error *err);
    /* On the same thread, once every part has prepared: a step that can fail, and cannot be undone
     * if it succeeds. So only one part may have it: the packet part, which swaps the XDP program.
     */
    int (*activate)(const struct daemon *daemon, struct policy *next, void **staged,
                    struct error *err);
    /* On the loop: one of these two follows each `prepare` that succeeded. */
    void (*commit)(struct daemon *daemon, struct policy *next, void *staged);
    void (*discard)(struct daemon *daemon, void *staged);
    /* When the daemon is told to stop: may run the loop for a moment longer. */
    void (*linger)(struct daemon *daemon);
    /* After the loop has ended, if there was a commit, and before any part stops: settles what
     * other parts are waiting for. */
    void (*drain)(struct daemon *daemon);
    /* Then last part first. The worker is idle, and still takes jobs. `interrupted` is true for
     * Ctrl-C. */
    void (*stop)(struct daemon *daemon, bool interrupted);
    const struct handler *handlers; /* ends with {0} */

    /* On the loop, for daemon/handover.h. Last part first, and again until it returns true: lets go
     * of what the new daemon needs in order to start, such as a file's lock. */
    bool (*suspend)(struct daemon *daemon);
    /* The new daemon has failed. */
    void (*resume)(struct daemon *daemon);
    /* What has changed since, from the old daemon to the new one. Requests wait meanwhile. */
    void (*save)(struct daemon *daemon, struct ipc_message *message);
    void (*restore)(struct daemon *daemon, const struct ipc_message *message);
    /* The new daemon has taken over. This one may decide a last few requests before it stops. */
    void (*retire)(struct daemon *daemon);
};

extern const struct part engine_part, frontend_part, packet_part, watch_part;

enum { PART_COUNT = 4 };
extern const struct part *const parts[PART_COUNT];

/* A timer that repeats until it is freed. */
struct event *daemon_every(const struct daemon *daemon, nanos interval, event_callback_fn callback,
                           void *context);

/* What its keys are hashed with. */
struct text daemon_seed(const struct daemon *daemon);

/* Runs a command. It is the `control_handler` of a daemon. */
int daemon_call(void *daemon, struct call *call, struct error *err);

/* What the status command would answer; no part holds that call. */
json_t *daemon_status(struct daemon *daemon);
