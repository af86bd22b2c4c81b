/* Shows a report of the heaviest senders: once, as tables, or live on a terminal. */
#pragma once

#include "base/json.h"

void top_print(const json_t *report);

/* Takes over the terminal until `top_screen_close`. */
int top_screen_open(struct error *err);
void top_screen_close(void);

void top_screen_draw(const char *title, const json_t *report);

enum top_key {
    TOP_KEY_NONE,
    TOP_KEY_REDRAW,
    TOP_KEY_QUIT,
};

/* Takes the next key that is waiting, if any. */
enum top_key top_screen_key(void);
