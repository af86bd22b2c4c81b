/* The archive of attacks, after an 'A'. Anything else is a few packets, which the detector gets as
 * a flood; the rules in its report must be valid. */
#include <sys/param.h>

#include "attack/archive.h"
#include "attack/detector.h"
#include "attack/report.h"
#include "base/file.h"
#include "fuzz/rig.h"

static void read_archive(struct text input)
{
    AUTO_FREE char *state_dir = rig_path("state"), *directory = rig_path("state/attacks");
    AUTO_JSON *reports = NULL;
    json_t *report;
    size_t i;

    MUST_SUCCEED(directory_make(directory, 0700, &err));
    rig_write("state/attacks/reports.json", input);
    if (!SUCCEEDS(archive_read(state_dir, &reports, &err)))
        return;

    AUTO_JSON *list = archive_list(state_dir, reports);
    json_array_foreach (list, i, report) {
        report_interrupt(report);
        free(report_targets(report));
        free(report_peak(report));
        free(report_passed(report));
    }
}

/* A record is the service in three bytes, the IP length, the transport header's offset, flags, the
 * bytes captured, and then those. */
static struct sample next_sample(struct text *rest)
{
    uint8_t head[7] = {0};
    size_t length = MIN(sizeof head, rest->length);

    memcpy(head, rest->data, length);

    struct sample sample = {.service = (head[0] << 16 | head[1] << 8 | head[2]) % (SERVICES + 1),
                            .bytes = head[3],
                            .weight = 100,
                            .slot = SLOT_UNMATCHED,
                            .reason = (head[5] & 7) % REASONS,
                            .socket = (head[5] >> 3) % 3,
                            .is_ipv6 = head[5] >> 7,
                            .ip_length = head[3],
                            .transport_at = head[4],
                            .captured = MIN(MIN(head[6], SAMPLE_BYTES), rest->length - length)};
    memcpy(sample.frame, rest->data + length, sample.captured);
    length += sample.captured;
    *rest = (struct text){rest->data + length, rest->length - length};
    return sample;
}

static void check_rules(const struct attack *attack)
{
    AUTO_JSON *report = attack_report(attack, 1, true, 0);
    const json_t *fingerprint;
    size_t i;

    REQUIRE(report);
    json_array_foreach (json_object_get(report, "fingerprints"), i, fingerprint) {
        AUTO_FREE char *text = xasprintf("packets: [%s]", json_text_at(fingerprint, "rule"));
        AUTO_POLICY struct policy *policy = NULL;

        MUST_SUCCEED(rig_parse_policy(text_of(text), &policy, &err));
    }
}

/* The first packet is the usual traffic, and then all come. */
static void detect(struct text input)
{
    enum { CALM_SLICES = 4, SLICES = 12, SAMPLES_A_SLICE = 16 };
    struct detector *detector = detector_new(1, 0);

    for (int slice = 1; slice <= SLICES; slice++) {
        struct text rest = input;

        for (int i = 0; i < (slice <= CALM_SLICES ? 1 : SAMPLES_A_SLICE); i++) {
            rest = rest.length ? rest : input;

            struct sample sample = next_sample(&rest);
            sample.time = sample.source.low = (uint64_t)(slice * SECOND / 5 - i);
            detector_add(detector, &sample);
        }
        detector_tick(detector, 1000, slice * SECOND / 5);
    }
    if (detector_attack(detector))
        check_rules(detector_attack(detector));
    detector_free(detector);
}

void fuzz(struct text input)
{
    if (input.length && input.data[0] == 'A')
        read_archive((struct text){input.data + 1, input.length - 1});
    else if (input.length)
        detect(input);
}
