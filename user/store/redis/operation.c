#include "store/redis/operation.h"

#include "base/memory.h"

struct operation *operation_new(size_t room)
{
    return xcalloc(1, sizeof(struct operation) + room * sizeof(struct item));
}

void operation_free(struct operation *op)
{
    for (size_t i = 0; i < op->count; i++) {
        free(op->items[i].before.slots);
        free(op->items[i].before.turns);
    }
    free(op);
}

struct item_params params_of(const struct charge *charge, enum opcode opcode)
{
    bool can_wait = charge->allowance->algorithm == ALGORITHM_LEAKY_BUCKET;

    if (opcode == OP_DECIDE && charge->kind == CHARGE_LOOKS)
        opcode = OP_PEEK;
    return (struct item_params){.allowance = *charge->allowance,
                                .cost = charge->cost,
                                .block = charge->block,
                                .max_wait = can_wait ? charge->max_wait : 0,
                                .opcode = opcode,
                                .dry_run = charge->dry_run,
                                .takes_nothing = charge->kind != CHARGE_TAKES,
                                .shares_turns = can_wait && opcode <= OP_PEEK};
}

struct item *operation_add(struct operation *op, uint64_t id, struct item_params params)
{
    op->items[op->count] = (struct item){.id = id, .params = params};
    return &op->items[op->count++];
}

struct item *operation_add_charge(struct operation *op, const struct transaction *transaction,
                                  size_t position)
{
    const struct charge *charge = &transaction->charges[position];
    struct item *item = operation_add(
        op, charge->id, params_of(charge, transaction->only_looks ? OP_PEEK : OP_DECIDE));

    item->charge = (uint32_t)position;
    return item;
}

struct operation *operation_of(uint64_t id, struct item_params params)
{
    struct operation *op = operation_new(1);

    operation_add(op, id, params);
    return op;
}

struct operation *operations_pop(struct operations *ops)
{
    struct operation *op = STAILQ_FIRST(ops);

    if (op)
        STAILQ_REMOVE_HEAD(ops, next);
    return op;
}
