/* Hears a channel, on whichever server has a slot. Some messages may be missed. */
#pragma once

#include "store/redis/servers.h"

struct subscription;

/* Calls `heard` after each message, and each time that it has subscribed anew. */
struct subscription *subscription_open(struct servers *servers, const char *channel, unsigned slot,
                                       void (*heard)(void *context), void *context);

/* Before the servers. */
void subscription_close(struct subscription *subscription);
