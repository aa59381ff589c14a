/* A GPU that is stricter than a real one. The host faults on its memory, a copy happens only when its stream is waited for,
 * freed addresses are used again at once, and any misuse aborts. Each vendor's file gives it that vendor's interface. */
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define REQUIRE(condition) ((condition) ? (void)0 : (fprintf(stderr, "the stand-in GPU requires %s\n", #condition), abort()))
#define LOCKED pthread_mutex_t *held __attribute__((cleanup(unlock))) = (pthread_mutex_lock(&lock), &lock)

enum { DEVICES = 2, MOST_ALLOCATIONS = 8192, PAGE = 4096 };

/* Only plain memory has an IPC handle. */
typedef enum { PLAIN, POOLED, MANAGED, PINNED, REGISTERED, IMPORTED } Kind;

typedef struct {
    char *start, *backing;
    size_t len;
    Kind kind;
    int device, file, owner;
    unsigned long id;
    char *origin;
} Allocation;

typedef struct {
    int owner, file;
    unsigned long id;
    size_t len;
    char *start;
} Handle;

typedef struct {
    char *start;
    size_t pitch, height;
} Side;

typedef struct Copy {
    Side to, from;
    size_t width, rows, planes;
    struct Copy *next;
} Copy;

typedef struct {
    int device;
    unsigned long life;
    Copy *first, **end;
} Stream;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Allocation allocations[MOST_ALLOCATIONS];
static int allocation_count;
static unsigned long last_id, lives[DEVICES];

/* What tests read: copies started, the most streams busy at once, imports opened and still open, bytes pinned, and
 * buffers given to an adapter. */
long stand_in_copies, stand_in_most_busy, stand_in_imports, stand_in_open_imports, stand_in_pinned, stand_in_exposures;
/* What they set: the number of waits that are to fail. */
long stand_in_failures;

static long busy;

/* Another thread may always be capturing a graph, and then only a relaxed thread may wait. */
enum { RELAXED = 2 };
static _Thread_local int capture_mode;

static void exchange_capture_mode(int *mode) {
    int former = capture_mode;
    capture_mode = *mode, *mode = former;
}

static void unlock(pthread_mutex_t **held) { pthread_mutex_unlock(*held); }

static Allocation *holding(const void *address) {
    for (Allocation *it = allocations; it < allocations + allocation_count; it++)
        if ((char *)address >= it->start && (char *)address < it->start + it->len) return it;
    return NULL;
}

static int is_on_device(const Allocation *it) { return it && it->kind != PINNED && it->kind != REGISTERED; }

static Allocation *add(Allocation it) {
    REQUIRE(allocation_count < MOST_ALLOCATIONS && it.start != MAP_FAILED && it.backing != MAP_FAILED);
    allocations[allocation_count] = it;
    return &allocations[allocation_count++];
}

/* The backing comes first, so that the kernel gives out the same pair of addresses again. */
static Allocation *map(Kind kind, int device, int file, size_t len) {
    char *backing = mmap(NULL, len, PROT_READ | PROT_WRITE, file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, file, 0);
    int is_hidden = kind != MANAGED && kind != PINNED;
    char *start = is_hidden ? mmap(NULL, len, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) : backing;
    return add((Allocation){start, backing, len, kind, device, file, getpid(), ++last_id});
}

static void *allocate(Kind kind, int device, size_t len) {
    LOCKED;
    int file = kind == PLAIN ? memfd_create("gpu", MFD_CLOEXEC) : -1;
    REQUIRE(kind != PLAIN || !ftruncate(file, len));
    return map(kind, device, file, len)->start;
}

static void release(void *start) {
    LOCKED;
    Allocation *it = holding(start);
    REQUIRE(it && it->start == start);
    if (it->kind == IMPORTED) stand_in_open_imports--;
    munmap(it->start, it->len);
    if (it->backing != it->start) munmap(it->backing, it->len);
    if (it->file >= 0) close(it->file);
    *it = allocations[--allocation_count];
}

/* Refuses what another device has pinned. */
static int pin(int device, void *start, size_t len) {
    LOCKED;
    Allocation *known = holding(start);
    REQUIRE(!known || (known->kind == REGISTERED && known->device != device));
    return !known && (add((Allocation){start, start, len, REGISTERED, device, -1}), stand_in_pinned += len);
}

/* The test has freed the device's memory itself. */
static void reset(int device) {
    LOCKED;
    lives[device]++;
    for (int i = allocation_count - 1; i >= 0; i--)
        if (allocations[i].kind == REGISTERED && allocations[i].device == device)
            stand_in_pinned -= allocations[i].len, allocations[i] = allocations[--allocation_count];
}

static int describe(const void *address, Allocation *found) {
    LOCKED;
    Allocation *it = holding(address);
    return it && (*found = *it, 1);
}

/* For the stand-in adapter, which knows the device of only one vendor's memory. Pools are refused. */
char *stand_in_expose(char *start, int device) {
    LOCKED;
    Allocation *it = holding(start);
    REQUIRE(is_on_device(it) && it->kind != MANAGED && (device < 0 || device == it->device));
    return it->kind == POOLED ? NULL : (stand_in_exposures++, it->backing + (start - it->start));
}

static char *reached(char *start, size_t len) {
    Allocation *it = holding(start);
    REQUIRE(!it || start + len <= it->start + it->len);
    return it ? it->backing + (start - it->start) : start;
}

static void carry_out(const Copy *c) {
    size_t last_row = c->rows - 1, last_plane = c->planes - 1;
    char *to = reached(c->to.start, (last_plane * c->to.height + last_row) * c->to.pitch + c->width);
    char *from = reached(c->from.start, (last_plane * c->from.height + last_row) * c->from.pitch + c->width);
    for (size_t plane = 0; plane < c->planes; plane++)
        for (size_t row = 0; row < c->rows; row++)
            memcpy(to + (plane * c->to.height + row) * c->to.pitch, from + (plane * c->from.height + row) * c->from.pitch, c->width);
}

static Copy run(void *to, const void *from, size_t len) { return (Copy){{to, len, 1}, {(char *)from, len, 1}, len, 1, 1}; }

static void copy_now(Copy copy) {
    LOCKED;
    if (copy.width) carry_out(&copy);
}

static Stream *new_stream(int device) {
    Stream *stream = calloc(1, sizeof *stream);
    *stream = (Stream){device, lives[device], NULL, &stream->first};
    return stream;
}

static int stays_inside(Side side, const Copy *c) {
    char *last = side.start + ((c->planes - 1) * side.height + c->rows - 1) * side.pitch + c->width - 1;
    /* A real driver would take all of it for the host's memory. */
    REQUIRE(holding(side.start) || !is_on_device(holding(last)));
    return holding(side.start) == holding(last);
}

/* Refuses a copy that leaves its allocation. */
static int start_copy(Stream *stream, int device, Copy copy) {
    LOCKED;
    if (!stays_inside(copy.to, &copy) || !stays_inside(copy.from, &copy)) return 0;
    REQUIRE(stream->device == device && stream->life == lives[device] && copy.width && copy.rows && copy.planes);
    REQUIRE(copy.to.pitch >= copy.width && copy.from.pitch >= copy.width);
    REQUIRE(copy.to.height >= copy.rows && copy.from.height >= copy.rows);
    /* A copy with pageable memory would not overlap anything. */
    REQUIRE(holding(copy.to.start) || holding(copy.from.start));
    if (!stream->first && ++busy > stand_in_most_busy) stand_in_most_busy = busy;
    *stream->end = memcpy(malloc(sizeof copy), &copy, sizeof copy);
    stream->end = &(*stream->end)->next, stand_in_copies++;
    return 1;
}

/* Says whether the copies have been made. */
static int finish(Stream *stream, int device) {
    LOCKED;
    REQUIRE(stream->device == device && stream->life == lives[device]);
    REQUIRE(capture_mode == RELAXED);
    int fails = stand_in_failures > 0 && stand_in_failures--;
    busy -= stream->first != NULL;
    for (Copy *copy = stream->first, *next; copy; copy = next) {
        if (!fails) carry_out(copy);
        next = copy->next, free(copy);
    }
    stream->first = NULL, stream->end = &stream->first;
    return !fails;
}

static int export(void *start, void *handle) {
    LOCKED;
    Allocation *it = holding(start);
    REQUIRE(it && it->start == start);
    return it->kind == PLAIN && memcpy(handle, &(Handle){it->owner, it->file, it->id, it->len, it->start}, sizeof(Handle));
}

/* Refuses the process's own memory, and memory where a mapping of the owner's still lies. */
static void *import(int device, const void *bytes) {
    LOCKED;
    Handle handle;
    char path[64];
    memcpy(&handle, bytes, sizeof handle), sprintf(path, "/proc/%d/fd/%d", handle.owner, handle.file);
    for (Allocation *it = allocations; it < allocations + allocation_count; it++)
        if (it->kind == IMPORTED && it->device == device && it->owner == handle.owner && it->origin == handle.start) return NULL;
    int file = handle.owner == getpid() ? -1 : open(path, O_RDWR | O_CLOEXEC);
    if (file < 0) return NULL;
    Allocation *it = map(IMPORTED, device, file, handle.len);
    it->owner = handle.owner, it->origin = handle.start, stand_in_imports++, stand_in_open_imports++;
    return it->start;
}
