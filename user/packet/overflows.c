#include "packet/overflows.h"

#include "overflow.h"

#include "overflow.skel.h"

DEFINE_CLEANUP(struct overflow_bpf *, overflow_bpf__destroy)

struct overflows {
    struct overflow_bpf *program;
    uint32_t counts[AUTO_LIMITS];
};

int overflows_watch(struct overflows **out, struct error *err)
{
    CLEANUP(overflow_bpf__destroy_cleanup)
    struct overflow_bpf *program = overflow_bpf__open_and_load();

    if (!program || overflow_bpf__attach(program))
        return fail_errno(err, "cannot watch the kernel's drops");
    *out = xcalloc(1, sizeof **out);
    (*out)->program = TAKE(program);
    return 0;
}

void overflows_free(struct overflows *overflows)
{
    overflow_bpf__destroy(overflows->program);
    free(overflows);
}

void overflows_read(struct overflows *overflows, overflow_handler *handler, void *context)
{
    for (size_t i = 0; i < AUTO_LIMITS; i++) {
        struct overflow last = overflows->program->bss->overflows[i];

        if (EXCHANGE(overflows->counts[i], last.count) != last.count)
            handler(context, last.port, address_without_nat64(address_of_bytes(&last.source)),
                    address_of_bytes(&last.destination));
    }
}
