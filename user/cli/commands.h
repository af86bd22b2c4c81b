/* The subcommands, one file each. */
#pragma once

#include "cli/command.h"

extern const struct command status_command, init_command, run_command, check_command,
    reload_command, detach_command, confirm_command, ban_command, unban_command, bans_command,
    tier_command, customer_command, credit_command, usage_command, explain_command, reset_command,
    top_command, attacks_command, rule_command, capture_command, replay_command, follow_command;
