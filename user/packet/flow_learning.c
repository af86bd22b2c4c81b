#include "packet/flow_learning.h"

#include <fcntl.h>
#include <linux/netfilter/nf_conntrack_common.h>
#include <netinet/in.h>

#include "base/log.h"
#include "flow_table.h"
#include "packet/conntrack.h"
#include "packet/local_addresses.h"
#include "packet/pins.h"
#include "packet/wire.h"

#include "egress.skel.h"

DEFINE_CLEANUP(struct egress_bpf *, egress_bpf__destroy)

int flow_learning_load(const struct build *build, bool raw_ip, struct error *err)
{
    CLEANUP(egress_bpf__destroy_cleanup) struct egress_bpf *skeleton = egress_bpf__open();
    const struct filter_maps *maps = build->maps;

    if (!skeleton)
        return fail_errno(err, "cannot open the embedded egress program");
    skeleton->rodata->config = build->config;
    skeleton->rodata->config.mode = (struct program_mode){.raw_ip = raw_ip};
    kernel_clear_complaint();

    int code = bpf_map__reuse_fd(skeleton->maps.bss, maps->all[MAP_STATE].fd)
                   ?: bpf_map__reuse_fd(skeleton->maps.flow_table, maps->flow_table.fd)
                   ?: bpf_map__reuse_fd(skeleton->maps.local_addresses,
                                        build->own[POLICY_LOCAL_ADDRESSES].fd)
                   ?: egress_bpf__load(skeleton);
    if (code < 0)
        return fail(err, code, "the kernel refused the egress program: %s", kernel_complaint(code));

    int program = fcntl(bpf_program__fd(skeleton->progs.rateweir_egress), F_DUPFD_CLOEXEC, 0);
    return program < 0 ? fail_errno(err, "cannot keep the egress program") : program;
}

static int attach(const struct build *build, struct attachment *attachment, const char *pin_dir,
                  struct error *err)
{
    struct words pin = pin_name(PIN_EGRESS, attachment->wanted.name.text);
    AUTO_CLOSE int program = flow_learning_load(build, attachment->raw_ip, err);

    TRY(program);
    attachment->egress = tc_link_adopt(pin_dir, pin.text, attachment->index);
    attachment->egress_is_new = attachment->egress.fd < 0;
    if (!attachment->egress_is_new)
        return tc_link_update(&attachment->egress, program, err);
    return tc_link_create(pin_dir, pin.text, attachment->index, TC_EGRESS, program,
                          &attachment->egress, err);
}

void flow_learning_start(const struct build *build, struct attachment *attachment,
                         const char *pin_dir)
{
    struct error err;

    if (attach(build, attachment, pin_dir, &err) == 0)
        return;
    tc_link_close(&attachment->egress);
    log_warning("%s: no packet counts as unsolicited, as outgoing flows cannot be followed: %s",
                attachment->wanted.name.text, err.text);
}

void flow_learning_stop(const char *pin_dir, const char *interface)
{
    tc_link_remove(pin_dir, pin_name(PIN_EGRESS, interface).text);
}

static void store(const struct build *build, uint64_t hash, enum flow_stage stage)
{
    union flow_line *lines = build->maps->flow_table.memory;

    flow_store(&lines[flow_line_of(hash)], hash, stage, (uint64_t)clock_monotonic());
    summary_add(&lines[summary_line_of(hash)], hash);
}

static void add_direction(const struct build *build, const struct tracked_direction *incoming,
                          bool port_is_served)
{
    const __u64 *key = build->config.hash_key;
    bool is_udp = incoming->protocol == IPPROTO_UDP;
    struct wire_address remote = wire_of(address_without_nat64(incoming->source));

    if ((!is_udp && incoming->protocol != IPPROTO_TCP) ||
        !local_addresses_have(&build->own[POLICY_LOCAL_ADDRESSES], incoming->destination))
        return;
    store(build,
          flow_hash(remote, (uint32_t)incoming->port << 16 | incoming->source_port, is_udp, key),
          is_udp ? FLOW_LOOSE : FLOW_ESTABLISHED);
    if (port_is_served)
        store(build, port_hash(incoming->port, is_udp, key), FLOW_ESTABLISHED);
}

/* What is neither translated nor answered may be a flood that is already under way. */
static void add_flow(void *build, const struct tracked_flow *flow)
{
    if (!(flow->status & (IPS_NAT_MASK | IPS_ASSURED)))
        return;
    add_direction(build, &flow->original, flow->status & IPS_DST_NAT);
    add_direction(build, &flow->reply, false);
}

void flow_learning_catch_up(const struct build *build, const struct attachment *attachments,
                            size_t count)
{
    bool is_behind = build_needs_flows(build) && !build->maps->flow_table.is_pinned;
    struct error err;

    for (size_t i = 0; i < count; i++)
        is_behind |= attachments[i].egress_is_new;
    if (is_behind && conntrack_read(add_flow, (void *)build, &err))
        log_warning("%s; a translated flow counts as unsolicited until it next sends", err.text);
}
