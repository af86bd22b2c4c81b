/* One limit of `requests`, as it has been read. */
#pragma once

#include "policy/customers/customer_id.h"
#include "policy/requests/allowance.h"
#include "policy/requests/costs.h"
#include "policy/requests/meters.h"

enum { MAX_KEY_PARTS = 8 };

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
    size_t position;    /* among the policy's limits */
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
