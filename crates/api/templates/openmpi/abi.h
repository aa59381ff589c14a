/* C++ libraries have these tags and integer types in their mangled names. */

#ifndef FERRY_ABI_MAJOR
#define FERRY_ABI_MAJOR 4
#define FERRY_ABI_MINOR 1
#define FERRY_ABI_RELEASE 99
#endif

#define OMPI_MPI_H
#define OPEN_MPI 1
#define OMPI_MAJOR_VERSION FERRY_ABI_MAJOR
#define OMPI_MINOR_VERSION FERRY_ABI_MINOR
#define OMPI_RELEASE_VERSION FERRY_ABI_RELEASE
#define MPI_VERSION 3
#define MPI_SUBVERSION 1

typedef ptrdiff_t MPI_Aint;
__extension__ typedef long long MPI_Offset;
__extension__ typedef long long MPI_Count;

typedef struct ompi_status_public_t {
    int MPI_SOURCE;
    int MPI_TAG;
    int MPI_ERROR;
    int _cancelled;
    size_t _ucount;
} MPI_Status, ompi_status_public_t;

typedef struct ompi_f08_status_public_t {
    MPI_Fint MPI_SOURCE;
    MPI_Fint MPI_TAG;
    MPI_Fint MPI_ERROR;
    MPI_Fint MPI_internal[3];
} MPI_F08_status;

typedef struct mca_base_var_enum_t *MPI_T_enum;
typedef struct ompi_mpit_cvar_handle_t *MPI_T_cvar_handle;
typedef struct mca_base_pvar_handle_t *MPI_T_pvar_handle;
typedef struct mca_base_pvar_session_t *MPI_T_pvar_session;
typedef struct mca_base_event_registration_t *MPI_T_event_registration;
typedef struct mca_base_raised_event_t *MPI_T_event_instance;
