#include "packet/attachment.h"

#include <linux/if_link.h>
#include <net/if_arp.h>
#include <sys/ioctl.h>

#include "base/log.h"
#include "packet/kernel.h"
#include "packet/pins.h"

/* The C library lacks it. */
#ifndef ARPHRD_IP6GRE
#define ARPHRD_IP6GRE 823
#endif

struct attachment attachment_of(struct interface wanted)
{
    return (struct attachment){.wanted = wanted,
                               .link = -1,
                               .ingress = NO_TC_LINK,
                               .egress = NO_TC_LINK,
                               .program = -1,
                               .old_program = -1};
}

static void close_programs(struct attachment *attachment)
{
    fd_close(&attachment->program);
    fd_close(&attachment->old_program);
    attachment->swap = SWAP_NONE;
}

void attachment_close(struct attachment *attachment)
{
    fd_close(&attachment->link);
    attachment->mode = MODE_AUTO;
    tc_link_close(&attachment->ingress);
    tc_link_close(&attachment->egress);
    close_programs(attachment);
}

static bool is_ip_tunnel(unsigned type)
{
    return type == ARPHRD_IPGRE || type == ARPHRD_IP6GRE || type == ARPHRD_TUNNEL ||
           type == ARPHRD_TUNNEL6 || type == ARPHRD_SIT;
}

static int read_link_type(struct attachment *attachment, struct error *err)
{
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct ifreq request = {0};

    memcpy(request.ifr_name, attachment->wanted.name.text, IFNAMSIZ);
    if (ioctl(fd, SIOCGIFHWADDR, &request))
        return fail_errno(err, "cannot tell its kind");

    unsigned type = request.ifr_hwaddr.sa_family;
    attachment->raw_ip =
        type == ARPHRD_NONE || type == ARPHRD_RAWIP || type == ARPHRD_PPP || is_ip_tunnel(type);
    attachment->loopback = type == ARPHRD_LOOPBACK;
    if (!attachment->raw_ip && !attachment->loopback && type != ARPHRD_ETHER)
        return fail(err, -ENOTSUP,
                    "its link type (%u) is neither Ethernet nor plain IP; filter the interface "
                    "beneath it instead",
                    type);
    return 0;
}

/* Opening a program by its id takes CAP_SYS_ADMIN; without that, the id has to do. */
static int fail_occupied(const char *interface, uint32_t id, struct error *err)
{
    AUTO_CLOSE int program = bpf_prog_get_fd_by_id(id);
    struct bpf_prog_info info = {0};
    uint32_t length = sizeof info;

    bpf_obj_get_info_by_fd(program, &info, &length);
    if (strcmp(info.name, "rateweir") == 0)
        return fail(err, -EBUSY,
                    "a rateweir filter (program %u) is attached already, under another of the "
                    "interface's names, with another --pin-dir, or by `top --interface`; `rateweir "
                    "detach` removes a pinned one",
                    id);
    return fail(err, -EEXIST,
                "another XDP program is attached, %s%sid %u, and is left alone; use `mode: tc`, "
                "stop what loaded it, "
                "or run `ip link set dev %s xdp off`",
                info.name, info.name[0] ? " with " : "", id, interface);
}

static int find_program(struct attachment *attachment, const char *pin_dir, struct error *err)
{
    const char *name = attachment->wanted.name.text;
    AUTO_CLOSE int link = pin_open(pin_dir, pin_name(PIN_LINK, name).text);
    struct bpf_link_info pinned = kernel_link_info(link);
    LIBBPF_OPTS(bpf_xdp_query_opts, found);

    if (bpf_xdp_query((int)attachment->index, 0, &found))
        return fail_errno(err, "cannot ask what is attached");

    uint32_t id = found.drv_prog_id ?: found.skb_prog_id;
    attachment->ingress =
        tc_link_adopt(pin_dir, pin_name(PIN_INGRESS, name).text, attachment->index);
    if (attachment->ingress.fd >= 0)
        attachment->mode = MODE_TC;
    if (id && pinned.xdp.ifindex == attachment->index && pinned.prog_id == id) {
        attachment->link = TAKE_FD(link);
        attachment->mode = found.drv_prog_id ? MODE_NATIVE : MODE_GENERIC;
    } else if (id) {
        int code = fail_occupied(name, id, err);

        if (code != -EEXIST || attachment->wanted.mode == MODE_NATIVE)
            return code;
        attachment->other_program = id;
    }
    if (attachment_is_live(attachment))
        attachment->old_program = pin_open(pin_dir, pin_name(PIN_PROGRAM, name).text);
    return 0;
}

static int read_drawbacks(unsigned index, struct drawbacks *drawbacks, struct error *err)
{
    CLEANUP(links_free) struct links links = {0};

    TRY(links_read(&links, err));
    *drawbacks = driver_drawbacks(&links, index);
    return 0;
}

int attachment_survey(struct attachment *attachment, const char *pin_dir, struct error *err)
{
    enum attach_mode wanted = attachment->wanted.mode;

    attachment->index = if_nametoindex(attachment->wanted.name.text);
    if (!attachment->index && errno != ENODEV)
        return fail_errno(err, "cannot look it up");
    if (!attachment->index) {
        attachment->missing = true;
        error_set(&attachment->note, "no such interface yet; it is attached when it appears");
        return 0;
    }
    TRY(read_link_type(attachment, err));
    TRY(read_drawbacks(attachment->index, &attachment->drawbacks, err));
    TRY(find_program(attachment, pin_dir, err));
    if (attachment->raw_ip && wanted == MODE_NATIVE)
        return fail(err, -ENOTSUP, "it has no Ethernet header, so only `mode: tc` can filter it");
    return 0;
}

/* A driver that resets the link only to attach does nothing once it has. */
static bool native_would_harm(const struct attachment *attachment)
{
    const struct drawbacks *drawbacks = &attachment->drawbacks;

    return drawbacks->lasting || (drawbacks->words.text[0] && attachment->mode != MODE_NATIVE);
}

/* Generic XDP takes a merged packet for one and turns GRO off, so it is only the last resort. */
static enum attach_mode best_mode(struct attachment *attachment, const char *needs_tc)
{
    enum attach_mode wanted = attachment->wanted.mode;
    struct error *note = &attachment->note;

    if (wanted == MODE_TC)
        return MODE_TC;
    if (needs_tc)
        error_set(note, "%s", needs_tc);
    else if (wanted == MODE_GENERIC)
        error_set(note, "generic XDP would miscount merged packets and turn GRO off");
    /* The tun driver takes a native program, and runs it only on Ethernet frames. */
    else if (attachment->raw_ip)
        error_set(note, "a device with no Ethernet header has no native mode");
    else if (attachment->other_program)
        error_set(note, "another XDP program is attached, with id %u", attachment->other_program);
    else if (wanted == MODE_AUTO && attachment->drawbacks.lasting)
        *note = attachment->drawbacks.words;
    else if (wanted == MODE_NATIVE || attachment->mode == MODE_NATIVE ||
             attachment->mode == MODE_AUTO)
        return MODE_NATIVE;
    else
        error_set(note, "it was not attached in native mode; `mode: native` tries that");
    return MODE_TC;
}

int attachment_aim(struct attachment *attachment, const char *needs_tc, bool is_trial,
                   struct error *err)
{
    enum attach_mode now = attachment->mode, wanted = attachment->wanted.mode;

    attachment->target = best_mode(attachment, needs_tc);
    if (!attachment_is_live(attachment) || attachment->target == now)
        return 0;
    if (now == MODE_GENERIC && attachment->target == MODE_NATIVE)
        return fail(err, -EBUSY,
                    "it is attached in generic mode, and going straight to native would leave a "
                    "gap; reload with `mode: tc` first");
    if (!is_trial)
        return 0;
    if (needs_tc || (wanted != MODE_AUTO && wanted != now))
        return fail(err, -EBUSY,
                    "it must move from %s to %s mode, which the kernel could not undo at the end "
                    "of a trial; reload without one",
                    attach_mode_names[now], attach_mode_names[attachment->target]);
    attachment->target = now;
    return 0;
}

bool attachment_aim_lower(struct attachment *attachment, const struct error *refusal)
{
    enum attach_mode wanted = attachment->wanted.mode, failed = attachment->target;

    if (wanted == MODE_NATIVE || wanted == MODE_TC || failed == MODE_GENERIC ||
        failed == attachment->mode || attachment->mode == MODE_NATIVE ||
        attachment->swap != SWAP_NONE)
        return false;

    fd_close(&attachment->program);
    attachment->target = failed == MODE_NATIVE ? MODE_TC : MODE_GENERIC;
    attachment->note = *refusal;
    attachment->was_refused = true;
    return true;
}

/* Making a link tells only an errno. The same request over netlink fails in the same way, and
 * brings the driver's own words. */
static int explain_refusal(const struct attachment *attachment, uint32_t flags, int code,
                           struct error *err)
{
    int index = (int)attachment->index;
    LIBBPF_OPTS(bpf_xdp_attach_opts, ours, .old_prog_fd = attachment->program);

    kernel_clear_complaint();
    if (bpf_xdp_attach(index, attachment->program, flags | XDP_FLAGS_UPDATE_IF_NOEXIST, NULL) == 0)
        bpf_xdp_detach(index, flags, &ours);

    const char *complaint = kernel_complaint(code);
    if (flags == XDP_FLAGS_SKB_MODE)
        return fail(err, code, "the kernel refused generic mode: \"%s\"", complaint);

    AUTO_FREE char *remedy = driver_remedy(attachment->wanted.name.text, complaint, code);
    if (!remedy && attachment->wanted.mode != MODE_AUTO)
        remedy = xstrdup("`mode: tc` works on any driver, at a higher cost for each packet");
    return fail(err, code, "the driver refused native mode: \"%s\"%s%s", complaint,
                remedy ? "; " : "", remedy ?: "");
}

/* Unpinning alone would detach only some time after the last descriptor has closed. */
static void remove_link(const char *pin_dir, const char *interface, bool at_tc)
{
    struct words pin = pin_name(at_tc ? PIN_INGRESS : PIN_LINK, interface);

    if (at_tc) {
        tc_link_remove(pin_dir, pin.text);
        return;
    }

    AUTO_CLOSE int link = pin_open(pin_dir, pin.text);
    bpf_link_detach(link);
    pin_remove(pin_dir, pin.text);
}

static int create_link(struct attachment *attachment, const char *pin_dir, struct error *err)
{
    const char *name = attachment->wanted.name.text;
    uint32_t flags = attachment->target == MODE_NATIVE ? XDP_FLAGS_DRV_MODE : XDP_FLAGS_SKB_MODE;
    LIBBPF_OPTS(bpf_link_create_opts, options, .flags = flags);

    if (attachment->target == MODE_TC) {
        tc_link_close(&attachment->ingress);
        TRY(tc_link_create(pin_dir, pin_name(PIN_INGRESS, name).text, attachment->index, TC_INGRESS,
                           attachment->program, &attachment->ingress, err));
        attachment->swap = SWAP_CREATED;
        return 0;
    }
    /* The name's old link may be alive on an interface that has been renamed. */
    remove_link(pin_dir, name, false);

    int link = bpf_link_create(attachment->program, (int)attachment->index, BPF_XDP, &options);
    if (link < 0)
        return explain_refusal(attachment, flags, link, err);
    attachment->link = link;
    attachment->swap = SWAP_CREATED;
    return pin_set(pin_dir, pin_name(PIN_LINK, name).text, link, err);
}

static int update_link(const struct attachment *attachment, int program, struct error *err)
{
    if (attachment->mode == MODE_TC)
        return tc_link_update(&attachment->ingress, program, err);
    return bpf_link_update(attachment->link, program, NULL)
               ? fail_errno(err, "cannot swap the program")
               : 0;
}

/* On a move between hooks both filter, until `attachment_keep`. */
int attachment_swap(struct attachment *attachment, const char *pin_dir, struct error *err)
{
    if (attachment->target == MODE_NATIVE && native_would_harm(attachment))
        log_warning("%s", attachment->drawbacks.words.text);
    if (attachment->target == attachment->mode) {
        TRY(update_link(attachment, attachment->program, err));
        attachment->swap = SWAP_UPDATED;
    } else {
        TRY(create_link(attachment, pin_dir, err));
    }
    attachment->program_id = attachment->target == MODE_TC
                                 ? tc_link_program_id(&attachment->ingress)
                                 : kernel_link_info(attachment->link).prog_id;
    return 0;
}

/* The pinned program is only what a later swap falls back on. */
void attachment_keep(struct attachment *attachment, const char *pin_dir)
{
    struct error err;

    if (attachment->swap != SWAP_NONE &&
        pin_set(pin_dir, pin_name(PIN_PROGRAM, attachment->wanted.name.text).text,
                attachment->program, &err))
        log_warning("%s", err.text);
    if (attachment->swap != SWAP_NONE) {
        attachment->mode = attachment->target;
        remove_link(pin_dir, attachment->wanted.name.text, attachment->mode != MODE_TC);
        /* Even a detached link keeps its program and that program's maps. */
        if (attachment->mode == MODE_TC)
            fd_close(&attachment->link);
        else
            tc_link_close(&attachment->ingress);
    }
    close_programs(attachment);
}

void attachment_undo(struct attachment *attachment, const char *pin_dir)
{
    const char *name = attachment->wanted.name.text;
    struct error err;

    if (attachment->swap == SWAP_CREATED && attachment_is_live(attachment)) {
        remove_link(pin_dir, name, attachment->target == MODE_TC);
    } else if (attachment->swap == SWAP_CREATED) {
        bpf_link_detach(attachment->link);
        attachment_remove(pin_dir, name);
    } else if (attachment->swap == SWAP_UPDATED &&
               update_link(attachment, attachment->old_program, &err)) {
        log_error("%s: cannot go back to the old program: %s", name, err.text);
    }
    if (attachment->egress_is_new)
        tc_link_remove(pin_dir, pin_name(PIN_EGRESS, name).text);
    attachment_close(attachment);
}

void attachment_remove(const char *pin_dir, const char *interface)
{
    remove_link(pin_dir, interface, false);
    remove_link(pin_dir, interface, true);
    tc_link_remove(pin_dir, pin_name(PIN_EGRESS, interface).text);
    for (int kind = PIN_KINDS - 1; kind >= 0; kind--)
        pin_remove(pin_dir, pin_name(kind, interface).text);
}

static bool tags_have_changed(const struct attachment *attachment)
{
    struct drawbacks now;
    struct error err;

    return read_drawbacks(attachment->index, &now, &err) == 0 &&
           now.loses_tags != attachment->drawbacks.loses_tags;
}

bool attachment_is_stale(const struct attachment *attachment)
{
    unsigned index = if_nametoindex(attachment->wanted.name.text);

    if (!index && errno != ENODEV)
        return false;
    return index != attachment->index ||
           (attachment->egress.fd >= 0 && !tc_link_program_id(&attachment->egress)) ||
           (attachment->mode == MODE_NATIVE && tags_have_changed(attachment)) ||
           (attachment->mode == MODE_TC && !tc_link_program_id(&attachment->ingress)) ||
           (attachment->mode != MODE_TC && attachment->link >= 0 &&
            kernel_link_info(attachment->link).xdp.ifindex != index);
}
