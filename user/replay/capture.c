#include "replay/capture.h"

#include <linux/if_ether.h>
#include <net/if_arp.h>
#include <pcap/pcap.h>
#include <pcap/sll.h>
#include <sys/param.h>

#include "base/hash.h"
#include "replay/copies.h"
#include "replay/segments.h"

/* The longest that the kernel will run; only segments that were merged on the host are longer. */
enum { LONGEST_FRAME = ETH_HLEN + LARGEST_MTU };
enum { LONGEST_MERGED = 512 << 10 };
/* An IPv6 and a TCP header, which even a short snapshot has. */
enum { COMPARED_BYTES = 60 };

/* How a kind of capture differs from what XDP sees. */
static const struct link_type {
    int type;
    bool raw;
    size_t header_length; /* of a header that stands in place of Ethernet's; else 0 */
    size_t protocol_at, direction_at, device_type_at;
    size_t interface_at; /* 0 if it names none */
} link_types[] = {
    {.type = DLT_EN10MB},
    {.type = DLT_RAW, .raw = true},
    {.type = DLT_IPV4, .raw = true},
    {.type = DLT_IPV6, .raw = true},
    {DLT_LINUX_SLL, false, SLL_HDR_LEN, offsetof(struct sll_header, sll_protocol),
     offsetof(struct sll_header, sll_pkttype) + 1, offsetof(struct sll_header, sll_hatype), 0},
    {DLT_LINUX_SLL2, false, SLL2_HDR_LEN, offsetof(struct sll2_header, sll2_protocol),
     offsetof(struct sll2_header, sll2_pkttype), offsetof(struct sll2_header, sll2_hatype),
     offsetof(struct sll2_header, sll2_if_index)},
};

struct capture {
    struct input *input;
    struct error read_error;
    pcap_t *pcap;
    const struct link_type *link;
    size_t mtu;
    struct copies *copies;
    struct capture_counts counts;

    /* The record at hand. */
    nanos time;
    size_t length, ip_at; /* the length may be beyond `frame` */
    bool is_loopback;
    unsigned repeats; /* times that it is still to be given */
    struct segments segments;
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
        if (text_starts_with(start, text_of(magics[i])))
            return true;
    return false;
}

static ssize_t read_input(void *argument, char *buffer, size_t size)
{
    struct capture *capture = argument;
    ssize_t length = input_read(capture->input, buffer, size, &capture->read_error);

    return length < 0 ? -1 : length;
}

int capture_open(struct input *input, size_t mtu, struct capture **out, struct error *err)
{
    CLEANUP(capture_close_cleanup) struct capture *capture = xcalloc(1, sizeof *capture);
    AUTO_FCLOSE FILE *file =
        must(fopencookie(capture, "r", (cookie_io_functions_t){.read = read_input}));
    char cause[PCAP_ERRBUF_SIZE];

    capture->input = input;
    capture->mtu = mtu;
    capture->copies = copies_new();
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
    copies_free(capture->copies);
    free(capture);
}

bool capture_is_raw(const struct capture *capture)
{
    return capture->link->raw;
}

const struct capture_counts *capture_counts(const struct capture *capture)
{
    return &capture->counts;
}

/* A cooked header stands in place of Ethernet's. */
static void copy_frame(struct capture *capture, const struct pcap_pkthdr *header,
                       const uint8_t *bytes, bool cooked)
{
    size_t skipped = cooked ? capture->link->header_length : 0, start = cooked ? ETH_HLEN : 0;
    size_t whole = MIN(start + MAX(header->len, header->caplen) - skipped, LONGEST_MERGED);
    size_t length = MIN(whole, LONGEST_FRAME);
    size_t copied = MIN(header->caplen - skipped, length - start);

    length = MAX(length, ETH_HLEN);
    if (cooked)
        memcpy(capture->frame + 2 * ETH_ALEN, bytes + capture->link->protocol_at, 2);
    memcpy(capture->frame + start, bytes + skipped, copied);
    memset(capture->frame + start + copied, 0, length - start - copied);
    capture->length = MAX(whole, length);
    capture->ip_at = capture->link->raw ? 0 : frame_ip_offset(capture->frame, capture->length);
    capture->time =
        (nanos)MIN((uint64_t)header->ts.tv_sec, UINT32_MAX) * SECOND + header->ts.tv_usec;
}

/* How many packets that came in the record stands for. Tags differ between copies. */
static unsigned weigh_cooked(struct capture *capture, const uint8_t *cooked)
{
    const struct link_type *link = capture->link;
    size_t start = capture->ip_at < capture->length ? capture->ip_at : ETH_HLEN;
    size_t length = capture->length - start;
    uint32_t interface = 0;
    uint16_t device_type;

    memcpy(&device_type, cooked + link->device_type_at, sizeof device_type);
    capture->is_loopback = ntohs(device_type) == ARPHRD_LOOPBACK;
    if (cooked[link->direction_at] == LINUX_SLL_OUTGOING) {
        capture->counts.outgoing++;
        return 0;
    }
    if (link->interface_at)
        memcpy(&interface, cooked + link->interface_at, sizeof interface);

    unsigned weight = copies_weigh(
        capture->copies,
        hash_stable((struct text){(char *)capture->frame + start, MIN(length, COMPARED_BYTES)}),
        interface, capture->time);
    capture->counts.copies += 1 - (uint64_t)weight;
    return weight;
}

static int read_record(struct capture *capture, struct error *err)
{
    struct pcap_pkthdr *header;
    const uint8_t *bytes;
    int found = pcap_next_ex(capture->pcap, &header, &bytes);

    if (found == PCAP_ERROR_BREAK)
        return 0;
    capture->counts.records++;
    if (capture->read_error.text[0])
        return fail(err, -EIO, "%s", capture->read_error.text);
    if (found != 1)
        return fail(err, feof(pcap_file(capture->pcap)) ? -ENODATA : -EINVAL, "%s",
                    pcap_geterr(capture->pcap));

    bool is_cooked = capture->link->header_length && header->caplen >= capture->link->header_length;
    copy_frame(capture, header, bytes, is_cooked);
    capture->repeats = is_cooked ? weigh_cooked(capture, bytes) : 1;
    if (capture->repeats && !capture->is_loopback && capture->ip_at + capture->mtu <= LONGEST_FRAME)
        capture->segments =
            segments_of_frame(capture->frame, capture->length, capture->ip_at, capture->mtu);
    if (capture->segments.left) {
        capture->counts.merged++;
        capture->repeats = 0;
    }
    return 1;
}

int capture_next(struct capture *capture, struct captured *packet, struct error *err)
{
    while (!capture->repeats && !capture->segments.left) {
        int found = read_record(capture, err);

        if (found <= 0)
            return found;
    }
    *packet = (struct captured){capture->time, capture->frame, MIN(capture->length, LONGEST_FRAME)};
    if (capture->segments.left) {
        packet->length = segments_next(&capture->segments);
        capture->counts.segments++;
    } else {
        capture->repeats--;
    }
    return 1;
}
