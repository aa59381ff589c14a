! mpif.h in fixed form: buffers of several types, sentinels, texts,
! indices from 1, and the oldest attribute calls.
      program included
      implicit none
      include 'mpif.h'
      integer rank, n, ierr, sum, key, copy, value, length, which, i
      integer status(MPI_STATUS_SIZE), requests(2), info
      double precision sent, got
      logical flag
      character*(MPI_MAX_LIBRARY_VERSION_STRING) version
      character*12 text

      call MPI_INIT(ierr)
      call MPI_GET_LIBRARY_VERSION(version, length, ierr)
      if (version(1:5) .ne. 'Ferry') stop 1
      if (length .ne. len_trim(version)) stop 2
      call MPI_COMM_RANK(MPI_COMM_WORLD, rank, ierr)
      call MPI_COMM_SIZE(MPI_COMM_WORLD, n, ierr)

      sum = rank
      call MPI_ALLREDUCE(MPI_IN_PLACE, sum, 1, MPI_INTEGER, MPI_SUM,
     &     MPI_COMM_WORLD, ierr)
      if (sum .ne. n * (n - 1) / 2) stop 3
      sent = rank
      call MPI_ALLREDUCE(sent, got, 1, MPI_DOUBLE_PRECISION, MPI_MAX,
     &     MPI_COMM_WORLD, ierr)
      if (got .ne. n - 1) stop 4

      requests(1) = MPI_REQUEST_NULL
      call MPI_IRECV(i, 1, MPI_INTEGER, MPI_ANY_SOURCE, MPI_ANY_TAG,
     &     MPI_COMM_WORLD, requests(2), ierr)
      call MPI_SEND(rank, 1, MPI_INTEGER, mod(rank + 1, n), 7,
     &     MPI_COMM_WORLD, ierr)
      call MPI_WAITANY(2, requests, which, status, ierr)
      if (which .ne. 2 .or. requests(2) .ne. MPI_REQUEST_NULL) stop 5
      if (status(MPI_SOURCE) .ne. i .or. status(MPI_TAG) .ne. 7) stop 6
      call MPI_WAITALL(2, requests, MPI_STATUSES_IGNORE, ierr)

      call MPI_KEYVAL_CREATE(MPI_DUP_FN, MPI_NULL_DELETE_FN, key, 0,
     &     ierr)
      call MPI_ATTR_PUT(MPI_COMM_WORLD, key, -42, ierr)
      call MPI_COMM_DUP(MPI_COMM_WORLD, copy, ierr)
      call MPI_ATTR_GET(copy, key, value, flag, ierr)
      if (.not. flag .or. value .ne. -42) stop 7
      call MPI_ATTR_GET(MPI_COMM_WORLD, MPI_TAG_UB, value, flag, ierr)
      if (.not. flag .or. value .lt. 32767) stop 8

      call MPI_INFO_CREATE(info, ierr)
      call MPI_INFO_SET(info, ' colour ', ' deep red ', ierr)
      call MPI_INFO_GET(info, 'colour', 12, text, flag, ierr)
      if (.not. flag .or. text .ne. 'deep red') stop 9

      call MPI_COMM_SET_ERRHANDLER(copy, MPI_ERRORS_RETURN, ierr)
      call MPI_SEND(rank, -1, MPI_INTEGER, 0, 0, copy, ierr)
      if (ierr .ne. MPI_ERR_COUNT) stop 10
      if (MPI_WTIME() .lt. 0) stop 11
      call MPI_FINALIZE(ierr)
      end
