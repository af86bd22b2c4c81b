/* Tells the next daemon, until a reboot, that the filter has been removed on purpose. */
#pragma once

#include "daemon/options.h"

void detach_note_set(const struct paths *paths, bool is_detached);
bool detach_note_exists(const struct paths *paths);
