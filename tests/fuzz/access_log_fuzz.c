/* An access log: as one line, where a read past its end shows, and as a file to replay. */
#include "fuzz/rig.h"
#include "replay/record.h"

void fuzz(struct text input)
{
    CLEANUP(record_clear) struct record record = {0};

    if (input.length > 0)
        SUCCEEDS(access_log_read(input, rig_policy(), &record, &err));
    rig_replay(input);
}
