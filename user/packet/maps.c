#include "packet/maps.h"

#include <linux/if_ether.h>
#include <sodium.h>

#include "base/log.h"
#include "clock.skel.h"
#include "flow_table.h"
#include "packet/layout1.h"
#include "packet/pins.h"
#include "packet/skeleton.h"

/* The manifest is pinned last and removed first: where it is, the rest are too. A map whose layout
 * changes gets a new name, so an upgrade that is cut short leaves the old pins whole. */
static const char *const names[FILTER_MAPS] = {"globals",    "buckets", "cpu_slots", "bans",
                                               "ban_pages",  "sampled", "captured",  "live_rules",
                                               "live_slots", "roster"};
static const char flow_table_name[] = "flow_table";
static const char confirmed_name[] = "confirmed_buckets";

DEFINE_CLEANUP(struct clock_bpf *, clock_bpf__destroy)

/* A tick between the program's two readings would shift the timeline by that tick, once and for
 * all, which harms nothing. */
static int measure_ticks(struct slot_table *slots, struct error *err)
{
    uint8_t frame[ETH_ZLEN] = {0};
    LIBBPF_OPTS(bpf_test_run_opts, run, .data_in = frame, .data_size_in = sizeof frame);
    CLEANUP(clock_bpf__destroy_cleanup) struct clock_bpf *probe = clock_bpf__open_and_load();
    struct timespec tick;

    if (!probe || bpf_prog_test_run_opts(bpf_program__fd(probe->progs.read_clocks), &run))
        return fail_errno(err, "cannot run an XDP program, which needs Linux 6.1 or later");
    clock_getres(CLOCK_MONOTONIC_COARSE, &tick);
    slots->tick = (uint64_t)nanos_of_timespec(tick);
    slots->tick_offset = probe->bss->ticks * slots->tick - probe->bss->time_of_tick;
    return 0;
}

/* Those that layout 1 does not have as they are now. */
static int make_changed_maps(const struct xdp_bpf *like, struct filter_maps *maps,
                             struct error *err)
{
    TRY(kernel_map_make(like->maps.bss, 1, &maps->all[MAP_STATE], err));
    TRY(kernel_map_make(like->maps.samples, SAMPLE_RING_BYTES, &maps->all[MAP_SAMPLES], err));
    TRY(kernel_map_make(like->maps.captured, CAPTURE_RING_BYTES, &maps->all[MAP_CAPTURED], err));
    TRY(kernel_map_make(like->maps.live_rules, 1, &maps->all[MAP_LIVE_RULES], err));
    TRY(kernel_map_make(like->maps.live_slots, LIVE_TERMS, &maps->all[MAP_LIVE_SLOTS], err));
    TRY(kernel_map_make_array("manifest", sizeof(struct manifest), &maps->all[MAP_MANIFEST], err));
    maps_manifest(maps)->version = LAYOUT_VERSION;
    randombytes_buf(maps->slots.cookie_key, sizeof maps->slots.cookie_key);
    return 0;
}

static int make_all(struct filter_maps *maps, struct error *err)
{
    AUTO_SKELETON struct xdp_bpf *like = NULL;

    randombytes_buf(maps->slots.hash_key, sizeof maps->slots.hash_key);
    maps->slots.hash_key[0] |= 1;
    maps->slots.hash_key[1] |= 1;
    TRY(measure_ticks(&maps->slots, err));
    TRY(skeleton_open(&like, err));
    TRY(make_changed_maps(like, maps, err));
    TRY(kernel_map_make(like->maps.ban_pages, MOST_BAN_PAGES, &maps->all[MAP_BAN_PAGES], err));
    return kernel_map_make(like->maps.bans, MAX_KERNEL_BANS, &maps->all[MAP_BANS], err);
}

static int adopt(const char *directory, enum filter_map first, enum filter_map last,
                 struct filter_maps *maps, struct error *err)
{
    for (enum filter_map i = first; i <= last; i++) {
        TRY(kernel_map_adopt(pin_open(directory, names[i]), names[i], &maps->all[i], err));
        maps->all[i].is_pinned = true;
    }
    return 0;
}

static int upgrade(const char *directory, struct filter_maps *maps, struct error *err)
{
    AUTO_SKELETON struct xdp_bpf *like = NULL;

    TRY(layout1_open(directory, EXCHANGE(maps->all[MAP_MANIFEST], NO_MAP), &maps->previous, err));
    TRY(skeleton_open(&like, err));
    TRY(make_changed_maps(like, maps, err));
    layout1_describe(maps->previous, &maps->slots, maps_state(maps));
    return adopt(directory, MAP_BANS, MAP_BAN_PAGES, maps, err);
}

static int adopt_flow_table(const char *directory, struct kernel_map *map, struct error *err)
{
    int fd = pin_open(directory, flow_table_name);

    if (fd < 0 && errno == ENOENT)
        return 0;
    TRY(kernel_map_adopt(fd, flow_table_name, map, err));
    map->is_pinned = true;
    return 0;
}

static int adopt_all(const char *directory, struct filter_maps *maps, struct error *err)
{
    const struct kernel_map *all = maps->all, *buckets = &all[MAP_BUCKETS];

    TRY(adopt(directory, MAP_MANIFEST, MAP_MANIFEST, maps, err));
    if (all[MAP_MANIFEST].memory && maps_manifest(maps)->version == 1)
        return upgrade(directory, maps, err);
    if (!all[MAP_MANIFEST].memory || maps_manifest(maps)->version != LAYOUT_VERSION)
        return fail(err, -EPROTO, "their layout is from a later version of rateweir");
    TRY(adopt(directory, MAP_STATE, MAP_MANIFEST - 1, maps, err));
    TRY(adopt_flow_table(directory, &maps->flow_table, err));
    if (buckets->size >= sizeof maps->slots)
        memcpy(&maps->slots, buckets->memory, sizeof maps->slots);
    if (all[MAP_MANIFEST].size != sizeof(struct manifest) ||
        all[MAP_STATE].size != sizeof(struct filter_state) ||
        all[MAP_LIVE_RULES].size != sizeof(struct live_rules) ||
        (maps->flow_table.fd >= 0 &&
         maps->flow_table.size != sizeof(union flow_line) * FLOW_TABLE_LINES) ||
        buckets->size !=
            sizeof(struct table_line) *
                ((size_t)FIRST_HASHED_LINE + maps->slots.lines + maps->slots.overflow_lines))
        return fail(err, -EPROTO, "they are not what their version says");

    int confirmed = pin_open(directory, confirmed_name);
    return confirmed < 0
               ? 0
               : kernel_map_adopt(confirmed, confirmed_name, &maps->confirmed_buckets, err);
}

static void maps_init(struct filter_maps *maps)
{
    *maps = (struct filter_maps){0};
    for (enum filter_map i = 0; i < FILTER_MAPS; i++)
        maps->all[i] = NO_MAP;
    maps->confirmed_buckets = NO_MAP;
    maps->flow_table = NO_MAP;
}

int maps_open(const char *directory, struct filter_maps *maps, struct error *err)
{
    maps_init(maps);
    TRY(kernel_prepare(err));

    AUTO_CLOSE int manifest = pin_open(directory, names[MAP_MANIFEST]);
    if (manifest < 0 && errno == ENOENT)
        return make_all(maps, err);

    int code = adopt_all(directory, maps, err);
    if (code < 0)
        error_prefix(err, "cannot adopt the pins in %s, which `rateweir detach` removes",
                     directory);
    maps->adopted = true;
    return code;
}

int maps_open_running(const char *directory, struct filter_maps *maps, struct error *err)
{
    AUTO_CLOSE int manifest = pin_open(directory, names[MAP_MANIFEST]);

    maps_init(maps);
    if (manifest < 0 && errno == ENOENT)
        return fail(err, -ENOENT, "no packets are being filtered: nothing is pinned in %s",
                    directory);
    if (manifest < 0)
        return fail_errno(err, "cannot open the filter in %s, which takes root", directory);
    TRY(maps_open(directory, maps, err));
    return maps->previous ? fail(err, -EPROTO, "the filter is that of 0.1.0; restart the daemon")
                          : 0;
}

/* 0 if it is not pinned. */
static uint32_t pinned_id(const char *directory, enum filter_map map)
{
    AUTO_CLOSE int fd = pin_open(directory, names[map]);
    struct bpf_map_info info = {0};
    uint32_t length = sizeof info;

    return fd < 0 || bpf_obj_get_info_by_fd(fd, &info, &length) ? 0 : info.id;
}

bool maps_refresh(const char *directory, struct filter_maps *maps)
{
    struct kernel_map *buckets = &maps->all[MAP_BUCKETS];
    struct error ignored;

    if (pinned_id(directory, MAP_STATE) != maps->all[MAP_STATE].id)
        return false;
    if (pinned_id(directory, MAP_BUCKETS) == buckets->id)
        return true;
    kernel_map_close(buckets);
    if (adopt(directory, MAP_BUCKETS, MAP_BUCKETS, maps, &ignored))
        return false;
    memcpy(&maps->slots, buckets->memory, sizeof maps->slots);
    return true;
}

void maps_close(struct filter_maps *maps)
{
    for (enum filter_map i = 0; i < FILTER_MAPS; i++)
        kernel_map_close(&maps->all[i]);
    kernel_map_close(&maps->confirmed_buckets);
    kernel_map_close(&maps->flow_table);
    layout1_free_cleanup(&maps->previous);
}

int maps_pin(const struct filter_maps *maps, const char *directory, struct error *err)
{
    if (maps->flow_table.fd >= 0 && !maps->flow_table.is_pinned)
        TRY(pin_set(directory, flow_table_name, maps->flow_table.fd, err));
    for (enum filter_map i = 0; i < FILTER_MAPS; i++)
        if (!maps->all[i].is_pinned)
            TRY(pin_set(directory, names[i], maps->all[i].fd, err));
    layout1_unpin(directory);
    return 0;
}

void maps_keep_confirmed(const struct filter_maps *maps, const struct kernel_map *buckets,
                         const char *directory)
{
    struct error err;

    if (!buckets)
        pin_remove(directory, confirmed_name);
    else if (buckets->memory && !maps->confirmed_buckets.memory &&
             pin_set(directory, confirmed_name, buckets->fd, &err))
        log_warning("%s", err.text);
}

void maps_unpin(const char *directory)
{
    pin_remove(directory, confirmed_name);
    for (int i = FILTER_MAPS - 1; i >= 0; i--)
        pin_remove(directory, names[i]);
    pin_remove(directory, flow_table_name);
    layout1_unpin(directory);
}

void maps_drop_flow_table(struct filter_maps *maps, const char *directory)
{
    pin_remove(directory, flow_table_name);
    kernel_map_close(&maps->flow_table);
}
