#include "logs/batch.h"

/* Both ends are on one machine, so numbers are as it keeps them. After this come the peer, the
 * forwarded list, and each attribute's name and value, each behind its length. */
struct __attribute__((packed)) header {
    uint64_t cost;
    uint8_t attribute_count;
};

static void add_text(struct buffer *batch, struct text text)
{
    uint32_t length = (uint32_t)text.length;

    buffer_add(batch, &length, sizeof length);
    buffer_add(batch, text.data, text.length);
}

void log_batch_add(struct buffer *batch, const struct record *record)
{
    struct header header = {record->request.cost, (uint8_t)record->request.attribute_count};

    buffer_add(batch, &header, sizeof header);
    add_text(batch, record->peer);
    add_text(batch, record->forwarded);
    for (size_t i = 0; i < header.attribute_count; i++) {
        add_text(batch, record->attributes[i].name);
        add_text(batch, record->attributes[i].value);
    }
}

static inline bool take_bytes(struct text *batch, size_t length, struct text *bytes)
{
    if (batch->length < length)
        return false;
    *bytes = (struct text){batch->data, length};
    *batch = (struct text){batch->data + length, batch->length - length};
    return true;
}

static inline bool take_copy(struct text *batch, void *copy, size_t size)
{
    struct text bytes;

    return take_bytes(batch, size, &bytes) && memcpy(copy, bytes.data, size);
}

static inline bool take_text(struct text *batch, struct text *text)
{
    uint32_t length;

    return take_copy(batch, &length, sizeof length) && take_bytes(batch, length, text);
}

static bool take_record(struct text *batch, struct record *record)
{
    struct header header;

    record_start(record);
    if (!take_copy(batch, &header, sizeof header) || header.cost > REQUEST_MAX_COST ||
        !take_text(batch, &record->peer) || !take_text(batch, &record->forwarded))
        return false;
    record->request.cost = header.cost;
    for (size_t i = 0; i < header.attribute_count; i++) {
        struct text name, value;

        if (!take_text(batch, &name) || !take_text(batch, &value))
            return false;
        record_add(record, name, value);
    }
    return true;
}

int log_batch_take(struct text *batch, struct record *record, struct error *err)
{
    if (batch->length == 0)
        return 0;
    return take_record(batch, record) ? 1 : fail(err, -EINVAL, "the records are damaged");
}
