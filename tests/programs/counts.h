/* The types that grow in the `_c` procedures. With LARGE_COUNTS, a test has renamed each procedure to its `_c` form. */
#pragma once
#include <mpi.h>

#ifdef LARGE_COUNTS
typedef MPI_Count Count, Bytes;
typedef MPI_Aint Place;
#else
typedef int Count, Place;
typedef MPI_Aint Bytes;
#endif
