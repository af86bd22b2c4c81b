#include "packet/status.h"

#include "packet/auto_total.h"
#include "packet/buckets.h"
#include "packet/counters.h"

static json_t *interface_json(const struct interface *wanted, const struct attachment *attachment)
{
    bool attached = attachment && attachment_is_live(attachment);
    const char *note = attachment ? attachment->note.text : "detached; `rateweir reload` attaches";
    json_t *json = json_pack("{ss ss so}", "name", wanted->name.text, "mode",
                             attached ? attach_mode_names[attachment->mode] : "none", "program_id",
                             attached ? json_integer(attachment->program_id) : json_null());

    if (*note)
        json_set_text(json, "note", note);
    return json;
}

static void add_defence(json_t *json, const struct counters *counters)
{
    json_t *shed = json_object();

    for (enum rank rank = 0; rank < RANKS; rank++)
        if (counters->shed[rank])
            json_set_count(shed, rank_names[rank], counters->shed[rank]);
    json_set_count(json, "challenged", counters->challenges);
    json_set_count(json, "proofs", counters->proofs);
    json_object_set_new(json, "shed_by_rank", shed);
}

json_t *packet_counters_json(const struct filter_maps *maps, uint32_t slot,
                             const struct counters *counters)
{
    json_t *json = json_pack("{ss}", "name", slot_name(maps, slot));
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
    add_defence(json, counters);
    json_set_flag(json, "dry_run", slot_is_dry_run(maps, slot));
    return json;
}

static json_t *add_slot(json_t *list, const struct filter_maps *maps, uint32_t slot,
                        struct counters *sum)
{
    struct counters counters = counters_read(maps, slot);
    json_t *json = packet_counters_json(maps, slot, &counters);

    json_array_append_new(list, json);
    sum->evictions += counters.evictions;
    sum->costly_evictions += counters.costly_evictions;
    return json;
}

static void add_counters(const struct filter *filter, json_t *status)
{
    const struct packet_policy *policy = &filter->policy->packets;
    const struct filter_maps *maps = &filter->maps;
    json_t *builtin = json_array(), *table = json_object();
    struct counters sum = {0};
    size_t lines = (size_t)maps->slots.lines + maps->slots.overflow_lines;

    for (size_t i = 0; i < policy->rule_count; i++) {
        uint32_t slot = filter->rules[i].slot;
        json_t *json = add_slot(json_object_get(status, "packets"), maps, slot, &sum);

        if (policy->rules[i].is_automatic)
            json_object_set_new(json, "auto", auto_total_json(maps, slot, clock_monotonic()));
    }
    for (enum builtin_slot slot = 0; slot < BUILTIN_SLOTS; slot++)
        add_slot(builtin, maps, slot, &sum);
    json_set_count(table, "capacity", lines * WAYS);
    json_set_count(table, "used", buckets_count(maps));
    json_set_count(table, "bytes", lines * sizeof(struct table_line));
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

void packet_defence_json(const struct filter *filter, json_t *report)
{
    json_t *limits = json_array();
    struct counters sum = {0};

    for (size_t i = 0; i < filter->policy->packets.rule_count; i++) {
        uint32_t slot = filter->rules[i].slot;
        struct counters counters = counters_read(&filter->maps, slot);
        AUTO_JSON *own = auto_total_json(&filter->maps, slot, clock_monotonic());

        sum.challenges += counters.challenges;
        sum.proofs += counters.proofs;
        for (enum rank rank = 0; rank < RANKS; rank++)
            sum.shed[rank] += counters.shed[rank];
        json_array_extend(limits, own);
    }
    add_defence(report, &sum);
    json_object_set_new(report, "auto", limits);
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
        if (!attachment_is_live(&filter->attachments[i]))
            warn(result, filter->attachments[i].wanted.name.text, filter->attachments[i].note.text);
}
