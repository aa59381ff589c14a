cmake_minimum_required(VERSION 3.20)
project(which C CXX Fortran)

find_package(MPI 5.0 REQUIRED)
if(NOT (MPI_Fortran_HAVE_F77_HEADER AND MPI_Fortran_HAVE_F90_MODULE AND MPI_Fortran_HAVE_F08_MODULE))
  message(FATAL_ERROR "a Fortran binding was not found")
endif()

set(languages C CXX Fortran)
set(extensions c cc f90)
foreach(language extension IN ZIP_LISTS languages extensions)
  add_executable(which-${extension} which.${extension})
  target_link_libraries(which-${extension} MPI::MPI_${language})
endforeach()
