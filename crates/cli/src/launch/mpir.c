/* The MPIR process acquisition interface, version 1.1 of the MPI Forum's document.
 * It is in C, and always has debugging information, because tools look these up as C's types. */

typedef struct {
    const char *host_name;
    const char *executable_name;
    int pid;
} MPIR_PROCDESC;

MPIR_PROCDESC *MPIR_proctable;
int MPIR_proctable_size;
volatile int MPIR_being_debugged;
volatile int MPIR_debug_state;
/* That these exist is all that they say. */
volatile int MPIR_i_am_starter;
volatile int MPIR_partial_attach_ok;

__attribute__((noinline)) void MPIR_Breakpoint(void) {
    __asm__ volatile("" ::: "memory");
}

int ferry_is_being_debugged(void) {
    return MPIR_being_debugged;
}

void ferry_publish_proctable(MPIR_PROCDESC *table, int size) {
    enum { MPIR_DEBUG_SPAWNED = 1 };
    MPIR_proctable = table;
    MPIR_proctable_size = size;
    MPIR_debug_state = MPIR_DEBUG_SPAWNED;
    /* The linker would drop what nothing uses. */
    MPIR_i_am_starter = MPIR_partial_attach_ok = 1;
    MPIR_Breakpoint();
}
