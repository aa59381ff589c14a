/* The example solver, for long enough to cut a cable meanwhile. */
#define STEPS 400
#include "../../examples/survivor.c"
