/*
 * What every fuzz target stands on. Whatever an input names, the process reads only time zones and
 * a scratch directory of its own, and cannot open a socket or call bpf(). Its clock stands still
 * and its random bytes are fixed, so an input that fails once fails again.
 */
#pragma once

#include "engine/engine.h"
#include "engine/internal.h"
#include "engine/manage.h"

/* Each target defines this. The input is followed by nothing, not even a terminator. */
void fuzz(struct text input);

/* A promise of the product's, or of the rig's, that is broken ends the run as a crash does. */
#define REQUIRE(condition) ((condition) ? (void)0 : rig_fail(__FILE__, __LINE__, #condition))
void rig_fail(const char *file, int line, const char *what) __attribute__((noreturn));

/* `call` uses a `struct error err` that these declare. One that fails must say why. */
#define SUCCEEDS(call)                                                                             \
    ({                                                                                             \
        struct error err;                                                                          \
        err.text[0] = '\0';                                                                        \
        bool succeeded_ = (call) >= 0;                                                             \
        REQUIRE(succeeded_ || err.text[0]);                                                        \
        succeeded_;                                                                                \
    })
#define MUST_SUCCEED(call)                                                                         \
    ({                                                                                             \
        struct error err;                                                                          \
        if ((call) < 0)                                                                            \
            rig_fail(__FILE__, __LINE__, err.text);                                                \
    })

#define AUTO_ENGINE CLEANUP(engine_free_cleanup)

/* What every clock reads. Each input starts at 2027-01-15T08:00:00Z. */
extern _Atomic nanos rig_now;

/* The path of a file in the scratch directory, to free. */
char *rig_path(const char *name);
void rig_write(const char *name, struct text content);
/* Removes a directory in the scratch directory, if it is there. */
void rig_remove(const char *name);

/* Parses it as policy.yaml in the scratch directory. */
int rig_parse_policy(struct text source, struct policy **policy, struct error *err);

/* A policy with every algorithm, tiers, lists and a ban, which names no file or socket. */
extern const char rig_policy_text[];
struct policy *rig_policy(void);

/* Asks for a few decisions that between them meet each limit of that policy. */
void rig_ask(struct engine *engine);

/* Reads the input as one line of a log or trace. */
void rig_read_line(struct text line);

/* Replays the input as a log or trace. */
void rig_replay(struct text input);

/*
 * A copy of `sound`, to free, with the damage that `edits` describes: each edit is two bytes of
 * position, one of length, and the new bytes. A length of zero cuts off what follows.
 */
char *rig_damage(struct text sound, struct text edits, size_t *length);
