/* What every use of BPF needs: the privileges, and the kernel's own words when it refuses. */
#pragma once

#include <bpf/bpf.h>
#include <bpf/libbpf.h>

#include "base/error.h"

/* Fails unless the process may load the filter and the kernel is new enough, and says why. */
int kernel_prepare(struct error *err);

/* How many values a map has for each key, if it has one for each processor. */
size_t kernel_processors(void);

/* Forgets what libbpf has said on this thread. */
void kernel_clear_complaint(void);

/* The reason that the kernel gave through libbpf since `kernel_clear_complaint`, or else the words
 * for `code`. */
const char *kernel_complaint(int code);

/* Zeros if the descriptor is no link's. */
struct bpf_link_info kernel_link_info(int link);
