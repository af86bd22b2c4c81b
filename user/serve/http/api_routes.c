#include "serve/http/api_routes.h"

#include <inttypes.h>

#define FIELDS(...) ((const struct api_field[]){__VA_ARGS__, {0}})

static const struct api_field no_fields[] = {{0}};
static const struct api_field page_fields[] = {{"cursor", JSON_INTEGER}, {0}};
static const struct api_field customer_fields[] = {
    {"tier", JSON_STRING},
    {"attributes", JSON_OBJECT},
    {"limits", JSON_OBJECT},
    {"month_starts_on", JSON_INTEGER},
    {"id", JSON_NULL},
    {"named_by", JSON_NULL},
    {"account", JSON_NULL},
    {"tier_from", JSON_NULL},
    {"credits", JSON_NULL},
    {"warning", JSON_NULL},
    {0},
};

static int take_idempotency_key(const struct http_request *request, json_t *command,
                                struct error *err)
{
    struct text header = text_unquote(http_header(request, TEXT("Idempotency-Key")));
    const char *in_body = json_text_at(command, "idempotency_key");

    if (header.length > 0 && *in_body && !text_equal(header, text_of(in_body)))
        return fail(err, -EINVAL, "idempotency_key: the Idempotency-Key header has another");
    if (header.length > 0 &&
        json_object_set_new(command, "idempotency_key", json_stringn(header.data, header.length)))
        return fail(err, -EINVAL, "idempotency_key: the header is not UTF-8");
    return 0;
}

static int list_address(const struct http_request *request, json_t *command, struct error *err)
{
    json_object_set_new(command, "prefixes", json_pack("[O]", json_object_get(command, "address")));
    if (!json_is_string(json_object_get(command, "for")))
        json_object_set_new(command, "for", json_string("1h"));
    return 0;
}

/* Commands about bans take many at once. */
static json_t *only_item(json_t *result)
{
    json_t *item =
        json_array_get(json_object_get(result, "bans") ?: json_object_get(result, "lifted"), 0);

    json_object_set(item, "warning", json_object_get(result, "warning"));
    return item;
}

static json_t *with_next_cursor(json_t *result)
{
    uint64_t cursor = json_count_at(result, "cursor");

    json_object_del(result, "cursor");
    json_object_set_new(result, "next_cursor",
                        cursor ? json_printf("%" PRIu64, cursor) : json_null());
    return result;
}

const struct api_route api_routes[] = {
    {HTTP_GET, "/v1/customers", "customer-list", .fields = page_fields,
     .reshape = with_next_cursor},
    {HTTP_POST, "/v1/customers/*/credits", "credit", "customer",
     FIELDS({"amount", JSON_INTEGER}, {"limit", JSON_STRING}, {"idempotency_key", JSON_STRING}),
     .prepare = take_idempotency_key},
    {HTTP_GET, "/v1/customers/*", "customer-get", "customer", .fields = no_fields},
    {HTTP_PUT, "/v1/customers/*", "customer-put", "customer", .fields = customer_fields},
    {HTTP_PATCH, "/v1/customers/*", "customer-patch", "customer", .fields = customer_fields},
    {HTTP_DELETE, "/v1/customers/*", "customer-delete", "customer", .fields = no_fields},
    {HTTP_GET, "/v1/usage", "usage",
     .fields = FIELDS({"period", JSON_STRING}, {"limit", JSON_STRING}, {"cursor", JSON_STRING},
                      {"page_size", JSON_INTEGER}),
     .takes_attributes = true},
    {HTTP_GET, "/v1/bans", "bans", .fields = page_fields, .reshape = with_next_cursor},
    {HTTP_GET, "/v1/bans/*", "ban-get", "address", no_fields, .reshape = only_item},
    {HTTP_PUT, "/v1/bans/*", "ban", "address", FIELDS({"for", JSON_STRING}, {"owner", JSON_STRING}),
     .prepare = list_address, .reshape = only_item},
    {HTTP_DELETE, "/v1/bans/*", "unban", "address", FIELDS({"owner", JSON_STRING}),
     .prepare = list_address, .reshape = only_item},
    {0},
};
