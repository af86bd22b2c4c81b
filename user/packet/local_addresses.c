#include "packet/local_addresses.h"

#include <ifaddrs.h>
#include <net/if.h>

#include "base/memory.h"
#include "state.h"

static void add(const struct kernel_map *map, ip_address address, struct local_use use)
{
    struct local_address key;

    address_to_bytes(address, &key);
    bpf_map_update_elem(map->fd, &key, &use, BPF_ANY);
}

static void add_interface(const struct kernel_map *map, const struct ifaddrs *entry, uint8_t round)
{
    ip_address address, other;

    if (!entry->ifa_addr || !address_of_socket(entry->ifa_addr, &address))
        return;
    add(map, address, (struct local_use){false, round});
    if (entry->ifa_flags & IFF_BROADCAST && entry->ifa_broadaddr &&
        address_of_socket(entry->ifa_broadaddr, &other) && other != address)
        add(map, other, (struct local_use){true, round});
    /* A subnet's last address is for broadcast even where none is set, but for a /31 or /32. */
    if (entry->ifa_addr->sa_family == AF_INET && address_of_socket(entry->ifa_netmask, &other) &&
        (uint32_t)~other > 1)
        add(map, address | (uint32_t)~other, (struct local_use){true, round});
}

/* Each update writes a number of its own, and then removes what does not have it. */
int local_addresses_update(const struct kernel_map *map, struct error *err)
{
    AUTO_IFADDRS struct ifaddrs *list = NULL;
    struct local_address key, next;
    struct local_use found = {0};

    if (getifaddrs(&list))
        return fail_errno(err, "cannot list this host's addresses");
    if (bpf_map_get_next_key(map->fd, NULL, &key) == 0)
        bpf_map_lookup_elem(map->fd, &key, &found);

    uint8_t round = found.round + 1;
    for (const struct ifaddrs *entry = list; entry; entry = entry->ifa_next)
        add_interface(map, entry, round);
    for (bool more = bpf_map_get_next_key(map->fd, NULL, &next) == 0; more;) {
        key = next;
        more = bpf_map_get_next_key(map->fd, &key, &next) == 0;
        if (bpf_map_lookup_elem(map->fd, &key, &found) == 0 && found.round != round)
            bpf_map_delete_elem(map->fd, &key);
    }
    return 0;
}

bool local_addresses_have(const struct kernel_map *map, ip_address address)
{
    struct local_address key;
    struct local_use use;

    address_to_bytes(address, &key);
    return bpf_map_lookup_elem(map->fd, &key, &use) == 0 && !use.is_broadcast;
}
