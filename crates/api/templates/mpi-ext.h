/* Programs written for Open MPI look here for the MPIX_ extensions. Ferry declares them in mpi.h. */

#ifndef FERRY_MPI_EXT_H
#define FERRY_MPI_EXT_H

#include "mpi.h"

#define OMPI_HAVE_MPI_EXT_CUDA 1
#define OMPI_HAVE_MPI_EXT_FTMPI 1
#define OMPI_HAVE_MPI_EXT_ROCM 1
#define MPIX_CUDA_AWARE_SUPPORT 1
#define MPIX_ROCM_AWARE_SUPPORT 1

#endif
