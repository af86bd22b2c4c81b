#include "daemon/part.h"

const struct part engine_part = {0};
