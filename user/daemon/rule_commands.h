/* The commands that add, list and remove live rules. */
#pragma once

#include "daemon/part.h"

int command_rule_add(struct daemon *daemon, struct call *call, struct error *err);
int command_rule_list(struct daemon *daemon, struct call *call, struct error *err);
int command_rule_remove(struct daemon *daemon, struct call *call, struct error *err);
