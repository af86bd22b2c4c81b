#include "packet/build.h"

#include <fcntl.h>
#include <sys/param.h>

#include "packet/buckets.h"
#include "packet/counters.h"
#include "packet/rules.h"
#include "packet/skeleton.h"

static int make_flats(struct build *build, struct error *err)
{
    const struct classifier *from = &build->classifier;
    const struct address_tables *addresses = &from->addresses;
    const struct {
        const char *name;
        const void *elements;
        size_t size, count;
    } contents[POLICY_FLATS] = {
        [FLAT_SETS] = {"rule_sets", from->sets.sets, sizeof *from->sets.sets, from->sets.count},
        [FLAT_NUMBERS] = {"numbers", from->number_sets, sizeof *from->number_sets,
                          from->number_count},
        [FLAT_STARTS] = {"starts", addresses->starts, sizeof *addresses->starts,
                         addresses->start_count},
        [FLAT_SIEVE] = {"list_sieve", addresses->sieve, sizeof *addresses->sieve,
                        addresses->sieve_words},
        [FLAT_BOUNDARIES] = {"boundaries", addresses->boundaries, sizeof *addresses->boundaries,
                             addresses->boundary_count},
    };

    for (size_t i = 0; i < POLICY_FLATS; i++) {
        size_t room = contents[i].count;

        if (i < MASKED_FLATS) {
            for (room = 1; room < contents[i].count;)
                room *= 2;
            build->config.masks[i] = (uint32_t)room - 1;
        }
        TRY(kernel_map_make_flat(contents[i].name, room * contents[i].size, &build->flats[i], err));
        if (contents[i].count)
            memcpy(build->flats[i].memory, contents[i].elements,
                   contents[i].count * contents[i].size);
    }
    return 0;
}

static int fit_table(struct build *build, struct error *err)
{
    struct kernel_map *table = &build->kept->maps[KEPT_TABLE];

    if (table_lines(table) == build->config.lines)
        return 0;
    build->old_table = EXCHANGE(*table, NO_MAP);
    return kernel_map_make_flat("table", build->config.lines * sizeof(struct table_line), table,
                                err);
}

int build_new(const struct policy *policy, struct kept *kept, struct build **out, struct error *err)
{
    CLEANUP(build_free_cleanup) struct build *build = xcalloc(1, sizeof *build);

    build->policy = policy;
    build->kept = kept;
    build->old_table = NO_MAP;
    for (size_t i = 0; i < POLICY_FLATS; i++)
        build->flats[i] = NO_MAP;
    build->config.lines = howmany(policy->packets.sources, WAYS);
    build->config.drop_verdict = policy->dry_run ? XDP_PASS : XDP_DROP;
    rules_compile(&policy->packets, kept_roster(kept), &build->roster, &build->config);
    for (enum builtin_slot slot = 0; slot < BUILTIN_SLOTS; slot++)
        if (slot != SLOT_FRAGMENTS)
            build->roster.slots[slot].dry_run = policy->dry_run;
    TRY(classifier_compile(policy, &build->classifier, err));
    TRY(make_flats(build, err));
    TRY(fit_table(build, err));
    *out = TAKE(build);
    return 0;
}

void build_free(struct build *build)
{
    for (size_t i = 0; i < POLICY_FLATS; i++)
        kernel_map_close(&build->flats[i]);
    kernel_map_close(&build->old_table);
    classifier_clear(&build->classifier);
    free(build);
}

/* A data section cannot stand in for a flat array: given a larger map for one, libbpf unmaps memory
 * that is not its own. */
static int fill_blanks(const struct build *build, uint32_t features, struct bpf_program *program)
{
    size_t count = bpf_program__insn_cnt(program);
    AUTO_FREE struct bpf_insn *code = xcalloc(count, sizeof *code);

    memcpy(code, bpf_program__insns(program), count * sizeof *code);
    for (struct bpf_insn *load = code; load + 1 < code + count; load++) {
        int kind = load->code == (BPF_LD | BPF_DW) ? load[1].imm : 0;

        if (kind == BLANK_FEATURES) {
            load->imm &= (int)features;
            load[1].imm = 0;
        } else if (kind == BLANK_FLAT) {
            load->src_reg = BPF_PSEUDO_MAP_VALUE;
            load->imm = load->imm == FLAT_TABLE ? build->kept->maps[KEPT_TABLE].fd
                                                : build->flats[load->imm].fd;
            load[1].imm = 0;
        }
    }
    return bpf_program__set_insns(program, code, count);
}

static int share_maps(const struct build *build, const struct filter_bpf *skeleton, int fallback)
{
    const struct kernel_map *kept = build->kept->maps;

    TRY(fill_blanks(build, skeleton->rodata->config.features, skeleton->progs.rateweir));
    TRY(bpf_map__reuse_fd(skeleton->maps.bss, kept[KEPT_STATE].fd));
    TRY(bpf_map__reuse_fd(skeleton->maps.counters, kept[KEPT_COUNTERS].fd));
    TRY(bpf_map__reuse_fd(skeleton->maps.bans, kept[KEPT_BANS].fd));
    TRY(bpf_map__reuse_fd(skeleton->maps.ban_pages, kept[KEPT_BAN_PAGES].fd));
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
