#include "packet/rig.h"

#include <sodium.h>

#include "packet/counters.h"
#include "packet/samples.h"

struct rig rig;

static unsigned short seed[3];

static void fill_from_seed(void *const bytes, const size_t length)
{
    for (size_t i = 0; i < length; i++)
        ((uint8_t *)bytes)[i] = (uint8_t)(nrand48(seed) >> 16);
}

/* The same keys and salts in every run, and so the same collisions. */
static void seed_secrets(void)
{
    static randombytes_implementation seeded = {.buf = fill_from_seed};

    assert_true(sodium_init() >= 0);
    randombytes_set_implementation(&seeded);
    memset(seed, 7, sizeof seed);
}

static void put_in_force(const char *interface, const char *text)
{
    policy_release_cleanup(&rig.policy);
    rig.policy = NULL;
    assert_succeeds(policy_parse("policy.yaml", text_of(text), &rig.policy, &err));
    assert_succeeds(offline_load(rig.offline, rig.policy, interface, rig.now, &err));
}

void load_with(struct program_mode mode, const char *interface, const char *policy)
{
    rig_teardown(NULL);
    seed_secrets();
    rig.now = mode.given_time ? 100 * DAY : clock_monotonic();
    assert_succeeds(offline_new(mode, &rig.offline, &err));
    rig.offline->at_tc = getenv("RIG_AT_TC") && !mode.raw_ip;
    put_in_force(interface, policy);
}

void load(const char *policy)
{
    load_with(MODE(.given_time = true), NULL, policy);
}

void reload(const char *policy)
{
    put_in_force(NULL, policy);
}

int rig_teardown(void **state)
{
    offline_free_cleanup(&rig.offline);
    policy_release_cleanup(&rig.policy);
    rig = (struct rig){0};
    return 0;
}

unsigned send_frame(const struct frame *frame, unsigned count, nanos gap)
{
    unsigned passed = 0;
    struct error err;

    for (unsigned i = 0; i < count; i++, rig.now += gap) {
        if (offline_run(rig.offline, frame->bytes, frame->length, rig.now, &rig.last, &err))
            fail_test("%s", err.text);
        if (rig.last.verdict < VERDICT_DROP || rig.last.verdict > VERDICT_REPLY)
            fail_test("verdict %u", rig.last.verdict);
        if (rig.last.verdict == VERDICT_REPLY && rig.offline->reply_length > frame->length)
            fail_test("a reply of %zu bytes to %zu", rig.offline->reply_length, frame->length);
        passed += rig.last.verdict == VERDICT_PASS;
    }
    return passed;
}

unsigned send_shape(struct shape shape, unsigned count, nanos gap)
{
    static struct frame frame;

    frame_build(&shape, &frame);
    return send_frame(&frame, count, gap);
}

unsigned send_crowd(struct shape shape, unsigned count, nanos gap)
{
    unsigned passed = 0;

    for (unsigned i = 0; i < count; i++, shape.offset++)
        passed += send_shape(shape, 1, gap);
    return passed;
}

const char *last_rule(void)
{
    return slot_name(&rig.offline->maps, rig.last.slot);
}

struct counters counters_of(const char *rule)
{
    int slot = slot_find(&rig.offline->maps.slots, rule);

    assert_true(slot >= 0);
    return counters_read(&rig.offline->maps, (uint32_t)slot);
}
