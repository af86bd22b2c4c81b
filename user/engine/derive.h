/* The attributes that are worked out from others: the network, country and ASN of the address, and
 * the claims of a token. */
#pragma once

#include "engine/subject.h"

/* For a subject that has all that its request gives. */
void derive_attributes(struct subject *subject, const struct request_policy *policy, nanos wall);
