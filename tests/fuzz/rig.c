#include "fuzz/rig.h"

#include <fcntl.h>
#include <ftw.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sanitizer/common_interface_defs.h>
#include <signal.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "base/file.h"
#include "logs/reader.h"
#include "logs/wanted.h"
#include "replay/replay.h"

#define START (1800000000 * SECOND)

_Atomic nanos rig_now = START;
static char *scratch;

void rig_fail(const char *file, int line, const char *what)
{
    __sanitizer_report_error_summary(xasprintf("%s:%d: %s", file, line, what));
    abort();
}

/* Stand-ins. */

int __real_input_open(const char *path, struct input **input, struct error *err);

static bool is_within(const char *path, const char *directory)
{
    size_t length = strlen(directory);

    return strncmp(path, directory, length) == 0 && path[length] == '/' &&
           !strstr(path + length, "..");
}

int __wrap_input_open(const char *path, struct input **input, struct error *err)
{
    if (!is_within(path, scratch) && !is_within(path, "/usr/share/zoneinfo"))
        return fail(err, -EACCES, "%s is outside the scratch directory", path);
    return __real_input_open(path, input, err);
}

int __wrap_clock_gettime(clockid_t clock, struct timespec *time)
{
    nanos now = rig_now;

    *time = (struct timespec){now / SECOND, now % SECOND};
    return 0;
}

void __wrap_arc4random_buf(void *bytes, size_t size)
{
    memset(bytes, 0x5a, size);
}

/* Nothing here has to outlast a power cut. SQLite's calls come here too. */
int fsync(int fd)
{
    return 0;
}

int fdatasync(int fd)
{
    return 0;
}

/* Confinement. */

#define REFUSE(call)                                                                               \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##call, 0, 1),                                         \
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM)

static void refuse_network(void)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        REFUSE(socket),
        REFUSE(connect),
        REFUSE(bind),
        REFUSE(listen),
        REFUSE(bpf),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {COUNT_OF(steps), steps};

    REQUIRE(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    REQUIRE(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
    REQUIRE(socket(AF_UNIX, SOCK_STREAM, 0) < 0 && errno == EPERM);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    return remove(path);
}

void rig_remove(const char *name)
{
    AUTO_FREE char *path = rig_path(name);

    nftw(path, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

static void remove_scratch(void)
{
    rig_remove("");
}

int LLVMFuzzerInitialize(int *count, char ***arguments)
{
    AUTO_FREE char *temporary = path_absolute(getenv("TMPDIR") ?: "/tmp");

    scratch = xasprintf("%s/rw-fuzz-XXXXXX", temporary);
    REQUIRE(mkdtemp(scratch));
    atexit(remove_scratch);
    signal(SIGPIPE, SIG_IGN);
    json_object_seed(1);
    refuse_network();
    return 0;
}

/*
 * What an input covers varies with threads and timers, and libFuzzer would go another way on each
 * run. So with FUZZ_ONLY_SEEDS=N it sees something new in the first N inputs and then never again.
 */
static void hide_coverage(size_t seeds)
{
    extern uint8_t __start___sancov_cntrs[], __stop___sancov_cntrs[];
    extern _Thread_local uintptr_t __sancov_lowest_stack;
    static size_t inputs;

    memset(__start___sancov_cntrs, 0, (size_t)(__stop___sancov_cntrs - __start___sancov_cntrs));
    __start___sancov_cntrs[MIN(inputs, seeds)] = 1;
    __sancov_lowest_stack = 0;
    inputs++;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *seeds = getenv("FUZZ_ONLY_SEEDS");

    rig_now = START;
    fuzz((struct text){(const char *)data, size});
    if (seeds)
        hide_coverage(strtoul(seeds, NULL, 10));
    return 0;
}

/* Files. */

char *rig_path(const char *name)
{
    return xasprintf("%s/%s", scratch, name);
}

/* Some file systems flush a file that is cut to nothing and written again. */
void rig_write(const char *name, struct text content)
{
    AUTO_FREE char *path = rig_path(name);
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

    REQUIRE(write(fd, content.data, content.length) == (ssize_t)content.length);
    REQUIRE(ftruncate(fd, (off_t)content.length) == 0);
}

char *rig_damage(struct text sound, struct text edits, size_t *length)
{
    char *copy = memcpy(xcalloc(sound.length, 1), sound.data, sound.length);

    *length = sound.length;
    while (edits.length >= 3 && *length > 0) {
        const uint8_t *edit = (const uint8_t *)edits.data;
        size_t at = (size_t)(edit[0] | edit[1] << 8) % *length;
        size_t count = MIN(edit[2], edits.length - 3);

        memcpy(copy + at, edit + 3, MIN(count, *length - at));
        if (edit[2] == 0)
            *length = at;
        edits = (struct text){edits.data + 3 + count, edits.length - 3 - count};
    }
    return xreallocarray(copy, *length, 1);
}

/* Policies and decisions. */

int rig_parse_policy(struct text source, struct policy **policy, struct error *err)
{
    AUTO_FREE char *path = rig_path("policy.yaml");

    return policy_parse(path, source, policy, err);
}

const char rig_policy_text[] =
    "allow: [192.0.2.10]\n"
    "deny: [203.0.113.0/24]\n"
    "trusted_proxies: [10.0.0.0/8]\n"
    "attributes: {api_key: {header: Authorization}, user: {header: X-User},\n"
    "             agent: {header: User-Agent}}\n"
    "customers: {by: user, tiers: {alice: premium}, default_tier: basic}\n"
    "requests:\n"
    "- {name: plan, key: [user], limit: {basic: 3/min, premium: 9/min}, overrides: {bob: 5/min}}\n"
    "- {name: log, key: [user], algorithm: sliding-log, limit: 9/min}\n"
    "- {name: counter, key: [ip, host, agent], algorithm: sliding-counter, limit: 100/min}\n"
    "- {name: window, key: [api_key, domain], limit: 1000/month}\n"
    "- {name: bucket, match: {path: /api/*/x*}, key: [path], limit: {rate: 7/s, burst: 2}}\n"
    "- {name: queue, match: {path: /slow}, algorithm: leaky-bucket, limit: {rate: 1/h, burst: 4}}\n"
    "- {name: trial, dry_run: true, limit: 1/day}\n"
    "- {name: login, match: {method: POST, path: /login}, limit: 1/min, block: 2min,\n"
    "   ban: {after: 2, for: 10min}}\n";

struct policy *rig_policy(void)
{
    static struct policy *policy;

    if (!policy)
        MUST_SUCCEED(rig_parse_policy(text_of(rig_policy_text), &policy, &err));
    return policy;
}

void rig_ask(struct engine *engine)
{
    CLEANUP(engine_context_free_cleanup)
    struct engine_context *context = engine_context_new(engine);
    static const char *const asked[][3] = {{"alice", "198.51.100.1", "/api/1/x"},
                                           {"alice", "198.51.100.1", "/slow"},
                                           {"bob", "2001:db8::1", "/login"},
                                           {"bob", "2001:db8::1", "/login"},
                                           {"", "192.0.2.10", "/"}};

    for (size_t i = 0; i < COUNT_OF(asked); i++) {
        struct attribute attributes[] = {{TEXT("user"), text_of(asked[i][0])},
                                         {TEXT("ip"), text_of(asked[i][1])},
                                         {TEXT("path"), text_of(asked[i][2])},
                                         {TEXT("method"), TEXT("POST")}};
        struct request request = {.attributes = attributes,
                                  .attribute_count = COUNT_OF(attributes),
                                  .cost = 1,
                                  .max_wait = NEVER};
        struct decision decision;
        struct request_batch batch = {.requests = &request, .count = 1, .decisions = &decision};

        if (SUCCEEDS(engine_decide(context, &batch, engine_now(engine), &err)))
            REQUIRE(decision.allowed || decision.retry_after > 0);
        rig_now += 10 * MILLISECOND;
    }
}

void rig_read_line(struct text line)
{
    AUTO_JSON *wanted = wanted_by(rig_policy());
    struct record record;

    json_array_append_new(json_object_get(wanted, "attributes"),
                          json_pack("{sssb}", "name", "status", "settles", true));
    json_object_set_new(wanted, "duration", json_true());

    CLEANUP(log_reader_free_cleanup) struct log_reader *reader = log_reader_new(wanted);
    if (line.length > 0)
        SUCCEEDS(log_reader_read(reader, line, &record, &err));
}

void rig_replay(struct text input)
{
    CLEANUP(input_close_cleanup) struct input *file = NULL;
    AUTO_FREE char *path = rig_path("recording");
    AUTO_JSON *result = NULL;

    rig_write("recording", input);
    if (SUCCEEDS(recording_open(path, &file, &err)) &&
        SUCCEEDS(replay_requests(rig_policy(), file, input.length % 2 ? EACH_TEXT : EACH_JSON,
                                 &result, &err)))
        REQUIRE(!json_count_at(result, "unreadable") ||
                json_is_object(json_object_get(result, "first_unreadable")));
}
