/* The encoding of SPOP 2.0, which HAProxy's SPOE speaks to its agents (doc/SPOE.txt there). */
#pragma once

#include "base/address.h"
#include "base/buffer.h"

enum spop_frame_type {
    SPOP_HAPROXY_HELLO = 1,
    SPOP_HAPROXY_DISCONNECT = 2,
    SPOP_NOTIFY = 3,
    SPOP_AGENT_HELLO = 101,
    SPOP_AGENT_DISCONNECT = 102,
    SPOP_ACK = 103,
};

enum spop_type {
    SPOP_NULL,
    SPOP_BOOLEAN,
    SPOP_INT32,
    SPOP_UINT32,
    SPOP_INT64,
    SPOP_UINT64,
    SPOP_IPV4,
    SPOP_IPV6,
    SPOP_STRING,
    SPOP_BINARY,
};

/* Why a connection is closed. */
enum spop_status {
    SPOP_NORMAL = 0,
    SPOP_TIMEOUT = 2,
    SPOP_TOO_BIG = 3,
    SPOP_INVALID = 4,
    SPOP_BAD_VERSION = 8,
    SPOP_BAD_FRAME_SIZE = 9,
    SPOP_FRAGMENTED = 10,
};

enum { SPOP_LENGTH_SIZE = 4 };

/* Reading past the end, or anything malformed, gives zeros and sets `has_failed`. */
struct spop_reader {
    const char *at, *end;
    bool has_failed;
};

struct spop_frame {
    enum spop_frame_type type;
    bool is_whole; /* not a fragment */
    uint64_t id;   /* HAProxy's stream and frame numbers, of 32 bits each */
    struct spop_reader payload;
};

struct spop_value {
    enum spop_type type;
    uint64_t number;   /* of a boolean or an integer */
    struct text bytes; /* of the rest */
};

static inline struct spop_reader spop_reader_of(struct text bytes)
{
    return (struct spop_reader){bytes.data, bytes.data + bytes.length, false};
}

static inline bool spop_has_more(const struct spop_reader *reader)
{
    return reader->at < reader->end;
}

/* `bytes` is what follows the length. */
struct spop_frame spop_read_frame(struct text bytes);
uint8_t spop_read_byte(struct spop_reader *reader);
struct text spop_read_string(struct spop_reader *reader);
struct spop_value spop_read_value(struct spop_reader *reader);

/* As an attribute has it. A number or an address is written into `room`. */
struct text spop_value_text(const struct spop_value *value, struct words *room);

/* Returns where the frame starts, for spop_end. */
size_t spop_begin(struct buffer *out, enum spop_frame_type type, uint64_t id);
void spop_end(struct buffer *out, size_t start);

/* An item of a hello or a disconnect. */
void spop_add_text(struct buffer *out, struct text name, struct text value);
void spop_add_number(struct buffer *out, struct text name, uint32_t value);

/* An action of an ack: sets a variable of the HTTP transaction. */
void spop_set_text(struct buffer *out, struct text name, struct text value);
void spop_set_number(struct buffer *out, struct text name, uint32_t value);
