/* The live rules in a filter's maps. They last as long as the pins do, and one thread at a time
 * changes them. Times are on CLOCK_BOOTTIME. */
#pragma once

#include "base/json.h"
#include "packet/maps.h"
#include "policy/packets/live_rule.h"

/* The term numbers of the rules in force, oldest first. */
struct live_list {
    unsigned numbers[LIVE_TERMS];
    size_t count;
};

struct live_list live_rules_list(const struct filter_maps *maps, nanos now);

/* The number of the rule in force that has this name, with or without LIVE_PREFIX; or -1. */
int live_rules_find(const struct filter_maps *maps, const char *name, nanos now);

/* The first of rule1, rule2 and so on that is free. */
struct words live_rules_free_name(const struct filter_maps *maps, nanos now);

/* Returns its number. It takes the place of one of the same name, with no gap. A rule that names an
 * interface matches nothing until `live_rules_place`. */
int live_rules_add(const struct filter_maps *maps, const struct live_rule *rule, nanos now,
                   nanos duration, struct error *err);
void live_rules_remove(const struct filter_maps *maps, unsigned number, nanos now);

/* Reads a rule's text again. */
int live_rules_read(const struct filter_maps *maps, unsigned number, struct live_rule **rule,
                    struct error *err);

/* Ties the rules' interfaces to the devices that `policy` lists, as they are now. */
int live_rules_place(const struct filter_maps *maps, const struct packet_policy *policy, nanos now,
                     struct error *err);

/* The packets or bytes that one of a rule's meters has left for a source, at a monotonic time. */
uint64_t live_rules_left(const struct filter_maps *maps, const struct live_meter *meter,
                         ip_address source, nanos monotonic);

/* Fills a source's own buckets under one rule. Returns whether anything was used. */
bool live_rules_forgive(const struct filter_maps *maps, unsigned number, ip_address source,
                        nanos monotonic);
