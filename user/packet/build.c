#include "packet/build.h"

#include <fcntl.h>
#include <sys/param.h>

#include "packet/buckets.h"
#include "packet/counters.h"
#include "packet/rules.h"
#include "packet/skeleton.h"

struct policy_map {
    struct bpf_map *definition;
    const void *elements;
    size_t count;
};

static void list_maps(const struct classifier *from, const struct filter_bpf *skeleton,
                      struct policy_map list[POLICY_MAPS])
{
    const struct address_tables *addresses = &from->addresses;
    const struct policy_map maps[POLICY_MAPS] = {
        {skeleton->maps.rule_sets, from->sets.sets, from->sets.count},
        {skeleton->maps.numbers, from->number_sets, from->number_count / NUMBERS_IN_A_GROUP},
        {skeleton->maps.boundaries, addresses->boundaries, addresses->boundary_count},
        {skeleton->maps.boundary_index, addresses->index, addresses->index_count},
        {skeleton->maps.list_sieve, addresses->sieve, addresses->sieve_words},
    };

    memcpy(list, maps, sizeof maps);
}

static int make_maps(struct build *build, struct error *err)
{
    AUTO_SKELETON struct filter_bpf *like = NULL;
    struct kernel_map *table = &build->kept->maps[KEPT_TABLE];
    struct policy_map list[POLICY_MAPS];

    TRY(skeleton_open(&like, err));
    list_maps(&build->classifier, like, list);
    for (size_t i = 0; i < POLICY_MAPS; i++)
        TRY(kernel_map_make_filled(list[i].definition, list[i].elements, list[i].count,
                                   &build->maps[i], err));
    if (table->entries == build->config.lines)
        return 0;
    build->old_table = EXCHANGE(*table, NO_MAP);
    return kernel_map_make(like->maps.table, build->config.lines, table, err);
}

int build_new(const struct policy *policy, struct kept *kept, struct build **out, struct error *err)
{
    CLEANUP(build_free_cleanup) struct build *build = xcalloc(1, sizeof *build);

    build->policy = policy;
    build->kept = kept;
    build->old_table = NO_MAP;
    for (size_t i = 0; i < POLICY_MAPS; i++)
        build->maps[i] = NO_MAP;
    build->config.lines = howmany(policy->packets.sources, WAYS);
    build->config.drop_verdict = policy->dry_run ? XDP_PASS : XDP_DROP;
    rules_compile(&policy->packets, kept_roster(kept), &build->roster, &build->config);
    for (enum builtin_slot slot = 0; slot < BUILTIN_SLOTS; slot++)
        if (slot != SLOT_FRAGMENTS)
            build->roster.slots[slot].dry_run = policy->dry_run;
    TRY(classifier_compile(policy, &build->classifier, err));
    TRY(make_maps(build, err));
    *out = TAKE(build);
    return 0;
}

void build_free(struct build *build)
{
    for (size_t i = 0; i < POLICY_MAPS; i++)
        kernel_map_close(&build->maps[i]);
    kernel_map_close(&build->old_table);
    classifier_clear(&build->classifier);
    free(build);
}

static int share_maps(const struct build *build, const struct filter_bpf *skeleton, int fallback)
{
    const struct kernel_map *kept = build->kept->maps;
    struct policy_map list[POLICY_MAPS];

    list_maps(&build->classifier, skeleton, list);
    for (size_t i = 0; i < POLICY_MAPS; i++)
        TRY(bpf_map__reuse_fd(list[i].definition, build->maps[i].fd));
    TRY(bpf_map__reuse_fd(skeleton->maps.bss, kept[KEPT_STATE].fd));
    TRY(bpf_map__reuse_fd(skeleton->maps.table, kept[KEPT_TABLE].fd));
    TRY(bpf_map__reuse_fd(skeleton->maps.counters, kept[KEPT_COUNTERS].fd));
    TRY(bpf_map__reuse_fd(skeleton->maps.bans, kept[KEPT_BANS].fd));
    TRY(bpf_map__reuse_fd(skeleton->maps.samples, kept[KEPT_SAMPLES].fd));
    return fallback < 0 ? 0 : bpf_map__reuse_fd(skeleton->maps.fallback, fallback);
}

int build_load(const struct build *build, struct program_options options, struct error *err)
{
    AUTO_SKELETON struct filter_bpf *skeleton = NULL;

    TRY(skeleton_open(&skeleton, err));

    struct filter_config *config = &skeleton->rodata->config;
    *config = build->config;
    config->features |= options.features;
    classifier_configure(&build->classifier, &build->policy->packets, options.interface, config);

    kernel_listen();
    int code = share_maps(build, skeleton, options.fallback);
    if (code == 0)
        code = bpf_object__load(skeleton->obj);
    if (code < 0)
        return fail(err, code, "the kernel refused the XDP program: %s", kernel_complaint(code));

    int program = fcntl(bpf_program__fd(skeleton->progs.rateweir), F_DUPFD_CLOEXEC, 0);
    return program < 0 ? fail_errno(err, "cannot keep the XDP program") : program;
}

/* What the old program charges between the copy and the swap, milliseconds later, is lost. */
void build_begin_swap(const struct build *build, nanos now)
{
    const struct roster *current = kept_roster(build->kept);

    for (uint32_t slot = BUILTIN_SLOTS; slot < SLOTS; slot++) {
        if (build->roster.slots[slot].name[0] && !current->slots[slot].name[0]) {
            counters_reset(build->kept, slot);
            kept_state(build->kept)->shared[slot] = (struct shared_buckets){0};
        }
    }
    if (build->old_table.memory)
        buckets_move(&build->old_table, &build->kept->maps[KEPT_TABLE], now);
}

void build_finish(const struct build *build, nanos now)
{
    struct roster *roster = kept_roster(build->kept);

    /* Drops that were only counted must not be added to real ones. */
    for (uint32_t slot = 0; slot < SLOTS; slot++) {
        const struct roster_slot *before = &roster->slots[slot],
                                 *after = &build->roster.slots[slot];

        if (before->dry_run != after->dry_run && strcmp(before->name, after->name) == 0 &&
            build->kept->adopted)
            counters_reset(build->kept, slot);
    }
    *roster = build->roster;
    buckets_settle(build->kept, &build->config, now);
}
