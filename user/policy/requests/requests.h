/* The request layer of a policy: the limits of `requests`, and the sections that they draw on. */
#pragma once

#include "policy/customers/customers.h"
#include "policy/requests/allowance.h"
#include "policy/requests/costs.h"
#include "policy/requests/match_index.h"
#include "policy/requests/meters.h"

enum {
    MAX_LIMITS = MAX_MATCHES,
    MAX_EXEMPT = 64, /* each is tried on every request */
    MAX_KEY_PARTS = 8,
    MAX_PREFETCHED_LIMITS = 4,
};

/* What a limit gives one tier or one customer. */
struct grant {
    enum {
        GRANT_UNMATCHED, /* `match` leaves the tier out */
        GRANT_NONE,      /* a rate map leaves the tier out */
        GRANT_UNLIMITED,
        GRANT_LIMITED,
    } kind;
    struct allowance allowance;
};

struct override {
    struct map_item item;
    struct grant grant;
};

struct request_limit {
    char name[NAME_SIZE];
    uint64_t name_hash; /* the same in every process */
    struct match match;
    int key[MAX_KEY_PARTS];        /* slots */
    int sorted_key[MAX_KEY_PARTS]; /* the same by their names, which is how ids are made */
    int key_count;
    slot_set key_slots;
    bool is_by_customer;  /* the key has only what the customer file fixes */
    bool is_per_customer; /* no two customers share a key */
    int algorithm;        /* as the policy gives it, or negative */
    struct grant *grants; /* by tier */
    struct customer_map overrides;
    size_t override_count;
    struct costs costs;
    bool is_in_flight; /* its allowance is a sliding window over the lease, of open tickets */
    bool has_ticket;
    nanos lease;
    enum meter_setting meter_setting;
    enum rate_calendar meter;     /* the periods by which its usage is recorded, or CALENDAR_NONE */
    int meter_key[MAX_KEY_PARTS]; /* then: the key, in the order of a row's name */
    nanos block;
    uint64_t ban_after; /* the denials within a period that earn a ban; 0 for none */
    nanos ban_for;
    bool dry_run;
};

struct request_policy {
    struct slots slots;
    struct jwt_verifiers jwt;
    struct tiers tiers;
    struct customers customers;
    struct request_limit *limits;
    size_t count;
    struct match_index index;
    struct match *exempt;
    size_t exempt_count;
    bool has_costs;     /* some limit has a cost of its own, gives tickets, or is metered */
    size_t meter_count; /* of limits that are metered */
    /* Limits that a customer's requests all meet, under a key that the name alone gives. */
    const struct request_limit *prefetched[MAX_PREFETCHED_LIMITS];
    size_t prefetched_count;
    struct map names; /* by name_hash; each tag is a position in `limits` */
    char *timezone;   /* NULL for UTC */
    uint64_t memory;
};

struct request_nodes {
    const struct node *limits, *exempt, *customers, *attributes, *timezone, *memory;
};

int request_policy_read(const struct request_nodes *nodes, bool dry_run,
                        struct request_policy *policy, struct header_sources *headers,
                        struct error *err);
/* Also after a failed read. */
void request_policy_clear(struct request_policy *policy);

/* allowance_words, or "3 in flight". */
struct words limit_allowance_words(const struct request_limit *limit,
                                   const struct allowance *allowance);

/* NULL if there is no limit of this name. */
const struct request_limit *request_policy_find(const struct request_policy *policy,
                                                const char *name);
