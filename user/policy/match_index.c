#include "policy/match_index.h"

#include "base/hash.h"

enum {
    FEWEST_WORTH_FILING = 9, /* trying fewer matches in turn is faster than probing */
    MOST_RANGES = 256,       /* a longer address list is searched rather than filed */
};

enum part {
    WHOLE,
    START,
    END,
};

struct probe {
    int slot;
    enum part part;
    size_t length; /* of a start or an end */
};

/* A probe, and what it must find. */
struct anchor {
    struct probe probe;
    uint64_t id;
};

struct posting {
    uint32_t match;
    uint32_t next; /* a link: a position plus 1, or 0 for none */
};

static uint64_t probe_kind(struct probe probe)
{
    return (uint64_t)probe.length << 16 | (uint64_t)probe.slot << 2 | probe.part;
}

/* The value must be at least as long as the probe. */
static uint64_t probe_id(struct probe probe, struct text value)
{
    if (probe.part == END)
        value.data += value.length - probe.length;
    if (probe.part != WHOLE)
        value.length = probe.length;
    return hash_text(value, probe_kind(probe));
}

static size_t alternative_count(const struct condition *condition)
{
    if (condition->slot != SLOT_IP)
        return condition->count;
    return condition->addresses.count <= MOST_RANGES ? condition->addresses.count : 0;
}

/* Two anchors, perhaps the same, either of which every value of this alternative has. */
static void anchors_of(const struct condition *condition, size_t index, struct anchor anchors[2])
{
    struct probe first = {condition->slot, WHOLE, 0}, second = first;
    char low[sizeof(ip_address)], high[sizeof(ip_address)];
    struct text text = {low, sizeof low};

    if (condition->slot == SLOT_IP) {
        address_to_bytes(condition->addresses.ranges[index].first, low);
        address_to_bytes(condition->addresses.ranges[index].last, high);
        first.part = START;
        while (first.length < sizeof low && low[first.length] == high[first.length])
            first.length++;
        second = first;
    } else if (text = condition->patterns[index].text, condition->patterns[index].has_wildcard) {
        const char *first_star = memchr(text.data, '*', text.length);
        const char *last_star = memrchr(text.data, '*', text.length);

        first = (struct probe){condition->slot, START, (size_t)(first_star - text.data)};
        second =
            (struct probe){condition->slot, END, (size_t)(text.data + text.length - last_star) - 1};
    }
    anchors[0] = (struct anchor){first, probe_id(first, text)};
    anchors[1] = (struct anchor){second, probe_id(second, text)};
}

/* How many matches a request with this anchor would have to try. */
static size_t crowd(const struct map *census, struct anchor anchor)
{
    const struct map_item *item = map_find(census, anchor.id);

    return anchor.probe.part != WHOLE && anchor.probe.length == 0 ? MAX_MATCHES : item->tag;
}

static struct anchor best_anchor(const struct map *census, const struct condition *condition,
                                 size_t index)
{
    struct anchor anchors[2];

    anchors_of(condition, index, anchors);
    return anchors[crowd(census, anchors[1]) < crowd(census, anchors[0])];
}

static void take_census(struct map *census, const struct match *match)
{
    for (size_t at = 0; at < match->count; at++) {
        const struct condition *c = &match->conditions[at];

        for (size_t i = 0; i < alternative_count(c); i++) {
            struct anchor anchors[2];

            anchors_of(c, i, anchors);
            ((struct map_item *)map_obtain(census, anchors[0].id))->tag++;
            if (anchors[1].id != anchors[0].id)
                ((struct map_item *)map_obtain(census, anchors[1].id))->tag++;
        }
    }
}

static const struct condition *best_condition(const struct map *census, const struct match *match)
{
    const struct condition *best = NULL;
    size_t least = MAX_MATCHES;

    for (size_t at = 0; at < match->count; at++) {
        const struct condition *c = &match->conditions[at];
        size_t worst = 0;

        for (size_t i = 0; i < alternative_count(c); i++) {
            size_t size = crowd(census, best_anchor(census, c, i));
            worst = size > worst ? size : worst;
        }
        if (worst > 0 && worst < least) {
            best = c;
            least = worst;
        }
    }
    return best;
}

static void file_under(struct match_index *index, struct anchor anchor, size_t match)
{
    struct map_item *item = map_obtain(&index->anchors, anchor.id);

    *APPEND(index->postings, index->posting_count) = (struct posting){(uint32_t)match, item->tag};
    item->tag = (uint32_t)index->posting_count;
    for (size_t i = 0; i < index->probe_count; i++)
        if (probe_kind(index->probes[i]) == probe_kind(anchor.probe))
            return;
    *APPEND(index->probes, index->probe_count) = anchor.probe;
}

static void add_candidate(struct candidates *candidates, size_t match)
{
    candidates->words[match / 64] |= (uint64_t)1 << match % 64;
}

void match_index_build(struct match_index *index, const struct match *const *matches, size_t count)
{
    CLEANUP(map_clear) struct map census = MAP_OF(struct map_item);
    bool files = count >= FEWEST_WORTH_FILING;

    *index = (struct match_index){.word_count = (count + 63) / 64, .anchors = census};
    for (size_t i = 0; files && i < count; i++)
        take_census(&census, matches[i]);
    for (size_t i = 0; i < count; i++) {
        const struct condition *condition = files ? best_condition(&census, matches[i]) : NULL;

        if (!condition)
            add_candidate(&index->unfiled, i);
        for (size_t j = 0; condition && j < alternative_count(condition); j++)
            file_under(index, best_anchor(&census, condition, j), i);
    }
}

void match_index_clear(struct match_index *index)
{
    map_clear(&index->anchors);
    free(index->postings);
    free(index->probes);
}

void match_index_find(const struct match_index *index, const struct values *values,
                      struct candidates *candidates)
{
    candidates->words[0] = index->unfiled.words[0];
    if (index->word_count > 1)
        memcpy(candidates->words, index->unfiled.words, index->word_count * sizeof(uint64_t));
    for (size_t i = 0; i < index->probe_count; i++) {
        struct probe probe = index->probes[i];
        struct text value = values_get(values, probe.slot);
        const struct map_item *item =
            value.length < probe.length ? NULL : map_find(&index->anchors, probe_id(probe, value));

        for (uint32_t link = item ? item->tag : 0; link; link = index->postings[link - 1].next)
            add_candidate(candidates, index->postings[link - 1].match);
    }
}
