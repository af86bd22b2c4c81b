#include "engine/normalise.h"

#include "base/letter_case.h"
#include "engine/jwt_cache.h"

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

static void set_value(struct values *values, int slot, struct text value)
{
    values->texts[slot] = value;
    values->present |= SLOT_BIT(slot);
}

/* Where a value of this length can be put in its canonical form. */
static inline char *room_for(struct subject *subject, int slot, size_t length)
{
    return buffer_room(&subject->forms[slot], length + CANONICAL_SLACK);
}

static int read_address(struct subject *subject, struct text text, struct error *err)
{
    if (!normalise_address(text, &subject->values.address))
        return fail(err, -EINVAL, "ip is not an IPv4 or IPv6 address");
    address_to_bytes(subject->values.address, subject->address_bytes);
    set_value(&subject->values, SLOT_IP,
              (struct text){subject->address_bytes, sizeof subject->address_bytes});
    return 0;
}

NEVER_INLINE void read_target(struct subject *subject, struct text target)
{
    struct values *values = &subject->values;
    bool is_ambiguous;

    if (target.length == 0)
        return;
    set_value(values, SLOT_PATH,
              target_path(target, room_for(subject, SLOT_PATH, target.length), &is_ambiguous));
    if (is_ambiguous)
        values->other_path_count = target_other_paths(target, values->texts[SLOT_PATH],
                                                      &subject->other_paths, values->other_paths);
}

static int read_attribute(struct subject *subject, const struct attribute *attribute,
                          const struct slots *slots, struct error *err)
{
    int slot = slots_find_among(slots, slots->used, attribute->name);

    if (slot == NO_SLOT || attribute->value.length == 0)
        return 0;
    if (subject->values.present & SLOT_BIT(slot))
        return fail(err, -EINVAL, "%s is given twice", slots->names[slot]);
    if (attribute->value.length > REQUEST_MAX_VALUE)
        return fail(err, -EINVAL, "%s is longer than %d bytes", slots->names[slot],
                    REQUEST_MAX_VALUE);
    if (slot == SLOT_IP)
        return read_address(subject, attribute->value, err);
    if (slot == SLOT_PATH) {
        read_target(subject, text_trim(attribute->value));
        return 0;
    }

    struct text form = attribute->value;
    if (slots->forms[slot] != FORM_PLAIN && !(slots->claims & SLOT_BIT(slot)))
        form = canonical_value(form, slots->forms[slot], room_for(subject, slot, form.length));
    else if (!is_surely_canonical(form))
        form = canonical_value(form, FORM_PLAIN, NULL);
    if (form.length > 0)
        set_value(&subject->values, slot, form);
    return 0;
}

/* A caller that knows better, or a command about a whole network, gives the value itself. */
static void derive_from_address(struct subject *subject, const struct slots *slots)
{
    struct values *values = &subject->values;

    if (slots->network != NO_SLOT && !(values->present & SLOT_BIT(slots->network)))
        set_value(values, slots->network,
                  canonical_network(values->address,
                                    room_for(subject, slots->network, NETWORK_TEXT_SIZE)));
    for (enum geo_field field = 0; field < GEO_FIELDS; field++) {
        int slot = slots->geo[field].slot;
        geo_value value = slots->geo[field].table && !(values->present & SLOT_BIT(slot))
                              ? geo_table_find(slots->geo[field].table, values->address)
                              : GEO_UNKNOWN;

        if (value != GEO_UNKNOWN)
            set_value(values, slot,
                      geo_value_text(field, value, room_for(subject, slot, GEO_TEXT_SIZE)));
    }
}

/* A claim is as its issuer wrote it: trimming could make one user another. */
static void set_claim(struct subject *subject, const struct request_policy *policy, int slot,
                      struct text claim)
{
    char *room = room_for(subject, slot, claim.length);

    subject->values.present &= ~SLOT_BIT(slot);
    if (claim.length == 0 || (slot == SLOT_TIER && tiers_find(&policy->tiers, claim) == NO_TIER))
        return;
    set_value(&subject->values, slot,
              policy->slots.forms[slot] == FORM_CASELESS
                  ? letter_case_fold(claim, room)
                  : (struct text){memcpy(room, claim.data, claim.length), claim.length});
}

/* Takes away whatever was given for the verifier's attributes. A token may stand there. */
static struct text take_token(struct subject *subject, const struct request_policy *policy,
                              const struct jwt_verifier *verifier, slot_set given)
{
    struct values *values = &subject->values;
    bool has_own = given & SLOT_BIT(verifier->token_slot) &&
                   !(policy->slots.claims & SLOT_BIT(verifier->token_slot));
    struct text token = has_own ? values->texts[verifier->token_slot] : (struct text){0};

    for (size_t i = 0; i < verifier->claim_count; i++) {
        int slot = verifier->claim_slots[i];

        if (!(given & SLOT_BIT(slot)))
            continue;
        values->present &= ~SLOT_BIT(slot);
        if (jwt_looks_like_token(values->texts[slot]))
            token = token.data ? token : values->texts[slot];
        else if (!subject->jwt_cache)
            set_claim(subject, policy, slot, values->texts[slot]);
    }
    return token;
}

static enum jwt_verdict read_token(struct subject *subject, const struct request_policy *policy,
                                   const struct jwt_verifier *verifier, struct text token,
                                   nanos wall)
{
    const struct values *values = &subject->values;
    CLEANUP(buffer_free) struct buffer uncached = {0};
    enum jwt_verdict verdict;
    struct text claims;

    if (subject->jwt_cache) {
        verdict = jwt_cache_check(subject->jwt_cache, verifier, token,
                                  values->present & SLOT_BIT(SLOT_IP) ? &values->address : NULL,
                                  wall, &claims);
    } else {
        struct jwt_result result = jwt_verify(&verifier->rules, token, &uncached);

        verdict = jwt_verdict_at(&result, wall);
        claims.data = uncached.data;
    }
    for (size_t i = 0; verdict == JWT_VALID && i < verifier->claim_count; i++) {
        struct text claim = text_of(claims.data);

        set_claim(subject, policy, verifier->claim_slots[i], claim);
        claims.data += claim.length + 1;
    }
    return verdict;
}

NEVER_INLINE void derive_attributes(struct subject *subject, const struct request_policy *policy,
                                    nanos wall)
{
    slot_set given = subject->values.present;

    if (given & SLOT_BIT(SLOT_IP))
        derive_from_address(subject, &policy->slots);
    subject->tokens_given = 0;
    for (size_t i = 0; i < policy->jwt.count; i++) {
        struct text token = take_token(subject, policy, &policy->jwt.items[i], given);

        if (!token.data)
            continue;
        subject->tokens_given |= 1U << i;
        subject->token_verdicts[i] =
            read_token(subject, policy, &policy->jwt.items[i], token, wall);
    }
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
    for (const struct attribute *next = request->attributes, *end = next + request->attribute_count;
         next < end; next++)
        TRY(read_attribute(subject, next, &policy->slots, err));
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
