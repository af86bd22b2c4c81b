#include "packet/bloom_fill.h"

#include "bloom.h"
#include "packet/wire.h"

/* A range with more hosts than this marks its networks. */
enum { MOST_HOST_MARKS = 2 };
/* An IPv6 range with more /48s than a /40 has marks /24s instead. */
enum { MOST_FINE_MARKS = 256 };
/* With this many marks for each word, every bit would be set. */
enum { SATURATING_LOAD = 128 };

/* The marks of a range: one for each value of the address's high half, shifted. */
struct marks {
    enum grain grain;
    unsigned shift;
    uint64_t first, last;
};

static struct marks marks_at(enum grain grain, unsigned shift, struct address_range range)
{
    return (struct marks){grain, shift, wire_of(range.first).high >> shift,
                          wire_of(range.last).high >> shift};
}

static struct marks marks_of(struct address_range range)
{
    enum grain grain = address_is_ipv4(range.first) ? GRAIN_IPV4 : GRAIN_IPV6_FINE;
    struct marks hosts = marks_at(grain, host_shift(grain), range);
    struct marks networks = marks_at(grain, network_shift(grain), range);

    if (hosts.last - hosts.first < MOST_HOST_MARKS)
        return hosts;
    if (grain == GRAIN_IPV4 || networks.last - networks.first < MOST_FINE_MARKS)
        return networks;
    return marks_at(GRAIN_IPV6_COARSE, network_shift(GRAIN_IPV6_COARSE), range);
}

uint64_t bloom_load(struct address_range range)
{
    struct marks marks = marks_of(range);

    return marks.last - marks.first + 1;
}

void bloom_add(__u64 *words, size_t count, struct address_range range)
{
    struct marks marks = marks_of(range);

    if (marks.last - marks.first >= count * SATURATING_LOAD) {
        memset(words, 0xff, count * sizeof *words);
        return;
    }
    for (uint64_t i = 0; i <= marks.last - marks.first; i++) {
        uint64_t high = (marks.first + i) << marks.shift, hash = network_hash(marks.grain, high);

        words[bloom_word(hash, (uint32_t)count - 1)] |= bloom_bits(
            marks.shift == network_shift(marks.grain) ? hash : host_hash(marks.grain, high, hash));
    }
}
