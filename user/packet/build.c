#include "packet/build.h"

#include <fcntl.h>
#include <sys/param.h>

#include "flow_table.h"
#include "packet/counters.h"
#include "packet/layout1.h"
#include "packet/rules.h"
#include "packet/skeleton.h"

/* Each processor has room for the slots in use, rounded up to this. */
enum { SLOTS_AT_A_TIME = 16 };

static struct bpf_map *definition_of(const struct xdp_bpf *skeleton, enum policy_map map)
{
    struct bpf_map *const definitions[POLICY_MAPS] = {
        skeleton->maps.rule_sets,  skeleton->maps.number_pages,
        skeleton->maps.boundaries, skeleton->maps.boundary_ranges,
        skeleton->maps.list_bloom, skeleton->maps.local_addresses};

    return definitions[map];
}

static int make_own_maps(const struct xdp_bpf *like, struct build *build, struct error *err)
{
    const struct classifier *from = &build->classifier;
    const struct address_tables *addresses = &from->addresses;
    const struct {
        const void *elements;
        size_t count;
    } contents[POLICY_MAPS] = {
        [POLICY_RULE_SETS] = {from->sets.sets, from->sets.count},
        [POLICY_NUMBER_PAGES] = {from->number_sets, from->number_count * sizeof *from->number_sets /
                                                        sizeof(struct number_page)},
        [POLICY_BOUNDARIES] = {addresses->boundaries, addresses->boundary_count},
        [POLICY_BOUNDARY_RANGES] = {addresses->ranges, addresses->range_count},
        [POLICY_LIST_BLOOM] = {addresses->bloom, addresses->bloom_words},
        [POLICY_LOCAL_ADDRESSES] = {NULL, MOST_LOCAL_ADDRESSES},
    };

    for (enum policy_map i = 0; i < POLICY_MAPS; i++) {
        struct kernel_map *map = &build->own[i];

        TRY(kernel_map_make(definition_of(like, i), MAX(contents[i].count, 1), map, err));
        if (contents[i].elements)
            memcpy(map->memory, contents[i].elements, contents[i].count * map->value_size);
    }
    return 0;
}

static int fit_buckets(const struct xdp_bpf *like, struct build *build, struct error *err)
{
    struct kernel_map *table = &build->maps->all[MAP_BUCKETS];
    const struct slot_table *slots = &build->slots;

    if (table->memory && slots_are_equal(table->memory, slots))
        return 0;
    build->old_buckets = EXCHANGE(*table, NO_MAP);
    TRY(kernel_map_make(like->maps.buckets,
                        (size_t)FIRST_HASHED_LINE + slots->lines + slots->overflow_lines, table,
                        err));
    memcpy(table->memory, slots, sizeof *slots);
    return 0;
}

static int fit_cpu_slots(const struct xdp_bpf *like, struct build *build, struct error *err)
{
    struct kernel_map *map = &build->maps->all[MAP_CPU_SLOTS];
    size_t needed = BUILTIN_SLOTS;

    for (size_t i = 0; i < build->policy->packets.rule_count; i++)
        needed = MAX(needed, build->config.rules[i].slot + 1U);
    if (needed <= map->entries)
        return 0;
    build->old_cpu_slots = EXCHANGE(*map, NO_MAP);
    return kernel_map_make(like->maps.cpu_slots, MIN(roundup(needed, SLOTS_AT_A_TIME), SLOTS), map,
                           err);
}

/* Returns whether the slots stay just as they were `before`. */
static bool compile_rules(struct build *build, const struct slot_table *before)
{
    rules_compile(&build->policy->packets, before, &build->slots, &build->config);
    for (enum builtin_slot slot = 0; slot < BUILTIN_SLOTS; slot++)
        if (slot != SLOT_FRAGMENTS)
            build->slots.slots[slot].dry_run = build->policy->dry_run;
    return slots_are_equal(before, &build->slots);
}

int build_new(const struct policy *policy, struct filter_maps *maps, struct build **out,
              struct error *err)
{
    CLEANUP(build_free_cleanup) struct build *build = xcalloc(1, sizeof *build);
    AUTO_SKELETON struct xdp_bpf *like = NULL;

    build->policy = policy;
    build->maps = maps;
    build->old_buckets = build->old_cpu_slots = NO_MAP;
    for (enum policy_map i = 0; i < POLICY_MAPS; i++)
        build->own[i] = NO_MAP;
    build->config.refusal = policy->dry_run ? VERDICT_PASS : VERDICT_DROP;
    build->reverts =
        maps->confirmed_buckets.memory && compile_rules(build, maps->confirmed_buckets.memory);
    if (!build->reverts)
        compile_rules(build, &maps->slots);
    TRY(classifier_compile(policy, &build->classifier, err));
    TRY(skeleton_open(&like, err));
    TRY(make_own_maps(like, build, err));
    TRY(fit_buckets(like, build, err));
    TRY(fit_cpu_slots(like, build, err));
    if (build_needs_flows(build) && maps->flow_table.fd < 0)
        TRY(kernel_map_make(like->maps.flow_table, FLOW_TABLE_LINES, &maps->flow_table, err));
    *out = TAKE(build);
    return 0;
}

void build_free(struct build *build)
{
    for (enum policy_map i = 0; i < POLICY_MAPS; i++)
        kernel_map_close(&build->own[i]);
    kernel_map_close(&build->old_buckets);
    kernel_map_close(&build->old_cpu_slots);
    classifier_clear(&build->classifier);
    free(build);
}

static int share_maps(const struct build *build, const struct xdp_bpf *skeleton, int fallback)
{
    struct bpf_map *const lasting[MAP_MANIFEST] = {
        skeleton->maps.bss,      skeleton->maps.buckets,    skeleton->maps.cpu_slots,
        skeleton->maps.bans,     skeleton->maps.ban_pages,  skeleton->maps.samples,
        skeleton->maps.captured, skeleton->maps.live_rules, skeleton->maps.live_slots};

    for (enum filter_map i = 0; i < MAP_MANIFEST; i++)
        TRY(bpf_map__reuse_fd(lasting[i], build->maps->all[i].fd));
    for (enum policy_map i = 0; i < POLICY_MAPS; i++)
        TRY(bpf_map__reuse_fd(definition_of(skeleton, i), build->own[i].fd));
    if (build_needs_flows(build))
        TRY(bpf_map__reuse_fd(skeleton->maps.flow_table, build->maps->flow_table.fd));
    return fallback < 0 ? 0 : bpf_map__reuse_fd(skeleton->maps.fallback, fallback);
}

int build_load(const struct build *build, struct program_options options, struct error *err)
{
    AUTO_SKELETON struct xdp_bpf *skeleton = NULL;

    TRY((options.at_tc ? skeleton_open_tc : skeleton_open)(&skeleton, err));

    struct filter_config *config = &skeleton->rodata->config;
    *config = build->config;
    config->mode = options.mode;
    if (!options.mode.replies)
        memset(config->uses.challenges, 0, sizeof config->uses.challenges);
    if (options.stacking) {
        config->mode.is_lower = options.stacking->is_lower;
        config->mode.is_upper = options.stacking->is_upper;
        /* The same through reloads, and unlike that of a daemon in another namespace. */
        config->stack_mark = (uint16_t)(config->hash_key[2] | 0x8000);
        memcpy(config->listed_vlans, options.stacking->listed_vlans, sizeof config->listed_vlans);
    }
    classifier_configure(&build->classifier, &build->policy->packets,
                         options.stacking ? &options.stacking->terms : NULL, config);

    kernel_clear_complaint();
    int code = share_maps(build, skeleton, options.fallback);
    if (code == 0)
        code = bpf_object__load(skeleton->obj);
    if (code < 0)
        return fail(err, code, "the kernel refused the filter: %s", kernel_complaint(code));

    int program = fcntl(bpf_program__fd(skeleton->progs.rateweir), F_DUPFD_CLOEXEC, 0);
    return program < 0 ? fail_errno(err, "cannot keep the filter") : program;
}

/* Whether the rule in a slot is another than it was `before`. */
static bool is_new_rule(const struct build *build, const struct slot_table *before, uint32_t slot)
{
    return build->slots.slots[slot].name[0] &&
           build->slots.slots[slot].salt != before->slots[slot].salt;
}

static struct bucket_copy copy_from(const struct build *build, const struct slot_table *before,
                                    nanos now)
{
    struct bucket_copy copy = {build->maps->all[MAP_BUCKETS].memory, before, {0}, now};

    for (size_t i = 0; i < COUNT_OF(build->config.rules); i++) {
        const struct filter_rule *rule = &build->config.rules[i];

        if (rule->levels && !is_new_rule(build, before, rule->slot))
            copy.rules[rule->slot] = rule;
    }
    return copy;
}

/* What the old program charges between the copy and the swap, milliseconds later, is lost. After a
 * trial, each bucket owes the more of what it did before and does now. */
void build_begin_swap(const struct build *build, nanos now)
{
    const struct filter_maps *maps = build->maps;
    struct bucket_copy copy;

    for (uint32_t slot = 0; slot < SLOTS; slot++)
        if (is_new_rule(build, &maps->slots, slot))
            counters_reset(maps, slot);
    if (build->reverts && build->old_buckets.memory) {
        copy = copy_from(build, maps->confirmed_buckets.memory, now);
        bucket_copy_all(&copy, maps->confirmed_buckets.memory);
    }
    copy = copy_from(build, &maps->slots, now);
    if (maps->previous)
        layout1_copy_buckets(maps->previous, &copy);
    else if (build->old_buckets.memory)
        bucket_copy_all(&copy, build->old_buckets.memory);
}

void build_finish(const struct build *build)
{
    struct filter_maps *maps = build->maps;
    struct counters *carried = maps_manifest(maps)->carried;

    if (maps->previous) {
        layout1_carry_counters(maps->previous, carried);
        layout1_free(TAKE(maps->previous));
    }
    for (uint32_t slot = 0; slot < SLOTS; slot++) {
        const struct slot *before = &maps->slots.slots[slot], *after = &build->slots.slots[slot];

        if (slot < build->old_cpu_slots.entries)
            kernel_map_add_up(&build->old_cpu_slots, slot, &carried[slot], sizeof *carried);
        if (is_new_rule(build, &maps->slots, slot))
            carried[slot] = (struct counters){0};
        /* Drops that were only counted must not be added to real ones. */
        else if (maps->adopted && before->dry_run != after->dry_run &&
                 strcmp(before->name, after->name) == 0)
            counters_reset(maps, slot);
    }
    /* Live rules follow the whole policy's dry run, as the deny list does. */
    if (maps->adopted &&
        maps->slots.slots[SLOT_DENY].dry_run != build->slots.slots[SLOT_DENY].dry_run)
        for (uint32_t slot = FIRST_LIVE_SLOT; slot < ALL_SLOTS; slot++)
            counters_reset(maps, slot);
    maps->slots = build->slots;
}
