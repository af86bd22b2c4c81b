#include "packet/tap.h"

#include <signal.h>

#define LEASE SECOND

enum { MOST_IN_A_DRAIN = CAPTURE_RING_BYTES / sizeof(struct sample) };

struct tap {
    struct filter_state *state;
    struct ring_buffer *ring;
    struct tap_choice choice;
    tap_handler *handler; /* NULL while it is throwing away */
    void *context;
    size_t taken;
    /* A signal handler uses these. */
    volatile bool is_stopped;
    volatile __u64 lease; /* as it last wrote it; 0 unless the tap is its own */
    volatile bool has_lapsed;
    volatile uint64_t missed;
};

static int on_sample(void *argument, void *sample, size_t size)
{
    struct tap *tap = argument;
    bool wants_more = !tap->handler || tap->handler(tap->context, sample);

    return ++tap->taken < MOST_IN_A_DRAIN && wants_more ? 0 : -EAGAIN;
}

static void set_masks(const struct tap *tap, uint32_t mask)
{
    WRITE_ONCE(tap->state->capture_masks[false], tap->choice.only_dropped ? 0 : mask);
    WRITE_ONCE(tap->state->capture_masks[true], mask);
}

/* The lease is also the lock: whoever moves it on from a time that has passed owns the tap. */
static bool move_lease(struct tap *tap, __u64 from, __u64 to)
{
    tap->lease = __sync_bool_compare_and_swap(&tap->state->capture.ends, from, to) ? to : 0;
    return tap->lease;
}

/* One that was killed holds it for a moment longer. */
static int take_lease(struct tap *tap, struct error *err)
{
    for (nanos start = clock_monotonic(), now = start; now < start + LEASE + TAP_RENEWAL;
         now = clock_monotonic()) {
        __u64 ends = READ_ONCE(tap->state->capture.ends);

        if (ends <= (__u64)now && move_lease(tap, ends, (__u64)now + LEASE))
            return 0;
        usleep(10000);
    }
    return fail(err, -EBUSY, "another `rateweir capture` is running");
}

int tap_open(const struct filter_maps *maps, struct tap_choice choice, tap_handler *handler,
             void *context, struct tap **out, struct error *err)
{
    CLEANUP(tap_close_cleanup) struct tap *tap = xcalloc(1, sizeof *tap);

    tap->state = maps_state(maps);
    tap->choice = choice;
    tap->ring = ring_buffer__new(maps->all[MAP_CAPTURED].fd, on_sample, tap, NULL);
    if (!tap->ring)
        return fail_errno(err, "cannot read the filter's packets");
    TRY(take_lease(tap, err));
    set_masks(tap, 0);
    tap_drain(tap);
    tap->handler = handler;
    tap->context = context;
    WRITE_ONCE(tap->state->capture.slot, choice.slot);
    WRITE_ONCE(tap->state->capture.missed, 0);
    set_masks(tap, UINT32_MAX);
    *out = TAKE(tap);
    return 0;
}

void tap_choose_slot(struct tap *tap, uint32_t slot)
{
    if (tap->lease && EXCHANGE(tap->choice.slot, slot) != slot)
        WRITE_ONCE(tap->state->capture.slot, slot);
}

void tap_renew(struct tap *tap)
{
    __u64 now = (__u64)clock_monotonic(), lease = tap->lease;

    if (!lease)
        return;
    tap->has_lapsed |= lease <= now;
    if (move_lease(tap, lease, now + LEASE)) {
        set_masks(tap, tap->is_stopped ? 0 : UINT32_MAX);
        tap->missed = READ_ONCE(tap->state->capture.missed);
    }
}

bool tap_drain(struct tap *tap)
{
    tap->taken = 0;
    if (tap->lease)
        ring_buffer__consume(tap->ring);
    return tap->taken > 0;
}

void tap_stop(struct tap *tap)
{
    sigset_t all, before;

    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &before);
    tap->is_stopped = true;
    tap_renew(tap);
    sigprocmask(SIG_SETMASK, &before, NULL);
}

struct tap_losses tap_losses(const struct tap *tap)
{
    return (struct tap_losses){tap->missed, tap->has_lapsed};
}

void tap_close(struct tap *tap)
{
    tap_stop(tap);
    if (tap->lease)
        move_lease(tap, tap->lease, 0);
    ring_buffer__free(tap->ring);
    free(tap);
}
