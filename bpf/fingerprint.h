/* An attack's fingerprint: the header values that set its packets apart. For the BPF program and
 * for user space alike. */
#pragma once

#include "compiler.h"
#include "terms.h"

/* It looks at the number fields up to here, and at so many leading bytes of the payload. */
enum { FINGERPRINT_FIELDS = FIELD_TCP_FLAGS + 1, LEADING_BYTES = 16 };

union leading_bytes {
    __u8 bytes[LEADING_BYTES];
    __u64 words[LEADING_BYTES / 8];
};

/* Of one packet. What it does not have is 0. */
struct header_values {
    union leading_bytes payload;
    __u32 service;
    __u16 numbers[FINGERPRINT_FIELDS];
    __u16 payload_length; /* up to LEADING_BYTES */
};

struct fingerprint {
    union leading_bytes payload, payload_mask;
    __u32 first_service, last_service;
    __u16 least[FINGERPRINT_FIELDS], most[FINGERPRINT_FIELDS];
    __u16 payload_start, payload_end; /* of the bytes in the mask */
};

INLINE bool covers_service(const struct fingerprint *fingerprint, __u32 service)
{
    return BRANCH(service >= fingerprint->first_service) && service <= fingerprint->last_service;
}

/* Without branches, which the verifier would follow one by one. */
INLINE bool fits_fingerprint(const struct fingerprint *fingerprint,
                             const struct header_values *values)
{
    __s64 margins = (__s64)values->payload_length - fingerprint->payload_end;
    __u64 differences = 0;

    for (int i = 0; i < FINGERPRINT_FIELDS; i++)
        margins |= ((__s64)values->numbers[i] - fingerprint->least[i]) |
                   ((__s64)fingerprint->most[i] - values->numbers[i]);
    for (int i = 0; i < LEADING_BYTES / 8; i++)
        differences |= (values->payload.words[i] ^ fingerprint->payload.words[i]) &
                       fingerprint->payload_mask.words[i];
    return BRANCH(margins >= 0) && BRANCH(!differences) &&
           covers_service(fingerprint, values->service);
}
