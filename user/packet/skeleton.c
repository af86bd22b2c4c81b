#include "packet/skeleton.h"

int skeleton_open(struct filter_bpf **skeleton, struct error *err)
{
    *skeleton = filter_bpf__open();
    return *skeleton ? 0 : fail_errno(err, "cannot open the embedded XDP program");
}
