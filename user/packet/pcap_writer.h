/* Writes samples as a pcap file of Ethernet frames. */
#pragma once

#include "base/clock.h"
#include "base/memory.h"

struct sample;
struct pcap_writer;

/* Takes over `file`, also if it fails. */
int pcap_writer_open(FILE *file, struct pcap_writer **writer, struct error *err);
void pcap_writer_close(struct pcap_writer *writer);
DEFINE_CLEANUP(struct pcap_writer *, pcap_writer_close)

/* Writes up to `most` bytes of the frame. One that has no link header gets one, with addresses of
 * zeros. `boot_time` is the wall clock less the monotonic one. */
void pcap_writer_add(struct pcap_writer *writer, const struct sample *sample, size_t most,
                     nanos boot_time);

/* Fails if anything so far could not be written. */
int pcap_writer_flush(struct pcap_writer *writer, struct error *err);
