/*
 * A daemon gives way to another with no gap. This is the old one's side; daemon/takeover.h is the
 * new one's.
 *
 * 1. The new daemon asks, on the control socket. The old one finishes its commands and takes no
 *    more, saves, and lets go of the state directory and the pins. It sends the control socket and
 *    the listeners, and goes on deciding.
 * 2. The new daemon starts as any does, however long that takes. If it fails or dies, the old one
 *    takes everything back.
 * 3. The new daemon says that it is ready. The old one stops reading, and sends its connections and
 *    what has changed since step 1. Only during this step do requests wait.
 * 4. The old daemon delivers the replies that it is holding, sends those connections too, and ends.
 */
#pragma once

#include "daemon/part.h"

/* The control command "hand-over", which sets `daemon->handover` until it has failed. */
int command_hand_over(struct daemon *daemon, struct call *call, struct error *err);

/* Whether a command can still be carried out. */
bool handover_allows(const struct handover *handover, const char *command);

/* The loop ends after a hand-over. This has it end after one that fails too: any sooner, usage
 * would be lost. */
void handover_stop_afterwards(struct handover *handover);

void handover_free(struct handover *handover);
