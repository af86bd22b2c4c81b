/* The packet layer of a policy: `interfaces`, `packets` and `memory.sources`. */
#pragma once

#include "policy/packets/packet_match.h"

enum { MAX_INTERFACES = 64 };

enum attach_mode { MODE_AUTO, MODE_NATIVE, MODE_GENERIC, MODE_TC, ATTACH_MODES };
extern const char *const attach_mode_names[ATTACH_MODES];
extern const char *const reason_names[REASONS];
extern const char *const rank_names[RANKS];
extern const unsigned default_prefixes[KEYED_LEVELS][FAMILIES];

struct interface {
    struct interface_name name;
    enum attach_mode mode;
};

struct packet_limit {
    struct rate rate;
    uint64_t burst; /* in packets or bytes; 0 if there is no such limit */
};

struct packet_rule {
    char name[NAME_SIZE];
    unsigned line;
    struct packet_match match;
    enum action action;
    struct packet_limit limits[METERS];
    unsigned prefixes[KEYED_LEVELS][FAMILIES]; /* lengths within the family */
    nanos block;
    bool is_automatic; /* `total: auto` */
    bool challenges;
    bool dry_run;
};

/* A rule's match, or a `not` within one. Each has a bit in the classifier's rule sets. */
struct packet_term {
    const struct packet_match *match;
    size_t parent; /* of a `not`: the term that it takes packets out of */
};

struct packet_policy {
    struct interface *interfaces;
    size_t interface_count;
    struct packet_rule *rules;
    size_t rule_count;
    struct packet_term *terms; /* the rules', in order; then each `not`, after its parent */
    size_t term_count;
    struct packet_rule fragments; /* the allowance for fragments that follow no first one */
    uint64_t sources;
};

struct packet_nodes {
    const struct node *interfaces, *rules, *sources;
    const char *default_name; /* of a rule; NULL if each must have its own */
};

int packet_policy_read(const struct packet_nodes *nodes, bool dry_run, struct packet_policy *policy,
                       struct error *err);
/* Also after a failed read. */
void packet_policy_clear(struct packet_policy *policy);

/* The nanoseconds that one packet or byte takes to come back. */
long double packet_limit_step(const struct packet_limit *limit);

bool packet_rule_has_level(const struct packet_rule *rule, enum level level);

/* NULL if the policy does not list it. */
const struct interface *packet_policy_interface(const struct packet_policy *policy,
                                                const char *name);
