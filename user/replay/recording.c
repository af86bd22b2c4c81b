#include <zlib.h>

#include "replay/replay.h"

struct gzip {
    struct input *compressed;
    z_stream stream;
    bool is_between_members; /* files that were joined are a member each */
};

static ssize_t gzip_read(struct input *input, char *buffer, size_t size, struct error *err)
{
    struct gzip *gzip = input->context;
    z_stream *stream = &gzip->stream;
    struct text bytes;

    stream->next_out = (Bytef *)buffer;
    stream->avail_out = (uInt)size;
    while (stream->avail_out == size) {
        TRY(input_peek(gzip->compressed, 1, &bytes, err));
        if (bytes.length == 0 && gzip->is_between_members)
            return 0;
        stream->next_in = (Bytef *)bytes.data;
        stream->avail_in = (uInt)bytes.length;

        int code = inflate(stream, Z_NO_FLUSH);
        if (code != Z_OK && code != Z_STREAM_END)
            return fail(err, -EINVAL, "cannot decompress %s: %s", input->name,
                        stream->msg ?: "it is cut short");
        input_skip(gzip->compressed, bytes.length - stream->avail_in);
        gzip->is_between_members = code == Z_STREAM_END;
        if (gzip->is_between_members)
            inflateReset(stream);
    }
    return (ssize_t)(size - stream->avail_out);
}

static void gzip_close(struct input *input)
{
    AUTO_FREE struct gzip *gzip = input->context;

    inflateEnd(&gzip->stream);
    input_close(gzip->compressed);
}

static struct input *gzip_open(struct input *compressed)
{
    enum { GZIP_HEADER = 16 };
    struct input *input = input_without_file(compressed->name);
    struct gzip *gzip = input->context = xcalloc(1, sizeof *gzip);

    gzip->compressed = compressed;
    must(inflateInit2(&gzip->stream, GZIP_HEADER + MAX_WBITS) == Z_OK ? gzip : NULL);
    input->read = gzip_read;
    input->close = gzip_close;
    return input;
}

static int refuse_unreadable_encoding(struct input *input, struct error *err)
{
    static const struct {
        const char *magic, *remedy;
    } kinds[] = {{"\x28\xb5\x2f\xfd", "is compressed; pipe it through zstdcat"},
                 {"\xfd\x37zXZ", "is compressed; pipe it through xzcat"},
                 {"BZh", "is compressed; pipe it through bzcat"},
                 {"\xff\xfe", "is UTF-16; pipe it through `iconv -f UTF-16`"},
                 {"\xfe\xff", "is UTF-16; pipe it through `iconv -f UTF-16`"}};
    struct text start;

    TRY(input_peek(input, 8, &start, err));
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (text_starts_with(start, text_of(kinds[i].magic)))
            return fail(err, -EINVAL, "%s %s into `rateweir replay POLICY -`", input->name,
                        kinds[i].remedy);
    return 0;
}

int recording_open(const char *path, struct input **out, struct error *err)
{
    AUTO_INPUT struct input *input = strcmp(path, "-") == 0 ? input_of_stdin() : NULL;
    struct text start;

    if (!input)
        TRY(input_open(path, &input, err));
    TRY(input_peek(input, 2, &start, err));
    if (text_starts_with(start, TEXT("\x1f\x8b")))
        input = gzip_open(input);
    TRY(refuse_unreadable_encoding(input, err));
    *out = TAKE(input);
    return 0;
}
