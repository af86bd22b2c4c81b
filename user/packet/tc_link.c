#include "packet/tc_link.h"

#include "base/memory.h"
#include "packet/kernel.h"
#include "packet/pins.h"

/* From the headers of Linux 6.6: BPF_TCX_INGRESS, which egress follows, and BPF_F_BEFORE. */
enum { TCX_INGRESS = 46, TCX_FIRST = 1 << 3 };

/* Among filters of one priority, the newest runs first. The handle is "rw" and the direction. */
enum { CLSACT_PRIORITY = 1, CLSACT_HANDLE = 0x727700 };

/* What is pinned for a clsact filter, which is no BPF object itself. */
struct clsact_record {
    uint32_t index, direction;
};

static struct bpf_tc_hook clsact_hook(unsigned index, enum tc_direction direction)
{
    LIBBPF_OPTS(bpf_tc_hook, hook, .ifindex = (int)index,
                .attach_point = direction == TC_INGRESS ? BPF_TC_INGRESS : BPF_TC_EGRESS);

    return hook;
}

static struct bpf_tc_opts clsact_filter(const struct tc_link *link)
{
    LIBBPF_OPTS(bpf_tc_opts, filter, .handle = CLSACT_HANDLE + link->direction,
                .priority = CLSACT_PRIORITY);

    return filter;
}

static uint32_t clsact_program_id(const struct tc_link *link, enum tc_direction side)
{
    struct bpf_tc_hook hook = clsact_hook(link->index, side);
    struct bpf_tc_opts filter = clsact_filter(link);

    return bpf_tc_query(&hook, &filter) ? 0 : filter.prog_id;
}

static int clsact_attach(const struct tc_link *link, int program, uint32_t flags, struct error *err)
{
    struct bpf_tc_hook hook = clsact_hook(link->index, link->direction);
    struct bpf_tc_opts filter = clsact_filter(link);

    filter.prog_fd = program;
    filter.flags = flags;
    kernel_clear_complaint();

    int code = bpf_tc_attach(&hook, &filter);
    if (code == -EEXIST)
        return fail(err, -EBUSY,
                    "a rateweir filter is attached already, with another --pin-dir; `rateweir "
                    "detach` removes it, or `tc filter del` with `pref %d handle %#x bpf`",
                    CLSACT_PRIORITY, CLSACT_HANDLE + link->direction);
    return code ? fail(err, code, "the kernel refused a tc filter of priority %d: \"%s\"",
                       CLSACT_PRIORITY, kernel_complaint(code))
                : 0;
}

/* The pin comes first, so that no crash leaves a filter which nothing records. The qdisc is never
 * removed, since others may have come to use it. */
static int clsact_create(const char *pin_dir, const char *pin, struct tc_link *link, int program,
                         struct error *err)
{
    struct bpf_tc_hook hook = clsact_hook(link->index, link->direction);
    struct clsact_record record = {link->index, link->direction};
    uint32_t only = 0;

    if (!pin_dir)
        return fail(err, -ENOTSUP, "before Linux 6.6, a tc filter would outlast this command");
    kernel_clear_complaint();

    int code = bpf_tc_hook_create(&hook);
    if (code && code != -EEXIST)
        return fail(err, code, "the kernel refused a clsact qdisc: \"%s\"", kernel_complaint(code));
    link->is_clsact = true;
    link->fd = bpf_map_create(BPF_MAP_TYPE_ARRAY, "clsact", sizeof only, sizeof record, 1, NULL);
    if (link->fd < 0 || bpf_map_update_elem(link->fd, &only, &record, BPF_ANY))
        return fail_errno(err, "cannot record a tc filter");
    TRY(pin_set(pin_dir, pin, link->fd, err));
    code = clsact_attach(link, program, 0, err);
    if (code < 0) {
        pin_remove(pin_dir, pin);
        return code;
    }
    /* The older qdisc has one list of filters, whichever side is asked for. */
    if (link->direction == TC_EGRESS && clsact_program_id(link, TC_INGRESS)) {
        tc_link_remove(pin_dir, pin);
        return fail(err, -ENOTSUP, "its `ingress` qdisc has no egress hook; use `clsact` instead");
    }
    return 0;
}

int tc_link_create(const char *pin_dir, const char *pin, unsigned index,
                   enum tc_direction direction, int program, struct tc_link *out, struct error *err)
{
    LIBBPF_OPTS(bpf_link_create_opts, options, .flags = TCX_FIRST);
    CLEANUP(tc_link_close) struct tc_link link = {-1, index, direction, false};

    tc_link_remove(pin_dir, pin);
    link.fd = bpf_link_create(program, (int)index, TCX_INGRESS + direction, &options);
    if (link.fd == -EINVAL)
        TRY(clsact_create(pin_dir, pin, &link, program, err));
    else if (link.fd < 0)
        return fail_errno(err, "the kernel refused a tcx link");
    else
        TRY(pin_set(pin_dir, pin, link.fd, err));
    *out = EXCHANGE(link, NO_TC_LINK);
    return 0;
}

/* A tcx link tells its interface in the place where an XDP link does. */
static struct tc_link open_pinned(const char *pin_dir, const char *pin)
{
    int fd = pin_open(pin_dir, pin);
    struct clsact_record record;
    uint32_t only = 0;

    if (fd >= 0 && bpf_map_lookup_elem(fd, &only, &record) == 0)
        return (struct tc_link){fd, record.index, record.direction, true};
    return (struct tc_link){.fd = fd, .index = kernel_link_info(fd).xdp.ifindex};
}

struct tc_link tc_link_adopt(const char *pin_dir, const char *pin, unsigned index)
{
    struct tc_link link = open_pinned(pin_dir, pin);

    if (link.index != index || !tc_link_program_id(&link))
        tc_link_close(&link);
    return link;
}

int tc_link_update(const struct tc_link *link, int program, struct error *err)
{
    if (link->is_clsact)
        return clsact_attach(link, program, BPF_TC_F_REPLACE, err);
    return bpf_link_update(link->fd, program, NULL) ? fail_errno(err, "cannot swap the program")
                                                    : 0;
}

uint32_t tc_link_program_id(const struct tc_link *link)
{
    if (link->is_clsact)
        return clsact_program_id(link, link->direction);

    struct bpf_link_info info = kernel_link_info(link->fd);
    return info.xdp.ifindex ? info.prog_id : 0;
}

void tc_link_close(struct tc_link *link)
{
    close_cleanup(&link->fd);
    *link = NO_TC_LINK;
}

void tc_link_remove(const char *pin_dir, const char *pin)
{
    CLEANUP(tc_link_close) struct tc_link link = open_pinned(pin_dir, pin);
    struct bpf_tc_hook hook = clsact_hook(link.index, link.direction);
    struct bpf_tc_opts filter = clsact_filter(&link);

    if (link.is_clsact)
        bpf_tc_detach(&hook, &filter);
    else
        bpf_link_detach(link.fd);
    pin_remove(pin_dir, pin);
}
