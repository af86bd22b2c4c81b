#include "engine/customer_name.h"

#include "base/secret.h"

/* Bare digits, copied from a column of digests. */
static bool is_listed_digest(const struct customer_map *rows, const struct written_customer *parsed)
{
    return parsed->is_digest && parsed->count == 2 && map_find(&rows->map, parsed->ids[1]) &&
           !map_find(&rows->map, parsed->ids[0]);
}

int customer_name_read(const struct request_policy *policy, int slot, struct text written,
                       struct customer_name *name, struct error *err)
{
    enum form form = slot == NO_SLOT ? FORM_PLAIN : policy->slots.forms[slot];
    bool is_secret = slot != NO_SLOT && policy->slots.secret & SLOT_BIT(slot);
    struct written_customer parsed;

    TRY(customer_name_parse(slot, form, written, &parsed, err));
    written = text_trim(written);
    name->slot = slot;
    if (is_marked_digest(written) ||
        is_listed_digest(customers_rows(&policy->customers, slot), &parsed)) {
        snprintf(name->stored, sizeof name->stored, "%s%.*s",
                 is_marked_digest(written) ? "" : DIGEST_PREFIX, TEXT_ARGS(written));
        lower_case(name->stored);
        name->id = customer_id_written(text_of(name->stored));
        return 0;
    }

    struct text canonical = canonical_value(written, form, name->canonical);
    if (canonical.length > MAX_CUSTOMER_NAME)
        return fail(err, -EINVAL, "a customer's name can be at most %d bytes", MAX_CUSTOMER_NAME);
    canonical.data = memmove(name->canonical, canonical.data, canonical.length);
    name->id = customer_id_of(canonical);
    if (is_secret)
        snprintf(name->stored, sizeof name->stored, "%s", customer_digest_words(canonical).text);
    else
        snprintf(name->stored, sizeof name->stored, "%.*s", TEXT_ARGS(canonical));
    return 0;
}

struct words customer_name_words(const struct customer_name *name)
{
    return is_marked_digest(text_of(name->stored)) ? words_printf("%s", name->stored)
                                                   : secret_safe_words(name->stored);
}

int customer_name_take_slot(const struct request_policy *policy, struct text *written)
{
    struct text rest = *written, attribute = text_cut(&rest, '=');
    int slot = rest.length ? slots_find_among(&policy->slots, policy->customers.naming, attribute)
                           : NO_SLOT;

    if (slot != NO_SLOT)
        *written = rest;
    return slot;
}
