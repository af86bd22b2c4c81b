#include "policy/packets/packet_match.h"

#include <ctype.h>
#include <netinet/icmp6.h>
#include <netinet/in.h>
#include <netinet/ip_icmp.h>

#include "base/bitmap.h"

enum { PROTOCOLS = 256 };

/* Those from PORT to LENGTH test what only a datagram's first fragment has. */
enum key {
    PROTOCOL,
    PORT,
    SYN,
    ICMP_TYPE,
    SOURCE_PORT,
    TCP_FLAGS,
    WINDOW,
    PAYLOAD,
    LENGTH,
    TTL,
    FRAGMENT,
    UNSOLICITED,
    SOURCE,
    DESTINATION,
    INTERFACE,
    NOT,
    KEYS
};
static const char *const keys[KEYS] = {"protocol",    "port",        "syn",       "icmp_type",
                                       "source_port", "tcp_flags",   "window",    "payload",
                                       "length",      "ttl",         "fragment",  "unsolicited",
                                       "source",      "destination", "interface", "not"};

/* The same message has another number in each family. */
static const char *const icmp_names[] = {"echo-request", "echo-reply", "unreachable",
                                         "time-exceeded"};
static const struct {
    unsigned ipv4, ipv6_first, ipv6_last;
} icmp_types[COUNT_OF(icmp_names)] = {
    {ICMP_ECHO, ICMP6_ECHO_REQUEST, ICMP6_ECHO_REQUEST},
    {ICMP_ECHOREPLY, ICMP6_ECHO_REPLY, ICMP6_ECHO_REPLY},
    {ICMP_DEST_UNREACH, ICMP6_DST_UNREACH, ICMP6_PACKET_TOO_BIG},
    {ICMP_TIME_EXCEEDED, ICMP6_TIME_EXCEEDED, ICMP6_TIME_EXCEEDED},
};

static const char *const protocol_names[PROTOCOLS] = {
    [IPPROTO_TCP] = "tcp",       [IPPROTO_UDP] = "udp", [IPPROTO_ICMP] = "icmp",
    [IPPROTO_ICMPV6] = "icmpv6", [IPPROTO_GRE] = "gre", [IPPROTO_ESP] = "esp",
    [IPPROTO_SCTP] = "sctp"};

const char *protocol_name(unsigned protocol)
{
    return protocol < PROTOCOLS ? protocol_names[protocol] : NULL;
}

int protocol_parse(const char *text, unsigned *protocol, struct error *err)
{
    uint64_t number;

    for (*protocol = 0; *protocol < PROTOCOLS; ++*protocol)
        if (protocol_names[*protocol] && keyword_equal(text, protocol_names[*protocol]))
            return 0;
    if (count_parse(text, &number, err) || number >= PROTOCOLS)
        return fail(err, -EINVAL,
                    "unknown protocol \"%.40s\"; expected tcp, udp, icmp or a number up to 255",
                    text);
    *protocol = (unsigned)number;
    return 0;
}

static int read_protocols(const struct node *node, uint64_t *protocols, struct error *err)
{
    for (size_t i = 0; i < node_length(node); i++) {
        const struct node *item = node_item(node, i);
        const char *text = "";
        unsigned protocol;

        TRY(node_text(item, &text, err));
        TRY(node_locate(item, protocol_parse(text, &protocol, err), err));
        bitmap_add(protocols, protocol);
        if (keyword_equal(text, "icmp"))
            bitmap_add(protocols, IPPROTO_ICMPV6);
    }
    return 0;
}

/* A key that only some protocols have narrows an absent `protocol` to those, and conflicts with any
 * other. */
static int restrict_protocols(const struct node *const *nodes, enum key key, unsigned one,
                              unsigned other, uint64_t *protocols, struct error *err)
{
    bool any = false;

    for (unsigned protocol = 0; nodes[key] && protocol < PROTOCOLS; protocol++) {
        if (!bitmap_has(protocols, protocol))
            continue;
        if (protocol == one || protocol == other)
            any = true;
        else if (nodes[PROTOCOL])
            return node_fail(nodes[key], err, "%s goes only with protocol %s", keys[key],
                             one == other       ? "tcp"
                             : key == ICMP_TYPE ? "icmp"
                                                : "tcp or udp");
        else
            bitmap_remove(protocols, protocol);
    }
    if (nodes[key] && !any)
        return node_fail(nodes[key], err, "no packet has both %s and a port", keys[key]);
    return 0;
}

static void add_ports(uint64_t *services, enum service first, const uint64_t *ports)
{
    if (ports)
        memcpy(services + first / 64, ports, NUMBER_RANGE / 8);
    else
        bitmap_add_range(services, first, first + NUMBER_RANGE - 1);
}

static int add_icmp(uint64_t *services, enum service first, const struct node *types,
                    struct error *err)
{
    if (!types)
        bitmap_add_range(services, first, first + UINT8_MAX);
    for (size_t i = 0; i < node_length(types); i++) {
        int type = 0;

        TRY(node_choice(node_item(types, i), icmp_names, COUNT_OF(icmp_names), &type, err));
        if (first == SERVICE_ICMP)
            bitmap_add(services, first + icmp_types[type].ipv4);
        else
            bitmap_add_range(services, first + icmp_types[type].ipv6_first,
                             first + icmp_types[type].ipv6_last);
    }
    return 0;
}

static int read_services(const struct node *const *nodes, uint64_t *services, struct error *err)
{
    uint64_t protocols[BITMAP_WORDS(PROTOCOLS)] = {0};
    AUTO_FREE uint64_t *ports = NULL;
    bool syn = false;

    if (!nodes[PROTOCOL])
        bitmap_add_range(protocols, 0, PROTOCOLS - 1);
    TRY(read_protocols(nodes[PROTOCOL], protocols, err));
    TRY(node_numbers(nodes[PORT], NUMBER_RANGE, &ports, err));
    TRY(node_bool(nodes[SYN], &syn, err));
    TRY(restrict_protocols(nodes, PORT, IPPROTO_TCP, IPPROTO_UDP, protocols, err));
    TRY(restrict_protocols(nodes, SOURCE_PORT, IPPROTO_TCP, IPPROTO_UDP, protocols, err));
    TRY(restrict_protocols(nodes, SYN, IPPROTO_TCP, IPPROTO_TCP, protocols, err));
    TRY(restrict_protocols(nodes, TCP_FLAGS, IPPROTO_TCP, IPPROTO_TCP, protocols, err));
    TRY(restrict_protocols(nodes, WINDOW, IPPROTO_TCP, IPPROTO_TCP, protocols, err));
    TRY(restrict_protocols(nodes, ICMP_TYPE, IPPROTO_ICMP, IPPROTO_ICMPV6, protocols, err));

    if (bitmap_has(protocols, IPPROTO_TCP) && !syn)
        add_ports(services, SERVICE_TCP, ports);
    if (bitmap_has(protocols, IPPROTO_TCP) && (syn || !nodes[SYN]))
        add_ports(services, SERVICE_TCP_SYN, ports);
    if (bitmap_has(protocols, IPPROTO_UDP))
        add_ports(services, SERVICE_UDP, ports);
    if (bitmap_has(protocols, IPPROTO_ICMP))
        TRY(add_icmp(services, SERVICE_ICMP, nodes[ICMP_TYPE], err));
    if (bitmap_has(protocols, IPPROTO_ICMPV6))
        TRY(add_icmp(services, SERVICE_ICMPV6, nodes[ICMP_TYPE], err));
    memcpy(services + SERVICE_OTHER / 64, protocols, sizeof protocols);
    memcpy(services + SERVICE_FRAGMENT / 64, protocols, sizeof protocols);
    return 0;
}

int node_interface_name(const struct node *node, struct interface_name *name, struct error *err)
{
    const char *text = "";
    size_t length = 0;

    TRY(node_text(node, &text, err));
    while (isgraph((unsigned char)text[length]) && !strchr("/:,", text[length]))
        length++;
    if (!length || text[length] || length >= IFNAMSIZ)
        return node_fail(
            node, err,
            "\"%.40s\" is not an interface's name, which has 1 to %d characters and no "
            "space, comma, colon or slash",
            text, IFNAMSIZ - 1);
    memcpy(name->text, text, length + 1);
    return 0;
}

static void describe_value(FILE *out, const struct node *node, const char *joint)
{
    enum { MOST_SHOWN = 6 };

    for (size_t i = 0; i < node_length(node) && i < MOST_SHOWN; i++) {
        const struct node *item = node_item(node, i);

        fputs(i ? joint : "", out);
        if (geo_is_list_entry(item)) {
            fprintf(out, "%s ", item->keys[0]->text);
            describe_value(out, item->items[0], joint);
        } else if (item->kind == NODE_MAP) {
            fprintf(out, "the list in %s", item->items[0]->text);
        } else {
            fputs(item->text ?: "a list", out);
        }
    }
    if (node_length(node) > MOST_SHOWN)
        fprintf(out, " or %zu more", node_length(node) - MOST_SHOWN);
}

static void describe_payloads(FILE *out, const struct packet_match *match)
{
    for (size_t i = 0; i < match->payload_count; i++) {
        fputs(i ? " or " : " with the bytes ", out);
        for (unsigned at = 0; at < match->payloads[i].length; at++)
            fprintf(out, "%02x", match->payloads[i].bytes[at]);
        fprintf(out, " at offset %u", match->payloads[i].offset);
    }
}

static void describe_truth(FILE *out, const uint64_t *bitmap, const char *yes, const char *no)
{
    if (bitmap)
        fputs(bitmap_has(bitmap, true) ? yes : no, out);
}

static char *describe(const struct node *const *nodes, const struct packet_match *match)
{
    static const char *const leads[KEYS] = {
        [PORT] = " to port ",          [ICMP_TYPE] = " of type ",
        [SOURCE_PORT] = " from port ", [TCP_FLAGS] = " with the flags ",
        [LENGTH] = " of length ",      [TTL] = " with a TTL of ",
        [SOURCE] = " from ",           [DESTINATION] = " to ",
        [INTERFACE] = " on ",          [WINDOW] = " with a window of "};
    bool has_ports = nodes[PORT] || nodes[SOURCE_PORT];
    char *words;
    size_t length;
    FILE *out = must(open_memstream(&words, &length));
    struct error unused;
    bool syn = false;

    if (nodes[SYN] && node_bool(nodes[SYN], &syn, &unused) == 0)
        fputs(syn ? "tcp SYN" : "tcp non-SYN", out);
    else if (nodes[PROTOCOL])
        describe_value(out, nodes[PROTOCOL], " or ");
    else
        fputs(nodes[ICMP_TYPE]                    ? "icmp"
              : nodes[TCP_FLAGS] || nodes[WINDOW] ? "tcp"
              : has_ports                         ? "tcp or udp"
                                                  : "all",
              out);
    describe_truth(out, match->numbers[FIELD_UNSOLICITED], " unsolicited", " solicited");
    describe_truth(out, match->numbers[FIELD_FRAGMENT], " fragmented", " unfragmented");
    fputs(" packets", out);
    for (enum key key = 0; key < KEYS; key++) {
        if (nodes[key] && leads[key]) {
            fputs(leads[key], out);
            describe_value(out, nodes[key], key == TCP_FLAGS ? " and " : " or ");
        }
    }
    describe_payloads(out, match);
    for (size_t i = 0; i < match->negation_count; i++)
        fprintf(out, "%s (%s)", i ? " or" : ", but not", match->negations[i].words);
    fclose(out);
    return words;
}

static int read_values(const struct node *const *nodes, struct packet_match *match,
                       struct error *err)
{
    uint64_t **numbers = match->numbers;

    TRY(node_numbers(nodes[SOURCE_PORT], NUMBER_RANGE, &numbers[FIELD_SOURCE_PORT], err));
    TRY(node_numbers(nodes[LENGTH], NUMBER_RANGE, &numbers[FIELD_LENGTH], err));
    TRY(node_numbers(nodes[WINDOW], NUMBER_RANGE, &numbers[FIELD_WINDOW], err));
    TRY(node_numbers(nodes[TTL], BYTE_RANGE, &numbers[FIELD_TTL], err));
    TRY(node_tcp_flags(nodes[TCP_FLAGS], &numbers[FIELD_TCP_FLAGS], err));
    TRY(node_truth(nodes[FRAGMENT], &numbers[FIELD_FRAGMENT], err));
    TRY(node_truth(nodes[UNSOLICITED], &numbers[FIELD_UNSOLICITED], err));
    for (enum side side = 0; side < SIDES; side++) {
        if (nodes[SOURCE + side]) {
            match->addresses[side] = xcalloc(1, sizeof(struct address_set));
            TRY(address_set_read(nodes[SOURCE + side], LIST_MATCHES, match->addresses[side], err));
        }
    }
    for (size_t i = 0; i < node_length(nodes[INTERFACE]); i++)
        TRY(node_interface_name(node_item(nodes[INTERFACE], i),
                                APPEND(match->interfaces, match->interface_count), err));
    for (size_t i = 0; i < node_length(nodes[PAYLOAD]); i++)
        TRY(node_payload(node_item(nodes[PAYLOAD], i),
                         APPEND(match->payloads, match->payload_count), err));
    return 0;
}

static int read_match(const struct node *node, struct packet_match *match, unsigned *room,
                      struct error *err);

/* A later fragment cannot be known to have a port, so no port takes it out of a match. */
static int read_negations(const struct node *node, struct packet_match *match, unsigned *room,
                          struct error *err)
{
    for (size_t i = 0; i < node_length(node); i++) {
        const struct node *item = node_item(node, i);

        if (item->kind != NODE_MAP || !item->count)
            return node_fail(item, err, "not takes a match, such as {port: 22}");
        if (!--*room)
            return node_fail(item, err, "a policy holds at most %d packet rules and `not` matches",
                             MAX_RULES);

        struct packet_match *negation = APPEND(match->negations, match->negation_count);
        TRY(read_match(item, negation, room, err));
        if (negation->needs_first_fragment)
            memset(negation->services + SERVICE_FRAGMENT / 64, 0, PROTOCOLS / 8);
        match->needs_first_fragment |= negation->needs_first_fragment;
    }
    return 0;
}

/* `room` is for this match and those within it. */
static int read_match(const struct node *node, struct packet_match *match, unsigned *room,
                      struct error *err)
{
    const struct node *nodes[KEYS];
    struct field fields[KEYS];

    for (enum key key = 0; key < KEYS; key++)
        fields[key] = (struct field){keys[key], &nodes[key]};
    TRY(node_read_fields(node, fields, KEYS, err));
    for (enum key key = 0; key < KEYS; key++) {
        if (nodes[key] && !node_length(nodes[key]))
            return node_fail(nodes[key], err, "%s needs a value", keys[key]);
        match->needs_first_fragment |= nodes[key] && key >= PORT && key <= LENGTH;
    }
    match->services = bitmap_new(SERVICES);
    TRY(read_services(nodes, match->services, err));
    TRY(read_values(nodes, match, err));
    TRY(read_negations(nodes[NOT], match, room, err));
    match->words = describe(nodes, match);
    return 0;
}

int packet_match_read(const struct node *node, struct packet_match *match, struct error *err)
{
    return read_match(node, match, &(unsigned){MAX_RULES}, err);
}

void packet_match_clear(struct packet_match *match)
{
    for (enum side side = 0; side < SIDES; side++) {
        if (match->addresses[side])
            address_set_clear(match->addresses[side]);
        free(match->addresses[side]);
    }
    for (enum number_field field = 0; field < NUMBER_FIELDS; field++)
        free(match->numbers[field]);
    for (size_t i = 0; i < match->negation_count; i++)
        packet_match_clear(&match->negations[i]);
    free(match->negations);
    free(match->payloads);
    free(match->services);
    free(match->interfaces);
    free(match->words);
}
