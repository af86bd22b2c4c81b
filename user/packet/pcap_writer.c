#include "packet/pcap_writer.h"

#include <linux/if_ether.h>
#include <netinet/in.h>
#include <pcap/pcap.h>
#include <string.h>
#include <sys/param.h>

#include "state.h"

struct pcap_writer {
    pcap_dumper_t *dumper;
    int failure; /* the errno of the first write that failed */
};

DEFINE_CLEANUP(pcap_t *, pcap_close)

int pcap_writer_open(FILE *file, struct pcap_writer **writer, struct error *err)
{
    CLEANUP(pcap_close_cleanup)
    pcap_t *format = must(pcap_open_dead(DLT_EN10MB, ETH_HLEN + SAMPLE_BYTES));
    pcap_dumper_t *dumper = pcap_dump_fopen(format, file);

    /* libpcap has closed the file. */
    if (!dumper)
        return fail(err, -EIO, "%s", pcap_geterr(format));
    *writer = xcalloc(1, sizeof **writer);
    (*writer)->dumper = dumper;
    return 0;
}

void pcap_writer_close(struct pcap_writer *writer)
{
    pcap_dump_close(writer->dumper);
    free(writer);
}

void pcap_writer_add(struct pcap_writer *writer, const struct sample *sample, size_t most,
                     nanos boot_time)
{
    struct {
        struct ethhdr link;
        uint8_t packet[SAMPLE_BYTES];
    } frame = {.link.h_proto = htons(sample->frame[0] >> 4 == 6 ? ETH_P_IPV6 : ETH_P_IP)};
    uint32_t added = sample->is_raw_ip ? ETH_HLEN : 0;
    uint32_t captured = (uint32_t)MIN(MIN(sample->captured, sample->bytes), most);
    struct pcap_pkthdr header = {timeval_of(boot_time + (nanos)sample->time), added + captured,
                                 added + sample->bytes};

    memcpy(frame.packet, sample->frame, captured);
    pcap_dump((u_char *)writer->dumper, &header, added ? (u_char *)&frame : frame.packet);
    if (!writer->failure && ferror(pcap_dump_file(writer->dumper)))
        writer->failure = errno;
}

int pcap_writer_flush(struct pcap_writer *writer, struct error *err)
{
    if (!writer->failure && pcap_dump_flush(writer->dumper))
        writer->failure = errno;
    errno = writer->failure;
    return errno ? fail_errno(err, "cannot write the capture") : 0;
}
