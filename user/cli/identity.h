/* What the commands say of tokens, countries and ASNs. */
#pragma once

#include "policy/policy.h"

void check_note_identity(const struct policy *policy, json_t *notes);
void status_print_identity(const json_t *status);
void explain_print_tokens(const json_t *result);
