#include "base/compression.h"

#include <zlib.h>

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

static void gzip_rewind(struct input *input)
{
    struct gzip *gzip = input->context;

    input_rewind(gzip->compressed);
    inflateReset(&gzip->stream);
    gzip->is_between_members = false;
}

static void gzip_close(struct input *input)
{
    AUTO_FREE struct gzip *gzip = input->context;

    inflateEnd(&gzip->stream);
    input_close(gzip->compressed);
}

static struct input *gzip_open(struct input *compressed)
{
    static const struct input_source source = {gzip_read, gzip_rewind, gzip_close};
    enum { GZIP_HEADER = 16 };
    struct gzip *gzip = xcalloc(1, sizeof *gzip);

    gzip->compressed = compressed;
    must(inflateInit2(&gzip->stream, GZIP_HEADER + MAX_WBITS) == Z_OK ? gzip : NULL);
    return input_of_source(compressed->name, &source, gzip);
}

int input_decompress(struct input **input, struct error *err)
{
    static const struct {
        const char *magic, *tool;
    } others[] = {{"\x28\xb5\x2f\xfd", "zstdcat"},
                  {"\xfd\x37zXZ", "xzcat"},
                  {"BZh", "bzcat"},
                  {"PK\x03\x04", "unzip -p"}};
    struct text start;

    TRY(input_peek(*input, 8, &start, err));
    for (size_t i = 0; i < COUNT_OF(others); i++)
        if (text_starts_with(start, text_of(others[i].magic)))
            return fail(err, -EINVAL, "%s is compressed, but not by gzip; unpack it with `%s`",
                        (*input)->name, others[i].tool);
    if (starts_gzip(start))
        *input = gzip_open(*input);
    return 0;
}
