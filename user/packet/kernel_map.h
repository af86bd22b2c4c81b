/* One BPF map, and its memory if it is an array that can be mapped. */
#pragma once

#include "packet/kernel.h"

struct kernel_map {
    int fd;
    void *memory;
    size_t size; /* of `memory` */
    uint32_t id, entries, value_size;
    bool is_pinned;
};

#define NO_MAP ((struct kernel_map){.fd = -1})

/* Makes a map of the program's definition `like`, with room for `entries`. */
int kernel_map_make(const struct bpf_map *like, size_t entries, struct kernel_map *map,
                    struct error *err);
/* Makes an array of one value, which is mapped. */
int kernel_map_make_array(const char *name, size_t bytes, struct kernel_map *map,
                          struct error *err);
/* Takes over `fd`, or fails with `errno` if it is negative. */
int kernel_map_adopt(int fd, const char *name, struct kernel_map *map, struct error *err);
void kernel_map_close(struct kernel_map *map);

/* Adds to the 64-bit counters in `sum` those with which each processor's value begins. */
void kernel_map_add_up(const struct kernel_map *map, uint32_t key, void *sum, size_t size);
