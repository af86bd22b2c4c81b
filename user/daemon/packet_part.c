/* Runs the packet filter. Whatever touches the pins does so on the background thread, in turn, and
 * hands the loop a new view of the filter. */
#include "base/log.h"
#include "base/memory_limit.h"
#include "base/timer.h"
#include "daemon/ban_mirror.h"
#include "daemon/link_watch.h"
#include "daemon/part.h"
#include "daemon/rule_commands.h"
#include "daemon/trial.h"
#include "packet/auto_total.h"
#include "packet/explain.h"
#include "packet/live_status.h"
#include "packet/local_addresses.h"
#include "packet/pins.h"
#include "packet/status.h"

/* The most that compiling the lists takes at once, here and in the kernel. */
enum { BYTES_PER_LISTED_ADDRESS = 192 };
/* A reload may copy the table. */
enum { BYTES_PER_SOURCE = 22 };

/* The background thread's. */
static struct {
    int lock;
    struct policy *policy; /* on the interfaces, or NULL */
    nanos trial_ends;
} applied = {.lock = -1};

/* Made once on the background thread, and from then on the loop's. */
static struct overflows *_Atomic overflows;

/* The loop's. */
static struct {
    struct link_watch *watch;
    bool refreshing;
    struct ban_mirror *bans;
    struct auto_total *total;
    struct event *look; /* at the servers, for `total` */
} loop;

struct filter_task {
    struct daemon *daemon;
    struct call *call;
    struct filter *filter;
    size_t detached;
    int code;
    struct error err;
};

static void set_applied(struct policy *policy, nanos trial_ends)
{
    AUTO_POLICY struct policy *old = EXCHANGE(applied.policy, policy ? policy_hold(policy) : NULL);

    applied.trial_ends = trial_ends;
    if (!policy)
        fd_close(&applied.lock);
}

/* Pins that another daemon holds, or that are out of this user's reach, are not this one's. */
static size_t remove_filter(const char *pin_dir)
{
    struct error unused;

    if (applied.lock < 0 && (access(pin_dir, W_OK) || pins_lock(pin_dir, &applied.lock, &unused)))
        return 0;

    size_t count = filter_remove(pin_dir);
    set_applied(NULL, 0);
    if (count)
        log_info("the packet filter is detached");
    return count;
}

static void watch_overflows(const struct policy *policy)
{
    static bool has_tried;
    struct overflows *made;
    struct error err;

    if (!auto_total_needs_overflows(&policy->packets) || EXCHANGE(has_tried, true))
        return;
    if (overflows_watch(&made, &err) == 0)
        overflows = made;
    else
        log_warning("%s; `total: auto` will not follow servers in containers", err.text);
}

/* A trial keeps the filter, even on no interface, for the kernel to go back to. */
static bool needs_filter(const struct rollout *rollout, const struct policy *next)
{
    return !rollout->detached &&
           (next->packets.interface_count || (rollout->trial_ends && applied.policy));
}

static int prepare(const struct daemon *daemon, struct policy *next, void **staged,
                   struct error *err)
{
    const struct rollout *rollout = &daemon->rollout;

    *staged = NULL;
    if (next->packets.rule_count && !next->packets.interface_count)
        log_warning("the policy has packet rules but no `interfaces`, so they do nothing");
    if (!needs_filter(rollout, next))
        return 0;
    /* Only a reload has a policy to stay with. A start or a revert had better try. */
    if (daemon->policy && next != daemon->policy && (rollout->trial_ends || rollout->is_confirmed))
        TRY(memory_check_available(next->lists.quota.lines * BYTES_PER_LISTED_ADDRESS +
                                       next->packets.sources * BYTES_PER_SOURCE,
                                   err));
    return kernel_prepare(err);
}

static int activate(const struct daemon *daemon, struct policy *next, void **staged,
                    struct error *err)
{
    struct filter_options options = {daemon->paths->pin_dir, daemon->rollout.trial_ends, false};

    if (!needs_filter(&daemon->rollout, next)) {
        remove_filter(options.pin_dir);
        return 0;
    }
    if (applied.lock < 0)
        TRY(pins_lock(options.pin_dir, &applied.lock, err));
    TRY(filter_apply(next, options, (struct filter **)staged, err));
    set_applied(next, options.trial_ends);
    watch_overflows(next);
    return 0;
}

static const struct attachment *attachment_named(const struct filter *filter, const char *name)
{
    const struct interface *interface =
        filter ? packet_policy_interface(&filter->policy->packets, name) : NULL;

    return interface ? &filter->attachments[interface - filter->policy->packets.interfaces] : NULL;
}

/* An adopted link does not say why its driver refused, so that is carried over from the old view.
 */
static void log_attachment(struct attachment *now, const struct attachment *before)
{
    const char *name = now->wanted.name.text, *note = now->note.text;
    bool same = before && before->index == now->index && before->mode == now->mode;

    if (same && before->was_refused && before->wanted.mode == now->wanted.mode) {
        now->was_refused = true;
        now->note = before->note;
    }
    if (same)
        return;
    if (!attachment_is_live(now))
        log_warning("%s is not filtered: %s", name, note);
    else if (*note)
        log_warning("%s: filtering in %s mode, since %s", name, attach_mode_names[now->mode], note);
    else
        log_info("%s: filtering in %s mode", name, attach_mode_names[now->mode]);
}

static void free_filter(void *filter)
{
    filter_free(filter);
}

static void mirror_bans(struct daemon *daemon, const struct filter *filter)
{
    if (loop.bans && !(filter && filter->maps.adopted))
        ban_mirror_free(TAKE(loop.bans));
    if (loop.bans)
        ban_mirror_move(loop.bans, &filter->maps);
    else if (filter)
        loop.bans = ban_mirror_new(daemon->base, daemon->engine, &filter->maps, !daemon->policy);
}

static void look_at_servers(evutil_socket_t fd, short what, void *argument)
{
    const struct daemon *daemon = argument;
    nanos wait = auto_total_update(loop.total, daemon->filter, overflows, clock_monotonic());

    if (wait)
        timer_start(loop.look, wait);
}

static void follow_servers(struct daemon *daemon)
{
    if (loop.total && !(daemon->filter && daemon->filter->maps.adopted)) {
        event_free(TAKE(loop.look));
        auto_total_free(TAKE(loop.total));
    }
    if (daemon->filter && !loop.total) {
        loop.total = auto_total_new();
        loop.look = must(evtimer_new(daemon->base, look_at_servers, daemon));
    }
    if (daemon->filter)
        look_at_servers(-1, 0, daemon);
}

static void use_filter(struct daemon *daemon, struct filter *filter)
{
    struct filter *old = EXCHANGE(daemon->filter, filter);
    struct error err;

    for (size_t i = 0; filter && i < filter->policy->packets.interface_count; i++)
        log_attachment(&filter->attachments[i],
                       attachment_named(old, filter->attachments[i].wanted.name.text));
    if (filter && live_rules_place(&filter->maps, &filter->policy->packets, clock_boot(), &err))
        log_error("live rules may match on the wrong interfaces: %s", err.text);
    mirror_bans(daemon, filter);
    follow_servers(daemon);
    if (daemon->filter_changed)
        daemon->filter_changed(daemon);
    if (old)
        worker_submit(daemon->worker, free_filter, NULL, old);
}

static void refresh(void *argument)
{
    struct filter_task *task = argument;
    struct filter_options options = {task->daemon->paths->pin_dir, applied.trial_ends, true};

    if (applied.policy && applied.lock < 0)
        task->code = pins_lock(options.pin_dir, &applied.lock, &task->err);
    if (applied.policy && task->code == 0)
        task->code = filter_apply(applied.policy, options, &task->filter, &task->err);
}

static void on_links_changed(void *argument);

static void refreshed(void *argument)
{
    AUTO_FREE struct filter_task *task = argument;

    loop.refreshing = false;
    if (task->code < 0)
        log_error("cannot follow a change of interfaces: %s", task->err.text);
    if (task->filter) {
        use_filter(task->daemon, task->filter);
        on_links_changed(task->daemon);
    }
}

static struct filter_task *task_new(struct daemon *daemon, struct call *call)
{
    struct filter_task *task = xcalloc(1, sizeof *task);

    *task = (struct filter_task){.daemon = daemon, .call = call};
    return task;
}

static void start_refresh(struct daemon *daemon)
{
    loop.refreshing = true;
    worker_submit(daemon->worker, refresh, refreshed, task_new(daemon, NULL));
}

static void on_links_changed(void *argument)
{
    struct daemon *daemon = argument;
    struct error err;

    if (daemon->filter && local_addresses_update(&daemon->filter->local_addresses, &err))
        log_error("%s", err.text);
    if (!loop.refreshing && !daemon->handover && daemon->filter && filter_is_stale(daemon->filter))
        start_refresh(daemon);
}

static void commit(struct daemon *daemon, struct policy *next, void *staged)
{
    struct error err;

    use_filter(daemon, staged);
    if (staged && !loop.watch &&
        link_watch_new(daemon->base, on_links_changed, daemon, &loop.watch, &err))
        log_error("%s; one that appears later needs a reload", err.text);
    on_links_changed(daemon);
}

static void stop(struct daemon *daemon, bool interrupted)
{
    if (loop.watch)
        link_watch_free(loop.watch);
    if (daemon->filter && interrupted)
        remove_filter(daemon->paths->pin_dir);
    else if (daemon->filter)
        log_info("the packet filter stays on; `rateweir detach` removes it");
    use_filter(daemon, NULL);
    set_applied(NULL, 0);
    if (overflows)
        overflows_free(overflows);
}

/* The worker is idle. */
static bool suspend(struct daemon *daemon)
{
    fd_close(&applied.lock);
    return true;
}

static void retire(struct daemon *daemon)
{
    use_filter(daemon, NULL);
}

static int on_status(struct daemon *daemon, struct call *call, struct error *err)
{
    packet_status(&daemon->policy->packets, daemon->filter, call->result);
    if (daemon->filter) {
        AUTO_JSON *live = live_rules_json(&daemon->filter->maps, clock_boot());

        json_array_extend(json_object_get(call->result, "packets"), live);
    }
    return 0;
}

static void detach(void *argument)
{
    struct filter_task *task = argument;

    task->detached = remove_filter(task->daemon->paths->pin_dir);
    trial_note_detach(task->daemon->trial);
}

static void detached(void *argument)
{
    AUTO_FREE struct filter_task *task = argument;

    use_filter(task->daemon, NULL);
    json_set_count(task->call->result, "detached", task->detached);
    call_release(task->call, 0, NULL);
}

static int on_detach(struct daemon *daemon, struct call *call, struct error *err)
{
    worker_submit(daemon->worker, detach, detached, task_new(daemon, call_hold(call)));
    return 0;
}

static int on_ban(struct daemon *daemon, struct call *call, struct error *err)
{
    if (!daemon->filter && daemon->policy->packets.interface_count)
        json_object_update_missing_new(call->result,
                                       json_pack("{ss}", "warning",
                                                 "the packet filter is detached, so only requests "
                                                 "are refused until `rateweir reload`"));
    return 0;
}

/* `reset --limit` is about one request limit. */
static int on_client(struct daemon *daemon, struct call *call, struct error *err)
{
    AUTO_JSON *result = NULL;

    if (!daemon->filter || json_object_get(call->request, "limit"))
        return 0;
    TRY((strcmp(call->command, "reset") == 0 ? packet_reset : packet_explain)(
        daemon->filter, json_object_get(call->request, "attributes"), &result, err));
    json_object_set(call->result, "packets", result);
    return 0;
}

static const struct handler handlers[] = {{"status", on_status},
                                          {"detach", on_detach},
                                          {"ban", on_ban},
                                          {"explain", on_client},
                                          {"reset", on_client},
                                          {"rule add", command_rule_add},
                                          {"rule list", command_rule_list},
                                          {"rule remove", command_rule_remove},
                                          {0}};

const struct part packet_part = {.prepare = prepare,
                                 .activate = activate,
                                 .commit = commit,
                                 .stop = stop,
                                 .handlers = handlers,
                                 .suspend = suspend,
                                 .resume = start_refresh,
                                 .retire = retire};
