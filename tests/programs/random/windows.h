/* One-sided steps. Every rank keeps a model of every rank's memory. */
#pragma once
#include "collectives.h"

typedef enum { FENCE, POST, LOCK, LOCK_ALL } Synchronisation;

typedef struct {
    MPI_Win win;
    Synchronisation synchronisation;
    int length, unit, pending;
    char *models;
    MPI_Aint bases[MOST_RANKS];
    Buffer buffers[2 * MOST];
} Window;

static char *modelled(Window *w, int target, int i) { return w->models + ((size_t)target * w->length + i) * width; }

/* One operation on a stretch of the target, or on every other element of it. With `op` null it is a put or a get. */
static void operate(Window *w, int origin, int target, int first, int room, MPI_Op op, int fetches) {
    int stride = one_in(&agreed, 4) ? 2 : 1, length = one_in(&agreed, 3) ? room >= stride : room / stride;
    int swaps = length == 1 && fetches && op == MPI_REPLACE && one_in(&agreed, 2), is_equal = one_in(&agreed, 2);
    int sends = !fetches || op != MPI_OP_NULL, is_mine = origin == me;
    Word key = roll(&agreed), before = length ? load(modelled(w, target, first)) : 0;
    Buffer *out = &w->buffers[w->pending], *in = out + 1;
    if (is_mine) {
        *out = length == 1 ? plain(2, 1) : shaped(1, length), *in = length == 1 ? plain(1, 1) : shaped(1, length);
        if (swaps) expect_at(out, 1, 0, before + !is_equal);
        fill(out, key), w->pending += 2;
    }
    for (int i = 0; i < length; i++) {
        char *at = modelled(w, target, first + i * stride);
        if (is_mine && fetches) expect_at(in, 0, i, load(at));
        if (sends && (!swaps || is_equal)) store(at, apply(op == MPI_OP_NULL ? MPI_REPLACE : op, load(at), datum(key, i)));
    }
    if (!is_mine) return;

    MPI_Aint place = w->bases[target] + (MPI_Aint)first * width / w->unit;
    MPI_Datatype type = element();
    MPI_Request request = MPI_REQUEST_NULL;
    int count = length, has_request = w->synchronisation >= LOCK && one_in(&own, 3);
    if (stride > 1) MPI_Type_vector(length, 1, stride, element(), &type), MPI_Type_commit(&type), count = 1;
#define EITHER(Name, name, ...) (has_request ? MPI_R##name(__VA_ARGS__, w->win, &request) : MPI_##Name(__VA_ARGS__, w->win))
    if (swaps) MPI_Compare_and_swap(out->data, out->data + width, in->data, element(), target, place, w->win);
    else if (length == 1 && sends && fetches && one_in(&own, 2)) MPI_Fetch_and_op(out->data, in->data, element(), target, place, op, w->win);
    else if (sends && fetches) EITHER(Get_accumulate, get_accumulate, ALL_OF(*out), ALL_OF(*in), target, place, count, type, op);
    else if (fetches) EITHER(Get, get, ALL_OF(*in), target, place, count, type);
    else if (op == MPI_OP_NULL) EITHER(Put, put, ALL_OF(*out), target, place, count, type);
    else EITHER(Accumulate, accumulate, ALL_OF(*out), target, place, count, type, op);
    if (stride > 1) MPI_Type_free(&type);
    if (request != MPI_REQUEST_NULL) complete(&request, MPI_STATUS_IGNORE), discard(out), discard(in);
}

static void settle(Window *w) {
    while (w->pending) discard(&w->buffers[--w->pending]);
}

/* A few operations on one stretch, whose outcome does not depend on the order in which ranks get there. */
static void use_stretch(Window *w, int target, int first, int room) {
    enum { PUT, GETS, SUMS, SEQUENCE } use = below(&agreed, 4);
    int origin = below(&agreed, ranks);
    for (int left = use == PUT ? 1 : 1 + below(&agreed, 4); left; left--) {
        if (use != SEQUENCE) origin = below(&agreed, ranks);
        MPI_Op op = use < SUMS ? MPI_OP_NULL : use == SUMS ? MPI_SUM : (MPI_Op[]){MPI_SUM, MPI_MAX, MPI_REPLACE, MPI_NO_OP}[below(&agreed, 4)];
        int fetches = use == GETS || op == MPI_NO_OP || (use == SEQUENCE && one_in(&agreed, 2));
        int locks = origin == me && w->synchronisation == LOCK;
        if (locks) MPI_Win_lock(one_in(&own, 2) ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE, target, 0, w->win);
        operate(w, origin, target, first, room, op, fetches);
        if (locks) MPI_Win_unlock(target, w->win), settle(w);
        if (w->synchronisation == LOCK_ALL && one_in(&own, 6)) (one_in(&own, 2) ? MPI_Win_flush_all : MPI_Win_flush_local_all)(w->win), settle(w);
    }
}

static void epoch(Window *w, MPI_Group everyone) {
    w->synchronisation = below(&agreed, 4);
    if (w->synchronisation == FENCE) MPI_Win_fence(one_in(&agreed, 2) ? MPI_MODE_NOPRECEDE : 0, w->win);
    if (w->synchronisation == POST) MPI_Win_post(everyone, 0, w->win), MPI_Win_start(everyone, 0, w->win);
    if (w->synchronisation == LOCK_ALL) MPI_Win_lock_all(0, w->win);
    for (int first = 0, left = 1 + below(&agreed, MOST / 4); left; left--) {
        int room = below(&agreed, (w->length - first) / (left > 3 ? 3 : left) + 1);
        use_stretch(w, below(&agreed, ranks), first, room);
        first += room;
    }
    dawdle();
    if (w->synchronisation == FENCE) MPI_Win_fence(MPI_MODE_NOSUCCEED, w->win);
    if (w->synchronisation == POST) MPI_Win_complete(w->win), settle(w), MPI_Win_wait(w->win);
    if (w->synchronisation == LOCK_ALL) MPI_Win_unlock_all(w->win);
    settle(w);
    if (w->synchronisation >= LOCK) MPI_Barrier(comm);
}

static void some_epochs(void) {
    enum { CREATED, ALLOCATED, DYNAMIC } flavour = below(&agreed, 3);
    Window w = {.length = 1 + some_length(some_scale()), .unit = flavour == DYNAMIC || one_in(&agreed, 2) ? 1 : width};
    size_t bytes = (size_t)w.length * width;
    Buffer mine = plain(1, w.length);
    char *memory = mine.data;
    MPI_Group everyone;
    MPI_Comm_group(comm, &everyone);
    if (flavour == CREATED) MPI_Win_create(memory, bytes, w.unit, MPI_INFO_NULL, comm, &w.win);
    if (flavour == ALLOCATED) MPI_Win_allocate(bytes, w.unit, MPI_INFO_NULL, comm, &memory, &w.win);
    if (flavour == DYNAMIC) {
        MPI_Win_create_dynamic(MPI_INFO_NULL, comm, &w.win), MPI_Win_attach(w.win, memory, bytes);
        MPI_Get_address(memory, &w.bases[me]);
        MPI_Allgather(MPI_IN_PLACE, 0, MPI_AINT, w.bases, 1, MPI_AINT, comm);
    }
    w.models = calloc(ranks, bytes);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, me, 0, w.win), copy(memory, w.models, bytes), MPI_Win_unlock(me, w.win);
    for (int left = 1 + below(&agreed, 4); left; left--) {
        MPI_Barrier(comm);
        epoch(&w, everyone);
        MPI_Win_lock(MPI_LOCK_SHARED, me, 0, w.win);
        CHECK(difference(memory, modelled(&w, me, 0), bytes) == bytes);
        MPI_Win_unlock(me, w.win);
    }
    if (flavour == DYNAMIC) MPI_Win_detach(w.win, memory);
    MPI_Win_free(&w.win), MPI_Group_free(&everyone);
    blank(&mine), discard(&mine), free(w.models);
}
