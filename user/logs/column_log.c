/* Splits a line of the W3C extended format, whose #Fields line has named the columns. */
#include "logs/internal.h"

int column_log_split(struct log_reader *reader, struct text line, struct error *err)
{
    struct text names = text_of(reader->columns);
    char separator = memchr(line.data, '\t', line.length) ? '\t' : ' ';

    for (struct text name; (name = take_word(&names)).length > 0;) {
        if (!line.data)
            return fail(err, -EINVAL, "it has fewer columns than #Fields names");

        struct value value = {text_unquote(text_cut(&line, separator)), VALUE_STRING, true};
        if (!text_equal(value.text, TEXT("-")))
            TRY(fields_take(reader, name_meaning(reader, NULL, name), name, &value, err));
    }
    return line.data ? fail(err, -EINVAL, "it has more columns than #Fields names") : 0;
}
