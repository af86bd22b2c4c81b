#include "engine/derive.h"

#include "base/letter_case.h"
#include "engine/jwt_cache.h"

/* A caller that knows better, or a command about a whole network, gives the value itself. */
static void derive_from_address(struct subject *subject, const struct slots *slots)
{
    struct values *values = &subject->values;

    if (slots->network != NO_SLOT && !(values->present & SLOT_BIT(slots->network)))
        values_set(values, slots->network,
                   canonical_network(values->address,
                                     subject_room(subject, slots->network, NETWORK_TEXT_SIZE)));
    for (enum geo_field field = 0; field < GEO_FIELDS; field++) {
        int slot = slots->geo[field].slot;
        geo_value value = slots->geo[field].table && !(values->present & SLOT_BIT(slot))
                              ? geo_table_find(slots->geo[field].table, values->address)
                              : GEO_UNKNOWN;

        if (value != GEO_UNKNOWN)
            values_set(values, slot,
                       geo_value_text(field, value, subject_room(subject, slot, GEO_TEXT_SIZE)));
    }
}

/* A claim is as its issuer wrote it: trimming could make one user another. */
static void set_claim(struct subject *subject, const struct request_policy *policy, int slot,
                      struct text claim)
{
    char *room = subject_room(subject, slot, claim.length);

    subject->values.present &= ~SLOT_BIT(slot);
    if (claim.length == 0 || (slot == SLOT_TIER && tiers_find(&policy->tiers, claim) == NO_TIER))
        return;
    values_set(&subject->values, slot,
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

void derive_attributes(struct subject *subject, const struct request_policy *policy, nanos wall)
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
