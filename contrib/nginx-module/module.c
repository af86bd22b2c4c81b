/* The module as nginx sees it: its directives and variables. */
#include "check.h"
#include "enforce.h"

#define DEFAULT_SERVER "unix:/run/rateweir/resp.sock"
#define DEFAULT_PORT 7379
/* Well above the time that the daemon gives Redis. Only the first requests wait so long. */
#define DEFAULT_TIMEOUT 1000
#define MAX_TOKEN 1024

/* The link. */

static char *resolve(ngx_conf_t *cf, struct link *link, ngx_str_t address)
{
    ngx_url_t url = {.url = address, .default_port = DEFAULT_PORT};

    if (ngx_parse_url(cf->pool, &url) != NGX_OK) {
        ngx_conf_log_error(NGX_LOG_EMERG, cf, 0, "%s in \"%V\"", url.err ?: "no address", &address);
        return NGX_CONF_ERROR;
    }
    /* The daemon's "localhost" is IPv4's, wherever the resolver puts that. */
    link->server = url.addrs;
    for (size_t i = url.naddrs; i-- > 0;) {
        if (url.addrs[i].sockaddr->sa_family == AF_INET)
            link->server = &url.addrs[i];
    }
    return NGX_CONF_OK;
}

static char *set_server(ngx_conf_t *cf, ngx_command_t *command, void *conf)
{
    struct link *link = conf;

    return link->server ? "is duplicate" : resolve(cf, link, ((ngx_str_t *)cf->args->elts)[1]);
}

/* During a rotation the file has two lines. Either will do. */
static struct text first_line(const char *data, size_t length)
{
    struct text text = text_trim(text_without_bom((struct text){data, length}));
    size_t end = 0;

    while (end < text.length && text.data[end] != '\r' && text.data[end] != '\n')
        end++;
    return text_trim((struct text){text.data, end});
}

static char *set_token(ngx_conf_t *cf, ngx_command_t *command, void *conf)
{
    struct link *link = conf;
    ngx_str_t path = ((ngx_str_t *)cf->args->elts)[1];
    size_t room = 2 * MAX_TOKEN;
    char *content = ngx_pnalloc(cf->pool, room);

    if (link->token.len)
        return "is duplicate";
    if (!content || ngx_conf_full_name(cf->cycle, &path, 1) != NGX_OK)
        return NGX_CONF_ERROR;

    ngx_fd_t fd = ngx_open_file(path.data, NGX_FILE_RDONLY, NGX_FILE_OPEN, 0);
    ssize_t length = fd == NGX_INVALID_FILE ? -1 : ngx_read_fd(fd, content, room);
    ngx_err_t error = ngx_errno;
    if (fd != NGX_INVALID_FILE)
        ngx_close_file(fd);
    if (length < 0) {
        ngx_conf_log_error(NGX_LOG_EMERG, cf, error, "cannot read \"%V\"", &path);
        return NGX_CONF_ERROR;
    }
    link->token = str_of(first_line(content, length));
    if (link->token.len == 0 || link->token.len > MAX_TOKEN)
        return "needs a file with a token of 1 to 1,024 bytes";
    return NGX_CONF_OK;
}

static void *create_link(ngx_conf_t *cf)
{
    struct link *link = ngx_pcalloc(cf->pool, sizeof(*link));

    if (link) {
        link_init(link);
        link->timeout = NGX_CONF_UNSET_MSEC;
    }
    return link;
}

static char *complete_link(ngx_conf_t *cf, void *conf)
{
    struct link *link = conf;

    ngx_conf_init_msec_value(link->timeout, DEFAULT_TIMEOUT);
    return link->server ? NGX_CONF_OK : resolve(cf, link, (ngx_str_t)ngx_string(DEFAULT_SERVER));
}

static char *check_timeout(ngx_conf_t *cf, void *post, void *timeout)
{
    return *(ngx_msec_t *)timeout ? NGX_CONF_OK : "must be at least 1ms";
}

static void exit_worker(ngx_cycle_t *cycle)
{
    struct link *link = ngx_http_cycle_get_module_main_conf(cycle, ngx_http_rateweir_module);

    if (link)
        link_close(link);
}

/* Locations. */

static bool is_name(ngx_str_t name, ngx_str_t other)
{
    return name.len == other.len && ngx_strncasecmp(name.data, other.data, name.len) == 0;
}

static bool has_name(const ngx_array_t *values, ngx_str_t name)
{
    for (size_t i = 0; i < values->nelts; i++) {
        if (is_name(((struct named_value *)values->elts)[i].name, name))
            return true;
    }
    return false;
}

static struct named_value *add_value(ngx_conf_t *cf, ngx_array_t *values)
{
    if (values->nelts == MAX_VALUES) {
        ngx_conf_log_error(NGX_LOG_EMERG, cf, 0,
                           "a location has at most %d of rateweir_attribute or rateweir_settle",
                           MAX_VALUES);
        return NULL;
    }
    if (!values->elts && ngx_array_init(values, cf->pool, 1, sizeof(struct named_value)) != NGX_OK)
        return NULL;
    return ngx_array_push(values);
}

static char *set_value(ngx_conf_t *cf, ngx_command_t *command, void *conf)
{
    ngx_array_t *values = (ngx_array_t *)((char *)conf + command->offset);
    ngx_str_t *words = cf->args->elts;

    if (words[1].len == 0 || words[1].data[0] == '$')
        return "takes a name and then its value, as in: user $remote_user";
    if (has_name(values, words[1]))
        return "is duplicate";
    if (command->offset == offsetof(struct location, costs) &&
        is_name(words[1], (ngx_str_t)ngx_string("status")))
        return "is for costs: the status is always sent";

    struct named_value *value = add_value(cf, values);
    if (!value)
        return NGX_CONF_ERROR;
    value->name = words[1];

    ngx_http_compile_complex_value_t compiler = {
        .cf = cf, .value = &words[2], .complex_value = &value->value};
    return ngx_http_compile_complex_value(&compiler) == NGX_OK ? NGX_CONF_OK : NGX_CONF_ERROR;
}

/* Name by name, unlike add_header: a location that adds one does not lose the others. */
static bool inherit(ngx_conf_t *cf, ngx_array_t *values, const ngx_array_t *outer)
{
    for (size_t i = 0; i < outer->nelts; i++) {
        const struct named_value *inherited = (struct named_value *)outer->elts + i;

        if (has_name(values, inherited->name))
            continue;

        struct named_value *value = add_value(cf, values);
        if (!value)
            return false;
        *value = *inherited;
    }
    return true;
}

static void *create_location(ngx_conf_t *cf)
{
    struct location *location = ngx_palloc(cf->pool, sizeof(*location));

    if (location)
        *location =
            (struct location){.is_limited = NGX_CONF_UNSET, .fails_closed = NGX_CONF_UNSET_UINT};
    return location;
}

static char *merge_locations(ngx_conf_t *cf, void *parent, void *child)
{
    struct location *outer = parent, *location = child;

    ngx_conf_merge_value(location->is_limited, outer->is_limited, false);
    ngx_conf_merge_uint_value(location->fails_closed, outer->fails_closed, false);
    if (!inherit(cf, &location->attributes, &outer->attributes) ||
        !inherit(cf, &location->costs, &outer->costs))
        return NGX_CONF_ERROR;
    return NGX_CONF_OK;
}

/* Variables. Their names must differ from those that the auth_request snippet sets. */

enum variable { VARIABLE_VERDICT, VARIABLE_RULE };

static const char *const verdict_names[] = {
    [VERDICT_PENDING] = "",        [VERDICT_ALLOWED] = "allowed",
    [VERDICT_DELAYED] = "delayed", [VERDICT_DRY_RUN] = "dry_run",
    [VERDICT_REFUSED] = "refused", [VERDICT_UNAVAILABLE] = "unavailable",
    [VERDICT_INVALID] = "invalid", [VERDICT_ERROR] = "error",
};

static ngx_int_t get_variable(ngx_http_request_t *r, ngx_http_variable_value_t *value,
                              uintptr_t variable)
{
    struct check *check = check_of(r->main);
    struct text text = {0};

    if (check)
        text = variable == VARIABLE_RULE ? check->rule : text_of(verdict_names[check->verdict]);
    *value = (ngx_http_variable_value_t){.data = (u_char *)text.data,
                                         .len = text.length,
                                         .valid = text.length > 0,
                                         .not_found = text.length == 0};
    return NGX_OK;
}

static ngx_int_t add_variables(ngx_conf_t *cf)
{
    static ngx_str_t names[] = {[VARIABLE_VERDICT] = ngx_string("rateweir_verdict"),
                                [VARIABLE_RULE] = ngx_string("rateweir_rule")};

    for (size_t i = 0; i < sizeof(names) / sizeof(*names); i++) {
        ngx_http_variable_t *added = ngx_http_add_variable(cf, &names[i], NGX_HTTP_VAR_NOCACHEABLE);

        if (!added)
            return NGX_ERROR;
        added->get_handler = get_variable;
        added->data = i;
    }
    return NGX_OK;
}

#define ANYWHERE (NGX_HTTP_MAIN_CONF | NGX_HTTP_SRV_CONF | NGX_HTTP_LOC_CONF | NGX_HTTP_LIF_CONF)
#define IN_LOCATION(member) NGX_HTTP_LOC_CONF_OFFSET, offsetof(struct location, member)
#define IN_LINK(member) NGX_HTTP_MAIN_CONF_OFFSET, offsetof(struct link, member)

static ngx_conf_enum_t on_error[] = {
    {ngx_string("allow"), false}, {ngx_string("deny"), true}, {ngx_null_string, 0}};

static ngx_command_t commands[] = {
    {ngx_string("rateweir"), ANYWHERE | NGX_CONF_FLAG, ngx_conf_set_flag_slot,
     IN_LOCATION(is_limited), NULL},
    {ngx_string("rateweir_attribute"), ANYWHERE | NGX_CONF_TAKE2, set_value,
     IN_LOCATION(attributes), NULL},
    {ngx_string("rateweir_settle"), ANYWHERE | NGX_CONF_TAKE2, set_value, IN_LOCATION(costs), NULL},
    {ngx_string("rateweir_on_error"), ANYWHERE | NGX_CONF_TAKE1, ngx_conf_set_enum_slot,
     IN_LOCATION(fails_closed), on_error},
    {ngx_string("rateweir_server"), NGX_HTTP_MAIN_CONF | NGX_CONF_TAKE1, set_server,
     IN_LINK(server), NULL},
    {ngx_string("rateweir_token_file"), NGX_HTTP_MAIN_CONF | NGX_CONF_TAKE1, set_token,
     IN_LINK(token), NULL},
    {ngx_string("rateweir_timeout"), NGX_HTTP_MAIN_CONF | NGX_CONF_TAKE1, ngx_conf_set_msec_slot,
     IN_LINK(timeout), &(ngx_conf_post_t){check_timeout}},
    ngx_null_command,
};

static ngx_http_module_t hooks = {
    .preconfiguration = add_variables,
    .postconfiguration = enforce_init,
    .create_main_conf = create_link,
    .init_main_conf = complete_link,
    .create_loc_conf = create_location,
    .merge_loc_conf = merge_locations,
};

ngx_module_t ngx_http_rateweir_module = {
    NGX_MODULE_V1,
    .ctx = &hooks,
    .commands = commands,
    .type = NGX_HTTP_MODULE,
    .exit_process = exit_worker,
};
