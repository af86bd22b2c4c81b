#include "packet/rig.h"

#include "packet/counters.h"

struct rig rig;

static void put_in_force(const char *interface, const char *text)
{
    policy_release_cleanup(&rig.policy);
    rig.policy = NULL;
    assert_succeeds(policy_parse("policy.yaml", text_of(text), &rig.policy, &err));
    assert_succeeds(offline_load(rig.offline, rig.policy, interface, rig.now, &err));
}

void load_with(uint32_t features, const char *interface, const char *policy)
{
    rig_teardown(NULL);
    rig.now = features & FEATURE_GIVEN_TIME ? 100 * DAY : clock_monotonic();
    assert_succeeds(offline_new(features, &rig.offline, &err));
    /* The same rounding of costs in every run. */
    memcpy(kept_roster(&rig.offline->kept)->mixers,
           (__u64[]){0x9e3779b97f4a7c15, 0xd6e8feb86659fd93, 1}, sizeof(__u64[3]));
    put_in_force(interface, policy);
}

void load(const char *policy)
{
    load_with(FEATURE_GIVEN_TIME, NULL, policy);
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
        if (rig.last.action != XDP_PASS && rig.last.action != XDP_DROP)
            fail_test("verdict %u", rig.last.action);
        passed += rig.last.action == XDP_PASS;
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
    return rig.last.slot < BUILTIN_SLOTS
               ? builtin_names[rig.last.slot]
               : kept_roster(&rig.offline->kept)->slots[rig.last.slot].name;
}

struct counters counters_of(const char *rule)
{
    int slot = roster_find(kept_roster(&rig.offline->kept), rule);

    assert_true(slot >= 0);
    return counters_read(&rig.offline->kept, (uint32_t)slot);
}
