#include "packet/address_tables.h"

#include "packet/bloom_fill.h"
#include "packet/wire.h"

/* The index has about one place for every two boundaries, from 8 kB to 2 MB. */
enum { LEAST_INDEX_BITS = 10, MOST_INDEX_BITS = 18 };
/* With no more ranges than this, most addresses need no step of the search. */
enum { MOST_RANGES_WITHOUT_BLOOM = 16 };
/* Four marks in a word let one stranger in 150 through. Past 4 MB a Bloom filter is out of the
 * cache, and no quicker than the search. */
enum { MARKS_IN_A_WORD = 4, MOST_BLOOM_WORDS = 1 << 19 };

/* Lists are numbered as the terms that have them; these two follow. */
enum { LIST_ALLOW = MAX_RULES, LIST_DENY, LISTS };

/* Where a list starts or stops holding. */
struct edge {
    struct wire_address at;
    uint32_t list;
};

struct edges {
    struct edge *all;
    size_t count;
};

static int compare_wire(struct wire_address a, struct wire_address b)
{
    return a.high != b.high ? (a.high > b.high) * 2 - 1 : (a.low > b.low) - (a.low < b.low);
}

static int compare_edges(const void *a, const void *b)
{
    return compare_wire(((const struct edge *)a)->at, ((const struct edge *)b)->at);
}

static const struct address_set *list_of(const struct policy *policy, enum side side, size_t list)
{
    const struct address_set *own = list == LIST_ALLOW ? &policy->allow : &policy->deny;

    if (list >= MAX_RULES)
        return side == SIDE_SOURCE && own->count ? own : NULL;
    return list < policy->packets.term_count ? policy->packets.terms[list].match->addresses[side]
                                             : NULL;
}

static void add_edges(struct edges *edges, const struct address_set *set, enum family family,
                      uint32_t list)
{
    for (size_t i = 0; i < set->count; i++) {
        struct address_range range = set->ranges[i];

        if (family_of(range.first) != family)
            continue;

        /* Zero, if the range reaches its family's last address. */
        ip_address after = (range.last + 1) << (family == FAMILY_IPV4 ? IPV4_MAPPED_BITS : 0);
        *APPEND(edges->all, edges->count) = (struct edge){wire_of(range.first), list};
        if (after)
            *APPEND(edges->all, edges->count) = (struct edge){wire_of_bits(after), list};
    }
}

/* `accepting` starts as the terms that have no list on this side. */
static void add_boundaries(struct address_tables *tables, struct rule_sets *sets,
                           const struct edges *edges, struct rule_set accepting)
{
    struct boundary next = {.set = rule_sets_number(sets, &accepting)};
    bool allowed = false, denied = false;

    for (size_t i = 0; i < edges->count; i++) {
        const struct edge *edge = &edges->all[i];

        if (compare_wire(edge->at, next.from))
            *APPEND(tables->boundaries, tables->boundary_count) = next;
        allowed ^= edge->list == LIST_ALLOW;
        denied ^= edge->list == LIST_DENY;
        if (edge->list < MAX_RULES) {
            rule_set_toggle(&accepting, edge->list);
            next.set = rule_sets_number(sets, &accepting);
        }
        next.from = edge->at;
        next.listing = allowed ? LISTED_ALLOW : denied ? LISTED_DENY : LISTED_NOWHERE;
    }
    *APPEND(tables->boundaries, tables->boundary_count) = next;
}

/* Indexes the boundaries from `first` on. */
static struct directory add_index(struct address_tables *tables, size_t first)
{
    size_t count = tables->boundary_count - first, at = first;
    unsigned bits = count > 1 ? LEAST_INDEX_BITS : 1;

    while (bits < MOST_INDEX_BITS && (size_t)2 << bits < count)
        bits++;

    struct directory directory = {(uint32_t)tables->range_count, 64 - bits};
    for (uint64_t place = 0; place < UINT64_C(1) << bits; place++) {
        struct boundary_range *range = APPEND(tables->ranges, tables->range_count);
        struct wire_address lowest = {place << directory.shift, 0};

        while (at + 1 < tables->boundary_count &&
               compare_wire(tables->boundaries[at + 1].from, lowest) <= 0)
            at++;
        range->first = (uint32_t)at;
        while (at + 1 < tables->boundary_count &&
               tables->boundaries[at + 1].from.high >> directory.shift == place)
            at++;
        range->last = (uint32_t)at;
    }
    return directory;
}

static void compile_part(const struct policy *policy, enum side side, enum family family,
                         struct rule_sets *sets, struct address_tables *tables)
{
    size_t first = tables->boundary_count, lists = 0;
    struct rule_set unconditional = {0};
    struct edges edges = {0};

    for (uint32_t list = 0; list < LISTS; list++) {
        const struct address_set *set = list_of(policy, side, list);

        if (set)
            add_edges(&edges, set, family, list);
        else if (list < policy->packets.term_count)
            rule_set_toggle(&unconditional, list);
        lists += set != NULL;
    }
    if (lists > 1 && edges.count)
        qsort(edges.all, edges.count, sizeof *edges.all, compare_edges);
    add_boundaries(tables, sets, &edges, unconditional);
    free(edges.all);
    tables->used[side] = lists;
    tables->directories[side][family] = add_index(tables, first);
    if (side == SIDE_SOURCE)
        tables->set_of_unlisted = rule_sets_number(sets, &unconditional);
}

static void compile_bloom(const struct policy *policy, struct address_tables *tables)
{
    uint64_t load = 0, ranges = 0;

    for (size_t list = 0; list < LISTS; list++) {
        const struct address_set *set = list_of(policy, SIDE_SOURCE, list);

        for (size_t i = 0; set && i < set->count; i++, ranges++)
            load += bloom_load(set->ranges[i]);
    }
    if (ranges <= MOST_RANGES_WITHOUT_BLOOM)
        return;

    /* A small Bloom filter costs nothing to make emptier. */
    size_t words = 512;
    while (words < MOST_BLOOM_WORDS && words * MARKS_IN_A_WORD < load)
        words *= 2;
    tables->bloom = xcalloc(words, sizeof *tables->bloom);
    tables->bloom_words = words;
    if (load > words * 64) {
        memset(tables->bloom, 0xff, words * sizeof *tables->bloom);
        return;
    }
    for (size_t list = 0; list < LISTS; list++) {
        const struct address_set *set = list_of(policy, SIDE_SOURCE, list);

        for (size_t i = 0; set && i < set->count; i++)
            bloom_add(tables->bloom, words, set->ranges[i]);
    }
}

void address_tables_compile(const struct policy *policy, struct rule_sets *sets,
                            struct address_tables *tables)
{
    for (enum side side = 0; side < SIDES; side++)
        for (enum family family = 0; family < FAMILIES; family++)
            compile_part(policy, side, family, sets, tables);
    compile_bloom(policy, tables);
}

void address_tables_clear(struct address_tables *tables)
{
    free(tables->boundaries);
    free(tables->ranges);
    free(tables->bloom);
}
