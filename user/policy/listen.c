#include "policy/listen.h"

int listen_policy_read(const struct node *node, struct listen_policy *listen, struct error *err)
{
    const struct node *max_hold;

    listen->max_hold = 200 * MILLISECOND;
    TRY(node_fields(node, err, {"max_hold", &max_hold}));
    return node_duration(max_hold, 0, HOUR, &listen->max_hold, err);
}

void listen_policy_clear(struct listen_policy *listen)
{
    *listen = (struct listen_policy){0};
}
