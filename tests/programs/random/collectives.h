/* Collective steps: several at once, in each form, with messages in between. */
#pragma once
#include "messages.h"

enum { MOST_RANKS = 64 };

typedef enum {
    BARRIER, BCAST, GATHER, SCATTER, ALLGATHER, ALLTOALL, GATHERV, SCATTERV, ALLGATHERV, ALLTOALLV, ALLTOALLW,
    REDUCE, ALLREDUCE, SCAN, EXSCAN, REDUCE_SCATTER_BLOCK, REDUCE_SCATTER, KINDS
} Kind;

typedef enum { BLOCKING, NONBLOCKING, PERSISTENT } Form;

/* The arrays of one side of a v or w call. */
typedef struct {
    Count counts[MOST_RANKS];
    Place places[MOST_RANKS];
    MPI_Datatype types[MOST_RANKS];
} Pieces;

typedef struct {
    Kind kind;
    Form form;
    int root, length, is_in_place;
    Word key, shape;
    MPI_Op op;
    Buffer in, out;
    Pieces ins, outs;
    MPI_Request request;
} Collective;

/* Composes the maps x -> ax + b that the halves of two elements stand for, which does not commute. */
static MPI_Op composition;

static Word compose(Word f, Word g, int bytes) {
    int half = 4 * bytes;
    Word mask = (1ul << half) - 1, a = f >> half | 1, c = g >> half | 1;
    return (a * c & mask) << half | ((a * (g & mask) + (f & mask)) & mask);
}

/* It may run on any thread, so it asks the type for the width. */
static void compose_all(void *in, void *inout, Count *count, MPI_Datatype *type) {
    Count bytes;
    MPI_Type_size(*type, &bytes);
    for (size_t at = 0; at < (size_t)*count * bytes; at += bytes) {
        Word f = 0, g = 0;
        memcpy(&f, (char *)in + at, bytes), memcpy(&g, (char *)inout + at, bytes);
        g = compose(f, g, bytes), memcpy((char *)inout + at, &g, bytes);
    }
}

static Word apply(MPI_Op op, Word a, Word b) {
    if (op == MPI_SUM) return narrow(a + b);
    if (op == MPI_BXOR) return a ^ b;
    if (op == MPI_MAX) return a > b ? a : b;
    if (op == MPI_REPLACE) return b;
    return op == MPI_NO_OP ? a : compose(a, b, width);
}

static int is_uneven(Kind kind) { return (kind >= GATHERV && kind <= ALLTOALLW) || kind == REDUCE_SCATTER; }
static int is_personal(Kind kind) { return kind == ALLTOALL || kind == ALLTOALLV || kind == ALLTOALLW; }
static int scatters(Kind kind) { return kind == SCATTER || kind == SCATTERV; }
static int gathers(Kind kind) { return kind == GATHER || kind == GATHERV; }

/* What one rank has for another, and how many elements. An exchange in place needs the same number both ways. */
static Word key_of(const Collective *c, int from, int to) {
    return mix(c->key, from * MOST_RANKS + (is_personal(c->kind) || scatters(c->kind) ? to : 0));
}

static int length_of(const Collective *c, int from, int to) {
    if (!is_uneven(c->kind)) return c->length;
    int pair = is_personal(c->kind) ? (c->is_in_place ? from + to : from * MOST_RANKS + to) : scatters(c->kind) || c->kind == REDUCE_SCATTER ? to : from;
    Word dice = mix(c->shape, pair);
    return one_in(&dice, 2) ? below(&dice, c->length + 1) : c->length >> below(&dice, 20);
}

/* A buffer with a part for each rank. Uneven ones lie in reverse order. */
static Buffer for_each_rank(const Collective *c, Pieces *pieces, int is_incoming) {
    if (!is_uneven(c->kind)) return shaped(ranks, c->length);
    for (int other = 0; other < ranks; other++) {
        pieces->counts[other] = is_incoming ? length_of(c, other, me) : length_of(c, me, other);
        pieces->places[other] = (ranks - 1 - other) * c->length * (c->kind == ALLTOALLW ? width : 1);
        pieces->types[other] = element();
    }
    return plain(ranks, c->length);
}

static int part_of(const Collective *c, int other) { return is_uneven(c->kind) ? ranks - 1 - other : other; }

static void plan(Collective *c, int scale) {
    *c = (Collective){.kind = below(&agreed, KINDS)};
    c->form = below(&agreed, 3), c->root = below(&agreed, ranks), c->is_in_place = one_in(&agreed, 3);
    c->length = some_length(scale > 20 && ranks > 4 ? 20 : scale), c->key = roll(&agreed), c->shape = roll(&agreed);
    c->op = (MPI_Op[]){MPI_SUM, MPI_BXOR, MPI_MAX, composition}[below(&agreed, 4)];
    int is_root = me == c->root;
    if (gathers(c->kind) || scatters(c->kind) || c->kind == REDUCE) c->is_in_place &= is_root;
    if (c->kind == BARRIER) return;
    if (c->kind == BCAST) {
        c->in = shaped(1, c->length);
    } else if (c->kind >= REDUCE) {
        int total = c->length;
        if (c->kind >= REDUCE_SCATTER_BLOCK) total = 0;
        for (int other = 0; c->kind >= REDUCE_SCATTER_BLOCK && other < ranks; other++) total += c->ins.counts[other] = length_of(c, me, other);
        c->out = plain(1, total), c->in = plain(1, total);
    } else if (scatters(c->kind)) {
        if (is_root) c->out = for_each_rank(c, &c->outs, 0);
        c->in = shaped(1, length_of(c, c->root, me));
    } else {
        c->out = is_personal(c->kind) ? for_each_rank(c, &c->outs, 0) : shaped(1, length_of(c, me, c->root));
        if (is_root || !gathers(c->kind)) c->in = for_each_rank(c, &c->ins, 1);
    }
}

static void model_reduction(Collective *c) {
    int first = 0, length = c->length, last = c->kind == SCAN ? me : c->kind == EXSCAN ? me - 1 : ranks - 1;
    fill(c->is_in_place ? &c->in : &c->out, key_of(c, me, 0));
    if (last < 0 || (c->kind == REDUCE && me != c->root)) return;
    for (int other = 0; c->kind >= REDUCE_SCATTER_BLOCK && other <= me; other++) first += other < me ? c->ins.counts[other] : 0, length = c->ins.counts[other];
    Word keys[MOST_RANKS];
    for (int other = 0; other <= last; other++) keys[other] = key_of(c, other, 0);
    for (int i = 0; i < length; i++) {
        Word value = datum(keys[0], first + i);
        for (int other = 1; other <= last; other++) value = apply(c->op, value, datum(keys[other], first + i));
        expect_at(&c->in, 0, i, value);
    }
}

/* Fills the buffers for one more round, and sets the model to what the round will leave. */
static void model(Collective *c) {
    c->key++;
    if (c->kind == BARRIER) return;
    if (c->kind >= REDUCE) return model_reduction(c);
    if (c->kind == BCAST) return me == c->root ? fill(&c->in, c->key) : expect(&c->in, 0, c->length, c->key);
    if (scatters(c->kind)) {
        for (int to = 0; me == c->root && to < ranks; to++) expect(&c->out, part_of(c, to), length_of(c, me, to), key_of(c, me, to));
        if (me == c->root) realise(&c->out);
        if (!c->is_in_place) expect(&c->in, 0, c->in.length, key_of(c, c->root, me));
        return;
    }
    Buffer *source = c->is_in_place ? &c->in : &c->out;
    for (int to = 0; is_personal(c->kind) && to < ranks; to++) expect(source, part_of(c, to), length_of(c, me, to), key_of(c, me, to));
    if (!is_personal(c->kind)) expect(source, c->is_in_place ? part_of(c, me) : 0, length_of(c, me, c->root), key_of(c, me, 0));
    realise(source);
    for (int from = 0; c->in.memory && from < ranks; from++) expect(&c->in, part_of(c, from), length_of(c, from, me), key_of(c, from, me));
}

#define IN_ITS_FORM(Name, name, ...) \
    (c->form == BLOCKING ? MPI_##Name(__VA_ARGS__) \
     : c->form == NONBLOCKING ? MPI_I##name(__VA_ARGS__, &c->request) : MPI_##Name##_init(__VA_ARGS__, MPI_INFO_NULL, &c->request))

static int call(Collective *c) {
    Buffer in = c->in, out = c->out;
    Pieces *ins = &c->ins, *outs = &c->outs;
    if (c->is_in_place && c->kind != BCAST) *(scatters(c->kind) ? &in.data : &out.data) = MPI_IN_PLACE;
    switch (c->kind) {
    case BCAST: return IN_ITS_FORM(Bcast, bcast, ALL_OF(in), c->root, comm);
    case GATHER: return IN_ITS_FORM(Gather, gather, ALL_OF(out), ALL_OF(in), c->root, comm);
    case SCATTER: return IN_ITS_FORM(Scatter, scatter, ALL_OF(out), ALL_OF(in), c->root, comm);
    case ALLGATHER: return IN_ITS_FORM(Allgather, allgather, ALL_OF(out), ALL_OF(in), comm);
    case ALLTOALL: return IN_ITS_FORM(Alltoall, alltoall, ALL_OF(out), ALL_OF(in), comm);
    case GATHERV: return IN_ITS_FORM(Gatherv, gatherv, ALL_OF(out), in.data, ins->counts, ins->places, in.type, c->root, comm);
    case SCATTERV: return IN_ITS_FORM(Scatterv, scatterv, out.data, outs->counts, outs->places, out.type, ALL_OF(in), c->root, comm);
    case ALLGATHERV: return IN_ITS_FORM(Allgatherv, allgatherv, ALL_OF(out), in.data, ins->counts, ins->places, in.type, comm);
    case ALLTOALLV: return IN_ITS_FORM(Alltoallv, alltoallv, out.data, outs->counts, outs->places, out.type, in.data, ins->counts, ins->places, in.type, comm);
    case ALLTOALLW: return IN_ITS_FORM(Alltoallw, alltoallw, out.data, outs->counts, outs->places, outs->types, in.data, ins->counts, ins->places, ins->types, comm);
    case REDUCE: return IN_ITS_FORM(Reduce, reduce, out.data, ALL_OF(in), c->op, c->root, comm);
    case ALLREDUCE: return IN_ITS_FORM(Allreduce, allreduce, out.data, ALL_OF(in), c->op, comm);
    case SCAN: return IN_ITS_FORM(Scan, scan, out.data, ALL_OF(in), c->op, comm);
    case EXSCAN: return IN_ITS_FORM(Exscan, exscan, out.data, ALL_OF(in), c->op, comm);
    case REDUCE_SCATTER_BLOCK: return IN_ITS_FORM(Reduce_scatter_block, reduce_scatter_block, out.data, in.data, c->length, in.type, c->op, comm);
    case REDUCE_SCATTER: return IN_ITS_FORM(Reduce_scatter, reduce_scatter, out.data, in.data, ins->counts, in.type, c->op, comm);
    default: return IN_ITS_FORM(Barrier, barrier, comm);
    }
}

static void conclude(Collective *c) {
    if (c->form != BLOCKING) complete(&c->request, MPI_STATUS_IGNORE);
    /* The standard leaves open what follows a rank's share of a reduction in place, and rank 0's result of an exclusive scan. */
    int is_share = c->kind >= REDUCE_SCATTER_BLOCK && c->is_in_place;
    if (is_share || (c->kind == EXSCAN && me == 0)) {
        size_t from = offset(&c->in, 0, is_share ? c->ins.counts[me] : 0);
        copy(c->in.model + from, c->in.memory + from, offset(&c->in, 1, 0) - from);
    }
    if (c->in.memory) verify(&c->in);
    if (c->out.memory) verify(&c->out);
}

static void some_collectives(void) {
    Collective all[6];
    int scale = some_scale(), count = 1 + below(&agreed, scale > 17 ? 2 : 6);
    for (Collective *c = all; c < all + count; c++) {
        plan(c, scale);
        if (c->form == PERSISTENT) call(c);
    }
    for (int rounds = 1 + below(&agreed, scale > 14 ? 2 : 5); rounds; rounds--) {
        for (Collective *c = all; c < all + count; c++) {
            model(c), dawdle();
            c->form == PERSISTENT ? MPI_Start(&c->request) : call(c);
            if (c->form == BLOCKING) conclude(c);
        }
        if (one_in(&agreed, 6)) some_messages();
        for (int k = 0, first = below(&own, count); k < count; k++)
            if (all[(first + k) % count].form != BLOCKING) conclude(&all[(first + k) % count]);
    }
    for (Collective *c = all; c < all + count; c++) {
        if (c->form == PERSISTENT) MPI_Request_free(&c->request);
        discard(&c->in), discard(&c->out);
    }
}
