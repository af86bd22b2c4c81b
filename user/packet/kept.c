#include "packet/kept.h"

#include <linux/if_ether.h>
#include <sodium.h>

#include "clock.skel.h"
#include "packet/bans.h"
#include "packet/pins.h"
#include "packet/skeleton.h"

/* The roster is pinned last and removed first: where it is, the rest are too. */
static const char *const names[KEPT_MAPS] = {"state",     "table",   "counters", "bans",
                                             "ban_pages", "samples", "roster"};

DEFINE_CLEANUP(struct clock_bpf *, clock_bpf__destroy)

/* A tick between the program's two readings would shift the timeline by that tick, once and for
 * all, which harms nothing. */
static int measure_ticks(struct roster *roster, struct error *err)
{
    uint8_t frame[ETH_ZLEN] = {0};
    LIBBPF_OPTS(bpf_test_run_opts, run, .data_in = frame, .data_size_in = sizeof frame);
    CLEANUP(clock_bpf__destroy_cleanup) struct clock_bpf *probe = clock_bpf__open_and_load();
    struct timespec tick;

    if (!probe || bpf_prog_test_run_opts(bpf_program__fd(probe->progs.read_clocks), &run))
        return fail_errno(err, "cannot run an XDP program, which needs Linux 6.1 or later");
    clock_getres(CLOCK_MONOTONIC_COARSE, &tick);
    roster->tick = (uint64_t)nanos_of_timespec(tick);
    roster->tick_offset = probe->bss->ticks * roster->tick - probe->bss->time_of_tick;
    return 0;
}

static int make_roster(struct kernel_map *map, struct error *err)
{
    TRY(kernel_map_make_flat(names[KEPT_ROSTER], sizeof(struct roster), map, err));

    struct roster *roster = map->memory;
    roster->version = LAYOUT_VERSION;
    randombytes_buf(roster->mixers, sizeof roster->mixers);
    roster->mixers[0] |= 1;
    roster->mixers[1] |= 1;
    return measure_ticks(roster, err);
}

static int make_all(struct kept *kept, struct error *err)
{
    AUTO_SKELETON struct filter_bpf *like = NULL;

    TRY(skeleton_open(&like, err));
    TRY(make_roster(&kept->maps[KEPT_ROSTER], err));
    TRY(kernel_map_make(like->maps.bss, 1, &kept->maps[KEPT_STATE], err));
    TRY(kernel_map_make(like->maps.counters, SLOTS, &kept->maps[KEPT_COUNTERS], err));
    TRY(kernel_map_make(like->maps.samples, SAMPLE_RING_BYTES, &kept->maps[KEPT_SAMPLES], err));
    TRY(kernel_map_make(like->maps.ban_pages, MOST_BAN_PAGES, &kept->maps[KEPT_BAN_PAGES], err));
    return kernel_map_make(like->maps.bans, MAX_KERNEL_BANS, &kept->maps[KEPT_BANS], err);
}

static int adopt_all(const char *directory, int roster, struct kept *kept, struct error *err)
{
    const struct kernel_map *maps = kept->maps;

    TRY(kernel_map_adopt(roster, names[KEPT_ROSTER], &kept->maps[KEPT_ROSTER], err));
    if (!maps[KEPT_ROSTER].memory || kept_roster(kept)->version != LAYOUT_VERSION)
        return fail(err, -EPROTO, "their layout is from a later version of rateweir");
    for (enum kept_map i = 0; i < KEPT_ROSTER; i++)
        TRY(kernel_map_adopt(pin_open(directory, names[i]), names[i], &kept->maps[i], err));
    if (maps[KEPT_ROSTER].size != sizeof(struct roster) ||
        maps[KEPT_STATE].size != sizeof(struct filter_state) || !maps[KEPT_TABLE].memory)
        return fail(err, -EPROTO, "they are not what their version says");
    kept->adopted = true;
    return 0;
}

int kept_open(const char *directory, struct kept *kept, struct error *err)
{
    for (enum kept_map i = 0; i < KEPT_MAPS; i++)
        kept->maps[i] = NO_MAP;
    TRY(kernel_prepare(err));

    int roster = pin_open(directory, names[KEPT_ROSTER]);
    if (roster < 0 && errno == ENOENT)
        return make_all(kept, err);

    int code = adopt_all(directory, roster, kept, err);
    if (code < 0)
        error_prefix(err, "cannot adopt the pins in %s, which `rateweir detach` removes",
                     directory);
    return code;
}

void kept_close(struct kept *kept)
{
    for (enum kept_map i = 0; i < KEPT_MAPS; i++)
        kernel_map_close(&kept->maps[i]);
}

int kept_pin(const struct kept *kept, const char *directory, struct error *err)
{
    for (enum kept_map i = 0; i < KEPT_MAPS; i++)
        if (!kept->adopted || i == KEPT_TABLE)
            TRY(pin_set(directory, names[i], kept->maps[i].fd, err));
    return 0;
}

void kept_unpin(const char *directory)
{
    for (int i = KEPT_MAPS - 1; i >= 0; i--)
        pin_remove(directory, names[i]);
}
