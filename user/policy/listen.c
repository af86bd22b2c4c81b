#include "policy/listen.h"

#include <ctype.h>
#include <strings.h>

#include "base/address.h"
#include "base/file.h"

#define UNIX_SCHEME "unix:"
#define TLS_SCHEME "tls:"

#define AS_KEY(symbol, key) #key,
const char *const listen_protocol_names[LISTEN_PROTOCOLS] = {PROTOCOL_TABLE(AS_KEY)};

static int parse_path(const char *origin, const char *text, struct endpoint *endpoint,
                      struct error *err)
{
    struct sockaddr_un *local = &endpoint->address.local;

    /* unix:///run/x is how gRPC and others spell it. */
    while (text[0] == '/' && text[1] == '/')
        text++;
    if (!*text)
        return fail(err, -EINVAL, "a path must follow " UNIX_SCHEME);

    AUTO_FREE char *beside = path_beside(origin, text);
    AUTO_FREE char *path = path_absolute(beside);
    if (strlen(path) >= sizeof(local->sun_path))
        return fail(err, -EINVAL, "a socket's path has at most %zu bytes, and %s is longer",
                    sizeof(local->sun_path) - 1, path);
    local->sun_family = AF_UNIX;
    memcpy(local->sun_path, path, strlen(path));
    snprintf(endpoint->words, sizeof(endpoint->words), UNIX_SCHEME "%s", local->sun_path);
    return 0;
}

/* An IPv6 address needs its brackets, or its last group could be the port. */
static bool parse_host(struct text host, ip_address *address)
{
    if (text_equal_folded(host, TEXT("localhost")))
        host = TEXT("127.0.0.1");
    if (host.length > 2 && host.data[0] == '[' && host.data[host.length - 1] == ']')
        return address_parse((struct text){host.data + 1, host.length - 2}, address);
    return !memchr(host.data, ':', host.length) && address_parse(host, address);
}

static void set_address(struct endpoint *endpoint, ip_address host, uint16_t port)
{
    union socket_address *address = &endpoint->address;

    if (address_is_ipv4(host)) {
        address->ipv4.sin_family = AF_INET;
        address->ipv4.sin_port = htons(port);
        address->ipv4.sin_addr.s_addr = htonl((uint32_t)host);
    } else {
        address->ipv6.sin6_family = AF_INET6;
        address->ipv6.sin6_port = htons(port);
        address_to_bytes(host, &address->ipv6.sin6_addr);
    }
    snprintf(endpoint->words, sizeof(endpoint->words), address_is_ipv4(host) ? "%s:%u" : "[%s]:%u",
             address_words(host).text, port);
}

static int parse_host_and_port(const char *text, struct endpoint *endpoint, struct error *err)
{
    const char *colon = strrchr(text, ':');
    const char *digits = colon ? colon + 1 : text;
    ip_address host;
    char *end;
    unsigned long port = strtoul(digits, &end, 10);

    if (!isdigit((unsigned char)*digits) || *end ||
        !parse_host(colon ? (struct text){text, colon - text} : TEXT("localhost"), &host))
        return fail(err, -EINVAL,
                    "\"%.80s\" is nothing to listen on: write 127.0.0.1:7380, \"[::1]:7380\", "
                    "0.0.0.0:7380 for every address, or unix:PATH",
                    text);
    if (port < 1 || port > UINT16_MAX)
        return fail(err, -EINVAL, "a port is from 1 to 65535, not %.20s", digits);
    set_address(endpoint, host, port);
    return 0;
}

bool endpoint_is_local(const struct endpoint *endpoint)
{
    ip_address host;

    if (!address_of_socket(&endpoint->address.any, &host))
        return true;
    return address_is_ipv4(host) ? (uint32_t)host >> 24 == IN_LOOPBACKNET : host == 1;
}

/* Whether strangers cannot reach it, or can do no harm there. */
static bool is_safe_without_token(const struct listen_policy *listen,
                                  const struct endpoint *endpoint)
{
    return endpoint_is_local(endpoint) || endpoint->protocol == LISTEN_PROBES ||
           (endpoint->is_tls && listen->tls.client_ca);
}

static int add_endpoint(const struct node *node, enum listen_protocol protocol,
                        struct listen_policy *listen, struct error *err)
{
    struct endpoint *endpoint = APPEND(listen->endpoints, listen->endpoint_count);
    const char *text = "";

    endpoint->protocol = protocol;
    TRY(node_text(node, &text, err));
    endpoint->is_tls = strncasecmp(text, TLS_SCHEME, strlen(TLS_SCHEME)) == 0;
    if (endpoint->is_tls && !listen->tls.context)
        return node_fail(node, err, "TLS needs listen.tls: {cert_file: PATH, key_file: PATH}");
    if (endpoint->is_tls)
        text += strlen(TLS_SCHEME) + strspn(text + strlen(TLS_SCHEME), "/");
    if (!endpoint->is_tls && strncasecmp(text, UNIX_SCHEME, strlen(UNIX_SCHEME)) == 0)
        TRY(node_locate(node, parse_path(node->file, text + strlen(UNIX_SCHEME), endpoint, err),
                        err));
    else
        TRY(node_locate(node, parse_host_and_port(text, endpoint, err), err));

    if (protocol == LISTEN_API && !listen->api_tokens[0])
        return node_fail(node, err,
                         "the API changes plans and bans, so it needs a token of its own even on "
                         "loopback: set listen.api_token_file");
    if (protocol != LISTEN_API && !listen_tokens(listen, protocol)[0] &&
        !is_safe_without_token(listen, endpoint))
        return node_fail(node, err,
                         "%s is beyond loopback, where anyone could use up or dodge any client's "
                         "allowance: set listen.token_file%s, or listen on 127.0.0.1",
                         endpoint->words, protocol == LISTEN_ADMIN ? " or admin_token_file" : "");
    for (const struct endpoint *earlier = listen->endpoints; earlier < endpoint; earlier++) {
        if (endpoint_same_address(earlier, endpoint))
            return node_fail(node, err, "%s is already taken by listen.%s", endpoint->words,
                             listen_protocol_names[earlier->protocol]);
    }
    return 0;
}

static int load_token(const char *path, char **token, struct error *err)
{
    AUTO_FREE char *content = NULL;
    size_t length;

    TRY(file_read(path, MAX_TOKEN, &content, &length, err));

    struct text secret = text_trim(text_without_bom((struct text){content, length}));
    if (secret.length == 0)
        return fail(err, -EINVAL, "%s is empty: put a long random token in it", path);
    for (size_t i = 0; i < secret.length; i++) {
        if (secret.data[i] < ' ' || secret.data[i] > '~')
            return fail(err, -EINVAL, "%s must hold the token alone, as one line of ASCII", path);
    }
    *token = xstrndup(secret.data, secret.length);
    return 0;
}

static int read_token(const struct node *node, char **token, struct error *err)
{
    AUTO_FREE char *path = NULL;

    TRY(node_path(node, &path, err));
    return path ? node_locate(node, load_token(path, token, err), err) : 0;
}

static int read_tokens(const struct node *node, char *tokens[MAX_TOKENS], struct error *err)
{
    if (!node || node->kind != NODE_LIST)
        return read_token(node, tokens, err);
    if (node->count == 0 || node->count > MAX_TOKENS)
        return node_fail(node, err, "give one file, or two while callers change to a new token");
    for (size_t i = 0; i < node->count; i++)
        TRY(read_token(node->items[i], &tokens[i], err));
    return 0;
}

static int read_api_tokens(const struct node *node, struct listen_policy *listen, struct error *err)
{
    TRY(read_tokens(node, listen->api_tokens, err));
    for (size_t i = 0; i < MAX_TOKENS && listen->api_tokens[i]; i++)
        for (size_t j = 0; j < MAX_TOKENS && listen->tokens[j]; j++)
            if (strcmp(listen->api_tokens[i], listen->tokens[j]) == 0)
                return node_fail(node, err,
                                 "this is the token of token_file, which every proxy has; give the "
                                 "API another");
    return 0;
}

/* Whoever has set a certificate believes that it is in use. */
static int check_tls_is_used(const struct node *tls, const struct listen_policy *listen,
                             struct error *err)
{
    for (size_t i = 0; i < listen->endpoint_count; i++)
        if (listen->endpoints[i].is_tls)
            return 0;
    return tls ? node_fail(tls, err, "no address uses TLS: write one as tls:0.0.0.0:7380") : 0;
}

int listen_policy_read(const struct node *node, struct listen_policy *listen, struct error *err)
{
    const struct node *protocols[LISTEN_PROTOCOLS], *token_file, *max_hold, *timeout, *idle_timeout;
    const struct node *api_token_file, *admin_token_file, *tls;
    struct field fields[] = {
        [LISTEN_PROTOCOLS] = {"token_file", &token_file},
        {"api_token_file", &api_token_file},
        {"admin_token_file", &admin_token_file},
        {"tls", &tls},
        {"max_hold", &max_hold},
        {"timeout", &timeout},
        {"idle_timeout", &idle_timeout},
    };

    for (enum listen_protocol protocol = 0; protocol < LISTEN_PROTOCOLS; protocol++)
        fields[protocol] = (struct field){listen_protocol_names[protocol], &protocols[protocol]};
    TRY(node_read_fields(node, fields, COUNT_OF(fields), err));

    listen->max_hold = 200 * MILLISECOND;
    listen->timeout = 10 * SECOND;
    /* Longer than nginx (60 s) and Traefik (90 s) keep theirs, so that they close first. */
    listen->idle_timeout = 2 * MINUTE;
    TRY(node_duration(max_hold, 0, HOUR, &listen->max_hold, err));
    TRY(node_duration(timeout, SECOND, HOUR, &listen->timeout, err));
    TRY(node_duration(idle_timeout, SECOND, DAY, &listen->idle_timeout, err));
    TRY(read_tokens(token_file, listen->tokens, err));
    TRY(read_api_tokens(api_token_file, listen, err));
    TRY(read_tokens(admin_token_file, listen->admin_tokens, err));
    TRY(listen_tls_read(tls, &listen->tls, err));

    for (enum listen_protocol protocol = 0; protocol < LISTEN_PROTOCOLS; protocol++) {
        for (size_t i = 0; i < node_length(protocols[protocol]); i++)
            TRY(add_endpoint(node_item(protocols[protocol], i), protocol, listen, err));
    }
    return check_tls_is_used(tls, listen, err);
}

void listen_policy_clear(struct listen_policy *listen)
{
    listen_tls_clear(&listen->tls);
    free(listen->endpoints);
    for (size_t i = 0; i < MAX_TOKENS; i++) {
        free(listen->tokens[i]);
        free(listen->api_tokens[i]);
        free(listen->admin_tokens[i]);
    }
    *listen = (struct listen_policy){0};
}
