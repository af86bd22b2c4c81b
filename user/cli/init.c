#include <ifaddrs.h>
#include <net/if.h>

#include "base/embed.h"
#include "cli/commands.h"
#include "packet/local_addresses.h"

enum { OPTION_INTERFACE };

/* The files in policy/, as they are. */
#define EMBED(name) EMBED_FILE(preset_##name, "policy/" #name ".yaml")
#define PRESETS(X) X(web) X(dns) X(game) X(saas) X(llm) X(payments) X(outbound) X(crawlers)
#define NAME(name) #name,
#define CONTENT(name) preset_##name,
#define IN_WORDS(name) " " #name

PRESETS(EMBED)
static const char *const names[] = {PRESETS(NAME)};
static const char *const contents[] = {PRESETS(CONTENT)};

#define PLACEHOLDER "interfaces: [eth0]"

static void add_interface(json_t *found, const char *name)
{
    if (strcmp(name, "lo") != 0)
        json_set_flag(found, name, true);
}

/* `format` reads the interface of a line that is a default route, and nothing of any other. */
static void add_default_routes(json_t *found, const char *table, const char *format)
{
    AUTO_FCLOSE FILE *routes = fopen(table, "re");
    char line[256], name[IFNAMSIZ];

    while (routes && fgets(line, sizeof line, routes)) {
        int end = 0;

        if (sscanf(line, format, name, &end) == 1 && end)
            add_interface(found, name);
    }
}

/* Those of the default routes or, with none, those that are up. */
static json_t *find_interfaces(void)
{
    json_t *found = json_object();
    AUTO_IFADDRS struct ifaddrs *all = NULL;

    add_default_routes(found, "/proc/net/route", "%15s 00000000 %*s %*s %*s %*s %*s 00000000%n");
    add_default_routes(found, "/proc/net/ipv6_route", "%*s 00 %*s %*s %*s %*s %*s %*s %*s %15s%n");
    if (json_object_size(found) || getifaddrs(&all))
        return found;
    for (const struct ifaddrs *one = all; one; one = one->ifa_next)
        if (one->ifa_flags & IFF_UP && one->ifa_addr && one->ifa_addr->sa_family == AF_PACKET)
            add_interface(found, one->ifa_name);
    return found;
}

/* JSON is YAML, so a name that needs quotes gets them. */
static void print_interfaces(FILE *out, json_t *interfaces)
{
    const char *name, *lead = "";
    const json_t *unused;

    fputs("interfaces: [", out);
    json_object_foreach (interfaces, name, unused) {
        AUTO_JSON *quoted = json_string(name);

        fputs(EXCHANGE(lead, ", "), out);
        if (name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789._-")])
            json_dumpf(quoted, out, JSON_ENCODE_ANY);
        else
            fputs(name, out);
    }
    fputs("]", out);
}

static int adapt(const char *preset, const char *interface, FILE *out, struct error *err)
{
    const char *place = strstr(preset, PLACEHOLDER);
    AUTO_JSON *interfaces = interface ? json_pack("{sb}", interface, true) : find_interfaces();

    if (place && !json_object_size(interfaces))
        return fail(err, -ENODEV,
                    "this host has no interface that is up; name one with --interface");
    if (place) {
        fwrite(preset, 1, (size_t)(place - preset), out);
        print_interfaces(out, interfaces);
    }
    fputs(place ? place + strlen(PLACEHOLDER) : preset, out);
    return 0;
}

static void print(const json_t *result)
{
    fputs(json_text_at(result, "policy"), stdout);
}

static int run(const struct invocation *invocation, struct error *err)
{
    struct text rest = text_of(invocation->arguments[0]), wanted = text_cut(&rest, '-');
    AUTO_FREE char *policy = NULL;
    size_t chosen = 0, length;

    /* "web-server" and "web" are the same. */
    while (chosen < COUNT_OF(names) && !text_equal_folded(wanted, text_of(names[chosen])))
        chosen++;
    if (chosen == COUNT_OF(names))
        return fail(err, -EUSAGE, "there is no preset \"%s\"; the presets are:" PRESETS(IN_WORDS),
                    invocation->arguments[0]);

    AUTO_FCLOSE FILE *out = must(open_memstream(&policy, &length));
    TRY(adapt(contents[chosen], invocation->options[OPTION_INTERFACE], out, err));
    fflush(out);

    AUTO_JSON *result = json_pack("{ssss}", "preset", names[chosen], "policy", policy);
    invocation_print(invocation, result, print);
    return 0;
}

const struct command init_command = {
    .name = "init",
    .arguments = "PRESET",
    .summary = "print a starter policy:" PRESETS(IN_WORDS),
    .least_arguments = 1,
    .most_arguments = 1,
    .options = {[OPTION_INTERFACE] = {"interface", "NAME",
                                      "filter this one, not the default route's"}},
    .run = run,
};
