#include "daemon/part.h"

const struct part packet_part = {0};
