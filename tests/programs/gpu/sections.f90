! Whole arrays and sections in GPU memory, as OpenACC's host_data passes them.
program sections
  use, intrinsic :: iso_c_binding
  use mpi_f08
  implicit none
  interface
    type(c_ptr) function device_array(values, len) bind(c)
      import
      integer(c_int) :: values(*)
      integer(c_size_t), value :: len
    end function
    subroutine fetch(values, array, len) bind(c)
      import
      integer(c_int) :: values(*)
      type(c_ptr), value :: array
      integer(c_size_t), value :: len
    end subroutine
  end interface
  integer(c_int) :: host(8, 6), expected(8, 6)
  integer(c_int), pointer :: device(:, :)
  integer :: rank, ranks, i
  type(c_ptr) :: address
  type(MPI_Request) :: request

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  host = reshape([(i, i = 1, 48)], [8, 6])
  expected = host * ranks
  expected(2, :) = expected(2, :) * ranks
  expected(5, :) = expected(1, :)
  address = device_array(host, c_sizeof(host))
  call c_f_pointer(address, device, [8, 6])
  ! The first call since the driver came.
  call MPI_Allreduce(MPI_IN_PLACE, device(2, :), 6, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD)
  call MPI_Allreduce(MPI_IN_PLACE, device, 48, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD)
  call MPI_Irecv(device(5, :), 6, MPI_INTEGER, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, request)
  call MPI_Send(device(1, :), 6, MPI_INTEGER, mod(rank + 1, ranks), 0, MPI_COMM_WORLD)
  call MPI_Wait(request, MPI_STATUS_IGNORE)
  call fetch(host, address, c_sizeof(host))
  if (any(host /= expected)) error stop 'the array on the device is wrong'
  call MPI_Finalize()
end program
