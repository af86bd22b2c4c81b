#include "base/address.h"

#include <arpa/inet.h>
#include <endian.h>

ip_address address_of_bytes(const void *bytes)
{
    uint64_t halves[2];

    memcpy(halves, bytes, sizeof halves);
    return (ip_address)be64toh(halves[0]) << 64 | be64toh(halves[1]);
}

void address_to_bytes(ip_address address, void *bytes)
{
    uint64_t halves[2] = {htobe64((uint64_t)(address >> 64)), htobe64((uint64_t)address)};

    memcpy(bytes, halves, sizeof halves);
}

bool address_parse(struct text text, ip_address *address)
{
    char string[INET6_ADDRSTRLEN];
    struct in6_addr six;
    struct in_addr four;

    if (!text.length || text.length >= sizeof string || memchr(text.data, '\0', text.length))
        return false;
    memcpy(string, text.data, text.length);
    string[text.length] = '\0';
    if (inet_pton(AF_INET, string, &four) == 1)
        *address = IPV4_FIRST | ntohl(four.s_addr);
    else if (inet_pton(AF_INET6, string, &six) == 1)
        *address = address_of_bytes(&six);
    else
        return false;
    return true;
}

static bool length_parse(struct text digits, unsigned most, unsigned *length)
{
    *length = 0;
    for (size_t i = 0; i < digits.length; i++) {
        if (digits.data[i] < '0' || digits.data[i] > '9' || *length > most)
            return false;
        *length = *length * 10 + (unsigned)(digits.data[i] - '0');
    }
    return digits.length && *length <= most;
}

int prefix_parse(struct text text, struct prefix *prefix, struct error *err)
{
    struct text rest = text, first = text_trim(text_cut(&rest, '/'));
    ip_address address;

    if (!address_parse(first, &address))
        return fail(err, -EINVAL, "\"%.*s\" is not an IP address or prefix",
                    text.length < 100 ? (int)text.length : 100, text.data);

    unsigned most = memchr(first.data, ':', first.length) ? 128 : 32, length = most;
    if (rest.data && !length_parse(text_trim(rest), most, &length))
        return fail(err, -EINVAL, "the prefix length of %.*s must be a number from 0 to %u",
                    TEXT_ARGS(first), most);
    *prefix = prefix_of(address, length + 128 - most);
    return 0;
}

bool address_of_socket(const struct sockaddr *socket, ip_address *address)
{
    if (socket->sa_family == AF_INET)
        *address = IPV4_FIRST | ntohl(((const struct sockaddr_in *)socket)->sin_addr.s_addr);
    else if (socket->sa_family == AF_INET6)
        *address = address_of_bytes(&((const struct sockaddr_in6 *)socket)->sin6_addr);
    else
        return false;
    return true;
}

struct words address_words(ip_address address)
{
    struct words words;
    uint8_t bytes[16];

    address_to_bytes(address, bytes);
    if (address_is_ipv4(address))
        inet_ntop(AF_INET, bytes + IPV4_MAPPED_BITS / 8, words.text, sizeof words.text);
    else
        inet_ntop(AF_INET6, bytes, words.text, sizeof words.text);
    return words;
}

struct words prefix_words(struct prefix prefix)
{
    struct words address = address_words(prefix.address);
    unsigned mapped = address_is_ipv4(prefix.address) ? IPV4_MAPPED_BITS : 0;

    if (prefix.length == 128)
        return address;
    return words_printf("%s/%u", address.text, prefix.length - mapped);
}
