      integer MPI_INTEGER_KIND, MPI_ADDRESS_KIND
      integer MPI_OFFSET_KIND, MPI_COUNT_KIND
      parameter (MPI_INTEGER_KIND = kind(0))
      parameter (MPI_ADDRESS_KIND = selected_int_kind(18))
      parameter (MPI_OFFSET_KIND = MPI_ADDRESS_KIND)
      parameter (MPI_COUNT_KIND = MPI_ADDRESS_KIND)
      integer(MPI_OFFSET_KIND) MPI_DISPLACEMENT_CURRENT
