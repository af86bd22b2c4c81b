#include <limits.h>
#include <sys/param.h>

#include "base/address.h"
#include "cli/commands.h"
#include "cli/listing.h"
#include "cli/safeguards.h"
#include "control/client.h"
#include "policy/syntax/ban_duration.h"
#include "policy/syntax/node.h"

enum { OPTION_FOR = SAFEGUARD_OPTION_COUNT, OPTION_OWNER, OPTION_WAIT };
enum { OPTION_UNBAN_OWNER, OPTION_UNBAN_WAIT };

#define WAIT_HELP "if no daemon is running, wait this long for one"

/* A call of this many holds the daemon's decisions up for about a millisecond. */
enum { PREFIXES_PER_CALL = 250 };

static struct words time_left_words(const json_t *ban)
{
    bool ends = json_is_number(json_object_get(ban, "expires_in"));

    return words_printf("%s%s", ends ? "for " : "", seconds_at(ban, "expires_in").text);
}

/* Says whose the longest ban is, where that is not plain. */
static struct words owner_words(const json_t *ban)
{
    if (json_array_size(json_object_get(ban, "owners")) < 2)
        return (struct words){""};
    return words_printf(", by %s", json_text_at(ban, "reason"));
}

static void print_banned(const json_t *result)
{
    const json_t *ban;
    size_t i;

    json_array_foreach (json_object_get(result, "bans"), i, ban)
        say("Banned %s %s%s.", json_text_at(ban, "prefix"), time_left_words(ban).text,
            owner_words(ban).text);
    safeguards_print(result);
}

static void print_lifted(const json_t *result)
{
    const json_t *ban;
    size_t i;

    json_array_foreach (json_object_get(result, "lifted"), i, ban) {
        const json_t *wider = json_object_get(ban, "still_under");

        say("Lifted the ban on %s.", json_text_at(ban, "prefix"));
        if (wider)
            say("It is still under the ban by %s on %s, %s.", json_text_at(wider, "reason"),
                json_text_at(wider, "prefix"), time_left_words(wider).text);
    }
}

/* `xargs` passes on a file's byte order mark. */
static int read_prefixes(const struct invocation *invocation, struct prefix *prefixes,
                         struct error *err)
{
    for (int i = 0; i < invocation->count; i++)
        if (prefix_parse(text_without_bom(text_of(invocation->arguments[i])), &prefixes[i], err))
            return -EUSAGE;
    return 0;
}

/* A tool that bans asks only once, and the daemon may be restarting just then. */
static int call_until(const char *socket, const json_t *request, nanos deadline, json_t **result,
                      struct error *err)
{
    int code;

    while (
        ((code = control_call(socket, request, result, err)) == -ECONNREFUSED || code == -EPIPE) &&
        clock_monotonic() < deadline)
        usleep(100000);
    return code;
}

/* Sends the arguments a batch at a time, and prints the results under `key` as one. */
static int call_in_batches(const struct invocation *invocation, json_t *request, int wait_option,
                           const char *key, void (*print)(const json_t *result), struct error *err)
{
    AUTO_FREE struct prefix *prefixes = xcalloc((size_t)invocation->count, sizeof *prefixes);
    AUTO_JSON *all = json_pack("{s[]}", key);
    nanos wait = 0;

    TRY(invocation_duration(invocation, wait_option, MILLISECOND, &wait, err));
    TRY(read_prefixes(invocation, prefixes, err));
    for (int first = 0; first < invocation->count; first += PREFIXES_PER_CALL) {
        int end = MIN(first + PREFIXES_PER_CALL, invocation->count);
        AUTO_JSON *batch = json_array(), *result = NULL;

        for (int i = first; i < end; i++)
            json_array_append_new(batch, json_string(prefix_words(prefixes[i]).text));
        json_object_set(request, "prefixes", batch);
        json_set_flag(request, "more", end < invocation->count);

        int code =
            call_until(invocation->paths.socket, request, clock_monotonic() + wait, &result, err);
        if (code < 0)
            return first ? fail_within(err, code, "after the first %d", first) : code;
        json_array_extend(json_object_get(all, key), json_object_get(result, key));
        json_object_update_missing(all, result);
    }
    invocation_print(invocation, all, print);
    return 0;
}

static int add_owner(const char *owner, json_t *request, struct error *err)
{
    if (owner && name_check(owner, err) < 0)
        return fail_within(err, -EUSAGE, "--owner");
    if (owner)
        json_set_text(request, "owner", owner);
    return 0;
}

static int run_ban(const struct invocation *invocation, struct error *err)
{
    const char *term = invocation->options[OPTION_FOR] ?: "1h";
    AUTO_JSON *request = json_pack("{ssss}", "command", "ban", "for", term);
    nanos duration;

    if (ban_duration_parse(term, &duration, err) < 0)
        return fail_within(err, -EUSAGE, "--for");
    TRY(add_owner(invocation->options[OPTION_OWNER], request, err));
    TRY(safeguards_add(invocation, request, err));
    return call_in_batches(invocation, request, OPTION_WAIT, "bans", print_banned, err);
}

static int run_unban(const struct invocation *invocation, struct error *err)
{
    AUTO_JSON *request = json_pack("{ss}", "command", "unban");

    TRY(add_owner(invocation->options[OPTION_UNBAN_OWNER], request, err));
    return call_in_batches(invocation, request, OPTION_UNBAN_WAIT, "lifted", print_lifted, err);
}

static char *ban_cells(const json_t *ban)
{
    char *cells =
        xasprintf("%s|%s", seconds_at(ban, "expires_in").text, json_text_at(ban, "reason"));
    const json_t *owners = json_object_get(ban, "owners");

    for (size_t i = 1; i < json_array_size(owners); i++) {
        const json_t *other = json_array_get(owners, i);

        string_append(&cells, ", %s (%s)", json_text_at(other, "owner"),
                      seconds_at(other, "expires_in").text);
    }
    return cells;
}

static int run_bans(const struct invocation *invocation, struct error *err)
{
    static const struct listing bans = {.command = "bans",
                                        .key = "bans",
                                        .name = "prefix",
                                        .compare = strverscmp,
                                        .titles = "ADDRESS|TIME LEFT|REASON",
                                        .alignment = "lrl",
                                        .cells = ban_cells,
                                        .if_empty = "Nobody is banned."};

    return listing_print(invocation, &bans, err);
}

const struct command ban_command = {
    .name = "ban",
    .arguments = "ADDRESS|PREFIX...",
    .summary = "refuse an address's packets and requests",
    .least_arguments = 1,
    .most_arguments = INT_MAX,
    .options = {SAFEGUARD_OPTIONS,
                [OPTION_FOR] = {"for", "DURATION", "how long, or \"forever\" (default 1h)"},
                [OPTION_OWNER] = {"owner", "NAME", "whose ban it is (default manual)"},
                [OPTION_WAIT] = {"wait", "DURATION", WAIT_HELP}},
    .run = run_ban,
};

const struct command unban_command = {
    .name = "unban",
    .arguments = "ADDRESS|PREFIX...",
    .summary = "lift a ban",
    .least_arguments = 1,
    .most_arguments = INT_MAX,
    .options = {[OPTION_UNBAN_OWNER] = {"owner", "NAME", "only this owner's (default: all)"},
                [OPTION_UNBAN_WAIT] = {"wait", "DURATION", WAIT_HELP}},
    .run = run_unban,
};

const struct command bans_command = {
    .name = "bans",
    .summary = "list the bans",
    .run = run_bans,
};
