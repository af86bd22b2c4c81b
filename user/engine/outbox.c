#include "engine/outbox.h"

#include "base/hash.h"

/* Its tag says whether it has been taken as it now stands. */
struct letter {
    struct map_item item;
    char *name;
};

void outbox_init(struct outbox *outbox)
{
    *outbox = (struct outbox){.letters = MAP_OF(struct letter)};
}

void outbox_clear(struct outbox *outbox)
{
    for (uint32_t slot = 0; slot < outbox->letters.count; slot++)
        free(((struct letter *)map_at(&outbox->letters, slot))->name);
    map_clear(&outbox->letters);
    free(outbox->taken);
}

static uint64_t id_of(struct text kind, const char *subject)
{
    return hash_text(text_of(subject), hash_text(kind, 0));
}

static struct letter *find(const struct outbox *outbox, const char *kind, const char *subject)
{
    return map_find(&outbox->letters, id_of(text_of(kind), subject));
}

bool outbox_holds(const struct outbox *outbox, const char *kind, const char *subject)
{
    return find(outbox, kind, subject);
}

bool outbox_restore(struct outbox *outbox, const char *name)
{
    struct text subject = text_of(name), kind = text_cut(&subject, ' ');

    if (!subject.data)
        return false;

    struct letter *letter = map_obtain(&outbox->letters, id_of(kind, subject.data));
    letter->name = letter->name ?: xstrdup(name);
    letter->item.tag = false;
    return true;
}

void outbox_add(struct outbox *outbox, const char *kind, const char *subject)
{
    AUTO_FREE char *name = xasprintf("%s %s", kind, subject);

    if (outbox->ledger && !find(outbox, kind, subject))
        ledger_put(outbox->ledger, &(struct fact){OUTBOX_FACT, name, "", NEVER});
    outbox_restore(outbox, name);
    if (outbox->added)
        outbox->added(outbox->context);
}

static void drop(struct outbox *outbox, struct letter *letter)
{
    if (outbox->ledger)
        ledger_put(outbox->ledger, &(struct fact){OUTBOX_FACT, letter->name, NULL, NEVER});
    free(letter->name);
    map_remove(&outbox->letters, letter);
}

void outbox_withdraw(struct outbox *outbox, const char *kind, const char *subject)
{
    struct letter *letter = find(outbox, kind, subject);

    if (letter)
        drop(outbox, letter);
}

void outbox_take(struct outbox *outbox, size_t most,
                 void (*send)(void *context, struct text kind, const char *subject), void *context)
{
    for (uint32_t slot = outbox->letters.count; slot-- > 0 && outbox->taken_count < most;) {
        struct letter *letter = map_at(&outbox->letters, slot);
        struct text subject = text_of(letter->name), kind = text_cut(&subject, ' ');

        letter->item.tag = true;
        *APPEND(outbox->taken, outbox->taken_count) = letter->item.id;
        send(context, kind, subject.data);
    }
}

void outbox_settle(struct outbox *outbox, bool have_arrived)
{
    for (size_t i = 0; have_arrived && i < outbox->taken_count; i++) {
        struct letter *letter = map_find(&outbox->letters, outbox->taken[i]);

        if (letter && letter->item.tag)
            drop(outbox, letter);
    }
    free(TAKE(outbox->taken));
    outbox->taken_count = 0;
}
