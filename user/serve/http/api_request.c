#include "serve/http/api_request.h"

#include "base/secret.h"
#include "policy/syntax/quantity.h"
#include "serve/http/query.h"

static const struct api_field *find_field(const struct api_route *route, const char *name)
{
    for (const struct api_field *field = route->fields; field->name; field++)
        if (strcmp(field->name, name) == 0)
            return field;
    return NULL;
}

static int fail_unknown(const struct api_route *route, const char *name, struct error *err)
{
    struct words known = {""};

    for (const struct api_field *field = route->fields; field->type != JSON_NULL && field->name;
         field++)
        known = words_printf("%s%s%s", known.text, *known.text ? ", " : "", field->name);
    return fail(err, -EINVAL, "%s: there is no such field; this call takes %s",
                secret_safe_words(name).text, *known.text ? known.text : "none");
}

static int set_text(json_t *object, const char *name, struct text value, struct error *err)
{
    if (json_object_get(object, name))
        return fail(err, -EINVAL, "%s: it is given twice", secret_safe_words(name).text);
    if (value.length == 0)
        return fail(err, -EINVAL, "%s: the value is empty", secret_safe_words(name).text);
    if (memchr(value.data, '\0', value.length) ||
        json_object_set_new(object, name, json_stringn(value.data, value.length)))
        return fail(err, -EINVAL, "%s: this is not UTF-8 text", secret_safe_words(name).text);
    return 0;
}

static int read_parameter(const struct api_route *route, const char *name, struct text value,
                          json_t *command, struct error *err)
{
    const struct api_field *field = find_field(route, name);
    uint64_t count;

    if (!field && route->takes_attributes)
        return set_text(json_object_get(command, "attributes"), name, value, err);
    if (!field)
        return fail_unknown(route, name, err);
    TRY(set_text(command, name, value, err));
    if (field->type != JSON_INTEGER)
        return 0;
    if (count_parse(json_text_at(command, name), &count, err) < 0)
        return fail(err, -EINVAL, "%s: expected a whole number", name);
    json_set_count(command, name, count);
    return 0;
}

static int read_query(const struct api_route *route, struct text query, bool has_body,
                      json_t *command, struct error *err)
{
    struct text name, value;
    int found;

    if (route->takes_attributes)
        json_object_set_new(command, "attributes", json_object());
    while ((found = query_next(&query, &name, &value, err)) > 0) {
        AUTO_FREE char *terminated = text_escape(name);

        if (has_body)
            return fail(err, -EINVAL, "%s: this call takes its fields in a JSON body",
                        secret_safe_words(terminated).text);
        TRY(read_parameter(route, terminated, value, command, err));
    }
    return found < 0 ? fail_within(err, found, "query") : 0;
}

/* jansson's own message would quote the body, which may hold a key. */
static int read_body(const struct api_route *route, struct text text, json_t *command,
                     struct error *err)
{
    static const char *const types[] = {
        [JSON_OBJECT] = "an object", [JSON_STRING] = "a string", [JSON_INTEGER] = "a whole number"};
    json_error_t problem;
    AUTO_JSON *body = json_loadb(text.data, text.length, JSON_REJECT_DUPLICATES, &problem);
    const char *name;
    json_t *value;

    if (!body)
        return fail(err, -EINVAL, "body: %s at line %d, column %d",
                    json_error_code(&problem) == json_error_duplicate_key ? "a field comes twice"
                                                                          : "this is not JSON",
                    problem.line, problem.column);
    if (!json_is_object(body))
        return fail(err, -EINVAL, "body: expected a JSON object");
    json_object_foreach (body, name, value) {
        const struct api_field *field = find_field(route, name);

        if (!field)
            return fail_unknown(route, name, err);
        if (field->type == JSON_NULL)
            continue;
        if (json_typeof(value) != field->type && !json_is_null(value))
            return fail(err, -EINVAL, "%s: expected %s", name, types[field->type]);
        json_object_set(command, name, value);
    }
    return 0;
}

int api_request_read(const struct api_route *route, const struct http_request *request,
                     struct text id, json_t *command, struct error *err)
{
    bool has_body = route->method != HTTP_GET && route->method != HTTP_DELETE;
    struct text body = text_trim(text_without_bom(request->body));

    json_object_set_new(command, "command", json_string(route->command));
    if (route->id && percent_decode(&id, err) < 0)
        return fail(err, -EINVAL, "%s: a %% needs two hex digits; %%25 is a plain %%", route->id);
    if (route->id)
        TRY(set_text(command, route->id, id, err));
    TRY(read_query(route, request->query, has_body, command, err));
    if (body.length > 0 && !has_body && !text_equal(body, TEXT("{}")))
        return fail(err, -EINVAL, "body: this call takes its fields in the query");
    if (body.length > 0)
        TRY(read_body(route, body, command, err));
    return route->prepare ? route->prepare(request, command, err) : 0;
}
