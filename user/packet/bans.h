/* The kernel's copy of the bans. Each expires there by itself. */
#pragma once

#include "packet/kept.h"

enum { MAX_KERNEL_BANS = 1 << 21 };

#define BAN_FOREVER INT64_MAX

struct kernel_ban {
    struct prefix prefix;
    nanos ends; /* on CLOCK_BOOTTIME */
};

int kernel_ban_set(const struct kept *kept, struct kernel_ban ban, struct error *err);
/* The sieve keeps the ban's marks, which cost its neighbours a search, until `kernel_bans_sift`. */
void kernel_ban_remove(const struct kept *kept, struct prefix prefix, nanos now);

/* Gives the program the memory to remember so many banned sources, and takes back any more. */
void kernel_bans_expect(const struct kept *kept, size_t count);

/* All that the kernel holds, as an array to free. */
struct kernel_ban *kernel_bans_list(const struct kept *kept, size_t *count);

/* Leaves in the sieve only the marks of `bans`. */
void kernel_bans_sift(const struct kept *kept, const struct kernel_ban *bans, size_t count);
