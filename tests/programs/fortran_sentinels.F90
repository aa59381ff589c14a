! Every sentinel, function and kind of predefined callback, in Fortran 95, through the binding that a macro names.
! No kind is left to the compiler's options, unless INT or BOOL says so. A failed check stops with its number.
#ifndef INT
#define INT integer(4)
#endif
#ifndef BOOL
#define BOOL logical(4)
#endif
#ifdef USE_mpi_f08
#define HANDLE(kind) type(kind)
#else
#define HANDLE(kind) INT
#endif

module binding
#if defined USE_mpi_f08
  use mpi_f08
#elif defined USE_mpif_h
  include 'mpif.h'
#else
  use mpi
#endif
  INT, parameter :: zero = 0, one = 1, two = 2, tag = 7
end module

#ifdef PROGRAM
program main
  use binding
  implicit none
  INT :: e
  call MPI_Init(e)
  call sentinels
  call MPI_Finalize(e)
end program
#endif

subroutine sentinels
  use binding
  implicit none
  character(MPI_MAX_LIBRARY_VERSION_STRING) :: version
  INT :: length, e
  call MPI_Get_library_version(version, length, e)
  if (version(1:5) /= 'Ferry') stop 1
  call buffers
  call statuses
  call weights
  call spawning
  call functions
  call attributes
  call conversions
end subroutine

subroutine buffers
  use binding
  implicit none
  INT :: rank, n, e
  INT, save :: v(2)
  integer(MPI_ADDRESS_KIND) :: address(1)
  HANDLE(MPI_Datatype) :: absolute
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, e)
  call MPI_Comm_size(MPI_COMM_WORLD, n, e)
  v = (/4, 5/)
  call MPI_Allreduce(MPI_IN_PLACE, v, two, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, e)
  if (any(v /= (/4, 5/) * n)) stop 2

  v = 10 + rank
  call MPI_Get_address(v, address(1), e)
  call MPI_Type_create_hindexed(one, (/two/), address, MPI_INTEGER, absolute, e)
  call MPI_Type_commit(absolute, e)
  call MPI_Bcast(MPI_BOTTOM, one, absolute, zero, MPI_COMM_WORLD, e)
  call MPI_Get_address(v, address(1), e)
  call MPI_Type_free(absolute, e)
  if (any(v /= 10)) stop 3
#if defined ABI_standard && !defined USE_mpi_f08
  call MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, zero, e)
  call MPI_Bsend(rank, one, MPI_INTEGER, zero, tag, MPI_COMM_SELF, e)
  call MPI_Recv(v, one, MPI_INTEGER, zero, tag, MPI_COMM_SELF, MPI_STATUS_IGNORE, e)
  call MPI_Buffer_detach(address, n, e)
  if (v(1) /= rank) stop 4
#endif
end subroutine

! One that is not recognised gets the message's tag.
subroutine statuses
  use binding
  implicit none
  INT :: got, e
  HANDLE(MPI_Request) :: requests(2)
  call MPI_Sendrecv(one, one, MPI_INTEGER, zero, tag, got, one, MPI_INTEGER, zero, tag, MPI_COMM_SELF, &
    MPI_STATUS_IGNORE, e)
  call MPI_Irecv(got, one, MPI_INTEGER, zero, tag, MPI_COMM_SELF, requests(1), e)
  call MPI_Isend(two, one, MPI_INTEGER, zero, tag, MPI_COMM_SELF, requests(2), e)
  call MPI_Waitall(two, requests, MPI_STATUSES_IGNORE, e)
#ifdef USE_mpi_f08
  if (MPI_STATUS_IGNORE%MPI_TAG == tag) stop 5
  if (MPI_STATUSES_IGNORE(1)%MPI_TAG == tag) stop 6
#else
  if (MPI_STATUS_IGNORE(MPI_TAG) == tag) stop 5
  if (MPI_STATUSES_IGNORE(MPI_TAG, 1) == tag) stop 6
#endif
#ifdef SHARED_WITH_C
  call is_status_ignore(MPI_STATUS_IGNORE, MPI_STATUSES_IGNORE)
#endif
end subroutine

subroutine weights
  use binding
  implicit none
  INT :: in, out, e
  BOOL :: weighted
  BOOL, parameter :: reorder = .false.
  HANDLE(MPI_Comm) :: graph
  call MPI_Dist_graph_create_adjacent(MPI_COMM_SELF, one, (/zero/), MPI_UNWEIGHTED, one, (/zero/), MPI_UNWEIGHTED, &
    MPI_INFO_NULL, reorder, graph, e)
  call MPI_Dist_graph_neighbors_count(graph, in, out, weighted, e)
  call MPI_Comm_free(graph, e)
  if (weighted) stop 7

  ! It is no array, so it cannot hold an edge's weight.
  call MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN, e)
  call MPI_Dist_graph_create_adjacent(MPI_COMM_SELF, one, (/zero/), MPI_WEIGHTS_EMPTY, one, (/zero/), &
    MPI_WEIGHTS_EMPTY, MPI_INFO_NULL, reorder, graph, e)
  if (e == MPI_SUCCESS) stop 8
  call MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_ARE_FATAL, e)
end subroutine

! The child fails if it has arguments.
subroutine spawning
  use binding
  implicit none
  INT :: e
  HANDLE(MPI_Comm) :: children
  MPI_ERRCODES_IGNORE = tag
  call MPI_Comm_spawn('./child', MPI_ARGV_NULL, one, MPI_INFO_NULL, zero, MPI_COMM_WORLD, children, &
    MPI_ERRCODES_IGNORE, e)
  call MPI_Comm_disconnect(children, e)
  call MPI_Comm_spawn_multiple(one, (/'./child'/), MPI_ARGVS_NULL, (/one/), (/MPI_INFO_NULL/), zero, MPI_COMM_WORLD, &
    children, MPI_ERRCODES_IGNORE, e)
  call MPI_Comm_disconnect(children, e)
  if (MPI_ERRCODES_IGNORE(1) /= tag) stop 9
end subroutine

subroutine functions
  use binding
  implicit none
#ifdef ABI_standard
  integer(MPI_ADDRESS_KIND) :: large
#endif
  double precision :: start, tick
  start = MPI_Wtime()
  tick = MPI_Wtick()
  if (.not. (PMPI_Wtime() > 1e-12 .and. abs(PMPI_Wtime() - start) < 1000)) stop 10
  if (.not. (abs(tick - 1e-9) < 1e-15 .and. abs(PMPI_Wtick() - tick) < 1e-15)) stop 11
#ifdef ABI_standard
  large = 2_MPI_ADDRESS_KIND**40
  if (MPI_Aint_add(large, large) /= 2 * large .or. MPI_Aint_diff(3 * large, large) /= 2 * large) stop 12
#endif
end subroutine

subroutine attributes
  use binding
  implicit none
  INT :: copied, dropped, e
  integer(MPI_ADDRESS_KIND) :: value
  BOOL :: found
  HANDLE(MPI_Comm) :: copy
  value = 42
  call MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, copied, value, e)
  call MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, MPI_COMM_NULL_DELETE_FN, dropped, value, e)
  call MPI_Comm_set_attr(MPI_COMM_SELF, copied, value, e)
  call MPI_Comm_set_attr(MPI_COMM_SELF, dropped, value, e)
  call MPI_Comm_dup(MPI_COMM_SELF, copy, e)
  call MPI_Comm_get_attr(copy, dropped, value, found, e)
  if (found) stop 13
  call MPI_Comm_get_attr(copy, copied, value, found, e)
  if (.not. found .or. value /= 42) stop 14
  call MPI_Comm_free(copy, e)
  call MPI_Comm_delete_attr(MPI_COMM_SELF, copied, e)
  call MPI_Comm_delete_attr(MPI_COMM_SELF, dropped, e)
end subroutine

subroutine conversions
  use binding
  implicit none
  interface
    subroutine one_integer(datatype, extent, state, e)
      use binding
      HANDLE(MPI_Datatype) :: datatype
      integer(MPI_ADDRESS_KIND) :: extent, state
      INT :: e
    end subroutine
  end interface
#if defined USE_mpi && defined ABI_mpich
  external MPI_CONVERSION_FN_NULL
#endif
  INT :: rank, got, e
  INT, parameter :: mode = MPI_MODE_CREATE + MPI_MODE_RDWR + MPI_MODE_DELETE_ON_CLOSE
  integer(MPI_OFFSET_KIND), parameter :: start = 0
  integer(MPI_ADDRESS_KIND), parameter :: state = 0
  character(40) :: name
  HANDLE(MPI_File) :: file
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, e)
  write (name, '(i0, a, f0.9)') rank, '-', MPI_Wtime()
  call MPI_Register_datarep(name, MPI_CONVERSION_FN_NULL, MPI_CONVERSION_FN_NULL, one_integer, state, e)
  call MPI_File_open(MPI_COMM_SELF, name, mode, MPI_INFO_NULL, file, e)
  call MPI_File_set_view(file, start, MPI_INTEGER, MPI_INTEGER, name, MPI_INFO_NULL, e)
  call MPI_File_write_at(file, start, tag, one, MPI_INTEGER, MPI_STATUS_IGNORE, e)
  if (e /= MPI_SUCCESS) stop 15
  call MPI_File_read_at(file, start, got, one, MPI_INTEGER, MPI_STATUS_IGNORE, e)
  if (e /= MPI_SUCCESS .or. got /= tag) stop 16
  call MPI_File_close(file, e)
end subroutine

subroutine one_integer(datatype, extent, state, e)
  use binding
  implicit none
  HANDLE(MPI_Datatype) :: datatype
  integer(MPI_ADDRESS_KIND) :: extent, state
  INT :: e
  extent = bit_size(e) / 8
  e = MPI_SUCCESS
end subroutine

! For a communicator of one rank.
subroutine reduces_in_place(comm)
  use binding
  implicit none
  HANDLE(MPI_Comm) :: comm
  INT :: total, e
  total = tag
  call MPI_Allreduce(MPI_IN_PLACE, total, one, MPI_INTEGER, MPI_SUM, comm, e)
  if (total /= tag) stop 17
end subroutine

subroutine reduces_from(buffer)
  use binding
  implicit none
  INT :: buffer, total, e
  buffer = tag
  total = 0
  call MPI_Allreduce(buffer, total, one, MPI_INTEGER, MPI_SUM, MPI_COMM_SELF, e)
  if (total /= tag) stop 18
end subroutine

subroutine reduces_static_data
  INT, save :: buffer
  call reduces_from(buffer)
end subroutine
