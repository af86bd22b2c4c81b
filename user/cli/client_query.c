#include "cli/client_query.h"

#include "base/address.h"
#include "cli/output.h"
#include "policy/requests/canonical.h"

int attributes_from_arguments(const struct invocation *invocation, json_t **out, struct error *err)
{
    AUTO_JSON *attributes = json_object();

    for (int i = 0; i < invocation->count; i++) {
        struct text whole = text_of(invocation->arguments[i]), value = whole;
        struct text written = text_cut(&value, '=');
        ip_address address;

        if (address_parse(whole, &address)) {
            written = TEXT("ip");
            value = whole;
        }

        AUTO_FREE char *name = xstrndup(written.data, written.length);
        if (!value.data || !*name)
            return fail(err, -EUSAGE, "write each attribute as NAME=VALUE, such as ip=192.0.2.1");
        lower_case(name);
        if (json_object_get(attributes, name))
            return fail(err, -EUSAGE, "%s is given twice", name);
        if (json_object_set_new(attributes, name, json_string(value.data)))
            return fail_not_utf8(err);
    }
    *out = TAKE(attributes);
    return 0;
}

void print_packet_lines(const json_t *result)
{
    const json_t *lines = json_object_get(json_object_get(result, "packets"), "lines");

    if (json_array_size(lines) > 0)
        puts("Packets:");
    say_each("  %s", lines);
}
