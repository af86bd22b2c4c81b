/* A policy. One that is accepted must be fit to decide by. */
#include "fuzz/rig.h"

void fuzz(struct text input)
{
    static bool has_files;
    AUTO_POLICY struct policy *policy = NULL;

    if (!EXCHANGE(has_files, true)) {
        rig_write("list.txt", TEXT("198.51.100.0/24\n2001:db8::/32\n"));
        rig_write("customers.csv", TEXT("user,tier,org\nalice,premium,acme\n"));
        rig_write("token", TEXT("a-token-for-the-fuzzer\n"));
    }
    if (!SUCCEEDS(rig_parse_policy(input, &policy, &err)))
        return;

    /* What one policy counted is carried into the other. An engine alone reaches no store. */
    AUTO_ENGINE struct engine *engine = engine_new(rig_policy());
    rig_ask(engine);
    engine_use_policy(engine, policy, engine_now(engine));
    rig_ask(engine);
}
