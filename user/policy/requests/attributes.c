#include "policy/requests/attributes.h"

#include <ctype.h>

#include "base/letter_case.h"
#include "base/secret.h"
#include "policy/addresses/address_lists.h"

static int add_slot(struct slots *slots, const char *name)
{
    int slot = slots->count++;

    slots->lengths[slot] = (uint8_t)snprintf(slots->names[slot], NAME_SIZE, "%s", name);
    slots->by_hash[slots_hash(text_of(name))] |= SLOT_BIT(slot);
    if (keyword_equal(name, "api_key") || keyword_equal(name, "apikey") ||
        keyword_equal(name, "authorization") || keyword_equal(name, "cookie"))
        slots->secret |= SLOT_BIT(slot);
    return slot;
}

void slots_init(struct slots *slots)
{
    static const char *const names[FIXED_SLOTS] = {"ip", "method", "host", "path", "tier"};

    /* The address meets the lists and bans, and a caller's tier is always checked. */
    *slots = (struct slots){
        .used = SLOT_BIT(SLOT_IP) | SLOT_BIT(SLOT_TIER),
        .network = NO_SLOT,
        .forms = {[SLOT_METHOD] = FORM_METHOD, [SLOT_HOST] = FORM_HOST, [SLOT_PATH] = FORM_PATH}};
    for (int i = 0; i < FIXED_SLOTS; i++)
        add_slot(slots, names[i]);
}

int slots_search(const struct slots *slots, slot_set among, struct text name)
{
    for (; among; among &= among - 1) {
        int slot = __builtin_ctzll(among);

        if (text_equal_folded((struct text){slots->names[slot], slots->lengths[slot]}, name))
            return slot;
    }
    return NO_SLOT;
}

int slots_find(const struct slots *slots, struct text name)
{
    return slots_find_among(slots, ~(slot_set)0, name);
}

static int obtain_slot(struct slots *slots, const struct node *node, int *slot, struct error *err)
{
    char name[NAME_SIZE];

    TRY(node_name(node, name, err));
    if (strcasecmp(name, "cost") == 0)
        return node_fail(node, err, "cost is what a request uses up, not an attribute");
    if (strcasecmp(name, "wait") == 0 || strcasecmp(name, "max_wait") == 0)
        return node_fail(node, err, "%s is how long a caller will wait, not an attribute", name);
    *slot = slots_find(slots, text_of(name));
    if (*slot != NO_SLOT)
        return 0;
    if (slots->count == MAX_SLOTS)
        return node_fail(node, err, "a policy can use at most %d attributes", MAX_SLOTS);
    *slot = add_slot(slots, name);
    return 0;
}

/* These names have a meaning of their own unless the policy gives them a source. */
static void derive_by_name(struct slots *slots, int slot, const struct geo *geo)
{
    static const enum form forms[GEO_FIELDS] = {[GEO_COUNTRY] = FORM_COUNTRY, [GEO_ASN] = FORM_ASN};

    if (strcasecmp(slots->names[slot], "network") == 0) {
        slots->network = slot;
        slots->derived |= SLOT_BIT(slot);
    }
    for (enum geo_field field = 0; field < GEO_FIELDS; field++) {
        if (geo->tables[field].count == 0 ||
            strcasecmp(slots->names[slot], geo_field_names[field]) != 0)
            continue;
        slots->geo[field].table = &geo->tables[field];
        slots->geo[field].slot = slot;
        slots->forms[slot] = forms[field];
        slots->derived |= SLOT_BIT(slot);
    }
}

int slots_use(struct slots *slots, const struct node *node, int *slot, struct error *err)
{
    TRY(obtain_slot(slots, node, slot, err));
    if (!((slots->declared | slots->used) & SLOT_BIT(*slot)))
        derive_by_name(slots, *slot, &node->lists->geo);
    slots->used |= SLOT_BIT(*slot);
    return 0;
}

struct words slots_show(const struct slots *slots, int slot, struct text value)
{
    struct text shown = text_head(value, 64);

    if (slots->secret & SLOT_BIT(slot) && value.length > 0)
        return secret_words(value);
    return words_printf("%.*s%s", TEXT_ARGS(shown), shown.length < value.length ? "..." : "");
}

slot_set jwt_slots_given_by(const struct jwt_verifier *verifier, slot_set slots)
{
    slot_set given = 0;

    for (size_t i = 0; slots & SLOT_BIT(verifier->token_slot) && i < verifier->claim_count; i++)
        given |= SLOT_BIT(verifier->claim_slots[i]);
    return given;
}

/* RFC 9110's token, which both header and cookie names are. */
static int read_token(const struct node *node, char **token, struct error *err)
{
    const char *text = "";

    TRY(node_text(node, &text, err));
    for (const char *c = text; *c; c++)
        if (!isalnum((unsigned char)*c) && !strchr("!#$%&'*+-.^_`|~", *c))
            return node_fail(node, err, "a header's or cookie's name cannot hold '%c'", *c);
    if (!*text)
        return node_fail(node, err, "the name is empty");
    *token = xstrdup(text);
    return 0;
}

static bool carries_secrets(const char *header)
{
    return keyword_equal(header, "Authorization") || keyword_equal(header, "Cookie") ||
           keyword_equal(header, "Proxy-Authorization") || keyword_equal(header, "X-Api-Key");
}

/* One entry of the section. */
struct settings {
    int slot;
    const struct node *header, *cookie, *secret, *ignore_case;
    struct jwt_nodes jwt;
};

static int read_source(const struct settings *settings, struct header_source *source,
                       struct error *err)
{
    if (settings->cookie) {
        source->header = xstrdup("Cookie");
        return read_token(settings->cookie, &source->cookie, err);
    }
    if (settings->header)
        return read_token(settings->header, &source->header, err);
    source->header = xstrdup("Authorization");
    return 0;
}

static void source_clear(struct header_source *source)
{
    free(source->attribute);
    free(source->header);
    free(source->cookie);
}

static void add_source(struct header_sources *sources, struct slots *slots, int slot,
                       struct header_source *source)
{
    slots->declared |= SLOT_BIT(slot);
    if (carries_secrets(source->header))
        slots->secret |= SLOT_BIT(slot);
    source->attribute = xstrdup(slots->names[slot]);
    *APPEND(sources->items, sources->count) = EXCHANGE(*source, (struct header_source){0});
}

static const struct node *any_token_setting(const struct jwt_nodes *jwt)
{
    return jwt->jwks_file ?: jwt->secret_file ?: jwt->issuer ?: jwt->audience;
}

static int read_settings(const struct node *name, const struct node *node, struct slots *slots,
                         struct settings *settings, struct error *err)
{
    struct jwt_nodes *jwt = &settings->jwt;

    TRY(obtain_slot(slots, name, &settings->slot, err));
    TRY(node_fields(node, err, {"header", &settings->header}, {"cookie", &settings->cookie},
                    {"secret", &settings->secret}, {"ignore_case", &settings->ignore_case},
                    {"jwt", &jwt->claim}, {"jwks_file", &jwt->jwks_file},
                    {"secret_file", &jwt->secret_file}, {"issuer", &jwt->issuer},
                    {"audience", &jwt->audience}));
    if (settings->slot < FIXED_SLOTS && !(settings->slot == SLOT_TIER && jwt->claim))
        return node_fail(name, err, "%s cannot come from a header that the client chooses",
                         slots->names[settings->slot]);
    if (!jwt->claim && any_token_setting(jwt))
        return node_fail(node, err, "say which claim of the token to take, as in \"jwt: sub\"");
    if (node->count == 0 || (settings->header && settings->cookie))
        return node_fail(node, err, "give either \"header: NAME\" or \"cookie: NAME\"");
    return 0;
}

static int apply_settings(const struct settings *settings, struct slots *slots,
                          struct header_sources *sources, struct error *err)
{
    CLEANUP(source_clear) struct header_source source = {0};
    bool is_secret = false, ignores_case = false;

    TRY(node_bool(settings->secret, &is_secret, err));
    TRY(node_bool(settings->ignore_case, &ignores_case, err));
    if (is_secret)
        slots->secret |= SLOT_BIT(settings->slot);
    if (ignores_case) {
        TRY(node_locate(settings->ignore_case, letter_case_load(err), err));
        slots->forms[settings->slot] = FORM_CASELESS;
    }
    if (settings->jwt.claim) {
        slots->claims |= SLOT_BIT(settings->slot);
    } else if (settings->header || settings->cookie) {
        TRY(read_source(settings, &source, err));
        add_source(sources, slots, settings->slot, &source);
    }
    return 0;
}

static bool has_source(const struct header_sources *sources, const char *attribute,
                       const struct header_source *like)
{
    for (const struct header_source *source = sources->items;
         source < sources->items + sources->count; source++)
        if (strcmp(source->attribute, attribute) == 0)
            return strcasecmp(source->header, like->header) == 0 &&
                   strcmp(source->cookie ?: "", like->cookie ?: "") == 0;
    return false;
}

/* The attribute that carries a token has the name of its header or cookie. */
static int obtain_token_slot(const struct settings *settings, struct slots *slots,
                             struct header_sources *sources, int *slot, struct error *err)
{
    CLEANUP(source_clear) struct header_source source = {0};
    struct node name = *(settings->header ?: settings->cookie ?: settings->jwt.claim);

    TRY(read_source(settings, &source, err));

    AUTO_FREE char *text = xstrdup(source.cookie ?: source.header);
    for (char *c = text; *c; c++)
        *c = ascii_lower(*c);
    name.kind = NODE_TEXT;
    name.text = text;
    TRY(obtain_slot(slots, &name, slot, err));
    slots->used |= SLOT_BIT(*slot);
    slots->secret |= SLOT_BIT(*slot);

    bool is_declared = slots->declared & SLOT_BIT(*slot);
    if (*slot < FIXED_SLOTS || slots->forms[*slot] != FORM_PLAIN ||
        (slots->claims & SLOT_BIT(*slot) && *slot != settings->slot) ||
        (is_declared && !has_source(sources, slots->names[*slot], &source)))
        return node_fail(&name, err,
                         "the token goes by the name %s, which means something else here", text);
    if (!is_declared)
        add_source(sources, slots, *slot, &source);
    return 0;
}

/* A claim with no other settings comes from the same token as the one before it. */
static int read_claims(const struct settings *all, size_t count, struct slots *slots,
                       struct header_sources *sources, struct jwt_verifiers *verifiers,
                       struct error *err)
{
    const struct settings *token = NULL;

    for (const struct settings *own = all; own < all + count && !token; own++)
        token = any_token_setting(&own->jwt) ? own : NULL;
    for (const struct settings *own = all; own < all + count; own++) {
        int token_slot;

        if (!own->jwt.claim)
            continue;
        if (!token || any_token_setting(&own->jwt) || own->header || own->cookie)
            token = own;

        struct jwt_nodes nodes = token->jwt;
        nodes.claim = own->jwt.claim;
        TRY(obtain_token_slot(token, slots, sources, &token_slot, err));
        TRY(jwt_verifiers_add(verifiers, &nodes, own->slot, token_slot, err));
    }
    slots->used |= slots->claims;
    slots->declared |= slots->claims;
    slots->derived |= slots->claims;
    return 0;
}

int attributes_read(const struct node *node, struct slots *slots, struct header_sources *sources,
                    struct jwt_verifiers *verifiers, struct error *err)
{
    struct settings all[MAX_SLOTS], settings;
    slot_set seen = 0;

    if (!node || node->kind == NODE_EMPTY)
        return 0;
    if (node->kind != NODE_MAP)
        return node_fail(node, err, "expected a map, such as {api_key: {header: X-Api-Key}}");
    for (size_t i = 0; i < node->count; i++) {
        TRY(read_settings(node->keys[i], node->items[i], slots, &settings, err));
        if (seen & SLOT_BIT(settings.slot))
            return node_fail(node->keys[i], err, "duplicate key \"%s\"", node->keys[i]->text);
        seen |= SLOT_BIT(settings.slot);
        TRY(apply_settings(&settings, slots, sources, err));
        all[i] = settings;
    }
    return read_claims(all, node->count, slots, sources, verifiers, err);
}

void header_sources_clear(struct header_sources *sources)
{
    for (size_t i = 0; i < sources->count; i++)
        source_clear(&sources->items[i]);
    free(sources->items);
}
