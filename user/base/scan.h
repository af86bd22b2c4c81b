/* Works on text eight bytes at a time: for tokens too short to pay for a call of the C library. */
#pragma once

#include <endian.h>
#include <stdint.h>
#include <string.h>

#define EACH_BYTE(byte) (UINT64_C(0x0101010101010101) * (uint8_t)(byte))

static inline uint32_t load_le32(const char *at)
{
    uint32_t word;

    memcpy(&word, at, sizeof word);
    return le32toh(word);
}

static inline uint64_t load_le64(const char *at)
{
    uint64_t word;

    memcpy(&word, at, sizeof word);
    return le64toh(word);
}

/* Each sets the high bit of the word's first such byte, of none before it, and perhaps of later
 * ones. `limit` is at most 128. */
static inline uint64_t bytes_below(uint64_t word, char limit)
{
    return (word - EACH_BYTE(limit)) & ~word & EACH_BYTE(0x80);
}

static inline uint64_t bytes_equal(uint64_t word, char byte)
{
    return bytes_below(word ^ EACH_BYTE(byte), 1);
}

/* The first byte that `mark`, an OR of the above, marks; or `end`. */
static inline const char *scan_until(const char *at, const char *end, uint64_t (*mark)(uint64_t))
{
    for (uint64_t marks; end - at >= 8; at += 8)
        if ((marks = mark(load_le64(at))))
            return at + __builtin_ctzll(marks) / 8;
    while (at < end && !(mark((uint8_t)*at) & 0x80))
        at++;
    return at;
}

/* ascii_lower of each byte. */
static inline uint64_t bytes_lower(uint64_t word)
{
    uint64_t low_bits = word & EACH_BYTE(0x7f);
    uint64_t is_upper =
        (low_bits + EACH_BYTE(0x80 - 'A')) & ~(low_bits + EACH_BYTE(0x7f - 'Z')) & ~word;

    return word | (is_upper & EACH_BYTE(0x80)) >> 2;
}
