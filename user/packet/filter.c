#include "packet/filter.h"

#include <fcntl.h>

#include "packet/build.h"
#include "packet/flow_learning.h"
#include "packet/local_addresses.h"
#include "packet/pins.h"
#include "packet/skeleton.h"

struct application {
    struct filter_options options;
    struct filter *filter;
    const struct build *build;
    size_t count; /* of attachments: the policy's, then those that stand by */
};

typedef int step(const struct application *application, struct attachment *attachment,
                 struct error *err);

/* A trial within a trial keeps the first one's way back. */
static int open_fallback(const char *pin_dir, const struct attachment *attachment,
                         struct kernel_map *map, struct error *err)
{
    struct words name = pin_name(PIN_FALLBACK, attachment->wanted.name.text);
    AUTO_SKELETON struct xdp_bpf *like = NULL;
    uint32_t only = 0;

    map->fd = pin_open(pin_dir, name.text);
    if (map->fd >= 0)
        return 0;
    TRY(skeleton_open(&like, err));
    TRY(kernel_map_make(like->maps.fallback, 1, map, err));
    if (attachment->old_program >= 0 &&
        bpf_map_update_elem(map->fd, &only, &attachment->old_program, BPF_ANY))
        return fail_errno(err, "cannot keep the old program to fall back on");
    /* The kernel empties such a map when nothing in user space holds it. */
    return pin_set(pin_dir, name.text, map->fd, err);
}

/* An earlier interface whose program is just as good, which saves a pass through the verifier. */
static const struct attachment *find_twin(const struct application *application,
                                          const struct attachment *attachment)
{
    if (application->options.trial_ends)
        return NULL;
    for (const struct attachment *other = application->filter->attachments; other < attachment;
         other++) {
        bool alike = other->program >= 0 && other->target == attachment->target &&
                     other->raw_ip == attachment->raw_ip &&
                     attachment_can_reply(other) == attachment_can_reply(attachment) &&
                     (other->egress.fd < 0) == (attachment->egress.fd < 0);

        if (alike && stacking_equal(&other->stacking, &attachment->stacking))
            return other;
    }
    return NULL;
}

static bool is_standby(const struct application *application, const struct attachment *attachment)
{
    const struct filter *filter = application->filter;

    return (size_t)(attachment - filter->attachments) >= filter->policy->packets.interface_count;
}

static int load_program(const struct application *application, struct attachment *attachment,
                        struct error *err)
{
    const struct filter_options *options = &application->options;
    CLEANUP(kernel_map_close) struct kernel_map fallback = NO_MAP;
    const struct attachment *twin = find_twin(application, attachment);
    if (twin) {
        attachment->program = fcntl(twin->program, F_DUPFD_CLOEXEC, 0);
        return attachment->program < 0 ? fail_errno(err, "cannot keep the filter") : 0;
    }
    if (options->trial_ends)
        TRY(open_fallback(options->pin_dir, attachment, &fallback, err));

    struct program_options program = {.stacking = &attachment->stacking,
                                      .mode = {.raw_ip = attachment->raw_ip,
                                               .replies = attachment_can_reply(attachment),
                                               .knows_flows = attachment->egress.fd >= 0,
                                               .trial = fallback.fd >= 0,
                                               .standby = is_standby(application, attachment)},
                                      .at_tc = attachment->target == MODE_TC,
                                      .fallback = fallback.fd};
    attachment->program = build_load(application->build, program, err);
    return attachment->program;
}

static int load(const struct application *application, struct attachment *attachment,
                struct error *err)
{
    const struct filter_options *options = &application->options;
    bool stands_by = is_standby(application, attachment);
    bool is_stacked =
        !stands_by && (attachment->stacking.is_lower || attachment->stacking.is_upper);
    int code = attachment_survey(attachment, options->pin_dir, err);

    if (stands_by && (code < 0 || !attachment_is_live(attachment)))
        attachment->missing = true;
    else
        TRY(code);
    if (attachment->missing)
        return 0;
    TRY(attachment_aim(attachment,
                       is_stacked ? "it is stacked with another listed interface" : NULL,
                       options->trial_ends, err));
    if (build_needs_flows(application->build) && !stands_by)
        flow_learning_start(application->build, attachment, options->pin_dir);
    return load_program(application, attachment, err);
}

static int swap(const struct application *application, struct attachment *attachment,
                struct error *err)
{
    const char *pin_dir = application->options.pin_dir;
    int code = attachment->program < 0 ? 0 : attachment_swap(attachment, pin_dir, err);

    while (code < 0 && attachment_aim_lower(attachment, err)) {
        /* Such a map serves one hook only, and this one is still empty. */
        if (!attachment_is_live(attachment))
            pin_remove(pin_dir, pin_name(PIN_FALLBACK, attachment->wanted.name.text).text);
        TRY(load_program(application, attachment, err));
        code = attachment_swap(attachment, pin_dir, err);
    }
    return code;
}

static int on_each(const struct application *application, step *take, struct error *err)
{
    for (size_t i = 0; i < application->count; i++) {
        struct attachment *attachment = &application->filter->attachments[i];
        int code = take(application, attachment, err);

        if (code < 0 && !application->options.tolerant)
            return fail_within(err, code, "%s", attachment->wanted.name.text);
        if (code < 0) {
            attachment_undo(attachment, application->options.pin_dir);
            attachment->note = *err;
        }
    }
    return 0;
}

static bool is_wanted(const struct application *application, const char *interface)
{
    const struct attachment *attachments = application->filter->attachments;

    for (size_t i = 0; i < application->count; i++)
        if (strcmp(attachments[i].wanted.name.text, interface) == 0)
            return !attachments[i].missing;
    return false;
}

/* Removes the links of all interfaces but those that `application`, if given, has. */
static size_t remove_links(const char *pin_dir, const struct application *application)
{
    size_t count;
    AUTO_FREE struct words *pinned = pinned_interfaces(pin_dir, &count);

    for (size_t i = 0; i < count; i++)
        if (!application || !is_wanted(application, pinned[i].text))
            attachment_remove(pin_dir, pinned[i].text);
    return count;
}

static int find_stacks(const struct application *application, struct error *err)
{
    const struct filter *filter = application->filter;
    CLEANUP(links_free) struct links links = {0};

    TRY(links_read(&links, err));
    for (size_t i = 0; i < application->count; i++)
        filter->attachments[i].stacking =
            stacking_of(&links, &filter->policy->packets, filter->attachments[i].wanted.name.text);
    return 0;
}

static int swap_all(const struct application *application, struct error *err)
{
    struct filter_state *state = maps_state(&application->filter->maps);

    TRY(find_stacks(application, err));
    TRY(on_each(application, load, err));
    flow_learning_catch_up(application->build, application->filter->attachments,
                           application->count);
    if (application->options.trial_ends)
        WRITE_ONCE(state->trial_ends, (uint64_t)application->options.trial_ends);
    build_begin_swap(application->build, clock_monotonic());
    TRY(on_each(application, swap, err));
    return maps_pin(&application->filter->maps, application->options.pin_dir, err);
}

/* `trial_ends` is that of the programs that stay. */
static void conclude(const struct application *application, bool swapped, uint64_t trial_ends)
{
    struct filter *filter = application->filter;
    const char *pin_dir = application->options.pin_dir;
    /* The program that a trial falls back on may need them. */
    bool forgets_flows = swapped && !trial_ends && !build_needs_flows(application->build);

    for (size_t i = 0; i < application->count; i++) {
        struct attachment *attachment = &filter->attachments[i];

        (swapped ? attachment_keep : attachment_undo)(attachment, pin_dir);
        if (i >= filter->policy->packets.interface_count)
            attachment_close(attachment);
        if (forgets_flows)
            flow_learning_stop(pin_dir, attachment->wanted.name.text);
        if (!trial_ends)
            pin_remove(pin_dir, pin_name(PIN_FALLBACK, attachment->wanted.name.text).text);
    }
    if (forgets_flows)
        maps_drop_flow_table(&filter->maps, pin_dir);
    WRITE_ONCE(maps_state(&filter->maps)->trial_ends, trial_ends);
    if (swapped) {
        remove_links(pin_dir, application);
        maps_keep_confirmed(&filter->maps, trial_ends ? &application->build->old_buckets : NULL,
                            pin_dir);
        build_finish(application->build);
    } else if (!filter->maps.adopted) {
        maps_unpin(pin_dir);
    }
}

/* An interface that a trial drops keeps its link, with a program that only waits for the trial to
 * lapse. Returns how many attachments there are now. */
static size_t add_standbys(struct filter *filter, const char *pin_dir)
{
    size_t count = filter->policy->packets.interface_count, pinned_count;
    AUTO_FREE struct words *pinned = pinned_interfaces(pin_dir, &pinned_count);

    filter->attachments =
        xreallocarray(filter->attachments, count + pinned_count + 1, sizeof *filter->attachments);
    for (size_t i = 0; i < pinned_count; i++) {
        struct interface dropped = {.mode = MODE_AUTO};

        snprintf(dropped.name.text, IFNAMSIZ, "%.*s", IFNAMSIZ - 1, pinned[i].text);
        if (!packet_policy_interface(&filter->policy->packets, dropped.name.text))
            filter->attachments[count++] = attachment_of(dropped);
    }
    return count;
}

int filter_apply(struct policy *policy, struct filter_options options, struct filter **out,
                 struct error *err)
{
    CLEANUP(filter_free_cleanup) struct filter *filter = xcalloc(1, sizeof *filter);
    CLEANUP(build_free_cleanup) struct build *build = NULL;
    const struct packet_policy *packets = &policy->packets;

    filter->policy = policy_hold(policy);
    filter->local_addresses = NO_MAP;
    filter->attachments = xcalloc(packets->interface_count, sizeof *filter->attachments);
    for (size_t i = 0; i < packets->interface_count; i++)
        filter->attachments[i] = attachment_of(packets->interfaces[i]);
    TRY(maps_open(options.pin_dir, &filter->maps, err));
    TRY(build_new(policy, &filter->maps, &build, err));
    TRY(local_addresses_update(&build->own[POLICY_LOCAL_ADDRESSES], err));

    struct application application = {options, filter, build,
                                      options.trial_ends ? add_standbys(filter, options.pin_dir)
                                                         : packets->interface_count};
    uint64_t old_trial_ends = maps_state(&filter->maps)->trial_ends;
    int code = swap_all(&application, err);

    conclude(&application, code == 0, code == 0 ? (uint64_t)options.trial_ends : old_trial_ends);
    TRY(code);
    memcpy(filter->rules, build->config.rules, sizeof filter->rules);
    filter->local_addresses = EXCHANGE(build->own[POLICY_LOCAL_ADDRESSES], NO_MAP);
    *out = TAKE(filter);
    return 0;
}

int filter_observe(const char *interface, struct filter **filter, struct error *err)
{
    AUTO_POLICY struct policy *policy = NULL;

    if (!if_nametoindex(interface) || strlen(interface) >= IFNAMSIZ)
        return fail(err, -ENODEV, "there is no interface \"%s\"", interface);
    TRY(policy_parse("top", TEXT("{dry_run: true, memory: {sources: 1}, interfaces: x}"), &policy,
                     err));
    memcpy(policy->packets.interfaces[0].name.text, interface, strlen(interface) + 1);
    return filter_apply(policy, (struct filter_options){0}, filter, err);
}

void filter_free(struct filter *filter)
{
    for (size_t i = 0; i < filter->policy->packets.interface_count; i++)
        attachment_close(&filter->attachments[i]);
    maps_close(&filter->maps);
    kernel_map_close(&filter->local_addresses);
    policy_release(filter->policy);
    free(filter->attachments);
    free(filter);
}

bool filter_is_stale(const struct filter *filter)
{
    const struct packet_policy *policy = &filter->policy->packets;
    CLEANUP(links_free) struct links links = {0};
    struct error err;
    bool has_links = policy->interface_count > 1 && links_read(&links, &err) == 0;

    for (size_t i = 0; i < policy->interface_count; i++) {
        const struct attachment *attachment = &filter->attachments[i];
        struct stacking now = stacking_of(&links, policy, attachment->wanted.name.text);

        if (attachment_is_stale(attachment) ||
            (has_links && !stacking_equal(&now, &attachment->stacking)))
            return true;
    }
    return false;
}

size_t filter_remove(const char *pin_dir)
{
    size_t count = remove_links(pin_dir, NULL);

    maps_unpin(pin_dir);
    return count;
}
