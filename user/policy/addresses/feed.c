#include "policy/addresses/feed.h"

#include "policy/addresses/feed_json.h"
#include "policy/addresses/feed_text.h"

/* Brackets also start an IPv6 address, a section and a set of nftables'. */
static bool starts_json(struct text start)
{
    while (start.length && (start.data[0] == '#' || start.data[0] == '/')) {
        text_cut(&start, '\n');
        start = text_trim(start);
    }
    if (start.length < 2 || (start.data[0] != '{' && start.data[0] != '['))
        return false;
    start = text_trim((struct text){start.data + 1, start.length - 1});
    return start.length && strchr("\"{}[]", start.data[0]);
}

static bool starts_page(struct text start)
{
    struct text tag = {start.data, 5};

    return start.length >= tag.length && is_one_of(tag, " <!doc <html <head <body <?xml ");
}

int feed_read(struct feed *feed, struct input *input, struct error *err)
{
    struct text start;

    TRY(input_peek(input, 4096, &start, err));
    start = text_trim(text_without_bom(start));
    feed->is_blank = true;
    if (starts_page(start))
        return fail(err, -EINVAL, "%s:1: this is HTML or XML, as a failed download leaves",
                    input->name);
    return (starts_json(start) ? feed_read_json : feed_read_text)(feed, input, err);
}
