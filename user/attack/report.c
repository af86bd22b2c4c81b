#include "attack/report.h"

#include <inttypes.h>
#include <math.h>
#include <netinet/icmp6.h>
#include <netinet/in.h>
#include <netinet/ip_icmp.h>
#include <sodium.h>

#include "attack/signs.h"
#include "base/buffer.h"
#include "policy/packets/packet_match.h"

/* What a rule leaves for real clients that may fit it. */
#define CAUTIOUS_LIMIT "100/s"

#define AS_TEXTS(symbol, name, words) {name, words},
static const struct {
    const char *name, *words;
} sign_texts[SIGNS] = {SIGN_TABLE(AS_TEXTS)};

/* NULL for several. */
static json_t *protocol_json(enum traffic_kind kind, unsigned number, bool is_one)
{
    static const unsigned protocols[] = {IPPROTO_TCP, IPPROTO_TCP, IPPROTO_UDP, IPPROTO_ICMP,
                                         IPPROTO_ICMPV6};

    if (kind < COUNT_OF(protocols))
        number = protocols[kind];
    else if (!is_one)
        return NULL;
    return protocol_name(number) ? json_string(protocol_name(number)) : json_integer(number);
}

static const char *icmp_type_name(enum traffic_kind kind, unsigned type)
{
    if (type == (kind == KIND_ICMP ? ICMP_ECHO : ICMP6_ECHO_REQUEST))
        return "echo-request";
    return type == (kind == KIND_ICMP ? ICMP_ECHOREPLY : ICMP6_ECHO_REPLY) ? "echo-reply" : NULL;
}

static json_t *services_match(const struct fingerprint *fingerprint)
{
    enum traffic_kind kind = kind_of(fingerprint->first_service);
    unsigned number = fingerprint->first_service - services_of(kind).first;
    bool is_one = fingerprint->first_service == fingerprint->last_service;
    json_t *match = json_pack("{so*}", "protocol", protocol_json(kind, number, is_one));

    if (kind <= KIND_UDP && is_one)
        json_set_count(match, "port", number);
    if (kind <= KIND_SYN)
        json_set_flag(match, "syn", kind == KIND_SYN);
    if ((kind == KIND_ICMP || kind == KIND_ICMPV6) && is_one && icmp_type_name(kind, number))
        json_set_text(match, "icmp_type", icmp_type_name(kind, number));
    if (kind == KIND_OTHER && !is_one)
        json_object_set_new(match, "not", json_pack("{s[sss]}", "protocol", "tcp", "udp", "icmp"));
    if (kind == KIND_FRAGMENT)
        json_set_flag(match, "fragment", true);
    return match;
}

static json_t *flags_json(unsigned flags)
{
    struct words words = {""};

    for (int wanted = true; wanted >= false; wanted--)
        for (unsigned flag = 0; flag < TCP_FLAG_NAMES; flag++)
            if ((int)(flags >> flag & 1) == wanted)
                words =
                    words_printf("%s %s%s", words.text, wanted ? "" : "!", tcp_flag_names[flag]);
    return json_string(flags ? words.text + 1 : "none");
}

/* In the form of a rule's `match`. */
static json_t *match_of(const struct fingerprint *fingerprint)
{
    static const char *const keys[FINGERPRINT_FIELDS] = {"source_port", "length", "window", "ttl",
                                                         "tcp_flags"};
    json_t *match = services_match(fingerprint);
    char hex[2 * LEADING_BYTES + 1];

    for (unsigned field = 0; field < FINGERPRINT_FIELDS; field++) {
        unsigned least = fingerprint->least[field], most = fingerprint->most[field];

        if (least == most)
            json_object_set_new(match, keys[field],
                                field == FIELD_TCP_FLAGS ? flags_json(least) : json_integer(least));
        else if (most - least < UINT16_MAX)
            json_object_set_new(match, keys[field], json_sprintf("%u-%u", least, most));
    }
    if (fingerprint->payload_end) {
        sodium_bin2hex(hex, sizeof hex, fingerprint->payload.bytes + fingerprint->payload_start,
                       fingerprint->payload_end - fingerprint->payload_start);
        json_object_set_new(match, "payload",
                            json_pack("{si ss}", "offset", fingerprint->payload_start, "hex", hex));
    }
    return match;
}

/* In YAML's flow style. The only texts that need quotes are those with a "!". */
static void add_yaml(struct buffer *out, json_t *value)
{
    const char *key, *text = json_string_value(value), *joint = "{";
    json_t *member;

    if (json_is_object(value)) {
        json_object_foreach (value, key, member) {
            buffer_add_string(out, words_printf("%s%s: ", EXCHANGE(joint, ", "), key).text);
            add_yaml(out, member);
        }
        buffer_add_string(out, "}");
    } else if (text && !strchr(text, '!')) {
        buffer_add_string(out, text);
    } else {
        AUTO_FREE char *json = must(json_dumps(value, JSON_ENCODE_ANY));

        buffer_add_string(out, json);
    }
}

static json_t *yaml_of(json_t *value)
{
    CLEANUP(buffer_free) struct buffer text = {0};

    add_yaml(&text, value);
    return json_stringn(text.data, text.length);
}

static json_t *rounded(double amount)
{
    return json_integer(llround(amount));
}

/* Length and payload alone may be those of a real message that is too rare to have been seen, such
 * as a request to join. */
static bool is_safe_to_drop(const struct finding *finding, const json_t *match)
{
    return finding->usual_share == 0 &&
           (json_object_get(match, "ttl") || json_object_get(match, "source_port") ||
            json_object_get(match, "window"));
}

static json_t *fingerprint_json(const struct attack_vector *vector, struct words name)
{
    double usual_share = vector->finding.usual_share;
    AUTO_JSON *match = match_of(&vector->finding.fingerprint);
    bool drops = is_safe_to_drop(&vector->finding, match);
    AUTO_JSON *rule = json_pack("{ss sO ss}", "name", name.text, "match", match,
                                drops ? "action" : "total", drops ? "drop" : CAUTIOUS_LIMIT);

    return json_pack("{sO so so so so}", "match", match, "text", yaml_of(match), "rule",
                     yaml_of(rule), "packets", rounded(vector->packets), "usual_share",
                     usual_share < 0 ? json_null() : json_real(round(usual_share * 1e4) / 1e4));
}

static struct words target_words(const struct fingerprint *fingerprint)
{
    enum traffic_kind kind = kind_of(fingerprint->first_service);
    AUTO_JSON *match = services_match(fingerprint);
    const json_t *protocol = json_object_get(match, "protocol");
    struct words words = words_printf("%s", json_string_value(protocol) ?: "other protocols");

    if (kind == KIND_MALFORMED)
        return words_printf("malformed packets");
    if (json_is_integer(protocol))
        words = words_printf("protocol %d", (int)json_integer_value(protocol));
    if (json_object_get(match, "port"))
        words = words_printf("%s/%d", words.text, (int)json_count_at(match, "port"));
    return words_printf("%s%s%s", words.text,
                        kind == KIND_SYN        ? " SYN"
                        : kind == KIND_FRAGMENT ? " fragments"
                                                : "",
                        kind <= KIND_UDP && !json_object_get(match, "port") ? " (many ports)" : "");
}

static void add_once(json_t *list, const char *text)
{
    const json_t *item;
    size_t i;

    json_array_foreach (list, i, item)
        if (strcmp(json_string_value(item), text) == 0)
            return;
    json_array_append_new(list, json_string(text));
}

static int by_packets(const void *a, const void *b)
{
    const struct attack_vector *first = a, *second = b;

    return (first->packets < second->packets) - (first->packets > second->packets);
}

/* The largest first. */
static void add_vectors(const struct attack *attack, uint64_t id, json_t *report)
{
    json_t *targets = json_array(), *fingerprints = json_array();
    struct attack_vector vectors[MOST_VECTORS];

    memcpy(vectors, attack->vectors, sizeof vectors);
    qsort(vectors, attack->vector_count, sizeof *vectors, by_packets);
    for (size_t i = 0; i < attack->vector_count; i++) {
        size_t number = json_array_size(fingerprints) + 1;
        struct words name =
            words_printf(number > 1 ? "attack-%" PRIu64 "-%zu" : "attack-%" PRIu64, id, number);

        add_once(targets, target_words(&vectors[i].finding.fingerprint).text);
        if (vectors[i].has_fingerprint)
            json_array_append_new(fingerprints, fingerprint_json(&vectors[i], name));
    }
    json_object_set_new(report, "targets", targets);
    json_object_set_new(report, "fingerprints", fingerprints);
}

static json_t *time_json(nanos time)
{
    return json_real(seconds_of(time / MILLISECOND * MILLISECOND));
}

json_t *attack_report(const struct attack *attack, uint64_t id, bool is_running, nanos boot_time)
{
    json_t *signs = json_array();
    json_t *report = json_pack(
        "{sI sb so so so so so so so so so so}", "id", (json_int_t)id, "running", is_running,
        "start", time_json(boot_time + attack->start), "end",
        is_running ? json_null() : time_json(boot_time + attack->last_seen), "seconds",
        time_json(attack->last_seen - attack->start), "peak_packets_per_second",
        rounded(attack->peak.packets), "peak_bits_per_second", rounded(8 * attack->peak.bytes),
        "packets", rounded(attack->sent.packets), "bytes", rounded(attack->sent.bytes),
        "passed_packets", rounded(attack->passed.packets), "passed_bytes",
        rounded(attack->passed.bytes), "signs", signs);

    for (enum sign sign = 0; sign < SIGNS; sign++)
        if (attack->signs >> sign & 1)
            json_array_append_new(signs, json_string(sign_texts[sign].name));
    add_vectors(attack, id, report);
    return report;
}

void report_interrupt(json_t *report)
{
    double end = json_number_at(report, "start") + json_number_at(report, "seconds");

    json_set_flag(report, "running", false);
    json_set_flag(report, "interrupted", true);
    json_object_set_new(report, "end", json_real(end));
}

const char *sign_words(const char *name)
{
    for (enum sign sign = 0; sign < SIGNS; sign++)
        if (strcmp(name, sign_texts[sign].name) == 0)
            return sign_texts[sign].words;
    return name;
}

char *report_targets(const json_t *report)
{
    return json_join(json_object_get(report, "targets"), ", ");
}

char *report_peak(const json_t *report)
{
    double megabits = json_number_at(report, "peak_bits_per_second") / 1e6;

    return xasprintf("%s packets/s (%.*f Mbit/s)",
                     count_words(json_count_at(report, "peak_packets_per_second")).text,
                     megabits < 10, megabits);
}

double report_passed_percent(const json_t *report)
{
    return 100 * json_number_at(report, "passed_packets") /
           fmax(json_number_at(report, "packets"), 1);
}

char *report_passed(const json_t *report)
{
    return xasprintf(
        "%s of %s packets (%.1f%%)", count_words(json_count_at(report, "passed_packets")).text,
        count_words(json_count_at(report, "packets")).text, report_passed_percent(report));
}
