! HDF5's own module, which was compiled against the vendor's, beside ours.
include 'verdict.f90'

program creates
  use hdf5
  use mpi
  implicit none
  integer(hid_t) :: access, file
  integer :: created, e
  call MPI_Init(e)
  call h5open_f(e)
  call h5pcreate_f(H5P_FILE_ACCESS_F, access, e)
  call h5pset_fapl_mpio_f(access, MPI_COMM_WORLD, MPI_INFO_NULL, e)
  call h5fcreate_f('empty.h5', H5F_ACC_TRUNC_F, file, created, access_prp=access)
  call h5fclose_f(file, e)
  call give_verdict(created == 0 .and. e == 0)
  call MPI_Finalize(e)
end program
