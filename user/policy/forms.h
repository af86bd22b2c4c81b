/* The one form of each attribute's value, which requests and the policy are both brought to. */
#pragma once

#include "base/address.h"
#include "policy/attributes.h"

enum { FORM_SLACK = 2 };

/*
 * For any slot but the address's. The result lies in `value` or in `buffer`, which needs
 * FORM_SLACK bytes more than the value.
 *
 *   method  in upper case
 *   host    in lower case, without a port or a final dot
 *   path    in lower case, without a query or a final slash, percent-decoded once, and with //, .
 *           and .. resolved
 *   others  without "Bearer " in front
 */
struct text form_of(int slot, struct text value, char *buffer);

/* A request's attributes in their one form. */
struct values {
    slot_set present;
    struct text texts[MAX_SLOTS]; /* of those present; the address's is its sixteen bytes */
    ip_address address;
};

static inline struct text values_get(const struct values *values, int slot)
{
    return values->present & SLOT_BIT(slot) ? values->texts[slot] : TEXT("");
}

void lower_case(char *text);
