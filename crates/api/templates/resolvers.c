/* A resolver may run before its library is relocated, so it touches only what it can reach without the GOT. */
#define HIDDEN __attribute__((visibility("hidden")))

extern HIDDEN const char *ferry_copies, ferry_copies_unknown;

typedef void entry(void);

#define INDIRECT(name, target) \
    extern HIDDEN entry target; \
    static entry *resolve_##target(void) { \
        __atomic_store_n(&ferry_copies, &ferry_copies_unknown, __ATOMIC_RELAXED); \
        return target; \
    } \
    entry name __attribute__((ifunc("resolve_" #target)));

