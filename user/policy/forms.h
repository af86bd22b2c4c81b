/* The one form of each attribute's value, which requests and the policy are both brought to. */
#pragma once

#include "base/text.h"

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

void lower_case(char *text);
