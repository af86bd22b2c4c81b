/* Times XDP programs under BPF_PROG_TEST_RUN, behind the harness and net of it.
 *
 *     xdp_timer PEERS_OBJECT WORKLOAD SUBJECT...
 *
 * WORKLOAD is JSON: the sources ("sources", "base", "spread"), the frame (see `shape_of`), and
 * "cores", "packets", "listed", "bans" and "trial". A SUBJECT is a policy file, or "baseline" or
 * "plain_trie". The subjects take turns, so that noise falls on all alike. Prints, for each, the
 * median nanoseconds a packet, the bytes of its maps, and the share of packets that it passed. */
#include <linux/if_ether.h>
#include <pthread.h>
#include <sched.h>

#include "base/json.h"
#include "packet/bans.h"
#include "packet/counters.h"
#include "packet/live_rules.h"
#include "packet/offline.h"
#include "support/frames.h"

enum { ROUNDS = 7, MOST_SUBJECTS = 8 };

struct run {
    int harness, core, packets;
    const struct frame *frame;
    double nanoseconds;
};

static struct bpf_object *peers;

static void require(int code, const char *what)
{
    if (code < 0) {
        fprintf(stderr, "xdp_timer: %s\n", what);
        exit(1);
    }
}

static int peer_program(const char *name)
{
    const struct bpf_program *program = bpf_object__find_program_by_name(peers, name);

    return program ? bpf_program__fd(program) : -1;
}

static void set_element(const char *map, const void *key, const void *value)
{
    require(bpf_map_update_elem(bpf_object__find_map_fd_by_name(peers, map), key, value, BPF_ANY),
            map);
}

static void *run_packets(void *argument)
{
    struct run *run = argument;
    LIBBPF_OPTS(bpf_test_run_opts, options, .data_in = run->frame->bytes,
                .data_size_in = (uint32_t)run->frame->length, .repeat = run->packets);
    cpu_set_t cores;

    CPU_ZERO(&cores);
    CPU_SET(run->core, &cores);
    sched_setaffinity(0, sizeof cores, &cores);

    /* The kernel's own figure is in whole nanoseconds. CPU time leaves out the call's sleeps. */
    nanos start = clock_read(CLOCK_THREAD_CPUTIME_ID);
    require(bpf_prog_test_run_opts(run->harness, &options), "the test run failed");
    run->nanoseconds = (double)(clock_read(CLOCK_THREAD_CPUTIME_ID) - start) / run->packets;
    require(options.retval == XDP_ABORTED ? -1 : 0, "the harness did not reach the subject");
    return NULL;
}

static double time_program(int program, const json_t *workload, const struct frame *frame)
{
    struct run runs[2];
    pthread_t threads[2];
    int cores = json_count_at(workload, "cores") == 2 ? 2 : 1;
    double sum = 0;

    set_element("subject", &(int){0}, &program);
    for (int i = 0; i < cores; i++) {
        runs[i] = (struct run){peer_program("harness"), i, (int)json_count_at(workload, "packets"),
                               frame, 0};
        pthread_create(&threads[i], NULL, run_packets, &runs[i]);
    }
    for (int i = 0; i < cores; i++) {
        pthread_join(threads[i], NULL);
        sum += runs[i].nanoseconds;
    }
    return sum / cores;
}

/* The addresses that the benchmark's lists hold: scattered, and all even. */
static uint32_t listed_address(uint32_t number)
{
    return number * 2 * 2654435761U;
}

static struct shape shape_of(const json_t *workload)
{
    return (struct shape){.from = json_text_at(workload, "from"),
                          .protocol = json_count_at(workload, "protocol"),
                          .port = json_count_at(workload, "port"),
                          .tcp_flags = json_count_at(workload, "tcp_flags"),
                          .icmp_type = json_count_at(workload, "icmp_type"),
                          .vlans = json_count_at(workload, "vlans"),
                          .extension_count = json_count_at(workload, "extensions"),
                          .fragment_offset = json_count_at(workload, "fragment_offset"),
                          .raw_ip = json_count_at(workload, "raw_ip"),
                          .payload = 32};
}

/* Of the IPv4 source, and in IPv6 of the source's second 32 bits. */
static uint32_t source_offset(struct shape shape)
{
    return (shape.raw_ip ? 0 : ETH_HLEN + 4 * shape.vlans) + 12;
}

static void add_live_rules(const struct filter_maps *maps, const json_t *texts)
{
    const json_t *text;
    struct error err;
    size_t i;

    json_array_foreach (texts, i, text) {
        AUTO_LIVE_RULE struct live_rule *rule = NULL;

        require(live_rule_parse(json_string_value(text), words_printf("r%zu", i).text, &rule, &err),
                err.text);
        require(live_rules_add(maps, rule, clock_boot(), HOUR, &err), err.text);
    }
}

/* Leaves `*ours` NULL for a peer. */
static int load_subject(const char *name, const json_t *workload, struct offline **ours)
{
    struct program_mode mode = {.raw_ip = shape_of(workload).raw_ip,
                                .replies = !shape_of(workload).raw_ip,
                                .trial = json_count_at(workload, "trial")};
    AUTO_POLICY struct policy *policy = NULL;
    struct offline *offline;
    struct error err;

    for (uint32_t i = 0; !strcmp(name, "plain_trie") && i < json_count_at(workload, "listed"); i++)
        set_element("trie", (uint32_t[]){32, htonl(listed_address(i))}, "");
    if (peer_program(name) >= 0)
        return peer_program(name);
    require(policy_load(name, &policy, &err), err.text);
    mode.knows_flows = true;
    require(offline_new(mode, &offline, &err), err.text);
    require(offline_load(offline, policy, NULL, clock_monotonic(), &err), err.text);
    for (uint32_t i = 0; strstr(name, "bans") && i < json_count_at(workload, "bans"); i++) {
        struct kernel_ban ban = {{IPV4_FIRST | listed_address(i), 128}, BAN_FOREVER};

        require(kernel_ban_set(&offline->maps, ban, &err), err.text);
        kernel_bans_expect(&offline->maps, i + 1);
    }
    if (strstr(name, "live.yaml"))
        add_live_rules(&offline->maps, json_object_get(workload, "live"));
    maps_state(&offline->maps)->trial_ends = (uint64_t)(clock_boot() + 3600 * SECOND);
    *ours = offline;
    return offline->program;
}

static double passed_share(const struct offline *offline)
{
    double passed = 0, all = 0;

    for (uint32_t slot = 0; offline && slot < SLOTS; slot++) {
        struct counters counted = counters_read(&offline->maps, slot);

        passed += (double)counted.tallies[REASON_PASSED].packets;
        for (enum packet_reason reason = 0; reason < REASONS; reason++)
            all += (double)counted.tallies[reason].packets;
    }
    return all ? passed / all : 0;
}

static uint64_t map_memory(uint32_t id)
{
    AUTO_CLOSE int map = bpf_map_get_fd_by_id(id);
    AUTO_FCLOSE FILE *info = must(fopen(words_printf("/proc/self/fdinfo/%d", map).text, "r"));
    char line[256];

    while (fgets(line, sizeof line, info))
        if (strncmp(line, "memlock:", 8) == 0)
            return strtoull(line + 8, NULL, 10);
    return 0;
}

static uint64_t program_memory(int program)
{
    uint32_t ids[32];
    struct bpf_prog_info info = {.nr_map_ids = COUNT_OF(ids), .map_ids = (uintptr_t)ids};
    uint32_t length = sizeof info;
    uint64_t bytes = 0;

    bpf_obj_get_info_by_fd(program, &info, &length);
    for (uint32_t i = 0; i < info.nr_map_ids; i++)
        bytes += map_memory(ids[i]);
    return bytes;
}

static int compare_times(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *times)
{
    qsort(times, ROUNDS, sizeof *times, compare_times);
    return times[ROUNDS / 2];
}

int main(int argc, char **argv)
{
    static struct frame frame;
    double times[MOST_SUBJECTS + 1][ROUNDS];
    struct offline *ours[MOST_SUBJECTS] = {0};
    int programs[MOST_SUBJECTS + 1], count = argc - 3;

    require(count > 0 && count <= MOST_SUBJECTS ? 0 : -1, "wrong usage");
    AUTO_JSON *workload = must(json_loads(argv[2], 0, NULL));
    peers = must(bpf_object__open(argv[1]));
    require(bpf_object__load(peers), "cannot load the peers");

    struct shape shape = shape_of(workload);
    uint32_t sources[] = {json_count_at(workload, "sources") - 1, json_count_at(workload, "base"),
                          json_count_at(workload, "spread"), source_offset(shape)};
    set_element(".bss", &(int){0}, sources);
    frame_build(&shape, &frame);
    for (int i = 0; i < count; i++)
        programs[i] = load_subject(argv[3 + i], workload, &ours[i]);
    programs[count] = peer_program("nothing");

    /* A first round fills the tables. */
    for (int round = -1; round < ROUNDS; round++)
        for (int i = 0; i <= count; i++)
            times[i][round < 0 ? 0 : round] = time_program(programs[i], workload, &frame);
    for (int i = 0; i < count; i++)
        printf("%.2f %lu %.4f\n", median(times[i]) - median(times[count]),
               program_memory(programs[i]), passed_share(ours[i]));
    return 0;
}
