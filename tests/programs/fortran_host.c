/* Loads plug-ins as an interpreter does, and is not linked with MPI. Each argument is a step:
 *   local:FILE, lazy:FILE, deep:FILE, global:FILE   load it
 *   close:FILE                                      unload it
 *   NAME:FILE                                       call a procedure of it
 *   reuse:FILE    unload it, and have a.so send from where its MPI_IN_PLACE was, which $IN_PLACE names
 *   churn:FILE    load, use and unload it over and over, while another thread uses a.so */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static void *found(void *thing) {
    if (thing) return thing;
    fprintf(stderr, "not found: %s\n", dlerror());
    exit(30);
}

static void *loaded(const char *file) {
    void *handle = found(dlopen(file, RTLD_LAZY | RTLD_NOLOAD));
    dlclose(handle);
    return handle;
}

static void call(const char *file, const char *name, void *argument) {
    ((void (*)(void *))found(dlsym(loaded(file), name)))(argument);
}

static void reuse(const char *file) {
    char *name = strdup(getenv("IN_PLACE")), *offset = strchr(name, '+');
    *offset++ = 0;
    char *address = (char *)found(dlsym(loaded(file), name)) + atoi(offset);
    void *page = (void *)((uintptr_t)address & -getpagesize());
    dlclose(loaded(file));
    if (mmap(page, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) != page) exit(31);
    call("./a.so", "reduces_from_", address);
}

static atomic_int is_churning;

static void *use_steadily(void *comm) {
    void (*reduces_in_place)(void *) = found(dlsym(loaded("./a.so"), "reduces_in_place_"));
    while (is_churning) reduces_in_place(comm);
    return NULL;
}

static void churn(const char *file) {
    int comms[2];
    pthread_t other;
    for (int i = 0; i < 2; i++) call("./c.so", "duplicate_self", &comms[i]);
    is_churning = 1;
    pthread_create(&other, NULL, use_steadily, &comms[1]);
    for (int i = 0; i < 50; i++) {
        void *handle = found(dlopen(file, i % 2 ? RTLD_NOW : RTLD_LAZY));
        call(file, "reduces_in_place_", &comms[0]);
        dlclose(handle);
    }
    is_churning = 0;
    pthread_join(other, NULL);
}

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        char *step = argv[i], *file = strchr(step, ':');
        *file++ = 0;
        if (!strcmp(step, "local")) found(dlopen(file, RTLD_NOW));
        else if (!strcmp(step, "lazy")) found(dlopen(file, RTLD_LAZY));
        else if (!strcmp(step, "deep")) found(dlopen(file, RTLD_NOW | RTLD_DEEPBIND));
        else if (!strcmp(step, "global")) found(dlopen(file, RTLD_NOW | RTLD_GLOBAL));
        else if (!strcmp(step, "close")) dlclose(loaded(file));
        else if (!strcmp(step, "reuse")) reuse(file);
        else if (!strcmp(step, "churn")) churn(file);
        else call(file, step, NULL);
    }
}
