#include "packet/stacking.h"

/* The kernel stacks no deeper. */
enum { DEEPEST = 8 };

static const struct net_link *link_named(const struct links *links, const char *name)
{
    for (size_t i = 0; i < links->count; i++)
        if (strcmp(links->items[i].name, name) == 0)
            return &links->items[i];
    return NULL;
}

/* Whether some packets of `lower` go on to `upper`. */
static bool feeds(const struct links *links, const struct net_link *lower,
                  const struct net_link *upper, int depth)
{
    for (size_t i = 0; depth < DEEPEST && i < links->count; i++) {
        const struct net_link *next = &links->items[i];

        if ((lower->master == next->index || next->parent == lower->index) &&
            (next == upper || feeds(links, next, upper, depth + 1)))
            return true;
    }
    return false;
}

/* Whether `link` is the interface `index`, or a member or port of it, however deep. */
static bool belongs_to(const struct links *links, const struct net_link *link, unsigned index,
                       bool only_bonds)
{
    for (int depth = 0; link && link->index != index && depth < DEEPEST; depth++) {
        link = links_find(links, link->master);
        if (link && only_bonds && !link->is_bond)
            return false;
    }
    return link && link->index == index;
}

static bool is_named_by_a_rule(const struct packet_policy *policy, const char *name)
{
    for (size_t i = 0; i < policy->term_count; i++)
        if (policy->terms[i].match->interface_count &&
            packet_match_has_interface(policy->terms[i].match, name))
            return true;
    return false;
}

static void add_terms(const struct packet_policy *policy, const char *name, struct rule_set *terms)
{
    for (size_t i = 0; i < policy->term_count; i++)
        if (packet_match_has_interface(policy->terms[i].match, name))
            terms->words[i / 64] |= UINT64_C(1) << i % 64;
}

/* What becomes of the packets that go from one listed interface to another. */
enum forwarding {
    FORWARDING_NONE,   /* there are none */
    FORWARDING_JUDGED, /* the lower judges them */
    FORWARDING_TAGGED, /* the upper has rules of its own, and the lower knows its packets by a tag
                        */
    FORWARDING_TWICE,  /* it has such rules, and the lower cannot tell */
};

static enum forwarding forwarding_of(const struct links *links, const struct packet_policy *policy,
                                     const struct net_link *lower, const struct net_link *upper)
{
    if (!feeds(links, lower, upper, 0))
        return FORWARDING_NONE;
    if (belongs_to(links, lower, upper->index, false) || !is_named_by_a_rule(policy, upper->name))
        return FORWARDING_JUDGED;
    return upper->vlan && belongs_to(links, lower, upper->parent, true) ? FORWARDING_TAGGED
                                                                        : FORWARDING_TWICE;
}

struct stacking stacking_of(const struct links *links, const struct packet_policy *policy,
                            const char *interface)
{
    const struct net_link *own = link_named(links, interface);
    struct stacking stacking = {0};
    bool judges_all = false;

    add_terms(policy, interface, &stacking.terms);
    for (size_t i = 0; own && i < policy->interface_count; i++) {
        const struct net_link *other = link_named(links, policy->interfaces[i].name.text);

        if (!other || other == own)
            continue;

        enum forwarding up = forwarding_of(links, policy, own, other);
        enum forwarding down = forwarding_of(links, policy, other, own);

        stacking.is_lower |= up == FORWARDING_JUDGED || up == FORWARDING_TAGGED;
        stacking.is_upper |= down == FORWARDING_JUDGED;
        judges_all |= down == FORWARDING_TWICE;
        if (up == FORWARDING_TAGGED)
            stacking.listed_vlans[other->vlan % VLAN_IDS / 64] |= UINT64_C(1) << other->vlan % 64;
        if (belongs_to(links, own, other->index, false) ||
            (down == FORWARDING_TAGGED && own->parent == other->index))
            add_terms(policy, other->name, &stacking.terms);
    }
    stacking.is_upper &= !judges_all;
    return stacking;
}

bool stacking_equal(const struct stacking *a, const struct stacking *b)
{
    return a->is_lower == b->is_lower && a->is_upper == b->is_upper &&
           memcmp(&a->terms, &b->terms, sizeof a->terms) == 0 &&
           memcmp(a->listed_vlans, b->listed_vlans, sizeof a->listed_vlans) == 0;
}
