/* What a client sends to `listen.resp`. */
#include "fuzz/talk.h"

void fuzz(struct text input)
{
    talk_both_ways(&resp_protocol, input);
}
