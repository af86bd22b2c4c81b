/* The embedded XDP object, not yet loaded. */
#pragma once

#include "abi.h"
#include "base/memory.h"

#include "filter.skel.h"

DEFINE_CLEANUP(struct filter_bpf *, filter_bpf__destroy)
#define AUTO_SKELETON CLEANUP(filter_bpf__destroy_cleanup)

int skeleton_open(struct filter_bpf **skeleton, struct error *err);
