#include "packet/counters.h"

#include <sys/param.h>

const char *const builtin_names[BUILTIN_SLOTS] = {BUILTIN_TABLE(AS_NAME)};

static size_t processors(void)
{
    return (size_t)MAX(libbpf_num_possible_cpus(), 1);
}

struct counters counters_read(const struct kept *kept, uint32_t slot)
{
    AUTO_FREE struct counters *each = xcalloc(processors(), sizeof *each);
    struct counters sum = {0};

    bpf_map_lookup_elem(kept->maps[KEPT_COUNTERS].fd, &slot, each);
    for (size_t i = 0; i < processors(); i++) {
        for (enum packet_reason reason = 0; reason < REASONS; reason++) {
            sum.tallies[reason].packets += each[i].tallies[reason].packets;
            sum.tallies[reason].bytes += each[i].tallies[reason].bytes;
        }
        sum.evictions += each[i].evictions;
        sum.costly_evictions += each[i].costly_evictions;
    }
    return sum;
}

void counters_reset(const struct kept *kept, uint32_t slot)
{
    AUTO_FREE struct counters *zeros = xcalloc(processors(), sizeof *zeros);

    bpf_map_update_elem(kept->maps[KEPT_COUNTERS].fd, &slot, zeros, BPF_ANY);
}
