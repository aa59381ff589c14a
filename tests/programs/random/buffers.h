/* Buffers in random places and shapes, each beside a model of what it should hold, gaps and margins included. */
#pragma once
#include "../gpu/gpu.h"
#include "dice.h"

enum { MARGIN = 32, BLANK = 0xa5 };

/* The bytes in an element: 1, 4 or 8. */
static _Thread_local int width;

/* `parts` pieces of `length` elements, each of which is `count` of `type`. Blocks of elements lie a stride apart. */
typedef struct {
    char *memory, *model, *data;
    size_t bytes;
    enum { MALLOC = GPU_MEMORIES, ALLOC_MEM } source;
    int length, block, stride, span, count;
    MPI_Datatype type;
} Buffer;

static MPI_Datatype element(void) { return width == 1 ? MPI_UINT8_T : width == 4 ? MPI_UINT32_T : MPI_UINT64_T; }
static Word narrow(Word value) { return width == 8 ? value : value & ((1ul << 8 * width) - 1); }
static int some_length(int scale) { return some_bytes(&agreed, scale) / width; }

static Word load(const void *at) { return width == 1 ? *(uint8_t *)at : width == 4 ? *(uint32_t *)at : *(Word *)at; }

static void store(void *at, Word value) {
    if (width == 1) *(uint8_t *)at = value;
    else if (width == 4) *(uint32_t *)at = value;
    else *(Word *)at = value;
}

/* Element `i` of the data that a key stands for. */
static Word datum(Word key, int i) { return narrow((key + i) * 0x9e3779b97f4a7c15 >> 7); }

static MPI_Datatype stretched(MPI_Datatype type, int elements) {
    MPI_Datatype result;
    MPI_Type_create_resized(type, 0, (MPI_Aint)elements * width, &result);
    MPI_Type_free(&type);
    return result;
}

/* The whole blocks of a part, by one of several constructors. */
static MPI_Datatype whole_blocks(const Buffer *b) {
    int blocks = b->length / b->block, way = below(&own, 4);
    MPI_Datatype type;
    if (way == 0 && blocks) {
        MPI_Type_create_subarray(2, (Count[]){blocks, b->stride}, (Count[]){blocks, b->block}, (Count[]){0, 0}, MPI_ORDER_C, element(), &type);
    } else if (way == 1 && blocks < 500) {
        Count places[500];
        for (int i = 0; i < blocks; i++) places[i] = i * b->stride;
        MPI_Type_create_indexed_block(blocks, b->block, places, element(), &type);
    } else if (way == 2) {
        MPI_Type_create_hvector(blocks, b->block, b->stride * width, element(), &type);
    } else {
        MPI_Type_vector(blocks, b->block, b->stride, element(), &type);
    }
    return type;
}

static void describe(Buffer *b) {
    int blocks = b->length / b->block, rest = b->length % b->block;
    b->span = blocks * b->stride + rest;
    if (!rest && one_in(&own, 2)) {
        MPI_Type_contiguous(b->block, element(), &b->type);
        b->type = stretched(b->type, b->stride), b->count = blocks;
    } else {
        MPI_Datatype members[] = {whole_blocks(b), element()};
        MPI_Type_create_struct(2, (Count[]){1, rest}, (Bytes[]){0, (MPI_Aint)blocks * b->stride * width}, members, &b->type);
        MPI_Type_free(&members[0]);
        b->type = stretched(b->type, b->span), b->count = 1;
    }
    MPI_Type_commit(&b->type);
}

/* Where there is a GPU, any buffer may be on it. */
static void copy(void *to, const void *from, size_t bytes) { gpu_library ? gpu_copy(to, from, bytes) : (void)memcpy(to, from, bytes); }

/* The first place at which they differ, or else `bytes`. */
static size_t difference(const char *memory, const char *model, size_t bytes) {
    char *fetched = gpu_library ? malloc(bytes) : NULL;
    size_t at = 0;
    if (fetched) copy(fetched, memory, bytes), memory = fetched;
    if (!memcmp(memory, model, bytes)) at = bytes;
    while (at < bytes && memory[at] == model[at]) at++;
    return free(fetched), at;
}

static void blank(Buffer *b) { memset(b->model, BLANK, b->bytes), copy(b->memory, b->model, b->bytes); }

static Buffer allocated(Buffer b, int parts) {
    int lead = MARGIN + width * below(&own, 9);
    b.bytes = lead + (size_t)parts * b.span * width + MARGIN;
    b.source = one_in(&own, 2) ? ALLOC_MEM : MALLOC;
    if (gpu_library && !one_in(&own, 3)) b.source = one_in(&own, 2) ? ON_DEVICE : below(&own, GPU_MEMORIES);
    if (b.source == ALLOC_MEM) MPI_Alloc_mem(b.bytes, MPI_INFO_NULL, &b.memory);
    else b.memory = b.source == MALLOC ? malloc(b.bytes) : gpu_allocate((GpuMemory)b.source, b.bytes);
    b.model = malloc(b.bytes), b.data = b.memory + lead;
    blank(&b);
    return b;
}

static Buffer plain(int parts, int length) {
    return allocated((Buffer){.length = length, .block = 1, .stride = 1, .span = length, .count = length, .type = element()}, parts);
}

static Buffer shaped(int parts, int length) {
    if (below(&own, 5) < 3) return plain(parts, length);
    Buffer b = {.length = length, .block = 1 + some_bytes(&own, one_in(&own, 4) ? 12 : 3) % 5000};
    b.stride = b.block + below(&own, 4);
    describe(&b);
    return allocated(b, parts);
}

static size_t offset(const Buffer *b, int part, int i) {
    size_t place = b->block == b->stride ? (size_t)i : i / b->block * (size_t)b->stride + i % b->block;
    return b->data - b->memory + ((size_t)part * b->span + place) * width;
}

static void expect_at(Buffer *b, int part, int i, Word value) { store(b->model + offset(b, part, i), value); }

static void expect(Buffer *b, int part, int length, Word key) {
    for (int i = 0; i < length; i++) expect_at(b, part, i, datum(key, i));
}

/* Makes the buffer what the model says. */
static void realise(Buffer *b) { copy(b->memory, b->model, b->bytes); }
static void fill(Buffer *b, Word key) { expect(b, 0, b->length, key), realise(b); }

/* Checks the buffer, and wipes it to expose whoever still reads it. */
static void verify(Buffer *b) {
    size_t at = difference(b->memory, b->model, b->bytes);
    if (at < b->bytes) {
        const char *sources[] = {"the GPU", "the GPU's pool", "managed memory", "pinned memory", "malloc", "MPI_Alloc_mem"};
        char found;
        copy(&found, b->memory + at, 1);
        fprintf(stderr, "byte %td is %#hhx, not %#hhx, with parts of %d x %d bytes in blocks of %d, %d apart, from %s\n", b->memory + at - b->data,
                found, b->model[at], b->length, width, b->block, b->stride, sources[b->source]);
        CHECK(!"the buffer matches the model");
    }
    blank(b);
}

static void discard(Buffer *b) {
    if (!b->memory) return;
    verify(b);
    if (b->type != element()) MPI_Type_free(&b->type);
    if (b->source == ALLOC_MEM) MPI_Free_mem(b->memory);
    else b->source == MALLOC ? free(b->memory) : gpu_free((GpuMemory)b->source, b->memory);
    free(b->model), b->memory = NULL;
}

#define ALL_OF(b) (b).data, (b).count, (b).type

/* Completes some of the requests, by any of the calls that can, and says which. */
static int complete_some(int count, MPI_Request *requests, int *indices, MPI_Status *statuses) {
    int done = 0, way = below(&own, 6);
    if (way == 0) MPI_Waitany(count, requests, indices, statuses), done = 1;
    if (way == 1) MPI_Waitsome(count, requests, &done, indices, statuses);
    while (way == 2 && !done) MPI_Testany(count, requests, indices, &done, statuses);
    while (way == 3 && !done) MPI_Testsome(count, requests, &done, indices, statuses);
    if (way < 4) return done;
    MPI_Status all[count];
    int active = 0;
    for (int i = 0; i < count; i++) if (requests[i] != MPI_REQUEST_NULL) indices[active++] = i;
    if (way == 4) MPI_Waitall(count, requests, all);
    while (way == 5 && !done) MPI_Testall(count, requests, &done, all);
    for (int i = 0; i < active; i++) statuses[i] = all[indices[i]];
    return active;
}

static void complete(MPI_Request *request, MPI_Status *status) {
    int done = 0, way = below(&own, 6);
    dawdle();
    while (way == 0 && !done) MPI_Request_get_status(*request, &done, status);
    while (way == 1 && !done) MPI_Test(request, &done, status);
    if (way != 1) MPI_Wait(request, status);
}
