#include "policy/packets/packet_fields.h"

#include <ctype.h>
#include <sodium.h>

#include "base/bitmap.h"

static bool take_number(const char **at, unsigned range, unsigned long *number)
{
    char *end;

    *at += strspn(*at, " ");
    /* A leading zero is how 27,015 would otherwise become two ports. */
    if (!isdigit((unsigned char)**at) || (**at == '0' && isdigit((unsigned char)(*at)[1])))
        return false;
    *number = strtoul(*at, &end, 10);
    *at = end + strspn(end, " ");
    return *number < range;
}

/* "53", "1024-2047", or several of them with commas between. */
static bool add_numbers(const char *at, unsigned range, uint64_t *bitmap)
{
    for (unsigned long first, last;; at++) {
        if (!take_number(&at, range, &first))
            return false;
        last = first;
        if (*at == '-' && (at++, !take_number(&at, range, &last) || last < first))
            return false;
        bitmap_add_range(bitmap, first, last);
        if (*at != ',')
            return !*at;
    }
}

int node_numbers(const struct node *node, unsigned range, uint64_t **bitmap, struct error *err)
{
    if (node)
        *bitmap = bitmap_new(range);
    for (size_t i = 0; i < node_length(node); i++) {
        const char *text = "";

        TRY(node_text(node_item(node, i), &text, err));
        if (!add_numbers(text, range, *bitmap))
            return node_fail(node_item(node, i), err,
                             "\"%.40s\" is not a number from 0 to %u, or a range such as %s", text,
                             range - 1, range == NUMBER_RANGE ? "1024-2047" : "1-5");
    }
    return 0;
}

const char *const tcp_flag_names[TCP_FLAG_NAMES] = {"fin", "syn", "rst", "psh",
                                                    "ack", "urg", "ece", "cwr"};

/* Adds the flags that `text` names to those that must be set, or clear. */
static bool add_flags(const char *text, unsigned *set, unsigned *clear)
{
    static const char separators[] = " ,+";

    for (size_t length; *(text += strspn(text, separators)); text += length) {
        bool negated = *text == '!';
        size_t flag = 0;

        text += negated;
        length = strcspn(text, separators);

        AUTO_FREE char *word = xstrndup(text, length);
        while (flag < TCP_FLAG_NAMES && !keyword_equal(word, tcp_flag_names[flag]))
            flag++;
        if (flag < TCP_FLAG_NAMES)
            *(negated ? clear : set) |= 1U << flag;
        else if (!negated && keyword_equal(word, "none"))
            *clear = UINT8_MAX;
        else
            return false;
    }
    return true;
}

int node_tcp_flags(const struct node *node, uint64_t **bitmap, struct error *err)
{
    unsigned set = 0, clear = 0;

    if (!node)
        return 0;
    for (size_t i = 0; i < node_length(node); i++) {
        const char *text = "";

        TRY(node_text(node_item(node, i), &text, err));
        if (!add_flags(text, &set, &clear))
            return node_fail(node_item(node, i), err,
                             "\"%.40s\" is not TCP flags; write those that must be set, such as "
                             "[syn, fin], with \"!ack\" for one that must be clear, or none",
                             text);
    }
    if (set & clear || !(set | clear))
        return node_fail(
            node, err, set ? "no packet has a flag both set and clear" : "tcp_flags needs a value");
    *bitmap = bitmap_new(BYTE_RANGE);
    for (unsigned flags = 0; flags < BYTE_RANGE; flags++)
        if ((flags & (set | clear)) == set)
            bitmap_add(*bitmap, flags);
    return 0;
}

int node_truth(const struct node *node, uint64_t **bitmap, struct error *err)
{
    bool value = false;

    if (!node)
        return 0;
    TRY(node_bool(node, &value, err));
    *bitmap = bitmap_new(BYTE_RANGE);
    bitmap_add(*bitmap, value);
    return 0;
}

int node_payload(const struct node *node, struct payload *payload, struct error *err)
{
    const struct node *offset = NULL, *hex = NULL, *plain = NULL;
    const char *text = "";
    uint64_t at = 0;
    size_t length;

    if (node->kind == NODE_MAP)
        TRY(node_fields(node, err, {"offset", &offset}, {"hex", &hex}, {"text", &plain}));
    if (!hex == !plain)
        return node_fail(node, err,
                         "a payload is {offset: 0, hex: ffffffff} or {offset: 4, text: TSource}");
    TRY(node_count(offset, 0, UINT16_MAX, &at, err));
    TRY(node_text(hex ?: plain, &text, err));
    text += hex && strncasecmp(text, "0x", 2) == 0 ? 2 : 0;
    length = strlen(text);
    if (plain && length <= LONGEST_PAYLOAD)
        memcpy(payload->bytes, text, length);
    if (hex && sodium_hex2bin(payload->bytes, LONGEST_PAYLOAD, text, length, " :", &length, NULL))
        return node_fail(hex, err, "\"%.40s\" is not up to %d pairs of hex digits", text,
                         LONGEST_PAYLOAD);
    if (!length || length > LONGEST_PAYLOAD)
        return node_fail(hex ?: plain, err, "a payload has 1 to %d bytes", LONGEST_PAYLOAD);
    payload->offset = (unsigned)at;
    payload->length = (unsigned)length;
    return 0;
}
