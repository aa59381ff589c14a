! `use mpi_f08`: typed handles, no ierror, large counts, and array sections where the module passes them whole.
program with_f08
  use mpi_f08
  implicit none
  integer :: rank, n, next, previous, i, ierror
  integer, asynchronous :: a(6, 4), b(8), expected(6, 4)
  character(MPI_MAX_LIBRARY_VERSION_STRING) :: version
  character(MPI_MAX_OBJECT_NAME) :: name
  logical :: done
  type(MPI_Comm) :: copy
  type(MPI_Request) :: requests(2)
  type(MPI_Status) :: status

  call MPI_Init()
  call MPI_Get_library_version(version, n)
  if (version(1:5) /= 'Ferry') stop 1
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(comm=MPI_COMM_WORLD, size=n)
  next = mod(rank + 1, n)
  previous = mod(rank + n - 1, n)

  call MPI_Comm_dup(MPI_COMM_WORLD, copy)
  if (copy == MPI_COMM_WORLD .or. .not. copy /= MPI_COMM_NULL) stop 2
  call MPI_Comm_set_errhandler(copy, MPI_ERRORS_RETURN)
  call MPI_Send(rank, 1, MPI_INTEGER, 0, -5, copy, ierror)
  if (ierror /= MPI_ERR_TAG) stop 3

  call MPI_Sendrecv(rank, 1, MPI_INTEGER, next, 4, i, 1, MPI_INTEGER, MPI_ANY_SOURCE, 4, copy, status)
  call MPI_F_sync_reg(i)
  if (status%MPI_SOURCE /= previous .or. i /= previous) stop 4
  b = 1
  call MPI_Allreduce(MPI_IN_PLACE, b, 8, MPI_INTEGER, MPI_SUM, copy)
  if (any(b /= n)) stop 5

#ifdef SECTIONS
  if (.not. MPI_SUBARRAYS_SUPPORTED) stop 6

  ! Seven of the section's nine elements, backwards on one side.
  a = -1
  b = [(10 * rank + i, i = 1, 8)]
  call MPI_Irecv(a(1:5:2, 2:4), 7_MPI_COUNT_KIND, MPI_INTEGER, previous, 0, copy, requests(1))
  call MPI_Isend(b(8:2:-1), 7, MPI_INTEGER, next, 0, copy, requests(2))
  call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
  expected = -1
  expected(1:5:2, 2:4) = reshape([(10 * previous + i, i = 8, 2, -1), -1, -1], [3, 3])
  if (any(a /= expected)) stop 7

  call MPI_Send(a(1, :), 5, MPI_INTEGER, next, 0, copy, ierror)
  if (ierror /= MPI_ERR_COUNT) stop 8

  a = rank
  call MPI_Allgather(rank, 1, MPI_INTEGER, b(1:2 * n:2), 1, MPI_INTEGER, copy)
  if (any(b(1:2 * n:2) /= [(i, i = 0, n - 1)]) .or. b(2) /= 10 * rank + 2) stop 9
  call MPI_Iallreduce(a(1, :), a(2, :), 4, MPI_INTEGER, MPI_MAX, copy, requests(1))
  call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
  if (any(a(2, :) /= n - 1) .or. any(a(3, :) /= rank)) stop 10

  call MPI_Allreduce_init(a(3, :), a(4, :), 4, MPI_INTEGER, MPI_SUM, copy, MPI_INFO_NULL, requests(1))
  do i = 1, 2
    a(3, :) = i
    call MPI_Start(requests(1))
    call MPI_Wait(requests(1), status)
    if (any(a(4, :) /= i * n)) stop 11
  end do
  call MPI_Request_free(requests(1))

  ! The result is there as soon as the request is seen to be complete.
  call MPI_Iallreduce(a(3, :), a(5, :), 4, MPI_INTEGER, MPI_SUM, copy, requests(1))
  done = .false.
  do while (.not. done)
    call MPI_Request_get_status(requests(1), done, status)
  end do
  if (any(a(5, :) /= 2 * n)) stop 12
  call MPI_Wait(requests(1), status)
  call MPI_Iallreduce(a(3, :), a(6, :), 4, MPI_INTEGER, MPI_SUM, MPI_COMM_SELF, requests(1))
  call MPI_Wait(requests(1), status)
  if (any(a(6, :) /= 2)) stop 13
#endif

  call MPI_Comm_set_name(copy, '  indented  ')
  call MPI_Comm_get_name(copy, name, i)
  if (name /= '  indented' .or. i /= 10) stop 14

  call MPI_Comm_free(copy)
  call MPI_Finalize()
end program
