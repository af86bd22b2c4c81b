#include "packet/kernel_map.h"

#include <sys/mman.h>
#include <sys/param.h>

#include "base/memory.h"

int kernel_map_adopt(int fd, const char *name, struct kernel_map *map, struct error *err)
{
    struct bpf_map_info info = {0};
    uint32_t length = sizeof info;

    *map = (struct kernel_map){.fd = fd};
    if (fd < 0 || bpf_obj_get_info_by_fd(fd, &info, &length))
        return fail_errno(err, "cannot get the BPF map \"%s\"", name);
    map->id = info.id;
    map->entries = info.max_entries;
    map->value_size = info.value_size;
    if (!(info.map_flags & BPF_F_MMAPABLE))
        return 0;

    size_t size = (size_t)roundup(info.value_size, 8) * info.max_entries;
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED)
        return fail_errno(err, "cannot map the BPF map \"%s\"", name);
    map->memory = memory;
    map->size = size;
    return 0;
}

int kernel_map_make(const struct bpf_map *like, size_t entries, struct kernel_map *map,
                    struct error *err)
{
    LIBBPF_OPTS(bpf_map_create_opts, options, .map_flags = bpf_map__map_flags(like));
    const char *name = bpf_map__name(like);

    return kernel_map_adopt(bpf_map_create(bpf_map__type(like), name, bpf_map__key_size(like),
                                           bpf_map__value_size(like), (uint32_t)entries, &options),
                            name, map, err);
}

int kernel_map_make_array(const char *name, size_t bytes, struct kernel_map *map, struct error *err)
{
    LIBBPF_OPTS(bpf_map_create_opts, options, .map_flags = BPF_F_MMAPABLE);

    return kernel_map_adopt(
        bpf_map_create(BPF_MAP_TYPE_ARRAY, name, sizeof(uint32_t), (uint32_t)bytes, 1, &options),
        name, map, err);
}

void kernel_map_close(struct kernel_map *map)
{
    if (map->memory)
        munmap(map->memory, map->size);
    close_cleanup(&map->fd);
    *map = NO_MAP;
}

void kernel_map_add_up(const struct kernel_map *map, uint32_t key, void *sum, size_t size)
{
    size_t stride = map->value_size / sizeof(__u64);
    AUTO_FREE __u64 *values = xcalloc(kernel_processors(), map->value_size);

    if (key >= map->entries || bpf_map_lookup_elem(map->fd, &key, values))
        return;
    for (size_t cpu = 0; cpu < kernel_processors(); cpu++)
        for (size_t i = 0; i < MIN(stride, size / sizeof(__u64)); i++)
            ((__u64 *)sum)[i] += values[cpu * stride + i];
}
