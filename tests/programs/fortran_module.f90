! `use mpi`: callbacks of every kind, logical arrays, MPI_BOTTOM and allocated memory.
module callbacks
  use mpi
  implicit none
  integer :: raised = MPI_SUCCESS, deleted = 0
contains
  subroutine add_twice(input, inout, count, datatype)
    integer :: count, datatype, input(count), inout(count)
    if (datatype /= MPI_INTEGER) stop 20
    inout = inout + input + 1
  end subroutine

  subroutine note_error(comm, code)
    integer :: comm, code
    raised = code
  end subroutine

  subroutine increment(comm, keyval, extra, value, copy, flag, ierror)
    integer :: comm, keyval, ierror
    integer(MPI_ADDRESS_KIND) :: extra, value, copy
    logical :: flag
    copy = value + extra
    flag = .true.
    ierror = MPI_SUCCESS
  end subroutine

  subroutine query(state, status, ierror)
    integer(MPI_ADDRESS_KIND) :: state
    integer :: status(MPI_STATUS_SIZE), ierror
    status(MPI_TAG) = int(state)
    ierror = MPI_SUCCESS
  end subroutine

  subroutine forget(state, ierror)
    integer(MPI_ADDRESS_KIND) :: state
    integer :: ierror
    state = 0
    ierror = MPI_SUCCESS
  end subroutine

  subroutine cancel(state, complete, ierror)
    integer(MPI_ADDRESS_KIND) :: state
    logical :: complete
    integer :: ierror
    ierror = MPI_SUCCESS
  end subroutine

  subroutine count_deletion(comm, keyval, value, extra, ierror)
    integer :: comm, keyval, ierror
    integer(MPI_ADDRESS_KIND) :: value, extra
    deleted = deleted + 1
    ierror = MPI_SUCCESS
  end subroutine
end module

program with_module
  use, intrinsic :: iso_c_binding
  use callbacks
  implicit none
  integer(MPI_ADDRESS_KIND), parameter :: big = 2_MPI_ADDRESS_KIND**40
  integer(MPI_ADDRESS_KIND) :: value, address(1)
  integer :: rank, n, ierr, op, total, key, grid, copy, handler, bytes, absolute, dims(2), coords(2)
  integer :: request, status(MPI_STATUS_SIZE)
  integer, volatile :: placed
  integer(MPI_ADDRESS_KIND), volatile :: state = 9
  integer, pointer :: numbers(:)
  logical :: flag, periods(2)
  character(MPI_MAX_LIBRARY_VERSION_STRING) :: version
  type(c_ptr) :: memory

  call MPI_Init(ierr)
  call MPI_Get_library_version(version, n, ierr)
  if (version(1:5) /= 'Ferry') stop 1
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierr)
  call MPI_Comm_size(MPI_COMM_WORLD, n, ierr)

  call MPI_Op_create(add_twice, .true., op, ierr)
  call MPI_Allreduce(1, total, 1, MPI_INTEGER, op, MPI_COMM_WORLD, ierr)
  if (total /= 2 * n - 1) stop 2

  call MPI_Cart_create(MPI_COMM_WORLD, 2, [n, 1], [.true., .false.], .false., grid, ierr)
  call MPI_Cart_get(grid, 2, dims, periods, coords, ierr)
  if (.not. periods(1) .or. periods(2) .or. coords(1) /= rank) stop 3

  call MPI_Comm_create_keyval(increment, count_deletion, key, 5_MPI_ADDRESS_KIND, ierr)
  call MPI_Comm_set_attr(grid, key, big, ierr)
  call MPI_Comm_dup(grid, copy, ierr)
  call MPI_Comm_get_attr(copy, key, value, flag, ierr)
  call MPI_Comm_free(copy, ierr)
  if (.not. flag .or. value /= big + 5 .or. deleted /= 1 .or. copy /= MPI_COMM_NULL) stop 4

  call MPI_Comm_create_errhandler(note_error, handler, ierr)
  call MPI_Comm_set_errhandler(grid, handler, ierr)
  call MPI_Send(rank, 1, MPI_INTEGER, n, 0, grid, ierr)
  if (raised /= MPI_ERR_RANK .or. ierr /= raised) stop 5

  placed = rank + 100
  call MPI_Get_address(placed, address(1), ierr)
  call MPI_Type_create_hindexed(1, [1], address, MPI_INTEGER, absolute, ierr)
  call MPI_Type_commit(absolute, ierr)
  call MPI_Bcast(MPI_BOTTOM, 1, absolute, 0, MPI_COMM_WORLD, ierr)
  if (placed /= 100) stop 6

  call MPI_Alloc_mem(40_MPI_ADDRESS_KIND, MPI_INFO_NULL, memory, ierr)
  call c_f_pointer(memory, numbers, [10])
  numbers = 1
  call MPI_Free_mem(numbers, ierr)
  call MPI_Sizeof(1d0, bytes, ierr)
  if (bytes /= 8) stop 7

  call MPI_Grequest_start(query, forget, cancel, state, request, ierr)
  call MPI_Grequest_complete(request, ierr)
  call MPI_Wait(request, status, ierr)
  if (status(MPI_TAG) /= 9 .or. state /= 0) stop 8
  call MPI_Finalize(ierr)
end program
