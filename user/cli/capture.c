#include <fcntl.h>
#include <signal.h>

#include "cli/commands.h"
#include "cli/output.h"
#include "packet/counters.h"
#include "packet/live_rules.h"
#include "packet/pcap_writer.h"
#include "packet/tap.h"

enum { OPTION_WRITE, OPTION_DROPPED, OPTION_RULE, OPTION_COUNT, OPTION_FOR };

/* 14 MB, where a flood would fill the disk in minutes. */
enum { DEFAULT_COUNT = 100000 };
/* The ring holds that long of three million packets a second. */
#define IDLE_WAIT (2 * MILLISECOND)

struct capture {
    const char *pin_dir, *rule;
    struct filter_maps *maps;
    struct pcap_writer *writer;
    nanos boot_time;
    uint64_t written, most;
    const char *lost; /* "filter" or "rule", once that has gone */
};

static struct tap *volatile renewed;
static volatile sig_atomic_t is_interrupted;

static void on_signal(int number)
{
    if (number != SIGALRM)
        is_interrupted = true;
    else if (renewed)
        tap_renew(renewed);
}

/* A write that is held up goes on, so that the file stays whole; a second Ctrl-C ends it. */
static void catch_signals(void)
{
    static const int endings[] = {SIGINT, SIGTERM, SIGHUP};
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    struct timeval interval = timeval_of(TAP_RENEWAL);

    sigaction(SIGALRM, &action, NULL);
    action.sa_flags |= SA_RESETHAND;
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        sigaction(endings[i], &action, NULL);
    signal(SIGPIPE, SIG_IGN);
    setitimer(ITIMER_REAL, &(struct itimerval){interval, interval}, NULL);
}

static bool write_packet(void *context, const struct sample *sample)
{
    struct capture *capture = context;

    if (capture->written < capture->most) {
        pcap_writer_add(capture->writer, sample, SAMPLE_BYTES, capture->boot_time);
        capture->written++;
    }
    return capture->written < capture->most;
}

/* A policy's rule goes before a live one of the same name, and that before a built-in one. */
static int find_slot(const struct filter_maps *maps, const char *name, uint32_t *slot,
                     struct error *err)
{
    int found = slot_find(&maps->slots, name);

    if (found < 0 && (found = live_rules_find(maps, name, clock_boot())) >= 0)
        found += FIRST_LIVE_SLOT;
    for (int i = 0; found < 0 && i < BUILTIN_SLOTS; i++)
        if (strcmp(name, builtin_names[i]) == 0 ||
            strcmp(name, words_printf("(%s)", builtin_names[i]).text) == 0)
            found = i;
    *slot = (uint32_t)found;
    return found < 0 ? fail(err, -ENOENT,
                            "there is no packet rule \"%s\"; `rateweir status` shows them", name)
                     : 0;
}

/* A rule that is replaced moves to another slot, and the next new rule may get its old one. */
static bool follow_changes(struct tap *tap, struct capture *capture)
{
    struct error ignored;
    uint32_t slot;

    if (!maps_refresh(capture->pin_dir, capture->maps)) {
        capture->lost = "filter";
        return false;
    }
    if (!capture->rule)
        return true;
    /* One look can fall between a rule and its replacement. */
    for (int look = 0; look < 2; look++) {
        if (find_slot(capture->maps, capture->rule, &slot, &ignored) == 0) {
            tap_choose_slot(tap, slot);
            return true;
        }
    }
    capture->lost = "rule";
    return false;
}

/* Packets can hold secrets, so a new file is its owner's alone. */
static int open_writer(const char *path, struct pcap_writer **writer, struct error *err)
{
    int fd = strcmp(path, "-") == 0 ? dup(STDOUT_FILENO)
                                    : open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

    if (fd < 0)
        return fail_errno(err, "cannot write %s", path);
    return pcap_writer_open(must(fdopen(fd, "w")), writer, err);
}

/* A reader that has had enough, such as `tcpdump -c`, ends the capture as Ctrl-C does. */
static int copy_packets(struct tap *tap, struct capture *capture, nanos duration, struct error *err)
{
    nanos ends = clock_monotonic() + duration;
    int code = 0;

    renewed = tap;
    for (bool is_last = false; code == 0 && !is_last;) {
        is_last = is_interrupted || capture->written == capture->most ||
                  clock_monotonic() >= ends || !follow_changes(tap, capture);
        if (is_last)
            tap_stop(tap);
        if (!tap_drain(tap) && !is_last)
            usleep(IDLE_WAIT / MICROSECOND);
        code = pcap_writer_flush(capture->writer, err);
    }
    renewed = NULL;
    tap_stop(tap);
    return code == -EPIPE ? 0 : code;
}

static void report(const struct invocation *invocation, const struct capture *capture,
                   struct tap_losses losses, bool is_piped)
{
    AUTO_JSON *result = json_pack("{sI sI sb ss*}", "captured", (json_int_t)capture->written,
                                  "missed", (json_int_t)losses.missed, "was_paused",
                                  losses.has_lapsed, "lost", capture->lost);

    if (invocation->json) {
        json_dumpf(result, is_piped ? stderr : stdout, JSON_INDENT(2));
        fputc('\n', is_piped ? stderr : stdout);
        return;
    }
    complain("%s captured, %s missed%s.", count_at(result, "captured").text,
             count_at(result, "missed").text,
             losses.missed ? " because they came faster than they were written" : "");
    if (capture->lost)
        complain("The capture ended because the %s has gone.", capture->lost);
    if (losses.has_lapsed)
        complain("The command was paused, and what came meanwhile was not counted.");
    if (capture->written == DEFAULT_COUNT && !invocation->options[OPTION_COUNT])
        complain("That is the default limit; --count sets another.");
}

static int run(const struct invocation *invocation, struct error *err)
{
    const char *path = invocation->options[OPTION_WRITE], *rule = invocation->options[OPTION_RULE];
    struct tap_choice choice = {invocation->options[OPTION_DROPPED], ANY_SLOT};
    struct capture capture = {.pin_dir = invocation->paths.pin_dir,
                              .rule = rule,
                              .boot_time = clock_monotonic_start(),
                              .most = DEFAULT_COUNT};
    nanos duration = MAX_DURATION;

    if (!path || (strcmp(path, "-") == 0 && isatty(STDOUT_FILENO)))
        return fail(err, -EUSAGE, "capture needs -w FILE, or `-w - | tcpdump -nr -` to watch");
    TRY(invocation_count(invocation, OPTION_COUNT, 1, MAX_QUANTITY, &capture.most, err));
    TRY(invocation_duration(invocation, OPTION_FOR, MILLISECOND, &duration, err));

    CLEANUP(maps_close) struct filter_maps maps;
    TRY(maps_open_running(invocation->paths.pin_dir, &maps, err));

    CLEANUP(pcap_writer_close_cleanup) struct pcap_writer *writer = NULL;
    CLEANUP(tap_close_cleanup) struct tap *tap = NULL;
    if (rule)
        TRY(find_slot(&maps, rule, &choice.slot, err));
    TRY(tap_open(&maps, choice, write_packet, &capture, &tap, err));
    TRY(open_writer(path, &writer, err));
    capture.maps = &maps;
    capture.writer = writer;
    catch_signals();
    if (!invocation->json)
        complain("Capturing %s%s%s; Ctrl-C stops.",
                 choice.only_dropped ? "dropped packets" : "packets", rule ? " of " : "",
                 rule ?: "");
    TRY(copy_packets(tap, &capture, duration, err));
    report(invocation, &capture, tap_losses(tap), strcmp(path, "-") == 0);
    return 0;
}

const struct command capture_command = {
    .name = "capture",
    .summary = "write the packets that the filter sees, also dropped ones, as pcap",
    .examples = "  rateweir capture --dropped -c 1000 -w dropped.pcap\n"
                "  rateweir capture --rule dns -w - | tcpdump -nr -\n",
    .options = {[OPTION_WRITE] = {"write", "FILE", "or -w; - is standard output"},
                [OPTION_DROPPED] = {"dropped", NULL, "only those that are dropped"},
                [OPTION_RULE] = {"rule", "NAME", "only those that this rule decides"},
                [OPTION_COUNT] = {"count", "N", "or -c; stop after so many (default 100,000)"},
                [OPTION_FOR] = {"for", "DURATION", "stop after so long"}},
    .letters = {[OPTION_WRITE] = 'w', [OPTION_COUNT] = 'c'},
    .run = run,
};
