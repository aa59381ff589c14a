/* Linked into every test program, so that no test can pass on the MPI that it was built with. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

__attribute__((constructor)) static void refuse_other_libraries(void) {
    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;
    PMPI_Get_library_version(version, &length);
    if (strncmp(version, "Ferry", 5) == 0) return;
    fprintf(stderr, "this is not Ferry: %s\n", version);
    exit(99);
}
