#include "policy/policy.h"

#include "base/file.h"
#include "base/file_stamps.h"
#include "policy/requests/meter_choice.h"

static int read_sections(const struct node *root, struct policy *policy, struct error *err)
{
    const struct node *dry_run, *allow, *deny, *memory, *listen, *trusted_proxies, *store, *geo;
    const struct node *attacks;
    struct request_nodes requests = {0};
    struct packet_nodes packets = {0};

    TRY(node_fields(root, err, {"interfaces", &packets.interfaces}, {"packets", &packets.rules},
                    {"allow", &allow}, {"deny", &deny}, {"listen", &listen}, {"memory", &memory},
                    {"dry_run", &dry_run}, {"requests", &requests.limits},
                    {"customers", &requests.customers}, {"attributes", &requests.attributes},
                    {"timezone", &requests.timezone}, {"trusted_proxies", &trusted_proxies},
                    {"exempt", &requests.exempt}, {"store", &store}, {"attacks", &attacks},
                    {"geo", &geo}));
    TRY(node_fields(memory, err, {"sources", &packets.sources}, {"requests", &requests.memory}));
    TRY(node_bool(dry_run, &policy->dry_run, err));
    TRY(geo_read(geo, &policy->lists.files, &policy->lists.geo, err));
    TRY(address_set_read(allow, LIST_ALLOWS, &policy->allow, err));
    TRY(address_set_read(deny, LIST_DENIES, &policy->deny, err));
    TRY(packet_policy_read(&packets, policy->dry_run, &policy->packets, err));
    TRY(address_set_read(trusted_proxies, LIST_ALLOWS, &policy->trusted_proxies, err));
    TRY(request_policy_read(&requests, policy->dry_run, &policy->requests, &policy->headers, err));
    TRY(attack_policy_read(attacks, &policy->attacks, err));
    TRY(store_policy_read(store, &policy->store, err));
    TRY(listen_policy_read(listen, &policy->listen, err));
    meters_choose(&policy->requests, policy->listen.api_tokens[0]);
    return 0;
}

int policy_parse_copy(const char *path, struct text source, const json_t *copies,
                      struct policy **out, struct error *err)
{
    CLEANUP(document_free_cleanup) struct document *document = NULL;
    AUTO_POLICY struct policy *policy = xcalloc(1, sizeof *policy);

    policy->references = 1;
    policy->path = xstrdup(path);
    policy->source = (struct text){xmemdup(source.data, source.length), source.length};
    address_lists_init(&policy->lists);
    policy->lists.files.copies = copies;
    TRY(document_parse(path, source, &policy->lists, &document, err));
    TRY(read_sections(document_root(document), policy, err));
    policy->lists.files.copies = NULL;
    *out = TAKE(policy);
    return 0;
}

int policy_parse(const char *path, struct text source, struct policy **policy, struct error *err)
{
    return policy_parse_copy(path, source, NULL, policy, err);
}

int policy_load(const char *path, struct policy **policy, struct error *err)
{
    AUTO_FREE char *source = NULL;
    size_t length;

    file_stamps_note(path);
    TRY(file_read(path, MAX_DOCUMENT_BYTES, &source, &length, err));
    return policy_parse(path, (struct text){source, length}, policy, err);
}

struct policy *policy_hold(struct policy *policy)
{
    policy->references++;
    return policy;
}

void policy_release(struct policy *policy)
{
    if (--policy->references)
        return;
    attack_policy_clear(&policy->attacks);
    store_policy_clear(&policy->store);
    listen_policy_clear(&policy->listen);
    header_sources_clear(&policy->headers);
    request_policy_clear(&policy->requests);
    address_set_clear(&policy->trusted_proxies);
    packet_policy_clear(&policy->packets);
    address_set_clear(&policy->allow);
    address_set_clear(&policy->deny);
    address_lists_clear(&policy->lists);
    free((char *)policy->source.data);
    free(policy->path);
    free(policy);
}
