#include "engine/normalise.h"

#include "engine/derive.h"

static bool is_port(struct text text)
{
    for (size_t i = 0; i < text.length; i++)
        if (text.data[i] < '0' || text.data[i] > '9')
            return false;
    return text.length > 0 && text.length <= 5;
}

NEVER_INLINE bool parse_decorated(struct text text, ip_address *address)
{
    text = text_trim(text);
    if (text.length >= 2 && text.data[0] == '"' && text.data[text.length - 1] == '"')
        text = (struct text){text.data + 1, text.length - 2};
    if (text.length == 0)
        return false;

    struct text rest = text, host = text_cut(&rest, ':');
    if (text.data[0] == '[') {
        rest = (struct text){text.data + 1, text.length - 1};
        host = text_cut(&rest, ']');
        if (!rest.data || text_cut(&rest, ':').length > 0 || (rest.data && !is_port(rest)))
            return false;
    } else if (!rest.data || !is_port(rest)) {
        host = text;
    }
    return address_parse(text_cut(&host, '%'), address);
}

inline bool normalise_address(struct text text, ip_address *address)
{
    if (!address_parse(text, address) && !parse_decorated(text, address))
        return false;
    *address = address_without_nat64(*address);
    return true;
}

bool forwarded_client(struct text list, const struct address_set *trusted, struct text *client)
{
    while (list.length > 0) {
        const char *comma = memrchr(list.data, ',', list.length);
        size_t start = comma ? (size_t)(comma - list.data) + 1 : 0;
        struct text entry = text_trim((struct text){list.data + start, list.length - start});
        ip_address address;

        list.length = comma ? start - 1 : 0;
        if (entry.length == 0)
            continue;

        bool is_address = normalise_address(entry, &address);
        *client = is_address ? entry : (struct text){0};
        if (!is_address || !address_set_contains(trusted, address))
            return true;
    }
    return false;
}

static inline int read_address(struct subject *subject, struct text text, struct error *err)
{
    if (!normalise_address(text, &subject->values.address))
        return fail(err, -EINVAL, "ip is not an IPv4 or IPv6 address");
    address_to_bytes(subject->values.address, subject->address_bytes);
    values_set(&subject->values, SLOT_IP,
               (struct text){subject->address_bytes, sizeof subject->address_bytes});
    return 0;
}

NEVER_INLINE void read_target(struct subject *subject, struct text target)
{
    struct values *values = &subject->values;
    bool is_ambiguous;

    if (target.length == 0)
        return;
    values_set(values, SLOT_PATH,
               target_path(target, subject_room(subject, SLOT_PATH, target.length), &is_ambiguous));
    if (is_ambiguous)
        values->other_path_count = target_other_paths(target, values->texts[SLOT_PATH],
                                                      &subject->other_paths, values->other_paths);
}

NEVER_INLINE void read_value(struct subject *subject, int slot, struct text value)
{
    const struct slots *slots = subject->slots;

    if (slots->forms[slot] != FORM_PLAIN && !(slots->claims & SLOT_BIT(slot)))
        value =
            canonical_value(value, slots->forms[slot], subject_room(subject, slot, value.length));
    else
        value = canonical_value(value, FORM_PLAIN, NULL);
    if (value.length > 0)
        values_set(&subject->values, slot, value);
}

/* An empty value is a missing one, and no fault. */
NEVER_INLINE int pass_over(const struct subject *subject, int slot, size_t length,
                           struct error *err)
{
    const char *name = subject->slots->names[slot];

    if (length == 0)
        return 0;
    if (subject->values.present & SLOT_BIT(slot))
        return fail(err, -EINVAL, "%s is given twice", name);
    return fail(err, -EINVAL, "%s is longer than %d bytes", name, REQUEST_MAX_VALUE);
}

static inline int read_attribute(struct subject *subject, const struct attribute *attribute,
                                 const struct slots *slots, struct error *err)
{
    int slot = slots_find_among(slots, slots->used, attribute->name);

    if (slot == NO_SLOT)
        return 0;

    struct text value = attribute->value;
    if (UNLIKELY(value.length - 1 >= REQUEST_MAX_VALUE || subject->values.present & SLOT_BIT(slot)))
        return pass_over(subject, slot, value.length, err);
    if (slot == SLOT_IP)
        return read_address(subject, value, err);
    if (slots->forms[slot] == FORM_PLAIN && is_surely_canonical(value))
        values_set(&subject->values, slot, value);
    else if (slot == SLOT_PATH)
        read_target(subject, text_trim(value));
    else
        read_value(subject, slot, value);
    return 0;
}

int subject_read(struct subject *subject, const struct request *request,
                 const struct request_policy *policy, nanos wall, struct error *err)
{
    int by = policy->customers.by;

    if (request->attribute_count > REQUEST_MAX_ATTRIBUTES)
        return fail(err, -EINVAL, "a request can have at most %d attributes",
                    REQUEST_MAX_ATTRIBUTES);
    if (subject->searches.count > 0)
        searches_clear(&subject->searches);
    subject->slots = &policy->slots;
    subject->values.searches = &subject->searches;
    subject->values.present = subject->values.other_path_count = 0;
    const struct attribute *next = request->attributes;
    for (size_t left = request->attribute_count; left > 0; left--)
        TRY(read_attribute(subject, next++, &policy->slots, err));
    if (UNLIKELY(policy->slots.derived))
        derive_attributes(subject, policy, wall);
    subject->has_customer = by != NO_SLOT && subject->values.present & SLOT_BIT(by);
    if (subject->has_customer)
        subject->customer = customer_id_of(subject->values.texts[by]);
    return 0;
}

void subject_clear(struct subject *subject)
{
    for (int slot = 0; slot < MAX_SLOTS; slot++)
        buffer_free(&subject->forms[slot]);
    buffer_free(&subject->other_paths);
    searches_clear(&subject->searches);
}
