/* The policy's JWT attributes. Those that ask the same of one token share a verifier. */
#pragma once

#include "policy/jwt/token.h"
#include "policy/syntax/node.h"

enum { MAX_JWT_VERIFIERS = 8, MAX_JWT_CLAIMS = 16 };

struct jwt_verifier {
    struct jwt_rules rules;
    char *path;                      /* of the keys */
    int token_slot;                  /* the attribute that carries the token */
    int claim_slots[MAX_JWT_CLAIMS]; /* in the order of the rules' claims */
    size_t claim_count;
    uint64_t fingerprint; /* of the keys and rules: the same in a policy where they are */
};

struct jwt_verifiers {
    struct jwt_verifier *items;
    size_t count;
};

/* One attribute's settings; all but `claim` may be NULL. */
struct jwt_nodes {
    const struct node *claim, *jwks_file, *secret_file, *issuer, *audience;
};

/* Has the attribute in `slot` take a claim of the token in `token_slot`. */
int jwt_verifiers_add(struct jwt_verifiers *verifiers, const struct jwt_nodes *nodes, int slot,
                      int token_slot, struct error *err);
void jwt_verifiers_clear(struct jwt_verifiers *verifiers);
