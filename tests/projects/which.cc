#include "which.c"
