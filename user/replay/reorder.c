#include "replay/reorder.h"

#include <sys/param.h>

#include "logs/batch.h"

/* A longer request counts as starting this long before its end. */
#define WINDOW (5 * MINUTE)
/* About 600,000 lines. In a busier log, the window is shorter. */
enum { MAX_HELD_BYTES = 256 << 20 };

struct held {
    uint64_t line;
    nanos end, max_lateness;
    size_t excerpt_length, name_length, size;
    char bytes[]; /* the excerpt, the peer's name, and the record */
};

static nanos end_of(const struct record *record)
{
    return record->time + (record->time_is_end ? 0 : MAX(record->duration, 0));
}

bool reorder_is_step(const struct reorder *reorder, const struct record *record)
{
    return end_of(record) < reorder->latest_end - WINDOW;
}

/* At one instant, a second's short requests would all seem to be in flight together. Multiples of
 * the golden ratio spread any run of lines evenly. */
static nanos place_in_second(uint64_t line)
{
    return (nanos)(line * 618034 % 1000000) * MICROSECOND;
}

void reorder_add(struct reorder *reorder, const struct record *record, struct source_line line)
{
    struct buffer *bytes = &reorder->scratch;
    size_t excerpt_length = MIN(line.text.length, MAX_EXCERPT + 1);
    nanos duration = MAX(record->duration, 0), end = end_of(record);

    if (record->has_whole_seconds && duration > 0)
        end += place_in_second(line.number);
    bytes->length = 0;
    buffer_add(bytes, line.text.data, excerpt_length);
    buffer_add(bytes, record->peer_name.data, record->peer_name.length);
    log_batch_add(bytes, record);

    struct held *held = xreallocarray(NULL, sizeof *held + bytes->length, 1);
    *held = (struct held){
        line.number,  end, record->max_lateness, excerpt_length, record->peer_name.length,
        bytes->length};
    memcpy(held->bytes, bytes->data, bytes->length);
    reorder->bytes += sizeof *held + held->size;
    reorder->latest_end = MAX(reorder->latest_end, end);
    queue_add(&reorder->queue, MAX(end - duration, reorder->last_start), held);
}

bool reorder_take(struct reorder *reorder, bool is_last, struct record *record,
                  struct source_line *line)
{
    bool is_forced = is_last || reorder->bytes > MAX_HELD_BYTES;
    struct error ignored;

    if (is_last && reorder->queue.count == 0)
        reorder->latest_end = reorder->last_start = 0;
    if (!queue_is_due(&reorder->queue, is_forced ? NEVER : reorder->latest_end - WINDOW))
        return false;

    struct queued next = queue_take(&reorder->queue);
    struct held *held = next.item;
    size_t skipped = held->excerpt_length + held->name_length;
    free(EXCHANGE(reorder->taken, held));
    reorder->bytes -= sizeof *held + held->size;
    log_batch_take(&(struct text){held->bytes + skipped, held->size - skipped}, record, &ignored);
    record->time = reorder->last_start = next.time;
    record->duration = MAX(held->end - next.time, 0);
    record->max_lateness = held->max_lateness;
    record->peer_name = (struct text){held->bytes + held->excerpt_length, held->name_length};
    *line = (struct source_line){held->line, {held->bytes, held->excerpt_length}};
    return true;
}

void reorder_clear(struct reorder *reorder)
{
    queue_clear(&reorder->queue);
    buffer_free(&reorder->scratch);
    free(reorder->taken);
}
