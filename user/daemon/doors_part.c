#include "daemon/part.h"

const struct part doors_part = {0};
