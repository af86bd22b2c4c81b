#include <poll.h>
#include <signal.h>

#include "cli/commands.h"
#include "cli/top_view.h"
#include "control/client.h"
#include "packet/kernel.h"
#include "packet/samples.h"
#include "watch/heavy.h"
#include "watch/packets.h"

/* How long --interface samples before it prints once. */
#define SAMPLE_TIME (2 * SECOND)

enum { OPTION_INTERFACE };

/* The daemon, or with `filter` an interface. */
struct view {
    const char *socket;
    struct filter *filter;
    struct packet_watch *watch;
    struct words title;
};

static volatile sig_atomic_t is_stopping;

static void on_signal(int number)
{
    is_stopping = true;
}

static void view_close(struct view *view)
{
    top_screen_close();
    if (view->watch)
        packet_watch_free(view->watch);
    if (view->filter)
        filter_free(view->filter);
}

/* Nothing is pinned, so the kernel detaches the filter however this process ends. */
static int observe(struct view *view, const char *interface, struct error *err)
{
    TRY(kernel_prepare(err));

    int code = filter_observe(interface, &view->filter, err);
    if (code == -EBUSY)
        return fail(err, code,
                    "%s already has an XDP program, which is left alone; if a rateweir daemon "
                    "runs it, use `rateweir top` without --interface",
                    interface);
    TRY(code);
    view->title = words_printf("rateweir top: %s in %s mode, dropping nothing", interface,
                               attach_mode_names[view->filter->attachments[0].mode]);
    view->watch = packet_watch_new(WATCH_TRAFFIC, clock_monotonic());
    return packet_watch_follow(view->watch, view->filter, clock_monotonic(), err);
}

static int read_report(const struct view *view, json_t **report, struct error *err)
{
    if (view->watch) {
        *report = json_object();
        packet_watch_report(view->watch, HEAVY_ROWS, *report, clock_monotonic());
        return 0;
    }

    AUTO_JSON *request = json_pack("{ss}", "command", "top");
    int code = control_call(view->socket, request, report, err);
    if (code == -ECONNREFUSED)
        return fail(err, code,
                    "no daemon is running at %s; `rateweir top --interface NAME` needs none",
                    view->socket);
    return code;
}

/* Takes samples for `span`, or until `keyboard`, which may be -1, has a key. */
static void sample_for(const struct view *view, nanos span, int keyboard)
{
    struct pollfd input = {keyboard, POLLIN, 0};

    for (nanos end = clock_monotonic() + span; !is_stopping && clock_monotonic() < end;) {
        poll(&input, 1, SAMPLE_INTERVAL / MILLISECOND);
        if (view->watch)
            packet_watch_read(view->watch, clock_monotonic());
        if (input.revents & ~POLLIN)
            is_stopping = true;

        enum top_key key = keyboard < 0 ? TOP_KEY_NONE : top_screen_key();
        if (key == TOP_KEY_QUIT)
            is_stopping = true;
        if (key != TOP_KEY_NONE)
            return;
    }
}

static int show_live(const struct view *view, struct error *err)
{
    for (bool first = true; !is_stopping; first = false) {
        AUTO_JSON *report = NULL;

        TRY(read_report(view, &report, err));
        if (first)
            TRY(top_screen_open(err));
        top_screen_draw(view->title.text, report);
        sample_for(view, SECOND, STDIN_FILENO);
    }
    return 0;
}

static int run(const struct invocation *invocation, struct error *err)
{
    CLEANUP(view_close) struct view view = {invocation->paths.socket, .title = {"rateweir top"}};
    const struct sigaction action = {.sa_handler = on_signal};
    AUTO_JSON *report = NULL;

    if (invocation->options[OPTION_INTERFACE])
        TRY(observe(&view, invocation->options[OPTION_INTERFACE], err));
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    if (!invocation->json && isatty(STDIN_FILENO) && isatty(STDOUT_FILENO))
        return show_live(&view, err);
    sample_for(&view, view.watch ? SAMPLE_TIME : 0, -1);
    TRY(read_report(&view, &report, err));
    invocation_print(invocation, report, top_print);
    return 0;
}

const struct command top_command = {
    .name = "top",
    .summary = "show the heaviest and the limited senders, live",
    .options = {{"interface", "NAME", "watch an interface with no daemon, dropping nothing"}},
    .run = run,
};
