#include "base/compression.h"
#include "replay/replay.h"

int recording_open(const char *path, struct input **out, struct error *err)
{
    AUTO_INPUT struct input *input = strcmp(path, "-") == 0 ? input_of_stdin() : NULL;
    struct text start;

    if (!input)
        TRY(input_open(path, &input, err));
    TRY(input_decompress(&input, err));
    TRY(input_peek(input, 2, &start, err));
    if (text_starts_with(start, TEXT("\xff\xfe")) || text_starts_with(start, TEXT("\xfe\xff")))
        return fail(err, -EINVAL,
                    "%s is UTF-16; pipe it through `iconv -f UTF-16` into "
                    "`rateweir replay POLICY -`",
                    input->name);
    *out = TAKE(input);
    return 0;
}
