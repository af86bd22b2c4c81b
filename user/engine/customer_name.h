/* A customer or a member, as a command names it. */
#pragma once

#include "policy/requests/canonical.h"
#include "policy/requests/requests.h"

/* It points into itself, so it cannot be copied. */
struct customer_name {
    int slot;
    struct customer_id id;
    char stored[MAX_CUSTOMER_NAME + CANONICAL_SLACK]; /* and shown: a secret one as its digest */
    char canonical[MAX_CUSTOMER_NAME + CANONICAL_SLACK];
};

/* `slot` is one of `customers.naming`, or NO_SLOT in a policy that has none. */
int customer_name_read(const struct request_policy *policy, int slot, struct text written,
                       struct customer_name *name, struct error *err);

/* For a message about a name that nothing lists, which may be a key in the wrong place. */
struct words customer_name_words(const struct customer_name *name);

/* Takes "ATTRIBUTE=" off the front if that names customers or members, and returns its slot.
 * Otherwise returns NO_SLOT. */
int customer_name_take_slot(const struct request_policy *policy, struct text *written);
