/*
 * The bans, tiers and resets that the fleet has yet to hear of. It holds only names, such as
 * "ban 192.0.2.1": what is sent is how each stands by then, so many changes to one cost one.
 */
#pragma once

#include <stdbool.h>

#include "base/map.h"
#include "store/ledger.h"

#define OUTBOX_FACT "unshared"

struct outbox {
    struct map letters;
    uint64_t *taken; /* the ids of those on their way */
    size_t taken_count;
    struct ledger *ledger; /* if set, keeps the names over a restart */
    /* Whoever sends sets these. Without `added`, the keeper adds nothing. */
    void (*added)(void *context);
    void *context;
    bool is_deaf; /* while changes are being made that are not for the fleet */
};

void outbox_init(struct outbox *outbox);
void outbox_clear(struct outbox *outbox);

void outbox_add(struct outbox *outbox, const char *kind, const char *subject);
void outbox_withdraw(struct outbox *outbox, const char *kind, const char *subject);
bool outbox_holds(const struct outbox *outbox, const char *kind, const char *subject);
/* Puts back a name from the ledger; false if it is none. */
bool outbox_restore(struct outbox *outbox, const char *name);

/* Hands over up to `most` names, which stay until they are settled. */
void outbox_take(struct outbox *outbox, size_t most,
                 void (*send)(void *context, struct text kind, const char *subject), void *context);

/* If they arrived, drops those taken that have not changed again since. */
void outbox_settle(struct outbox *outbox, bool have_arrived);

static inline size_t outbox_count(const struct outbox *outbox)
{
    return outbox->letters.count;
}
