#include "packet/status.h"

#include "packet/buckets.h"
#include "packet/counters.h"

static json_t *interface_json(const struct interface *wanted, const struct attachment *attachment)
{
    bool attached = attachment && attachment->link >= 0;
    const char *note = attachment ? attachment->note.text : "detached; `rateweir reload` attaches";
    json_t *json = json_pack("{ss ss so}", "name", wanted->name.text, "mode",
                             attached ? attach_mode_names[attachment->mode] : "none", "program_id",
                             attached ? json_integer(attachment->program_id) : json_null());

    if (*note)
        json_object_set_new(json, "note", json_of_bytes(note, strlen(note)));
    return json;
}

json_t *packet_counters_json(const char *name, const struct counters *counters, bool dry_run)
{
    json_t *json = json_pack("{ss}", "name", name);
    json_t *packets_by = json_object(), *bytes_by = json_object();
    struct tally dropped = {0};

    for (enum packet_reason reason = 0; reason < REASON_PASSED; reason++) {
        struct tally tally = counters->tallies[reason];

        if (!tally.packets)
            continue;
        json_set_count(packets_by, reason_names[reason], tally.packets);
        json_set_count(bytes_by, reason_names[reason], tally.bytes);
        dropped.packets += tally.packets;
        dropped.bytes += tally.bytes;
    }
    json_set_count(json, "passed", counters->tallies[REASON_PASSED].packets);
    json_set_count(json, "dropped", dropped.packets);
    json_object_set_new(json, "dropped_by", packets_by);
    json_set_count(json, "passed_bytes", counters->tallies[REASON_PASSED].bytes);
    json_set_count(json, "dropped_bytes", dropped.bytes);
    json_object_set_new(json, "dropped_bytes_by", bytes_by);
    json_object_set_new(json, "dry_run", json_boolean(dry_run));
    return json;
}

static void add_slot(json_t *list, const struct kept *kept, uint32_t slot, const char *name,
                     bool dry_run, struct counters *sum)
{
    struct counters counters = counters_read(kept, slot);

    json_array_append_new(list, packet_counters_json(name, &counters, dry_run));
    sum->evictions += counters.evictions;
    sum->costly_evictions += counters.costly_evictions;
}

static void add_counters(const struct filter *filter, json_t *status)
{
    const struct packet_policy *policy = &filter->policy->packets;
    const struct kept *kept = &filter->kept;
    json_t *builtin = json_array(), *table = json_object();
    struct counters sum = {0};

    for (size_t i = 0; i < policy->rule_count; i++)
        add_slot(json_object_get(status, "packets"), kept, filter->rules[i].slot,
                 policy->rules[i].name, policy->rules[i].dry_run, &sum);
    for (enum builtin_slot slot = 0; slot < BUILTIN_SLOTS; slot++)
        add_slot(builtin, kept, slot, builtin_names[slot],
                 slot == SLOT_FRAGMENTS ? policy->fragments.dry_run : filter->policy->dry_run,
                 &sum);
    json_set_count(table, "capacity", table_lines(&kept->maps[KEPT_TABLE]) * WAYS);
    json_set_count(table, "used", buckets_count(kept));
    json_set_count(table, "bytes", kept->maps[KEPT_TABLE].size);
    json_set_count(table, "evictions", sum.evictions);
    json_set_count(table, "costly_evictions", sum.costly_evictions);
    json_object_set_new(status, "builtin", builtin);
    json_object_set_new(status, "table", table);
}

void packet_status(const struct packet_policy *policy, const struct filter *filter, json_t *status)
{
    json_t *interfaces = json_array();

    if (filter)
        policy = &filter->policy->packets;
    for (size_t i = 0; i < policy->interface_count; i++)
        json_array_append_new(interfaces, interface_json(&policy->interfaces[i],
                                                         filter ? &filter->attachments[i] : NULL));
    json_object_set_new(status, "interfaces", interfaces);
    json_object_set_new(status, "packets", json_array());
    if (filter)
        add_counters(filter, status);
}

static void warn(json_t *result, const char *interface, const char *cause)
{
    const char *so_far = json_text_at(result, "warning");

    json_object_set_new(
        result, "warning",
        json_sprintf("%s%s%s is not filtered: %s.", so_far, *so_far ? " " : "", interface, cause));
}

void packet_warn_of_gaps(const struct packet_policy *before, const struct filter *filter,
                         json_t *result)
{
    for (size_t i = 0; i < before->interface_count; i++)
        if (!filter ||
            !packet_policy_interface(&filter->policy->packets, before->interfaces[i].name.text))
            warn(result, before->interfaces[i].name.text, "it is detached");
    for (size_t i = 0; filter && i < filter->policy->packets.interface_count; i++)
        if (filter->attachments[i].link < 0)
            warn(result, filter->attachments[i].wanted.name.text, filter->attachments[i].note.text);
}
