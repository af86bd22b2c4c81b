/* An access log: as one line, where a read past its end shows, and as a file to replay. */
#include "fuzz/rig.h"

void fuzz(struct text input)
{
    rig_read_line(input);
    rig_replay(input);
}
