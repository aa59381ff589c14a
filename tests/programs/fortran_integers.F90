! Default integers and logicals in every role, whatever their size, through the binding that a macro names. It runs on any MPI.
#ifdef USE_mpi_f08
#define HANDLE(kind) type(kind)
#else
#define HANDLE(kind) integer
#endif

program integers
#if defined USE_mpi_f08
  use mpi_f08
#elif !defined USE_mpif_h
  use mpi
#endif
  implicit none
#ifdef USE_mpif_h
  include 'mpif.h'
#endif
  integer, parameter :: large = shiftr(huge(0), 3)
  integer :: rank, n, previous, i, length, e, total(2), pair(2), counts(8), places(8), gathered(8), dims(2), coords(2)
  integer, asynchronous :: got(3)
  logical :: flags(2)
  character(MPI_MAX_LIBRARY_VERSION_STRING) :: version
  HANDLE(MPI_Request) :: requests(2)
  HANDLE(MPI_Comm) :: grid
  HANDLE(MPI_Datatype) :: ends, types(2)
  integer(MPI_ADDRESS_KIND) :: value
#ifdef USE_mpi_f08
  type(MPI_Status) :: statuses(2)
#else
  integer :: statuses(MPI_STATUS_SIZE, 2)
#endif

  ! A result that is only half written shows.
  e = -1
  rank = -1
#ifndef USE_mpi_f08
  statuses = -1
#endif
  call MPI_Init(e)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, e)
  call MPI_Comm_size(MPI_COMM_WORLD, n, e)
  if (e /= MPI_SUCCESS .or. rank < 0) stop 1
  previous = mod(rank + n - 1, n)

  call MPI_Type_size(MPI_INTEGER, length, e)
  if (length /= storage_size(n) / 8) stop 2
#ifndef ILP64
  if (MPI_INTEGER_KIND /= kind(n)) stop 12
#endif
  total = [large, -rank]
  call MPI_Allreduce(MPI_IN_PLACE, total, 2, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, e)
  if (any(total /= [n * large, n * (1 - n) / 2])) stop 3
  call MPI_Allreduce([large + rank, rank], pair, 1, MPI_2INTEGER, MPI_MAXLOC, MPI_COMM_WORLD, e)
  if (any(pair /= [large + n - 1, n - 1])) stop 4
  call MPI_Allreduce([.true., rank /= 1], flags, 2, MPI_LOGICAL, MPI_LAND, MPI_COMM_WORLD, e)
  if (.not. flags(1) .or. flags(2)) stop 5

  counts = 1
  places = [(n - i, i = 1, 8)]
  call MPI_Allgatherv(rank, 1, MPI_INTEGER, gathered, counts, places, MPI_INTEGER, MPI_COMM_WORLD, e)
  if (any(gathered(:n) /= places(:n))) stop 6

  types = MPI_INTEGER
  call MPI_Type_create_struct(2, [1, 1], [0, 2] * int(length, MPI_ADDRESS_KIND), types, ends, e)
  call MPI_Type_commit(ends, e)
  got = 0
  call MPI_Isend(total, 2, MPI_INTEGER, mod(rank + 1, n), 5, MPI_COMM_WORLD, requests(1), e)
  call MPI_Irecv(got, 1, ends, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, requests(2), e)
  call MPI_Waitall(2, requests, statuses, e)
  if (any(got /= [total(1), 0, total(2)]) .or. requests(2) /= MPI_REQUEST_NULL) stop 7
#ifdef USE_mpi_f08
  call MPI_Get_elements(statuses(2), ends, length, e)
  if (statuses(2)%MPI_SOURCE /= previous .or. statuses(2)%MPI_TAG /= 5 .or. length /= 2) stop 8
#else
  call MPI_Get_elements(statuses(:, 2), ends, length, e)
  if (statuses(MPI_SOURCE, 2) /= previous .or. statuses(MPI_TAG, 2) /= 5 .or. length /= 2) stop 8
#endif
  call MPI_Recv(got, 1, MPI_INTEGER, MPI_PROC_NULL, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE, e)
  call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, e)
  call MPI_Type_free(ends, e)

  call MPI_Cart_create(MPI_COMM_WORLD, 2, [1, n], [.false., .true.], .false., grid, e)
  call MPI_Cart_get(grid, 2, dims, flags, coords, e)
  if (flags(1) .or. .not. flags(2) .or. any(dims /= [1, n]) .or. coords(2) /= rank) stop 9
  call MPI_Cart_shift(grid, 0, 1, i, length, e)
  if (i /= MPI_PROC_NULL) stop 10
  call MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, value, flags(1), e)
  if (.not. flags(1) .or. value < 32767 .or. MPI_Wtime() < 0) stop 11

  call MPI_Get_library_version(version, length, e)
  if (rank == 0) print '(a, a, i0, a)', version(1:5), ' has integers of ', storage_size(n) / 8, ' bytes'
  call MPI_Finalize(e)
end program
