#include "policy/requests/meters.h"

int meter_setting_read(const struct node *node, enum meter_setting *setting, struct error *err)
{
    const char *text = "auto";
    bool is_on = false;

    TRY(node_text(node, &text, err));
    if (keyword_equal(text, "auto"))
        *setting = METER_AUTO;
    else if (keyword_equal(text, "day") || keyword_equal(text, "month"))
        *setting = keyword_equal(text, "day") ? METER_BY_DAY : METER_BY_MONTH;
    else if (node_bool(node, &is_on, err) == 0)
        *setting = is_on ? METER_ON : METER_OFF;
    else
        return node_fail(node, err, "expected true, false, auto, day or month");
    return 0;
}
