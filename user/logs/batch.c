#include "logs/batch.h"

/* Both ends are on one machine, so numbers are as it keeps them. After this come the peer, the
 * forwarded list, and each attribute's name and value, each behind its length. */
struct __attribute__((packed)) header {
    uint64_t cost;
    nanos max_wait;
    uint8_t attribute_count, ending_count;
};

static void add_text(struct buffer *batch, struct text text)
{
    uint32_t length = (uint32_t)text.length;

    buffer_add(batch, &length, sizeof length);
    buffer_add(batch, text.data, text.length);
}

static void add_attributes(struct buffer *batch, const struct attribute *attributes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        add_text(batch, attributes[i].name);
        add_text(batch, attributes[i].value);
    }
}

void log_batch_add(struct buffer *batch, const struct record *record)
{
    struct header header = {record->request.cost, record->request.max_wait,
                            (uint8_t)record->request.attribute_count,
                            (uint8_t)record->ending_count};

    buffer_add(batch, &header, sizeof header);
    add_text(batch, record->peer);
    add_text(batch, record->forwarded);
    add_attributes(batch, record->attributes, header.attribute_count);
    add_attributes(batch, record->ending, header.ending_count);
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

static bool take_attributes(struct text *batch, struct attribute *attributes, size_t count)
{
    if (count > REQUEST_MAX_ATTRIBUTES)
        return false;
    for (size_t i = 0; i < count; i++)
        if (!take_text(batch, &attributes[i].name) || !take_text(batch, &attributes[i].value))
            return false;
    return true;
}

static bool take_record(struct text *batch, struct record *record)
{
    struct header header;

    record_start(record);
    if (!take_copy(batch, &header, sizeof header) || !take_text(batch, &record->peer) ||
        !take_text(batch, &record->forwarded))
        return false;
    record->request.cost = header.cost;
    record->request.max_wait = header.max_wait;
    record->request.attribute_count = header.attribute_count;
    record->ending_count = header.ending_count;
    return take_attributes(batch, record->attributes, header.attribute_count) &&
           take_attributes(batch, record->ending, header.ending_count);
}

int log_batch_take(struct text *batch, struct record *record, struct error *err)
{
    if (batch->length == 0)
        return 0;
    return take_record(batch, record) ? 1 : fail(err, -EINVAL, "the records are damaged");
}
