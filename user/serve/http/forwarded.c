#include "serve/http/forwarded.h"

#include "engine/normalise.h"

static bool is_private(ip_address address)
{
    uint32_t ipv4 = (uint32_t)address;

    if (!address_is_ipv4(address))
        return address == 1 || address >> 121 == 0xfc >> 1;
    return ipv4 >> 24 == 10 || ipv4 >> 24 == 127 || ipv4 >> 20 == 0xac1 || ipv4 >> 16 == 0xc0a8;
}

/* For a client that has forwarded another's request. */
static void warn_of_unlisted_proxy(const struct connection *connection, struct text client)
{
    static struct log_throttle throttle;
    ip_address address;

    if (normalise_address(client, &address) && is_private(address) &&
        log_throttle_pass(&throttle, connection->pool->now, 10 * MINUTE))
        log_warning("%s forwards others' requests, which all count as its own. If it is a load "
                    "balancer, add it to trusted_proxies",
                    address_words(address).text);
}

/* Several X-Forwarded-For headers are one list, which is walked from its end. */
struct text forwarded_address(const struct connection *connection,
                              const struct http_request *request, struct text peer)
{
    const struct address_set *trusted = &engine_policy(connection->pool->engine)->trusted_proxies;
    size_t before = request->field_count;
    struct text client = {0}, list;

    if (peer.length && forwarded_client(peer, trusted, &client)) {
        if (http_header(request, TEXT("X-Forwarded-For")).data)
            warn_of_unlisted_proxy(connection, client);
        return client;
    }
    do
        list = http_header_before(request, TEXT("X-Forwarded-For"), &before);
    while (list.data && !forwarded_client(list, trusted, &client));
    if (list.data && client.length > 0 && client.data != list.data)
        warn_of_unlisted_proxy(connection, client);
    return client;
}

/* If two values differ, the application may read the one that we did not count. */
static bool agrees(struct text *value, struct text another)
{
    if (value->data && !text_equal(*value, another))
        return false;
    *value = another;
    return true;
}

static bool read_cookie(struct text cookies, struct text wanted, struct text *value)
{
    while (cookies.data) {
        struct text content = text_cut(&cookies, ';');
        struct text name = text_trim(text_cut(&content, '='));

        if (content.data && text_equal(name, wanted) &&
            !agrees(value, text_unquote(text_trim(content))))
            return false;
    }
    return true;
}

static int read_source(const struct http_request *request, const struct header_source *source,
                       struct text *value, struct error *err)
{
    size_t before = request->field_count;
    struct text line;

    while ((line = http_header_before(request, text_of(source->header), &before)).data) {
        if (source->cookie && !read_cookie(line, text_of(source->cookie), value))
            return fail(err, -EINVAL, "the cookie %s has two different values", source->cookie);
        if (!source->cookie && !agrees(value, line))
            return fail(err, -EINVAL, "the header %s has two different values", source->header);
    }
    return 0;
}

/* Whether this client could gain anything by leaving the attribute in doubt. */
static bool is_enforced_on(const struct policy *policy, struct text attribute, struct text client)
{
    const struct request_policy *requests = &policy->requests;
    slot_set doubted = SLOT_BIT(slots_find(&requests->slots, attribute));
    ip_address address;

    if (client.length && normalise_address(client, &address) &&
        address_set_contains(&policy->allow, address))
        return false;
    for (size_t i = 0; i < requests->jwt.count; i++)
        doubted |= jwt_slots_given_by(&requests->jwt.items[i], doubted);

    slot_set for_all = SLOT_BIT(SLOT_TIER) | requests->customers.naming;
    for (size_t i = 0; i < requests->count; i++) {
        const struct request_limit *limit = &requests->limits[i];

        if (!limit->dry_run && doubted & (for_all | limit->match.slots | limit->key_slots))
            return true;
    }
    return false;
}

int forwarded_attribute(const struct policy *policy, const struct http_request *request,
                        const struct header_source *source, struct text client,
                        struct attribute *attribute, struct error *err)
{
    *attribute = (struct attribute){.name = text_of(source->attribute)};
    if (read_source(request, source, &attribute->value, err) < 0 &&
        is_enforced_on(policy, attribute->name, client))
        return -EINVAL;
    return 0;
}
