/* The quick readers and writers of text, each against a plain one. */
#include <arpa/inet.h>
#include <sys/mman.h>

#include "asking.h"
#include "base/flat_json.h"
#include "base/input.h"

static const char *any_of(uint64_t *seed, const char *const *words, size_t count)
{
    return words[draw(seed, count)];
}

#define ANY_OF(seed, ...)                                                                          \
    any_of((seed), (const char *const[]){__VA_ARGS__}, COUNT_OF(((const char *[]){__VA_ARGS__})))

static size_t line_length(uint64_t *seed)
{
    return 1 + draw(seed, draw(seed, 20000) ? 8 : 300000);
}

static void lines_end_anywhere_in_the_buffer(void **state)
{
    AUTO_FCLOSE FILE *file = fdopen(memfd_create("lines", MFD_CLOEXEC), "w");
    AUTO_INPUT struct input *input = NULL;
    const int count = 1000000;
    uint64_t lengths = 0, endings = 0;
    struct text line;
    struct error cause;

    for (int i = 0; i < count; i++)
        fprintf(file, "%*d%s", (int)line_length(&lengths), i % 10,
                ANY_OF(&endings, "\n", "\r\n", "\r"));
    fflush(file);
    assert_succeeds(input_open(words_printf("/proc/self/fd/%d", fileno(file)).text, &input, &err));
    lengths = 0;
    for (int i = 0; i < count; i++) {
        assert_int_equal(input_line(input, &line, &cause), 1);
        assert_int_equal(line.length, line_length(&lengths));
        assert_int_equal(line.data[line.length - 1], '0' + i % 10);
    }
    assert_int_equal(input_line(input, &line, &cause), 0);
}

static struct words random_object(uint64_t *seed)
{
    struct words object = {"{"};

    for (uint64_t left = 1 + draw(seed, 3); left > 0; left--)
        object = words_printf(
            "%s%s:%s%s%s", object.text, ANY_OF(seed, "\"a\"", " \"b\" ", "\"c\"", "\"\"", "d"),
            ANY_OF(seed, "", "", "", " ", "-", "0"),
            ANY_OF(seed, "0", "7", "0.0", "0.25", "1.", ".5", "1e3", "1800000000.1234567", "true",
                   "false", "null", "nul", "\"x y\"", "\"\\n\"", "\"\t\"", "\"\xff\"", "[]",
                   "999999999999999999", "9999999999999999999"),
            left > 1 ? ANY_OF(seed, ",", ", ", ",\r\n\t", "")
                     : ANY_OF(seed, "}", " }", ",}", "}}", ""));
    return object;
}

static void flat_json_is_read_as_jansson_reads_it(void **state)
{
    struct member members[MAX_FLAT_MEMBERS];
    uint64_t seed = 0, compared = 0;

    for (int i = 0; i < 100000; i++) {
        struct words object = random_object(&seed);
        size_t count = flat_json_split(text_of(object.text), members);
        AUTO_JSON *parsed = count ? json_loads(object.text, JSON_REJECT_DUPLICATES, NULL) : NULL;

        assert_int_equal(json_object_size(parsed), count);
        for (const struct member *member = members; member < members + count; member++) {
            json_t *value = json_object_getn(parsed, member->name.data, member->name.length);
            AUTO_FREE char *text = json_dumps(value, JSON_ENCODE_ANY);

            assert_int_equal(json_typeof(value), member->type);
            assert_true(!json_is_number(value) || json_number_value(value) == member->number);
            assert_true(json_is_real(value) ||
                        text_equal(text_of(json_string_value(value) ?: text), member->text));
            compared++;
        }
    }
    assert_true(compared > 3000);
}

static void decimals_are_read_as_strtod_reads_them(void **state)
{
    struct member members[MAX_FLAT_MEMBERS];
    const int count = 50000;
    int split = 0;

    for (int i = 0; i < count; i++) {
        struct words number = words_printf(i % 2 ? "1.%05d1" : "1800000000.%07d", i);

        if (flat_json_split(text_of(words_printf("{\"a\":%s}", number.text).text), members)) {
            assert_true(members[0].number == strtod(number.text, NULL));
            split++;
        }
        struct member real = {.type = JSON_REAL, .number = strtod(number.text, NULL)};
        if (i % 2)
            assert_string_equal(member_text(&real, (char[NUMBER_SIZE]){0}).data, number.text);
    }
    assert_true(split > count * 0.99);
}

static void strings_end_at_any_offset(void **state)
{
    struct member members[MAX_FLAT_MEMBERS];

    for (int length = 0; length < 20; length++) {
        for (int byte = 1; byte < 256; byte++) {
            struct words object = words_printf("{\"a\":\"%*s%c\"}", length, "", byte);
            bool is_plain = byte >= ' ' && byte < 0x80 && byte != '"' && byte != '\\';

            assert_int_equal(flat_json_split(text_of(object.text), members), is_plain);
            assert_true(!is_plain || members[0].text.length == (size_t)length + 1);
        }
    }
}

static struct words random_address(uint64_t *seed)
{
    bool is_dotted = draw(seed, 3) == 0;
    struct words text = words_printf("%s", ANY_OF(seed, "", "", "", "", ":", "::"));

    for (uint64_t left = draw(seed, 2) ? 8U - 4 * is_dotted : draw(seed, 10); left > 0; left--) {
        const char *odd = ANY_OF(seed, "", "00", "256", "0255", "12345", "g", "1.2.3.4", ":", " ",
                                 "1.2.3.04", "4294967297", "\xb1");
        const char *usual = is_dotted ? ANY_OF(seed, "0", "7", "10", "255")
                                      : ANY_OF(seed, "0", "db8", "FFFF", "0a09");
        const char *mark = is_dotted ? "." : ":";

        text = words_printf("%s%s%s", text.text, draw(seed, 8) ? usual : odd, left > 1 ? mark : "");
    }
    return text;
}

static void addresses_are_read_as_inet_pton_reads_them(void **state)
{
    uint64_t seed = 0, valid = 0;

    for (int i = 0; i < 300000; i++) {
        struct words text = random_address(&seed);
        uint8_t bytes[16] = {[10] = 0xff, 0xff};
        bool is_valid = inet_pton(AF_INET, text.text, bytes + 12) == 1 ||
                        inet_pton(AF_INET6, text.text, bytes) == 1;
        ip_address address;

        if (address_parse(text_of(text.text), &address) != is_valid ||
            (is_valid && address != address_of_bytes(bytes)))
            fail_test("%s is misread", text.text);
        valid += is_valid;
    }
    assert_true(valid > 50000 && valid < 250000);
}

static void every_octet_is_read_in_every_place(void **state)
{
    for (unsigned number = 0; number < 4 * 1100; number++) {
        unsigned octets[4] = {1, 22, 133, 4}, octet = octets[number % 4] = number / 4;
        struct words text = words_printf("%u.%u.%u.%u", octets[0], octets[1], octets[2], octets[3]);
        ip_address address = 0;

        assert_int_equal(address_parse(text_of(text.text), &address), octet <= 255);
        assert_true(octet > 255 || strcmp(address_words(address).text, text.text) == 0);
    }
}

static void any_byte_of_an_address_may_be_wrong(void **state)
{
    static const char *const samples[] = {"1.2.3.4", "10.0.0.1", "1.22.133.4", "255.200.100.199"};

    for (size_t i = 0; i < COUNT_OF(samples); i++) {
        size_t length = strlen(samples[i]);

        for (size_t change = 0; change < 256 * length; change++) {
            AUTO_FREE char *text = xstrdup(samples[i]);
            ip_address address;

            text[change / 256] = (char)change;
            assert_int_equal(address_parse((struct text){text, length}, &address),
                             (char)change && inet_pton(AF_INET, text, &(uint32_t){0}) == 1);
        }
    }
}

/* A whole URL's path is read a byte at a time. */
static void a_path_is_read_as_in_a_whole_url(void **state)
{
    uint64_t seed = 0;

    for (int i = 0; i < 200000; i++) {
        struct words url = {"http://host/"};
        char quick[sizeof url + PATH_SLACK], plain[sizeof url + PATH_SLACK];
        bool is_ambiguous, should_be;

        for (uint64_t left = draw(&seed, 12); left > 0; left--)
            url =
                words_printf("%s%s", url.text,
                             draw(&seed, 3) ? ANY_OF(&seed, "/", "a", "Items", "Z", "v1.2", "@[`{")
                                            : ANY_OF(&seed, ".", "..", "%2F", "%", "?", "#", ";",
                                                     "\\", "$", "\xc3\x9a", "\xaf", "\x7f", "0"));

        struct text path =
            target_path(text_of(url.text + strlen("http://host")), quick, &is_ambiguous);
        if (!text_equal(path, target_path(text_of(url.text), plain, &should_be)) ||
            is_ambiguous != should_be)
            fail_test("%s is misread", url.text);
    }
}

static void only_a_host_s_ascii_letters_change_case(void **state)
{
    char host[24], lower[sizeof host], buffer[sizeof host + CANONICAL_SLACK];

    for (size_t length = 3; length <= sizeof host; length++) {
        for (int byte = 0; byte < 256; byte++) {
            memset(memset(host, 'A', length) + 1, byte == ':' ? 0 : byte, length - 2);
            for (size_t i = 0; i < length; i++)
                lower[i] = ascii_lower(host[i]);
            assert_true(text_equal(canonical_value((struct text){host, length}, FORM_HOST, buffer),
                                   (struct text){lower, length}));
        }
    }
}

static void integers_are_written_as_printf_writes_them(void **state)
{
    uint64_t seed = 0;

    for (int64_t i = -20000; i < 120000; i++) {
        int64_t numbers[] = {i, (int64_t)draw(&seed, UINT64_MAX) >> draw(&seed, 64),
                             INT64_MIN + (i + 20000)};
        char text[MAX_INTEGER_LENGTH + 1];

        for (size_t j = 0; j < COUNT_OF(numbers); j++) {
            *format_integer(text, numbers[j]) = '\0';
            assert_string_equal(text, words_printf("%jd", (intmax_t)numbers[j]).text);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(addresses_are_read_as_inet_pton_reads_them),
        cmocka_unit_test(every_octet_is_read_in_every_place),
        cmocka_unit_test(any_byte_of_an_address_may_be_wrong),
        cmocka_unit_test(a_path_is_read_as_in_a_whole_url),
        cmocka_unit_test(only_a_host_s_ascii_letters_change_case),
        cmocka_unit_test(integers_are_written_as_printf_writes_them),
        cmocka_unit_test(lines_end_anywhere_in_the_buffer),
        cmocka_unit_test(strings_end_at_any_offset),
        cmocka_unit_test(flat_json_is_read_as_jansson_reads_it),
        cmocka_unit_test(decimals_are_read_as_strtod_reads_them),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
