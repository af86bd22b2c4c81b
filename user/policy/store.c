#include "policy/store.h"

#include <event2/http.h>

#include "base/memory.h"

#define HOST_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_:%"

enum {
    REDIS_PORT = 6379,
    SENTINEL_PORT = 26379,
    MAX_SERVERS = 64,
};

const char *const on_error_names[ON_ERROR_COUNT] = {"local", "allow", "deny"};

DEFINE_CLEANUP(struct evhttp_uri *, evhttp_uri_free)

static bool same_text(const char *a, const char *b)
{
    return strcmp(a ?: "", b ?: "") == 0;
}

static int read_copy(const struct node *node, char **copy, struct error *err)
{
    const char *text = "";

    if (!node)
        return 0;
    TRY(node_text(node, &text, err));
    if (!*text)
        return node_fail(node, err, "a value is missing here");
    free(EXCHANGE(*copy, xstrdup(text)));
    return 0;
}

/* One URL may give it for all. */
static int take_credential(struct text encoded, char **kept, struct error *err)
{
    AUTO_FREE char *copy = xasprintf("%.*s", TEXT_ARGS(encoded));
    AUTO_FREE char *decoded = must(evhttp_uridecode(copy, false, NULL));

    if (*decoded && *kept && strcmp(decoded, *kept) != 0)
        return fail(err, -EINVAL, "every URL must have the same user and password");
    if (*decoded && !*kept)
        *kept = TAKE(decoded);
    return 0;
}

static int take_credentials(const char *userinfo, struct store_policy *store, struct error *err)
{
    struct text password = text_of(userinfo), user = text_cut(&password, ':');

    /* Redis's clients differ on what it means. */
    if (user.length > 0 && !password.data && !store->password.file && !store->password.variable)
        return fail(
            err, -EINVAL,
            "one word before the @ could be a password or a user: write :PASSWORD@ or USER:@");
    TRY(take_credential(user, &store->user, err));
    return password.data ? take_credential(password, &store->url_password, err) : 0;
}

static int read_database(const char *path, unsigned *database, struct error *err)
{
    const char *digits = path + (*path == '/');

    if (strlen(digits) > 5 || digits[strspn(digits, "0123456789")])
        return fail(err, -EINVAL, "only a database's number can follow the port, as in /2");
    *database = (unsigned)strtoul(digits, NULL, 10);
    return 0;
}

static int read_scheme(const char *scheme, bool *is_tls, struct error *err)
{
    *is_tls = keyword_equal(scheme, "rediss") || keyword_equal(scheme, "valkeys");
    if (*is_tls || keyword_equal(scheme, "redis") || keyword_equal(scheme, "valkey"))
        return 0;
    return fail(err, -EINVAL, "the URL must start with redis:// or, for TLS, rediss://");
}

static bool read_address(const struct evhttp_uri *uri, int usual_port,
                         struct server_address *server)
{
    struct text host = text_of(evhttp_uri_get_host(uri) ?: "");
    int port = evhttp_uri_get_port(uri);

    if (host.data[0] == '[')
        host = (struct text){host.data + 1, host.length - 2};
    return server_address_make(host, port < 0 ? usual_port : port, server);
}

/* No message repeats the URL, which may hold a password. */
static int add_server(const char *written, struct store_policy *store, struct error *err)
{
    AUTO_FREE char *url = xasprintf("%s%s", strstr(written, "://") ? "" : "redis://", written);
    CLEANUP(evhttp_uri_free_cleanup) struct evhttp_uri *uri = evhttp_uri_parse(url);
    unsigned database = 0;
    bool is_tls;

    if (!uri || !read_address(uri, store->sentinel ? SENTINEL_PORT : REDIS_PORT,
                              APPEND(store->servers, store->server_count)))
        return fail(err, -EINVAL, "this is not a URL like redis://10.0.0.5:6379%s",
                    strchr(url, '@') ? "; in a password, write punctuation such as / as %2F" : "");
    if (evhttp_uri_get_query(uri) || evhttp_uri_get_fragment(uri))
        return fail(err, -EINVAL,
                    "the URL takes no options after ? or #: set them under \"store\"");
    TRY(read_scheme(evhttp_uri_get_scheme(uri) ?: "", &is_tls, err));
    TRY(read_database(evhttp_uri_get_path(uri) ?: "", &database, err));
    if (store->server_count > 1 && (is_tls != store->tls.is_on || database != store->database))
        return fail(err, -EINVAL, "every URL must have the first one's scheme and database");
    store->tls.is_on = is_tls;
    store->database = database;
    return take_credentials(evhttp_uri_get_userinfo(uri) ?: "", store, err);
}

static int read_servers(const struct node *section, const struct node *urls,
                        struct store_policy *store, struct error *err)
{
    if (node_length(urls) == 0)
        return node_fail(urls ?: section, err, "a store needs \"redis\", such as redis://10.0.0.5");
    if (node_length(urls) > MAX_SERVERS)
        return node_fail(urls, err, "name at most %d servers; the rest are found", MAX_SERVERS);
    for (size_t i = 0; i < node_length(urls); i++) {
        const char *url = "";

        TRY(node_text(node_item(urls, i), &url, err));
        TRY(node_locate(node_item(urls, i), add_server(url, store, err), err));
    }
    return 0;
}

static int read_source(const struct node *const nodes[2], struct secret_source *source,
                       struct error *err)
{
    if (nodes[0] && nodes[1])
        return node_fail(nodes[1], err, "give a file or a variable for this, not both");
    TRY(node_path(nodes[0], &source->file, err));
    return read_copy(nodes[1], &source->variable, err);
}

static int read_tls(const struct node *node, struct store_policy *store, struct error *err)
{
    const struct node *ca_file, *cert_file, *key_file, *server_name, *verify;

    if (node && !store->tls.is_on)
        return node_fail(node, err, "TLS is switched on by the URL: write rediss://");
    TRY(node_fields(node, err, {"ca_file", &ca_file}, {"cert_file", &cert_file},
                    {"key_file", &key_file}, {"server_name", &server_name}, {"verify", &verify}));
    if (node && !cert_file != !key_file)
        return node_fail(node, err, "cert_file and key_file go together");
    store->tls.verifies = true;
    TRY(node_path(ca_file, &store->tls.ca_file, err));
    TRY(node_path(cert_file, &store->tls.cert_file, err));
    TRY(node_path(key_file, &store->tls.key_file, err));
    TRY(read_copy(server_name, &store->tls.server_name, err));
    return node_bool(verify, &store->tls.verifies, err);
}

/* Braces would choose the slot in a Cluster. The colon that people add is the one that we add. */
static int read_prefix(const struct node *node, char prefix[NAME_SIZE], struct error *err)
{
    const char *text = "";

    if (!node)
        return 0;
    TRY(node_text(node, &text, err));

    size_t length = strlen(text);
    bool is_plain = true;
    length -= length > 0 && text[length - 1] == ':';
    for (size_t i = 0; i < length; i++)
        is_plain &= text[i] > ' ' && text[i] <= '~' && text[i] != '{' && text[i] != '}';
    if (!is_plain || length == 0 || length >= NAME_SIZE)
        return node_fail(node, err, "a prefix is 1 to %d ASCII characters, with no space or brace",
                         NAME_SIZE - 1);
    snprintf(prefix, NAME_SIZE, "%.*s", (int)length, text);
    return 0;
}

int store_policy_read(const struct node *node, struct store_policy *store, struct error *err)
{
    const struct node *redis, *sentinel, *user, *sentinel_user, *prefix, *timeout, *on_error, *tls;
    const struct node *password[2], *sentinel_password[2], *secret[2];
    int choice = ON_ERROR_LOCAL;

    if (node_length(node) == 0)
        return 0;
    if (node->kind != NODE_MAP)
        return node_fail(node, err, "write the store as {redis: URL}");
    TRY(node_fields(node, err, {"redis", &redis}, {"sentinel", &sentinel}, {"user", &user},
                    {"sentinel_user", &sentinel_user}, {"password_file", &password[0]},
                    {"password_env", &password[1]},
                    {"sentinel_password_file", &sentinel_password[0]},
                    {"sentinel_password_env", &sentinel_password[1]}, {"secret_file", &secret[0]},
                    {"secret_env", &secret[1]}, {"prefix", &prefix}, {"timeout", &timeout},
                    {"on_error", &on_error}, {"tls", &tls}));

    const struct node *for_sentinels = sentinel_user ?: sentinel_password[0] ?: sentinel_password[1];
    if (for_sentinels && !sentinel)
        return node_fail(for_sentinels, err, "this needs \"sentinel\", the master's name");
    TRY(read_copy(sentinel, &store->sentinel, err));
    TRY(read_copy(sentinel_user, &store->sentinel_user, err));
    TRY(read_source(password, &store->password, err));
    TRY(read_source(sentinel_password, &store->sentinel_password, err));
    TRY(read_source(secret, &store->secret, err));
    TRY(read_servers(node, redis, store, err));
    TRY(read_copy(user, &store->user, err));
    if ((password[0] || password[1]) && store->url_password)
        return node_fail(password[0] ?: password[1], err, "the URL has a password too");
    snprintf(store->prefix, sizeof store->prefix, "rateweir");
    TRY(read_prefix(prefix, store->prefix, err));
    store->timeout = 100 * MILLISECOND;
    TRY(node_duration(timeout, 5 * MILLISECOND, MINUTE, &store->timeout, err));
    TRY(node_choice(on_error, on_error_names, ON_ERROR_COUNT, &choice, err));
    store->on_error = choice;
    return read_tls(tls, store, err);
}

void store_policy_clear(struct store_policy *store)
{
    void *owned[] = {store->servers,
                     store->sentinel,
                     store->user,
                     store->url_password,
                     store->sentinel_user,
                     store->password.file,
                     store->password.variable,
                     store->sentinel_password.file,
                     store->sentinel_password.variable,
                     store->secret.file,
                     store->secret.variable,
                     store->tls.ca_file,
                     store->tls.cert_file,
                     store->tls.key_file,
                     store->tls.server_name};

    for (size_t i = 0; i < COUNT_OF(owned); i++)
        free(owned[i]);
    *store = (struct store_policy){0};
}

bool store_policy_same_place(const struct store_policy *a, const struct store_policy *b)
{
    bool same = a->server_count == b->server_count && a->database == b->database &&
                a->tls.is_on == b->tls.is_on && same_text(a->sentinel, b->sentinel) &&
                same_text(a->prefix, b->prefix);

    for (size_t i = 0; same && i < a->server_count; i++)
        same = server_address_equal(&a->servers[i], &b->servers[i]);
    return same;
}

bool server_address_make(struct text host, long long port, struct server_address *address)
{
    if (port < 1 || port > UINT16_MAX || host.length == 0 || host.length >= sizeof address->host)
        return false;
    *address = (struct server_address){.port = (uint16_t)port};
    memcpy(address->host, host.data, host.length);
    return strspn(address->host, HOST_CHARACTERS) == host.length;
}

struct words server_address_words(const struct server_address *address)
{
    return words_printf(strchr(address->host, ':') ? "[%.80s]:%u" : "%.88s:%u", address->host,
                        address->port);
}
