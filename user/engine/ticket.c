#include "engine/ticket.h"

enum {
    VERSION = 1,
    VERSION_WITH_NAMES = 2,
    NAMES_AT = 1 + sizeof(uint16_t),
    WORD = sizeof(uint64_t),
    PART_WORDS = sizeof(struct ticket_part) / WORD,
    PART_BYTES = PART_WORDS * (1 + WORD), /* at most */
    FRAME_BYTES = NAMES_AT + 2 + WORD,    /* with the padding and the signature */
    MAX_BYTES = TICKET_MAX_LENGTH / 4 * 3,
};

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "words are copied as they lie");
_Static_assert(FRAME_BYTES + TICKET_MAX_PARTS * PART_BYTES + 700 <= MAX_BYTES,
               "the longest ticket must fit");

size_t ticket_room_for_names(size_t parts)
{
    return MAX_BYTES - FRAME_BYTES -
           (parts < TICKET_MAX_PARTS ? parts : TICKET_MAX_PARTS) * PART_BYTES;
}

/* libsodium's base64 takes constant time, and for a ticket longer than three decisions do. These
 * two take whole groups only. */
static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
static int8_t digit_values[UINT8_MAX + 1];

__attribute__((constructor)) static void invert_digits(void)
{
    memset(digit_values, -1, sizeof digit_values);
    for (int value = 0; digits[value]; value++)
        digit_values[(uint8_t)digits[value]] = (int8_t)value;
}

static void encode(const uint8_t *bytes, size_t length, char *out)
{
    for (const uint8_t *end = bytes + length; bytes < end; bytes += 3, out += 4) {
        uint32_t group = (uint32_t)bytes[0] << 16 | (uint32_t)bytes[1] << 8 | bytes[2];

        out[0] = digits[group >> 18];
        out[1] = digits[group >> 12 & 63];
        out[2] = digits[group >> 6 & 63];
        out[3] = digits[group & 63];
    }
}

static bool decode(const uint8_t *text, size_t length, char *out)
{
    int all = 0;

    for (const uint8_t *end = text + length; text < end; text += 4, out += 3) {
        int group = digit_values[text[0]] * (1 << 18) | digit_values[text[1]] * (1 << 12) |
                    digit_values[text[2]] * (1 << 6) | digit_values[text[3]];

        out[0] = (char)(group >> 16);
        out[1] = (char)(group >> 8);
        out[2] = (char)group;
        all |= group;
    }
    return all >= 0;
}

void ticket_write(struct ticket *ticket, struct store *store, struct buffer *out)
{
    char *at = ticket->bytes;

    *at++ = ticket->names.length ? VERSION_WITH_NAMES : VERSION;
    if (ticket->names.length) {
        at = mempcpy(at, &(uint16_t){(uint16_t)ticket->names.length}, sizeof(uint16_t));
        at = mempcpy(at, ticket->names.data, ticket->names.length);
    }
    for (size_t i = 0; i < ticket->count * PART_WORDS; i++) {
        uint64_t word;

        memcpy(&word, (const char *)ticket->parts + i * WORD, WORD);

        int length = (64 + 7 - __builtin_clzll(word | 1)) / 8;
        *at = (char)length;
        memcpy(at + 1, &word, WORD);
        at += 1 + length;
    }
    while ((at - ticket->bytes + WORD) % 3)
        *at++ = 0;

    size_t length = (size_t)(at - ticket->bytes);
    uint64_t signature =
        store->sign(store, ticket->parts[0].id, (struct text){ticket->bytes, length});
    memcpy(at, &signature, WORD);
    length += WORD;
    out->length = 0;
    encode((const uint8_t *)ticket->bytes, length, buffer_room(out, length / 3 * 4));
    out->length = length / 3 * 4;
}

/* So that no arithmetic overflows before the signature is checked. */
static bool is_possible(const struct ticket_part *part)
{
    return !allowance_fault(&part->allowance) && part->claim.set != 0 &&
           part->cost <= REQUEST_MAX_COST && (uint64_t)part->decided_at <= NEVER - MAX_REFILL &&
           (uint64_t)part->drain_time <= MAX_REFILL;
}

/* The signature lies behind `end`, so a whole word can be read anywhere before it. */
static const char *read_part(const char *at, const char *end, struct ticket_part *part)
{
    for (size_t i = 0; i < PART_WORDS; i++) {
        unsigned length = at < end ? (uint8_t)*at : 0;
        uint64_t word;

        if (length - 1 >= WORD)
            return NULL;
        memcpy(&word, at + 1, WORD);
        word &= UINT64_MAX >> 8 * (WORD - length);
        memcpy((char *)part + i * WORD, &word, WORD);
        at += 1 + length;
    }
    return at <= end && is_possible(part) ? at : NULL;
}

struct text ticket_names(struct text bytes)
{
    uint16_t length;

    if (bytes.data[0] != VERSION_WITH_NAMES)
        return (struct text){bytes.data + 1, 0};
    memcpy(&length, bytes.data + 1, sizeof length);
    return (struct text){bytes.data + NAMES_AT, length};
}

bool ticket_read(struct text text, struct ticket *ticket)
{
    size_t length = text.length / 4 * 3;

    if (text.length % 4 || text.length > TICKET_MAX_LENGTH || length <= WORD ||
        !decode((const uint8_t *)text.data, text.length, ticket->bytes) ||
        (ticket->bytes[0] != VERSION && ticket->bytes[0] != VERSION_WITH_NAMES))
        return false;

    struct text names = ticket_names((struct text){ticket->bytes, length});
    if (NAMES_AT + names.length + WORD > length)
        return false;

    const char *at = names.data + names.length, *end = ticket->bytes + length - WORD;
    ticket->signed_bytes = (struct text){ticket->bytes, length - WORD};
    memcpy(&ticket->signature, end, WORD);
    for (ticket->count = 0; at && end - at > 2 && ticket->count < TICKET_MAX_PARTS;)
        at = read_part(at, end, &ticket->parts[ticket->count++]);
    return at && ticket->count > 0;
}
