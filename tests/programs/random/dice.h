/* Random choices. Each step is seeded afresh, so it can be run again by itself. */
#pragma once
#include "check.h"
#include "counts.h"

#include <stdint.h>
#include <unistd.h>

typedef uint64_t Word;

/* Every rank of a communicator throws `agreed` alike, and so knows the whole step. `own` is for what only it need know. */
static _Thread_local Word agreed, own;
static _Thread_local long step, thread;
static Word seed;

/* The communicator of the step, this rank's place in it and its size. */
static _Thread_local MPI_Comm comm;
static _Thread_local int me, ranks;

#undef CHECK
#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))

static void fail(const char *file, int line, const char *condition) {
    fprintf(stderr, "%s:%d: seed %lu, step %ld, thread %ld, rank %d: not true: %s\n", file, line, seed, step, thread, rank, condition);
    _exit(1);
}

static Word mix(Word a, Word b) {
    Word x = (a ^ a >> 31) * 0x9e3779b97f4a7c15 + b;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    return x ^ x >> 27;
}

static Word roll(Word *dice) { return mix(++*dice, 1); }
static int below(Word *dice, int bound) { return (roll(dice) >> 16) % bound; }
static int one_in(Word *dice, int odds) { return !below(dice, odds); }

/* A number of bytes up to about 2^bits. Protocols switch near powers of two, less a header, so many land there. */
static int some_bytes(Word *dice, int bits) {
    int power = 1 << below(dice, bits + 1);
    if (one_in(dice, 8)) return power;
    int bytes = one_in(dice, 2) ? below(dice, power + 1) : power - 72 + below(dice, 82);
    return bytes < 0 ? below(dice, 64) : bytes;
}

/* How large a step's data may be. Most steps are small, so that many run. */
static int some_scale(void) { return (int[]){6, 6, 6, 10, 10, 10, 14, 14, 14, 17, 19, 22}[below(&agreed, 12)]; }

/* Now and then a rank stays out of MPI for long enough that others sleep, or that its helper thread steps in. */
static void dawdle(void) {
    if (one_in(&own, 400)) usleep(below(&own, 4000));
}
