/* A file of addresses in any of the forms of feeds, and one prefix. */
#include "fuzz/rig.h"

static void check_set(const struct address_set *set)
{
    for (size_t i = 0; i < set->count; i++) {
        struct address_range range = set->ranges[i];

        REQUIRE(range.first <= range.last);
        REQUIRE(i == 0 || set->ranges[i - 1].last < range.first);
        REQUIRE(address_is_ipv4(range.first) == address_is_ipv4(range.last));
        REQUIRE(address_set_contains(set, range.first) && address_set_contains(set, range.last));
    }
    REQUIRE(address_set_covers(set, set));
}

void fuzz(struct text input)
{
    AUTO_POLICY struct policy *policy = NULL, *allowing = NULL;
    struct prefix prefix, again;

    rig_write("list.txt", input);
    if (SUCCEEDS(rig_parse_policy(TEXT("deny: {file: list.txt}"), &policy, &err)))
        check_set(&policy->deny);
    /* Where a line's verb does not matter, the same file gives the same addresses. */
    if (policy && SUCCEEDS(rig_parse_policy(TEXT("allow: {file: list.txt}"), &allowing, &err)))
        REQUIRE(address_set_covers(&policy->deny, &allowing->allow) &&
                address_set_covers(&allowing->allow, &policy->deny));
    if (SUCCEEDS(prefix_parse(input, &prefix, &err))) {
        MUST_SUCCEED(prefix_parse(text_of(prefix_words(prefix).text), &again, &err));
        REQUIRE(again.address == prefix.address && again.length == prefix.length);
    }
}
