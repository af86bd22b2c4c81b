#include "serve/spoe/spop.h"

#include <netinet/in.h>

#define FLAG_FIN 1
#define FLAG_TRUE 0x10
#define TYPE_MASK 0x0f
/* A varint's first byte is its only one below this. Any later one is its last below MORE. */
#define ONE_BYTE 240
#define MORE 128
#define MAX_VARINT 10

/* Reading. */

static void give_up(struct spop_reader *reader)
{
    reader->at = reader->end;
    reader->has_failed = true;
}

static struct text read_bytes(struct spop_reader *reader, uint64_t length)
{
    if (length > (size_t)(reader->end - reader->at)) {
        give_up(reader);
        return TEXT("");
    }
    reader->at += length;
    return (struct text){reader->at - length, length};
}

uint8_t spop_read_byte(struct spop_reader *reader)
{
    struct text byte = read_bytes(reader, 1);

    return byte.length ? (uint8_t)byte.data[0] : 0;
}

static uint64_t read_varint(struct spop_reader *reader)
{
    uint64_t number = spop_read_byte(reader);

    if (number < ONE_BYTE)
        return number;
    for (unsigned shift = 4; shift < 64; shift += 7) {
        uint64_t byte = spop_read_byte(reader);

        number += byte << shift;
        if (byte < MORE)
            return number;
    }
    give_up(reader);
    return 0;
}

struct text spop_read_string(struct spop_reader *reader)
{
    return read_bytes(reader, read_varint(reader));
}

struct spop_frame spop_read_frame(struct text bytes)
{
    struct spop_frame frame = {.payload = spop_reader_of(bytes)};
    struct spop_reader *reader = &frame.payload;

    frame.type = spop_read_byte(reader);
    read_bytes(reader, 3); /* the reserved flags */
    frame.is_whole = spop_read_byte(reader) & FLAG_FIN;

    uint64_t stream = read_varint(reader), number = read_varint(reader);
    if (stream > UINT32_MAX || number > UINT32_MAX)
        give_up(reader);
    frame.id = stream << 32 | number;
    return frame;
}

struct spop_value spop_read_value(struct spop_reader *reader)
{
    uint8_t first = spop_read_byte(reader);
    struct spop_value value = {.type = first & TYPE_MASK};

    switch (value.type) {
    case SPOP_NULL:
        break;
    case SPOP_BOOLEAN:
        value.number = (first & FLAG_TRUE) != 0;
        break;
    case SPOP_INT32 ... SPOP_UINT64:
        value.number = read_varint(reader);
        break;
    case SPOP_IPV4:
        value.bytes = read_bytes(reader, sizeof(struct in_addr));
        break;
    case SPOP_IPV6:
        value.bytes = read_bytes(reader, sizeof(struct in6_addr));
        break;
    case SPOP_STRING:
    case SPOP_BINARY:
        value.bytes = spop_read_string(reader);
        break;
    default:
        give_up(reader);
    }
    return reader->has_failed ? (struct spop_value){.type = SPOP_NULL} : value;
}

static uint32_t ipv4_of(const char *bytes)
{
    uint32_t address;

    memcpy(&address, bytes, sizeof address);
    return ntohl(address);
}

/* HAProxy sends every integer as signed, in 64 bits. */
struct text spop_value_text(const struct spop_value *value, struct words *room)
{
    switch (value->type) {
    case SPOP_BOOLEAN:
        return value->number ? TEXT("true") : TEXT("false");
    case SPOP_INT32 ... SPOP_UINT64:
        *format_integer(room->text, (int64_t)value->number) = '\0';
        return text_of(room->text);
    case SPOP_IPV4:
        *room = address_words(IPV4_FIRST | ipv4_of(value->bytes.data));
        return text_of(room->text);
    case SPOP_IPV6:
        *room = address_words(address_of_bytes(value->bytes.data));
        return text_of(room->text);
    default:
        return value->bytes;
    }
}

/* Writing. */

static void add_byte(struct buffer *out, uint8_t byte)
{
    buffer_add(out, &byte, 1);
}

static void add_varint(struct buffer *out, uint64_t number)
{
    uint8_t *first = (uint8_t *)buffer_room(out, MAX_VARINT), *next = first;

    if (number >= ONE_BYTE) {
        *next++ = (uint8_t)number | ONE_BYTE;
        for (number = (number - ONE_BYTE) >> 4; number >= MORE; number = (number - MORE) >> 7)
            *next++ = (uint8_t)number | MORE;
    }
    *next++ = (uint8_t)number;
    out->length += next - first;
}

static void add_string(struct buffer *out, struct text text)
{
    add_varint(out, text.length);
    buffer_add(out, text.data, text.length);
}

size_t spop_begin(struct buffer *out, enum spop_frame_type type, uint64_t id)
{
    const uint8_t head[] = {[SPOP_LENGTH_SIZE] = type, 0, 0, 0, FLAG_FIN};
    size_t start = out->length;

    buffer_add(out, head, sizeof head);
    add_varint(out, id >> 32);
    add_varint(out, (uint32_t)id);
    return start;
}

void spop_end(struct buffer *out, size_t start)
{
    uint32_t length = htonl(out->length - start - SPOP_LENGTH_SIZE);

    memcpy(out->data + start, &length, sizeof length);
}

void spop_add_text(struct buffer *out, struct text name, struct text value)
{
    add_string(out, name);
    add_byte(out, SPOP_STRING);
    add_string(out, value);
}

void spop_add_number(struct buffer *out, struct text name, uint32_t value)
{
    add_string(out, name);
    add_byte(out, SPOP_UINT32);
    add_varint(out, value);
}

static void begin_set(struct buffer *out)
{
    enum { SET_VAR = 1, ARGUMENTS = 3, TRANSACTION = 2 };

    buffer_add(out, (uint8_t[]){SET_VAR, ARGUMENTS, TRANSACTION}, 3);
}

void spop_set_text(struct buffer *out, struct text name, struct text value)
{
    begin_set(out);
    spop_add_text(out, name, value);
}

void spop_set_number(struct buffer *out, struct text name, uint32_t value)
{
    begin_set(out);
    spop_add_number(out, name, value);
}
