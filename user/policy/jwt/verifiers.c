#include "policy/jwt/verifiers.h"

#include "base/file.h"
#include "base/hash.h"
#include "policy/addresses/address_lists.h"

enum { MAX_KEY_FILE_BYTES = 1 << 20, MAX_NAMES = 64, MAX_NAME_BYTES = 1024 };

static int add_name(const struct node *node, json_t *list, struct error *err)
{
    const char *text = "";

    TRY(node_text(node, &text, err));
    if (!*text || strlen(text) > MAX_NAME_BYTES || json_array_append_new(list, json_string(text)))
        return node_fail(node, err, "expected 1 to %d bytes of text", MAX_NAME_BYTES);
    return 0;
}

static int read_names(const struct node *node, json_t *list, struct error *err)
{
    if (node && (node_length(node) == 0 || node_length(node) > MAX_NAMES))
        return node_fail(node, err, "expected 1 to %d values here", MAX_NAMES);
    for (size_t i = 0; i < node_length(node); i++)
        TRY(add_name(node_item(node, i), list, err));
    return 0;
}

static uint64_t hash_names(uint64_t hash, const json_t *list)
{
    const json_t *name;
    size_t i;

    json_array_foreach (list, i, name)
        hash = hash_text(text_of(json_string_value(name)), hash);
    return hash_join(hash, i);
}

static int load_keys(const struct node *name, bool is_jwks, struct jwt_verifier *verifier,
                     struct error *err)
{
    struct data_file *file = data_files_add(&name->lists->files, name->text, verifier->path);
    struct jwt_rules *rules = &verifier->rules;
    AUTO_FREE char *content = NULL;
    size_t length;

    if (file->stamp.st_mode && !S_ISREG(file->stamp.st_mode))
        return fail(err, -EINVAL, "%s is not a regular file, which a reload could read again",
                    file->path);
    TRY(file_read(file->path, MAX_KEY_FILE_BYTES, &content, &length, err));

    struct text text = {content, length};
    if ((is_jwks ? jwt_keys_parse : jwt_keys_of_secret)(text, &rules->keys, err) < 0)
        return fail_within(err, -EINVAL, "%s", file->path);
    file->holds_secrets |= rules->keys.has_secrets;
    verifier->fingerprint =
        hash_names(hash_names(hash_text(text, is_jwks), rules->issuers), rules->audiences);
    return 0;
}

static void verifier_clear(struct jwt_verifier *verifier)
{
    jwt_keys_clear(&verifier->rules.keys);
    json_decref(verifier->rules.issuers);
    json_decref(verifier->rules.audiences);
    json_decref(verifier->rules.claims);
    free(verifier->path);
}

static bool are_alike(const struct jwt_verifier *a, const struct jwt_verifier *b)
{
    return a->token_slot == b->token_slot && strcmp(a->path, b->path) == 0 &&
           json_equal(a->rules.issuers, b->rules.issuers) &&
           json_equal(a->rules.audiences, b->rules.audiences);
}

static int obtain_verifier(struct jwt_verifiers *verifiers, const struct jwt_nodes *nodes,
                           int token_slot, size_t *index, struct error *err)
{
    const struct node *file = nodes->jwks_file ?: nodes->secret_file;
    CLEANUP(verifier_clear)
    struct jwt_verifier verifier = {
        .rules = {.issuers = json_array(), .audiences = json_array(), .claims = json_array()},
        .token_slot = token_slot};

    if (!file || (nodes->jwks_file && nodes->secret_file))
        return node_fail(nodes->claim, err,
                         "give either \"jwks_file\" or, for HS256, \"secret_file\"");
    TRY(node_path(file, &verifier.path, err));
    if (strstr(file->text, "://"))
        return node_fail(file, err,
                         "this must be a file: download the keys, and reload on a timer");
    TRY(read_names(nodes->issuer, verifier.rules.issuers, err));
    TRY(read_names(nodes->audience, verifier.rules.audiences, err));
    for (*index = 0; *index < verifiers->count; ++*index)
        if (are_alike(&verifiers->items[*index], &verifier))
            return 0;
    if (verifiers->count == MAX_JWT_VERIFIERS)
        return node_fail(file, err, "a policy can verify at most %d kinds of token",
                         MAX_JWT_VERIFIERS);
    TRY(node_locate(file, load_keys(file, nodes->jwks_file, &verifier, err), err));
    *APPEND(verifiers->items, verifiers->count) = EXCHANGE(verifier, (struct jwt_verifier){0});
    return 0;
}

int jwt_verifiers_add(struct jwt_verifiers *verifiers, const struct jwt_nodes *nodes, int slot,
                      int token_slot, struct error *err)
{
    size_t index;

    TRY(obtain_verifier(verifiers, nodes, token_slot, &index, err));

    struct jwt_verifier *verifier = &verifiers->items[index];
    if (verifier->claim_count == MAX_JWT_CLAIMS)
        return node_fail(nodes->claim, err, "at most %d attributes can come from one token",
                         MAX_JWT_CLAIMS);
    TRY(add_name(nodes->claim, verifier->rules.claims, err));
    verifier->claim_slots[verifier->claim_count++] = slot;
    verifier->fingerprint = hash_text(text_of(nodes->claim->text), verifier->fingerprint);
    return 0;
}

void jwt_verifiers_clear(struct jwt_verifiers *verifiers)
{
    for (size_t i = 0; i < verifiers->count; i++)
        verifier_clear(&verifiers->items[i]);
    free(verifiers->items);
}
