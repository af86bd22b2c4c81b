/* Rates, bursts, levels and blocks. */
#define PCAP_DONT_INCLUDE_PCAP_BPF_H /* the kernel has the same names */
#include <linux/if_ether.h>
#include <math.h>
#include <pcap/pcap.h>
#include <pthread.h>
#include <sys/param.h>

#include "packet/buckets.h"
#include "packet/pcap_writer.h"
#include "packet/rig.h"
#include "packet/samples.h"

#define RULE(limits) "packets: [{name: r, " limits "}]"
#define DROPS(reason) counters_of("r").tallies[reason].packets

enum { HEADERS = 42 };

static void a_heavy_source_gets_its_burst_and_its_rate(void **state)
{
    load(RULE("per_source: {rate: 100/s, burst: 200}"));
    assert_int_equal(burst(1000), 200);
    assert_int_equal(stream(10001, MILLISECOND), 1000);
    assert_int_equal(burst(200, .offset = 1), 200);
    rig.now += DAY;
    assert_int_equal(burst(1000), 200);

    struct counters counted = counters_of("r");
    assert_int_equal(counted.tallies[REASON_PASSED].packets, 1600);
    assert_int_equal(counted.tallies[REASON_PASSED].bytes, 1600 * HEADERS);
    assert_int_equal(counted.tallies[REASON_PER_SOURCE].packets, 10601);
}

static void a_source_at_exactly_its_rate_loses_nothing(void **state)
{
    load(RULE("per_source: {rate: 3/s, burst: 1}"));
    for (nanos i = 0, start = rig.now; i < 300; i++) {
        rig.now = start + i * SECOND / 3;
        assert_int_equal(burst(2), 1);
    }
}

static void every_rate_holds_within_a_thousandth(void **state)
{
    static const struct {
        const char *limit;
        double each_second; /* packets of this size */
        unsigned size;
    } cases[] = {
        {"{rate: 1/day, burst: 2}", 1 / 86400.0, 64},
        {"{rate: 7/h, burst: 5}", 7 / 3600.0, 64},
        {"{rate: 244140/s, burst: 9}", 244140, 64},
        {"{rate: 14880952/s, burst: 9}", 14880952, 64},
        {"{rate: 595M/s, burst: 16}", 595e6, 64},
        {"{rate: 1MB/day, burst: 4kB}", 1e6 / 86400 / 1500, 1500},
        {"{rate: 80Mbit/s, burst: 4kB}", 1e7 / 1000, 1000},
        {"{rate: 4294967296bit/s, burst: 4kB}", 4294967296.0 / 8 / 333, 333},
        {"{rate: 400Gbit/s, burst: 32kB}", 5e10 / 9000, 9000},
        {"{rate: 400Gbit/s, burst: 2kB}", 5e10 / 128, 128},
    };

    load("");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        /* A day apart, more than this would not fit in the eighteen years that a word holds. */
        unsigned due = cases[i].each_second < 1 ? 1000 : 200000 / (cases[i].size > 128 ? 40 : 1);
        struct shape shape = {.payload = cases[i].size - HEADERS};
        double gap = SECOND / cases[i].each_second / 1.5;
        unsigned passed = 0;

        reload(words_printf("packets: [{name: r%zu, per_source: %s}]", i, cases[i].limit).text);
        send_shape(shape, 100, 0);
        for (nanos n = 1, start = rig.now; n <= due * 3 / 2; n++) {
            rig.now = start + (nanos)((double)n * gap);
            passed += send_shape(shape, 1, 0);
        }
        if (fabs((double)passed - due) > due / 1000.0)
            fail_test("%s passed %u of %u", cases[i].limit, passed, due);
    }
}

static void bytes_are_whole_frames(void **state)
{
    load(RULE("per_source: [20/min, 30000B/min]"));
    assert_int_equal(burst(50, .payload = 3000 - HEADERS), 10);
    assert_int_equal(burst(50, .offset = 1), 20);
    assert_int_equal(burst(50, .offset = 2, .payload = 10000 - HEADERS), 3);
    assert_int_equal(burst(50, .offset = 3, .payload = 10000 - HEADERS, .padding = 9900), 3);
    assert_int_equal(burst(1, .offset = 4, .payload = 60000 - HEADERS), 1);
    rig.now += 2 * MINUTE - 1;
    assert_int_equal(burst(1, .offset = 4, .payload = 60000 - HEADERS), 0);
    rig.now++;
    assert_int_equal(burst(2, .offset = 4, .payload = 60000 - HEADERS), 1);
}

static void sources_and_networks_are_prefixes(void **state)
{
    load(RULE("per_source: 5/min, per_network: 12/min"));
    assert_int_equal(crowd(100, 0, .from = "10.0.0.0"), 12);
    assert_int_equal(burst(9, .from = "10.0.1.0"), 5);
    assert_int_equal(crowd(100, 0, .from = "2001:db8:1:1::"), 5);
    assert_int_equal(burst(9, .from = "2001:db8:1:2::"), 5);
    assert_int_equal(burst(9, .from = "2001:db8:1:ffff::"), 2);
    assert_int_equal(burst(9, .from = "2001:db8:2::"), 5);
    assert_int_equal(burst(9, .from = "a00:100::"), 5);

    load(RULE("per_source: 5/min, per_network: 12/min,"
              "prefixes: {source: {ipv4: 30, ipv6: 128}, network: {ipv4: /16, ipv6: 120}}"));
    assert_int_equal(burst(4, .from = "10.0.0.0") + burst(4, .from = "10.0.0.3"), 5);
    assert_int_equal(burst(9, .from = "10.0.0.4") + burst(9, .from = "10.0.200.0"), 7);
    assert_int_equal(crowd(512, 0, .from = "2001:db8::"), 24);
}

static void a_dropped_packet_uses_nothing(void **state)
{
    load(RULE("per_source: 10/min, per_network: 30/min, total: 50/min"));
    assert_int_equal(burst(5000, .from = "10.0.0.1"), 10);
    assert_int_equal(crowd(200, 0, .from = "10.0.0.2"), 20);
    assert_int_equal(crowd(200, 0, .from = "10.0.1.0"), 20);
    assert_int_equal(DROPS(REASON_PER_SOURCE), 4990);
    assert_int_equal(DROPS(REASON_PER_NETWORK), 180);
    assert_int_equal(DROPS(REASON_TOTAL), 180);
    assert_int_equal(buckets_count(&rig.offline->maps), 41 + 2);
}

static void new_sources_spares_the_known(void **state)
{
    load(RULE("new_sources: 100/s"));
    assert_int_equal(crowd(50, 0, .from = "10.0.0.0"), 50);

    unsigned passed = crowd(10001, 100 * MICROSECOND, .from = "11.0.0.0");
    /* A few are mistaken for sources that came back, and room is kept for those. */
    assert_in_range(passed, 50 + 80, 50 + 100);
    assert_int_equal(crowd(50, 0, .from = "10.0.0.0"), 50);
    assert_int_equal(burst(1000, .from = "10.0.0.0"), 1000);
    assert_int_equal(DROPS(REASON_NEW_SOURCES), 10001 - passed);
}

static void a_block_lasts_its_time_and_no_longer(void **state)
{
    load(RULE("per_source: 6/min, block: 10min"));
    assert_int_equal(burst(6, .offset = 1) + burst(7), 12);
    assert_int_equal(stream(600, SECOND), 0);
    assert_int_equal(burst(6, .offset = 1), 6);
    assert_int_equal(burst(10), 6);
    assert_int_equal(DROPS(REASON_PER_SOURCE), 2);
    assert_int_equal(DROPS(REASON_BLOCK), 603);

    /* A short block is no way to a full bucket. */
    load(RULE("per_source: 6/min, block: 1s"));
    assert_int_equal(stream(601, SECOND / 10), 6 + 5);

    load(RULE("per_source: [100/s, 420B/s], block: 1min, total: 1000/s"));
    assert_int_equal(stream(20, 0) + stream(60, SECOND), 10);
    assert_int_equal(burst(20), 10);
}

static void only_a_source_s_own_excess_blocks_it(void **state)
{
    load(RULE("per_source: 10/s, block: 1h, total: 5/s"));
    assert_int_equal(burst(50), 5);
    rig.now += SECOND;
    assert_int_equal(burst(50), 5);
}

static void a_dry_run_counts_and_passes(void **state)
{
    load("deny: 10.0.0.1\n" RULE("per_source: 10/min, dry_run: true"));
    assert_int_equal(burst(30), 30);
    assert_int_equal(DROPS(REASON_PER_SOURCE), 20);
    assert_int_equal(burst(1, .from = "10.0.0.1"), 0);
    load("dry_run: true\ndeny: 10.0.0.1\n" RULE("action: drop"));
    assert_int_equal(burst(1) + burst(1, .from = "10.0.0.1") + burst(1, .cut = 3), 3);
    assert_int_equal(DROPS(REASON_ACTION), 1);
}

static void a_lone_sender_gets_all_of_total(void **state)
{
    load(RULE("total: 1000/s"));
    assert_int_equal(burst(2000), 1000);
    /* Once it drops, a little of the burst is kept for whoever may rank higher. */
    assert_in_range(stream(20001, 100 * MICROSECOND), 2000 - 70, 2000);
    assert_in_range(stream(20000, 100 * MICROSECOND), 1995, 2005);
}

static void *hammer(void *frames)
{
    for (const struct frame *frame = frames; frame->length; frame++) {
        LIBBPF_OPTS(bpf_test_run_opts, run, .data_in = frame->bytes,
                    .data_size_in = (uint32_t)frame->length, .repeat = 20000);

        bpf_prog_test_run_opts(rig.offline->program, &run);
    }
    return NULL;
}

/* On the kernel's own clock; at these rates no time passes. */
static void cores_share_each_bucket_exactly(void **state)
{
    static struct frame frames[9];
    static const struct {
        const char *policy;
        unsigned due;
    } cases[] = {
        {RULE("per_source: {rate: 1/min, burst: 30000}"), 8 * 30000},
        {RULE("per_source: {rate: 1/min, burst: 30000}, total: {rate: 1/min, burst: 200000}"),
         200000},
    };

    for (unsigned i = 0; i < 8; i++)
        frame_build(&(struct shape){.offset = i}, &frames[i]);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        pthread_t threads[3];
        nanos start = clock_monotonic();

        load_with(MODE(0), NULL, cases[i].policy);
        for (size_t t = 0; t < COUNT_OF(threads); t++)
            pthread_create(&threads[t], NULL, hammer, frames);
        for (size_t t = 0; t < COUNT_OF(threads); t++)
            pthread_join(threads[t], NULL);
        /* A core may be left with a lease on `total`. */
        assert_in_range(counters_of("r").tallies[REASON_PASSED].packets, cases[i].due - i * 200,
                        cases[i].due + 8 * ((clock_monotonic() - start) / MINUTE));
    }
}

static void add_weight(void *sum, const struct seen_packet *packet)
{
    assert_true(packet->source == address_from("192.0.2.1") && packet->port == 53);
    ((unsigned *)sum)[packet->dropped] += packet->weight;
}

static void samples_stand_for_the_whole_of_a_sudden_burst(void **state)
{
    struct sampler *sampler;
    unsigned sum[2] = {0};

    load_with(MODE(0), NULL, RULE("per_source: 100/day"));
    assert_succeeds(sampler_new(&rig.offline->maps, add_weight, sum, &sampler, &err));
    burst(20100);
    sampler_drain(sampler);
    sampler_free(sampler);
    assert_int_equal(sum[0], 100);
    assert_in_range(sum[1], 18000, 22000);
}

static void write_sample(void *writer, const struct seen_packet *packet)
{
    pcap_writer_add(writer, packet->sample, SAMPLE_BYTES, clock_wall() - clock_monotonic());
}

/* The second and third are challenged, which turns the frame into a reply. */
static void samples_hold_the_frame_as_it_came(void **state)
{
    static struct frame frame;

    for (unsigned round = 0; round < 4; round++) {
        bool raw_ip = round / 2;
        size_t added = raw_ip ? ETH_HLEN : 0;
        FILE *file = tmpfile();
        AUTO_CLOSE int copy = dup(fileno(file));
        struct pcap_writer *writer;
        struct sampler *sampler;
        char cause[PCAP_ERRBUF_SIZE];
        struct pcap_pkthdr *header;
        const uint8_t *bytes;

        frame_build(&SHAPE(.protocol = IPPROTO_TCP, .tcp_flags = TCP_SYN, .raw_ip = raw_ip,
                           .payload = round % 2 * 500),
                    &frame);
        load_with(MODE(.raw_ip = raw_ip, .replies = !raw_ip), NULL, RULE("total: 1/day"));
        assert_succeeds(pcap_writer_open(file, &writer, &err));
        assert_succeeds(sampler_new(&rig.offline->maps, write_sample, writer, &sampler, &err));
        assert_int_equal(send_frame(&frame, 3, 0), 1);
        assert_int_equal(rig.last.verdict, raw_ip ? VERDICT_DROP : VERDICT_REPLY);
        sampler_drain(sampler);
        sampler_free(sampler);
        assert_succeeds(pcap_writer_flush(writer, &err));
        pcap_writer_close(writer);

        lseek(copy, 0, SEEK_SET);
        pcap_t *pcap = pcap_fopen_offline(fdopen(TAKE_FD(copy), "r"), cause);
        for (int i = 0; i < 3; i++) {
            assert_int_equal(pcap_next_ex(pcap, &header, &bytes), 1);
            assert_int_equal(header->len, added + frame.length);
            assert_int_equal(header->caplen, added + MIN(frame.length, SAMPLE_BYTES));
            assert_int_equal(bytes[2 * ETH_ALEN] << 8 | bytes[2 * ETH_ALEN + 1], ETH_P_IP);
            assert_memory_equal(bytes + added, frame.bytes, header->caplen - added);
            assert_in_range(clock_wall() / SECOND - header->ts.tv_sec, 0, 60);
        }
        pcap_close(pcap);
    }
}

/* The one test of real time: both clocks must tell it, and agree with user space. */
static void both_clocks_keep_real_time(void **state)
{
    static const char *const policies[] = {
        RULE("per_source: {rate: 10/s, burst: 50}"),
        RULE("per_source: [{rate: 10/s, burst: 50}, {rate: 1GB/s, burst: 10kB}]")};

    for (size_t i = 0; i < COUNT_OF(policies); i++) {
        load_with(MODE(0), NULL, policies[i]);
        assert_int_equal(rig.offline->rules[0].precise, i);

        nanos start = clock_monotonic();
        unsigned passed = burst(60);
        nanos emptied = clock_monotonic();
        assert_in_range(bucket_read(&rig.offline->maps, &rig.offline->rules[0], LEVEL_SOURCE,
                                    address_from("192.0.2.1"), emptied)
                            .left[UNIT_PACKETS],
                        0, 1 + (emptied - start) * 10 / SECOND);
        usleep(450000);
        passed += burst(60);
        assert_in_range(passed, 54, 51 + (clock_monotonic() - start) * 10 / SECOND);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_heavy_source_gets_its_burst_and_its_rate),
        RIG_TEST(a_source_at_exactly_its_rate_loses_nothing),
        RIG_TEST(every_rate_holds_within_a_thousandth),
        RIG_TEST(bytes_are_whole_frames),
        RIG_TEST(sources_and_networks_are_prefixes),
        RIG_TEST(a_dropped_packet_uses_nothing),
        RIG_TEST(new_sources_spares_the_known),
        RIG_TEST(a_block_lasts_its_time_and_no_longer),
        RIG_TEST(only_a_source_s_own_excess_blocks_it),
        RIG_TEST(a_dry_run_counts_and_passes),
        RIG_TEST(a_lone_sender_gets_all_of_total),
        RIG_TEST(cores_share_each_bucket_exactly),
        RIG_TEST(samples_stand_for_the_whole_of_a_sudden_burst),
        RIG_TEST(samples_hold_the_frame_as_it_came),
        RIG_TEST(both_clocks_keep_real_time),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
