/*
 * A policy's customers: who is listed, in which tier and with which attributes.
 *
 * A *customer* is what has a plan. With `account`, that is an account, and the attributes of `by`
 * name its *members*: API keys and users, which have no plan of their own.
 */
#pragma once

#include "policy/customers/customer_id.h"
#include "policy/customers/tiers.h"
#include "policy/requests/attributes.h"

enum { MAX_MEMBER_KINDS = 8 };

#define NO_CELLS UINT32_MAX

/* Or a member. */
struct customer {
    struct map_item item;
    int tier;       /* an account's may be NO_TIER */
    uint32_t cells; /* where its values lie in `cells`: one terminated string for each column */
};

struct member_kind {
    int slot;
    struct customer_map listed;
};

struct customers {
    int by;           /* the slot that names a customer; NO_SLOT without the section */
    enum form form;   /* of that slot */
    int default_tier; /* or NO_TIER */
    /* The policy names no tier, so that one has been made up. It is not for unlisted keys. */
    bool has_only_tier;
    size_t count;
    struct customer_map listed; /* from the file */
    struct customer_map named;  /* from `tiers`, which overrides the file's tier */
    int columns[MAX_SLOTS];     /* the slots that the file fills */
    int column_count;
    bool file_lacks_tiers;
    char *cells;

    int member_kinds; /* 0 without `account` */
    struct member_kind members[MAX_MEMBER_KINDS];
    size_t member_count;
    slot_set naming; /* `by`, and the members' slots */

    /* Without `account`: the columns under which customers share a limit, as under key: [org]. */
    slot_set shared;
    struct map shared_values; /* each tag is a slot */
    bool needs_row;           /* an API key is then no customer's unless it has those columns */
};

void customers_clear(struct customers *customers);

/* Fails if the name is no customer's, but is a member's or one that customers share. */
int customers_check_name(const struct customers *customers, const struct slots *slots,
                         struct text name, struct error *err);

/* Reads a customer from the key of a map, which must not name a customer of its `earlier` keys. */
int customers_read_key(const struct customers *customers, const struct slots *slots,
                       const struct node *key, const struct customer_map *earlier,
                       struct written_customer *written, struct error *err);

/* The tier that the policy itself lists a customer in, or NO_TIER. */
static inline int customers_listed_tier(const struct customers *customers, struct customer_id *id)
{
    const struct customer *customer =
        customer_map_find(&customers->named, id) ?: customer_map_find(&customers->listed, id);

    return customer ? customer->tier : NO_TIER;
}

/* The file's rows under a slot of `naming`. */
static inline const struct customer_map *customers_rows(const struct customers *customers, int slot)
{
    for (int i = 0; i < customers->member_kinds; i++)
        if (customers->members[i].slot == slot)
            return &customers->members[i].listed;
    return &customers->listed;
}

/* The first slot that names a customer or a member and is secret, or NO_SLOT. */
static inline int customers_secret_slot(const struct customers *customers,
                                        const struct slots *slots)
{
    slot_set secret = customers->naming & slots->secret;

    return secret ? __builtin_ctzll(secret) : NO_SLOT;
}
