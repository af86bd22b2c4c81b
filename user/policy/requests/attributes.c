#include "policy/requests/attributes.h"

#include <ctype.h>

#include "base/letter_case.h"
#include "base/secret.h"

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

int slots_use(struct slots *slots, const struct node *node, int *slot, struct error *err)
{
    TRY(obtain_slot(slots, node, slot, err));
    slots->used |= SLOT_BIT(*slot);
    if (!(slots->declared & SLOT_BIT(*slot)) && strcasecmp(slots->names[*slot], "network") == 0) {
        slots->network = *slot;
        slots->derived |= SLOT_BIT(*slot);
    }
    return 0;
}

struct words slots_show(const struct slots *slots, int slot, struct text value)
{
    struct text shown = text_head(value, 64);

    if (slots->secret & SLOT_BIT(slot) && value.length > 0)
        return secret_words(value);
    return words_printf("%.*s%s", TEXT_ARGS(shown), shown.length < value.length ? "..." : "");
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

static int read_attribute(const struct node *name, const struct node *node, struct slots *slots,
                          struct header_sources *sources, struct error *err)
{
    const struct node *header, *cookie, *secret, *ignore_case;
    bool is_secret = false, ignores_case = false;
    int slot;

    TRY(obtain_slot(slots, name, &slot, err));
    if (slot < FIXED_SLOTS)
        return node_fail(name, err, "%s cannot come from a header that the client chooses",
                         slots->names[slot]);
    TRY(node_fields(node, err, {"header", &header}, {"cookie", &cookie}, {"secret", &secret},
                    {"ignore_case", &ignore_case}));
    TRY(node_bool(ignore_case, &ignores_case, err));
    if (ignores_case) {
        TRY(node_locate(ignore_case, letter_case_load(err), err));
        slots->forms[slot] = FORM_CASELESS;
    }
    TRY(node_bool(secret, &is_secret, err));
    if ((header && cookie) || (!header && !cookie && !secret && !ignore_case))
        return node_fail(node, err, "give either \"header: NAME\" or \"cookie: NAME\"");
    if (header || cookie) {
        struct header_source *source = APPEND(sources->items, sources->count);

        slots->declared |= SLOT_BIT(slot);
        source->attribute = xstrdup(slots->names[slot]);
        source->header = cookie ? xstrdup("Cookie") : NULL;
        TRY(read_token(header ?: cookie, header ? &source->header : &source->cookie, err));
        is_secret |= carries_secrets(source->header);
    }
    if (is_secret)
        slots->secret |= SLOT_BIT(slot);
    return 0;
}

int header_sources_read(const struct node *node, struct slots *slots,
                        struct header_sources *sources, struct error *err)
{
    if (!node || node->kind == NODE_EMPTY)
        return 0;
    if (node->kind != NODE_MAP)
        return node_fail(node, err, "expected a map, such as {api_key: {header: X-Api-Key}}");
    for (size_t i = 0; i < node->count; i++) {
        int known = slots->count;

        TRY(read_attribute(node->keys[i], node->items[i], slots, sources, err));
        if (slots->count == known)
            return node_fail(node->keys[i], err, "duplicate key \"%s\"", node->keys[i]->text);
    }
    return 0;
}

void header_sources_clear(struct header_sources *sources)
{
    for (size_t i = 0; i < sources->count; i++) {
        free(sources->items[i].attribute);
        free(sources->items[i].header);
        free(sources->items[i].cookie);
    }
    free(sources->items);
}
