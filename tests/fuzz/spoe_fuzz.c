/* What HAProxy sends to `listen.spoe`. */
#include "fuzz/talk.h"

void fuzz(struct text input)
{
    talk_both_ways(&spoe_protocol, input);
}
