#include "packet/sieving.h"

#include "packet/wire.h"
#include "sieve.h"

/* An IPv6 range with more /48s than a /40 has marks /24s instead. */
enum {
    MOST_FINE_MARKS = 256
};
/* With this many marks for each word, every bit would be set. */
enum {
    SATURATING_LOAD = 128
};

struct span {
    enum grain grain;
    uint64_t first, last;
};

static struct span span_at(enum grain grain, struct address_range range)
{
    return (struct span){grain, wire_of(range.first).high >> grain_shift(grain),
                         wire_of(range.last).high >> grain_shift(grain)};
}

static struct span span_of(struct address_range range)
{
    struct span fine = span_at(GRAIN_IPV6_FINE, range);

    if (address_is_ipv4(range.first))
        return span_at(GRAIN_IPV4, range);
    return fine.last - fine.first < MOST_FINE_MARKS ? fine : span_at(GRAIN_IPV6_COARSE, range);
}

uint64_t sieve_load(struct address_range range)
{
    struct span span = span_of(range);

    return span.last - span.first + 1;
}

void sieve_add(__u64 *words, size_t count, struct address_range range)
{
    struct span span = span_of(range);

    if (span.last - span.first >= count * SATURATING_LOAD) {
        memset(words, 0xff, count * sizeof *words);
        return;
    }
    for (uint64_t network = span.first; network <= span.last; network++) {
        uint64_t hash = sieve_hash(span.grain, network);

        words[sieve_word(hash, (uint32_t)count - 1)] |= sieve_bits(hash);
    }
}
