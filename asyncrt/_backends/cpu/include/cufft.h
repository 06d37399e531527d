#include "../../../include/shims/cufft.h"
