#include "cli/top_view.h"

#include <curses.h>
#include <locale.h>
#include <sys/param.h>

#include "base/text.h"
#include "cli/defence.h"
#include "cli/output.h"

enum {
    PRINTED_ROWS = 10,
    FIGURES = 3,
    FIGURE_WIDTH = 11,
    RULE_WIDTH = 19, /* at least, on a terminal of 80 columns */
    /* The screen's first two lines, and a list's title and the gap above it. */
    HEAD_LINES = 2,
    LIST_LINES = 2,
    REFUSED_COLOUR = 1,
};

static const struct list {
    const char *member;
    const char *titles[FIGURES + 2];
    bool has_bytes;
} lists[] = {
    {"sources", {"SOURCE", "PACKETS/S", "BIT/S", "DROPPED/S", "RULE"}, true},
    {"networks", {"NETWORK", "PACKETS/S", "BIT/S", "DROPPED/S", "RULE"}, true},
    {"ports", {"PORT", "PACKETS/S", "BIT/S", "DROPPED/S", "RULE"}, true},
    {"keys", {"REQUEST KEY", "REQUESTS/S", "", "REFUSED/S", "LIMIT"}, false},
};

static SCREEN *screen;
static bool only_refused;

/* Three digits: "0.4", "12", "1.25k", "830M". */
static struct words short_rate(double rate)
{
    static const char *const prefixes[] = {"", "k", "M", "G", "T"};
    size_t prefix = 0;

    for (; rate >= 999.5 && prefix + 1 < COUNT_OF(prefixes); prefix++)
        rate /= 1000;
    return words_printf(rate < 10 && !prefix ? "%.2g%s" : "%.3g%s", rate, prefixes[prefix]);
}

static void fill_cells(const struct list *list, const json_t *row, struct words cells[FIGURES + 2])
{
    const char *reason = json_text_at(row, "reason");
    const char *tier = json_text_at(row, "tier");
    bool has_level = *reason && strcmp(reason, "limit") != 0 && strcmp(reason, "action") != 0;

    cells[0] = words_printf("%s", json_text_at(row, "name"));
    cells[1] = short_rate(json_number_at(row, "rate"));
    cells[2] =
        list->has_bytes ? short_rate(8 * json_number_at(row, "byte_rate")) : (struct words){0};
    cells[3] = short_rate(json_number_at(row, "refused_rate"));
    cells[4] = words_printf("%s%s%s%s%s%s", json_text_at(row, "rule"), *tier ? "/" : "", tier,
                            has_level ? ": " : "", has_level ? reason : "",
                            json_flag_at(row, "dry_run") ? " (dry run)" : "");
}

/* At most `most` of a list's rows, in their order. The refused keep up to half of the places. */
static json_t *pick_rows(const json_t *report, const struct list *list, size_t most)
{
    const json_t *rows = json_object_get(report, list->member);
    json_t *picked = json_array(), *row;
    size_t i, refused_to_come = 0, refused_shown = 0;

    json_array_foreach (rows, i, row)
        refused_to_come += json_count_at(row, "refused") > 0;
    json_array_foreach (rows, i, row) {
        bool refused = json_count_at(row, "refused") > 0;
        size_t kept = MIN(refused_to_come, most / 2 - MIN(refused_shown, most / 2));

        if (refused ? json_array_size(picked) < most
                    : !only_refused && json_array_size(picked) + kept < most)
            json_array_append(picked, row);
        refused_to_come -= refused;
        refused_shown += refused;
    }
    return picked;
}

static struct words total_words(const json_t *report)
{
    const json_t *total = json_object_get(report, "total"), *port;
    bool dry_run = false;
    size_t i;

    if (!total)
        return words_printf("No packets are filtered.");
    json_array_foreach (json_object_get(report, "ports"), i, port)
        dry_run |= json_flag_at(port, "dry_run");
    return words_printf("All packets: %s/s, %sbit/s; %s/s dropped%s",
                        short_rate(json_number_at(total, "rate")).text,
                        short_rate(8 * json_number_at(total, "byte_rate")).text,
                        short_rate(json_number_at(total, "refused_rate")).text,
                        dry_run ? ", counting dry runs" : "");
}

/* A list is left out if the report lacks it; if it is only empty, this stands in its place. */
static const char nobody[] = "(none stands out)";

static void print_list(const json_t *report, const struct list *list)
{
    AUTO_JSON *rows = pick_rows(report, list, PRINTED_ROWS);
    struct table *table = table_new("lrrrl", NULL);
    struct words cells[FIGURES + 2];
    const json_t *row;
    size_t i;

    for (size_t column = 0; column < COUNT_OF(cells); column++)
        table_cell(table, "%s", list->titles[column]);
    json_array_foreach (rows, i, row) {
        fill_cells(list, row, cells);
        for (size_t column = 0; column < COUNT_OF(cells); column++)
            table_cell(table, "%s", cells[column].text);
    }
    putchar('\n');
    table_print(table);
    if (!json_array_size(rows))
        say("%s", nobody);
}

void top_print(const json_t *report)
{
    AUTO_JSON *lines = defence_lines(report);

    say("%s", total_words(report).text);
    say_each("%s", lines);
    for (const struct list *list = lists; list < lists + COUNT_OF(lists); list++)
        if (json_object_get(report, list->member))
            print_list(report, list);
}

int top_screen_open(struct error *err)
{
    setlocale(LC_CTYPE, "");
    screen = newterm(NULL, stdout, stdin);
    if (!screen)
        return fail(err, -ENOTTY, "the terminal \"%.40s\" is unknown here: try TERM=xterm",
                    getenv("TERM") ?: "");
    cbreak();
    noecho();
    nodelay(stdscr, true);
    keypad(stdscr, true);
    curs_set(0);
    start_color();
    use_default_colors();
    init_pair(REFUSED_COLOUR, COLOR_RED, -1);
    return 0;
}

void top_screen_close(void)
{
    if (!screen)
        return;
    endwin();
    delscreen(TAKE(screen));
}

/* No character takes more columns than bytes, so the text stays within `width`. */
static void put(int line, int column, int width, const char *text)
{
    AUTO_FREE char *escaped = text_escape(text_of(text));

    width = MIN(width, COLS - column);
    if (width > 0)
        mvaddnstr(line, column, escaped, width);
}

/* Names that begin alike differ at the end, in their last part or their tag. */
static struct words shorten(const char *name, int width)
{
    size_t length = strlen(name), end = (size_t)width / 3;
    struct text all = {name, length};

    if (length <= (size_t)width)
        return words_printf("%s", name);

    struct text head = text_head(all, (size_t)width - end - strlen("...") - 1);
    return words_printf("%.*s...%s", TEXT_ARGS(head), name + text_head(all, length - end).length);
}

static void draw_row(int line, const char *const cells[FIGURES + 2], attr_t look)
{
    int column = MIN(MAX(COLS - FIGURES * FIGURE_WIDTH - RULE_WIDTH, 16), 48);

    attrset(look);
    mvhline(line, 0, ' ' | look, COLS);
    put(line, 0, column, shorten(cells[0], column).text);
    for (int i = 1; i <= FIGURES; i++, column += FIGURE_WIDTH)
        put(line, column, FIGURE_WIDTH, words_printf("%*s", FIGURE_WIDTH, cells[i]).text);
    put(line, column + 2, COLS, cells[FIGURES + 1]);
    attrset(A_NORMAL);
}

/* Returns the next free line. */
static int draw_list(int line, const json_t *report, const struct list *list, size_t most)
{
    AUTO_JSON *rows = pick_rows(report, list, most);
    struct words cells[FIGURES + 2];
    const json_t *row;
    size_t i;

    draw_row(++line, list->titles, A_REVERSE);
    json_array_foreach (rows, i, row) {
        fill_cells(list, row, cells);
        draw_row(++line,
                 (const char *[]){cells[0].text, cells[1].text, cells[2].text, cells[3].text,
                                  cells[4].text},
                 json_count_at(row, "refused") ? COLOR_PAIR(REFUSED_COLOUR) : A_NORMAL);
    }
    if (!json_array_size(rows))
        put(++line, 0, COLS, nobody);
    return line + 1;
}

/* Deals the screen's lines out one at a time, to the lists that still have rows. */
static void share_lines(const json_t *report, int first, size_t shares[COUNT_OF(lists)])
{
    size_t wanted[COUNT_OF(lists)];
    int spare = LINES - first;

    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        AUTO_JSON *rows = pick_rows(report, &lists[i], (size_t)LINES);

        wanted[i] = json_array_size(rows);
        shares[i] = json_object_get(report, lists[i].member) != NULL;
        spare -= shares[i] ? LIST_LINES + 1 : 0;
    }
    for (size_t turn = 0; spare > 0 && turn < LINES * COUNT_OF(lists); turn++) {
        size_t i = turn % COUNT_OF(lists);

        if (shares[i] < wanted[i]) {
            shares[i]++;
            spare--;
        }
    }
}

void top_screen_draw(const char *title, const json_t *report)
{
    const char *keys = only_refused ? "l: show all  q: quit" : "l: only limited  q: quit";
    int keys_at = MAX(COLS - (int)strlen(keys), 0), line = HEAD_LINES;
    size_t shares[COUNT_OF(lists)];
    AUTO_JSON *lines = defence_lines(report);

    erase();
    attrset(A_BOLD);
    put(0, 0, keys_at - 1, title);
    attrset(A_NORMAL);
    put(0, keys_at, COLS, keys);
    put(1, 0, COLS, total_words(report).text);
    for (size_t i = 0; i < json_array_size(lines); i++)
        put(line++, 0, COLS, json_string_value(json_array_get(lines, i)));
    share_lines(report, line, shares);
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        if (shares[i])
            line = draw_list(line, report, &lists[i], shares[i]);
    refresh();
}

enum top_key top_screen_key(void)
{
    int key = getch();

    if (key == 'l')
        only_refused = !only_refused;
    if (key == 'q' || key == 'Q')
        return TOP_KEY_QUIT;
    return key == ERR ? TOP_KEY_NONE : TOP_KEY_REDRAW;
}
