/* A request limit's `meter`: whether its usage is recorded for invoices, and by which periods. */
#pragma once

#include "policy/syntax/node.h"

enum meter_setting {
    METER_AUTO,
    METER_OFF,
    METER_ON,
    METER_BY_DAY,
    METER_BY_MONTH,
};

/* `node` may be NULL. */
int meter_setting_read(const struct node *node, enum meter_setting *setting, struct error *err);
