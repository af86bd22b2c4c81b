#include "cli/rule_words.h"

#include "base/memory.h"
#include "base/text.h"
#include "cli/command.h"

static bool is_rule_key(struct text key)
{
    static const char *const keys[] = {"name",        "match", "action",   "per_source",
                                       "per_network", "total", "prefixes", "new_sources",
                                       "dry_run",     "block", "challenge"};

    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (keyword_equal(words_printf("%.*s", TEXT_ARGS(key)).text, keys[i]))
            return true;
    return false;
}

/* A value is YAML, or a list with commas between. */
static void write_value(FILE *out, struct text value)
{
    bool is_yaml = value.length && strchr("[{\"'", value.data[0]);
    bool is_list = !is_yaml && memchr(value.data, ',', value.length);

    if (is_yaml)
        fprintf(out, "%.*s", TEXT_ARGS(value));
    fputs(is_list ? "[" : "", out);
    for (const char *joint = ""; !is_yaml && value.data; joint = ", ") {
        struct text item = text_cut(&value, ',');
        bool needs_quotes = memchr(item.data, ':', item.length) || *item.data == '!';

        fprintf(out, needs_quotes ? "%s\"%.*s\"" : "%s%.*s", joint, TEXT_ARGS(item));
    }
    fputs(is_list ? "]" : "", out);
}

/* Takes a word's key, and leaves its value. Other filters' names are taken too, lest "sport" be
 * corrected to "port". */
static struct text take_key(struct text *word)
{
    static const char *const names[][2] = {{"proto", "protocol"},
                                           {"sport", "source_port"},
                                           {"dport", "port"},
                                           {"src", "source"},
                                           {"dst", "destination"}};

    if (word->data[0] == '{')
        return TEXT("match");
    if (text_equal_folded(*word, TEXT("drop")))
        return TEXT("action");

    struct text key = text_cut(word, '=');
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (text_equal_folded(key, text_of(names[i][0])))
            return text_of(names[i][1]);
    return key;
}

static char *join_words(char **words, int count, bool of_rule)
{
    char *text;
    size_t length;
    FILE *out = must(open_memstream(&text, &length));

    for (int i = 0; i < count; i++) {
        struct text value = text_of(words[i]), key = take_key(&value);

        if (is_rule_key(key) != of_rule)
            continue;
        fprintf(out, "%s%.*s: ", ftell(out) ? ", " : "", TEXT_ARGS(key));
        write_value(out, value);
    }
    fclose(out);
    return text;
}

bool is_whole_rule(char **words, int count)
{
    return count == 1 && words[0][strcspn(words[0], "{:=")] != '=' && strchr(words[0], ':');
}

/* Without the comments and indentation of a rule that is pasted from a list. */
static char *tidy_rule(const char *word)
{
    const char *start = word + strspn(word, " \n-");

    while (*start == '#') {
        start += strcspn(start, "\n");
        start += strspn(start, " \n-");
    }

    struct text text = text_trim(text_of(start));

    return text.data[0] == '{' ? xstrndup(text.data, text.length) : xstrdup(word);
}

int rule_text(char **words, int count, char **text, struct error *err)
{
    bool acts = false;

    if (is_whole_rule(words, count)) {
        *text = tidy_rule(words[0]);
        return 0;
    }
    for (int i = 0; i < count; i++) {
        struct text value = text_of(words[i]), key = take_key(&value);

        if (!value.data || !key.length || (*words[i] == '{' && !strchr(words[i], '}')))
            return fail(err, -EUSAGE,
                        "\"%s\" is neither KEY=VALUE nor \"drop\"; YAML needs quotes around it all",
                        words[i]);
        acts |= is_rule_key(key) && !text_equal_folded(key, TEXT("name")) &&
                !text_equal_folded(key, TEXT("match"));
    }
    if (!acts)
        return fail(err, -EUSAGE,
                    "rule add needs `drop`, or a limit such as per_source=100/s or total=5000/s, "
                    "as in: protocol=udp source_port=123 drop");

    AUTO_FREE char *match = join_words(words, count, false), *rest = join_words(words, count, true);
    *text = *match ? xasprintf("{match: {%s}, %s}", match, rest) : xasprintf("{%s}", rest);
    return 0;
}
