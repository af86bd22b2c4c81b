/* The canonical form of attribute values. Requests and the policy's patterns are compared in it. */
#pragma once

#include "base/address.h"
#include "base/search.h"
#include "policy/requests/attributes.h"
#include "policy/requests/target.h"

enum { CANONICAL_SLACK = PATH_SLACK };

/*
 * For any attribute but the address; `slots.forms` has each one's form. The result lies in `value`
 * or in `buffer`, which needs CANONICAL_SLACK bytes more than the value.
 *
 *   plain     without "Bearer " in front
 *   caseless  the same, in one letter case
 *   method    in upper case, and so is a country
 *   asn       without "AS" in front
 *   host      in lower case, without a port or a final dot
 *   path      the first reading of policy/requests/target.h
 */
struct text canonical_value(struct text value, enum form form, char *buffer);

enum { NETWORK_TEXT_SIZE = sizeof "ffff:ffff:ffff::/48" };

/* The /24 or the /48 that an address lies in, written as usual. */
struct text canonical_network(ip_address address, char buffer[NETWORK_TEXT_SIZE]);

/* Spares most plain values the call. The value is not empty. */
static inline bool is_surely_canonical(struct text value)
{
    return value.data[0] > ' ' && value.data[value.length - 1] > ' ' &&
           (value.data[0] | 0x20) != 'b';
}

/* A request's attributes in canonical form. */
struct values {
    slot_set present;
    struct text texts[MAX_SLOTS]; /* of those present; the address's is its sixteen bytes */
    ip_address address;
    struct text other_paths[MAX_OTHER_PATHS]; /* what some servers take the path for */
    size_t other_path_count;
    struct searches *searches; /* in these texts */
};

static inline struct text values_get(const struct values *values, int slot)
{
    return values->present & SLOT_BIT(slot) ? values->texts[slot] : TEXT("");
}

static inline void values_set(struct values *values, int slot, struct text value)
{
    values->texts[slot] = value;
    values->present |= SLOT_BIT(slot);
}

/* Reading 0 is the canonical path, and the other paths follow. */
static inline struct text values_path(const struct values *values, size_t reading)
{
    return reading ? values->other_paths[reading - 1] : values_get(values, SLOT_PATH);
}

void lower_case(char *text);
