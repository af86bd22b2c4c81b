/* The records that `follow` sends: whatever can be read is written back the same. */
#include "fuzz/rig.h"
#include "logs/batch.h"

void fuzz(struct text input)
{
    struct record record;

    for (struct text rest = input; rest.length > 0; input = rest) {
        CLEANUP(buffer_free) struct buffer again = {0};

        if (!SUCCEEDS(log_batch_take(&rest, &record, &err)))
            return;
        log_batch_add(&again, &record);
        REQUIRE(text_equal((struct text){again.data, again.length},
                           (struct text){input.data, input.length - rest.length}));
        record_add_client(&record, &rig_policy()->trusted_proxies);
    }
}
