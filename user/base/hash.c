#include "base/hash.h"

#include <stdlib.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

static uint64_t process_seed;

__attribute__((constructor)) static void choose_seed(void)
{
    arc4random_buf(&process_seed, sizeof process_seed);
}

uint64_t hash_text(struct text text, uint64_t kind)
{
    return hash_join(XXH3_64bits_withSeed(text.data, text.length, process_seed), kind);
}

uint64_t hash_stable(struct text text)
{
    return XXH3_64bits(text.data, text.length);
}
