/* A customer file, and decisions for those whom it lists. */
#include "fuzz/rig.h"

void fuzz(struct text input)
{
    struct text source = TEXT("customers: {by: user, file: customers.csv, default_tier: basic}\n"
                              "requests:\n"
                              "- {name: own, key: [user], limit: 1/s}\n"
                              "- {name: shared, match: {org: a*}, key: [org, tier], limit: 2/s}\n");
    AUTO_POLICY struct policy *policy = NULL;

    rig_write("customers.csv", input);
    if (!SUCCEEDS(rig_parse_policy(source, &policy, &err)))
        return;

    AUTO_ENGINE struct engine *engine = engine_new(policy);
    rig_ask(engine);
}
