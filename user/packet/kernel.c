#include "packet/kernel.h"

#include <sodium.h>
#include <sys/capability.h>
#include <sys/param.h>
#include <sys/utsname.h>

#include "base/memory.h"
#include "base/text.h"

static _Thread_local char complaint[512];

/* The verifier's reason is the line before its closing figures. */
static struct text verifier_reason(const char *log)
{
    const char *end = strstr(log, "\nprocessed "), *start = end;

    while (start && start > log && start[-1] != '\n')
        start--;
    return (struct text){start, (size_t)(end - start)};
}

static int on_libbpf_message(enum libbpf_print_level level, const char *format, va_list args)
{
    static const char extended_ack[] = "Kernel error message: ";
    AUTO_FREE char *message = NULL;

    if (level != LIBBPF_WARN || vasprintf(&message, format, args) < 0)
        return 0;

    const char *ack = strstr(message, extended_ack);
    struct text reason = ack ? text_of(ack + strlen(extended_ack)) : verifier_reason(message);
    if (reason.length)
        snprintf(complaint, sizeof complaint, "%.*s", TEXT_ARGS(text_trim(reason)));
    return 0;
}

size_t kernel_processors(void)
{
    return (size_t)MAX(libbpf_num_possible_cpus(), 1);
}

void kernel_clear_complaint(void)
{
    complaint[0] = '\0';
}

const char *kernel_complaint(int code)
{
    return complaint[0] ? complaint : strerror(-code);
}

static bool has_capability(cap_t held, cap_value_t capability)
{
    cap_flag_value_t value = CAP_CLEAR;

    cap_get_flag(held, capability, CAP_EFFECTIVE, &value);
    return value == CAP_SET;
}

/* Asks for a helper that came with 6.1, since distributions carry BPF back to older numbers. */
static int check_version(struct error *err)
{
    struct utsname system;

    if (libbpf_probe_bpf_helper(BPF_PROG_TYPE_XDP, BPF_FUNC_ktime_get_tai_ns, NULL))
        return 0;
    uname(&system);
    return fail(err, -ENOTSUP,
                "the packet filter needs Linux 6.1 or later, and this is %s; install a newer "
                "kernel, or remove `interfaces` from the policy to limit only requests",
                system.release);
}

int kernel_prepare(struct error *err)
{
    cap_t held = must(cap_get_proc());
    bool admin = has_capability(held, CAP_SYS_ADMIN);
    struct words missing =
        words_printf("%s%s%s", admin || has_capability(held, CAP_BPF) ? "" : " CAP_BPF",
                     has_capability(held, CAP_NET_ADMIN) ? "" : " CAP_NET_ADMIN",
                     admin || has_capability(held, CAP_PERFMON) ? "" : " CAP_PERFMON");

    cap_free(held);
    if (missing.text[0])
        return fail(
            err, -EPERM,
            "the packet filter lacks the privileges%s; run it with sudo, or grant them with "
            "AmbientCapabilities= or setcap",
            missing.text);
    TRY(check_version(err));
    if (sodium_init() < 0)
        return fail(err, -EIO, "no source of random numbers");
    libbpf_set_print(on_libbpf_message);
    return 0;
}

struct bpf_link_info kernel_link_info(int link)
{
    struct bpf_link_info info = {0};
    uint32_t length = sizeof info;

    return link >= 0 && bpf_obj_get_info_by_fd(link, &info, &length) == 0
               ? info
               : (struct bpf_link_info){0};
}
