/* Each rank writes its element of a data set, and reads all of them. */
#include "verdict.h"
#include <hdf5.h>

int main(void) {
    int rank, size, all[64], is_right = 1;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    hid_t access = H5Pcreate(H5P_FILE_ACCESS), collective = H5Pcreate(H5P_DATASET_XFER);
    H5Pset_fapl_mpio(access, MPI_COMM_WORLD, MPI_INFO_NULL);
    H5Pset_dxpl_mpio(collective, H5FD_MPIO_COLLECTIVE);
    hsize_t length = size, start = rank, one = 1;
    hid_t file = H5Fcreate("ranks.h5", H5F_ACC_TRUNC, H5P_DEFAULT, access), space = H5Screate_simple(1, &length, NULL);
    hid_t set = H5Dcreate(file, "ranks", H5T_NATIVE_INT, space, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
    H5Sselect_hyperslab(space, H5S_SELECT_SET, &start, NULL, &one, NULL);
    H5Dwrite(set, H5T_NATIVE_INT, H5Screate_simple(1, &one, NULL), space, collective, &rank);
    H5Fflush(file, H5F_SCOPE_GLOBAL);
    is_right = H5Dread(set, H5T_NATIVE_INT, H5S_ALL, H5S_ALL, collective, all) >= 0;
    for (int i = 0; i < size; i++) is_right &= all[i] == i;
    give_verdict(is_right);
    return MPI_Finalize();
}
