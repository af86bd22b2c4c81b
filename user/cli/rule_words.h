/* Turns the arguments of `rule add` into a rule in YAML. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

/* Takes one rule as a policy writes it, or words such as `port=53 per_source=100/s`. */
int rule_text(char **words, int count, char **text, struct error *err);

/* Whether they are the former. */
bool is_whole_rule(char **words, int count);
