/* A live rule's text, which the daemon must be able to read again under the name that it got. */
#include "fuzz/rig.h"
#include "policy/packets/live_rule.h"

void fuzz(struct text input)
{
    AUTO_FREE char *text = xasprintf("%.*s", TEXT_ARGS(input));
    AUTO_LIVE_RULE struct live_rule *rule = NULL, *again = NULL;

    if (!SUCCEEDS(live_rule_parse(text, "rule1", &rule, &err)))
        return;
    REQUIRE(rule->packets.rule_count == 1 && rule->packets.term_count <= LIVE_TERMS);
    REQUIRE(rule->lists.files.map.count == 0);
    MUST_SUCCEED(live_rule_parse(rule->text, live_rule_of(rule)->name, &again, &err));
    REQUIRE(strcmp(live_rule_of(again)->name, live_rule_of(rule)->name) == 0);
}
