#include "replay/capture.h"

#include <linux/if_ether.h>
#include <pcap/pcap.h>
#include <pcap/sll.h>
#include <sys/param.h>

/* The longest that the kernel will run; only segments that were merged on the host are longer. */
enum { LONGEST_FRAME = ETH_HLEN + 65535 };

/* How a kind of capture differs from what XDP sees. */
static const struct link_type {
    int type;
    bool raw;
    size_t header_length; /* of a header that stands in place of Ethernet's; else 0 */
    size_t protocol_at, direction_at;
} link_types[] = {
    {.type = DLT_EN10MB},
    {.type = DLT_RAW, .raw = true},
    {.type = DLT_IPV4, .raw = true},
    {.type = DLT_IPV6, .raw = true},
    {DLT_LINUX_SLL, false, SLL_HDR_LEN, offsetof(struct sll_header, sll_protocol),
     offsetof(struct sll_header, sll_pkttype) + 1},
    {DLT_LINUX_SLL2, false, SLL2_HDR_LEN, offsetof(struct sll2_header, sll2_protocol),
     offsetof(struct sll2_header, sll2_pkttype)},
};

struct capture {
    struct input *input;
    struct error read_error;
    pcap_t *pcap;
    const struct link_type *link;
    uint8_t frame[LONGEST_FRAME];
};

int capture_detect(struct input *input, struct error *err)
{
    /* pcapng, then pcap in microseconds and nanoseconds, in both byte orders. */
    static const char *const magics[] = {"\n\r\r\n", "\xd4\xc3\xb2\xa1", "\xa1\xb2\xc3\xd4",
                                         "\x4d\x3c\xb2\xa1", "\xa1\xb2\x3c\x4d"};
    struct text start;

    TRY(input_peek(input, 4, &start, err));
    for (size_t i = 0; i < COUNT_OF(magics); i++)
        if (start.length >= 4 && memcmp(start.data, magics[i], 4) == 0)
            return true;
    return false;
}

static ssize_t read_input(void *argument, char *buffer, size_t size)
{
    struct capture *capture = argument;
    struct text bytes;

    if (input_peek(capture->input, 1, &bytes, &capture->read_error))
        return -1;
    size = MIN(size, bytes.length);
    memcpy(buffer, bytes.data, size);
    input_skip(capture->input, size);
    return (ssize_t)size;
}

int capture_open(struct input *input, struct capture **out, struct error *err)
{
    CLEANUP(capture_close_cleanup) struct capture *capture = xcalloc(1, sizeof *capture);
    AUTO_FCLOSE FILE *file =
        must(fopencookie(capture, "r", (cookie_io_functions_t){.read = read_input}));
    char cause[PCAP_ERRBUF_SIZE];

    capture->input = input;
    capture->pcap =
        pcap_fopen_offline_with_tstamp_precision(file, PCAP_TSTAMP_PRECISION_NANO, cause);
    if (!capture->pcap)
        return fail(err, -EINVAL, "%s: %s", input->name, cause);
    file = NULL;
    for (size_t i = 0; i < COUNT_OF(link_types); i++)
        if (link_types[i].type == pcap_datalink(capture->pcap))
            capture->link = &link_types[i];
    if (!capture->link)
        return fail(
            err, -ENOTSUP, "%s holds %s frames; replay reads Ethernet, raw IP and `tcpdump -i any`",
            input->name, pcap_datalink_val_to_description_or_dlt(pcap_datalink(capture->pcap)));
    *out = TAKE(capture);
    return 0;
}

void capture_close(struct capture *capture)
{
    if (capture->pcap)
        pcap_close(capture->pcap);
    free(capture);
}

bool capture_is_raw(const struct capture *capture)
{
    return capture->link->raw;
}

int capture_next(struct capture *capture, struct captured *packet, struct error *err)
{
    const struct link_type *link = capture->link;
    struct pcap_pkthdr *header;
    const uint8_t *bytes;
    int found = pcap_next_ex(capture->pcap, &header, &bytes);

    if (found == PCAP_ERROR_BREAK)
        return 0;
    if (found != 1)
        return fail(err, -EINVAL, "%s",
                    capture->read_error.text[0] ? capture->read_error.text
                                                : pcap_geterr(capture->pcap));

    bool cooked = link->header_length && header->caplen >= link->header_length;
    size_t skipped = cooked ? link->header_length : 0, start = cooked ? ETH_HLEN : 0;
    size_t length = MIN(start + MAX(header->len, header->caplen) - skipped, LONGEST_FRAME);
    size_t copied = MIN(header->caplen - skipped, length - start);

    length = MAX(length, ETH_HLEN);
    if (cooked)
        memcpy(capture->frame + 2 * ETH_ALEN, bytes + link->protocol_at, 2);
    memcpy(capture->frame + start, bytes + skipped, copied);
    memset(capture->frame + start + copied, 0, length - start - copied);
    *packet = (struct captured){
        .time = (nanos)MIN((uint64_t)header->ts.tv_sec, UINT32_MAX) * SECOND + header->ts.tv_usec,
        .frame = capture->frame,
        .length = length,
        .outgoing = cooked && bytes[link->direction_at] == LINUX_SLL_OUTGOING};
    return 1;
}
