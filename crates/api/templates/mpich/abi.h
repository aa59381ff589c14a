/* C++ libraries have these tags and integer types in their mangled names. */

#ifndef FERRY_ABI_MAJOR
#define FERRY_ABI_MAJOR 4
#define FERRY_ABI_MINOR 0
#define FERRY_ABI_RELEASE 99
#endif

#define MPI_INCLUDED
#define MPICH 1
#define MPICH_NAME FERRY_ABI_MAJOR
#define MPICH_HAS_C2F 1
#define ROMIO_VERSION 126
#define MPICH_RELEASE_TYPE_ALPHA 0
#define MPICH_RELEASE_TYPE_BETA 1
#define MPICH_RELEASE_TYPE_RC 2
#define MPICH_RELEASE_TYPE_PATCH 3
#define MPICH_CALC_VERSION(major, minor, release, type, patch) \
    ((major) * 10000000 + (minor) * 100000 + (release) * 1000 + (type) * 100 + (patch))
#define MPICH_NUMVERSION MPICH_CALC_VERSION(FERRY_ABI_MAJOR, FERRY_ABI_MINOR, FERRY_ABI_RELEASE, 3, 0)
#define FERRY_QUOTE(words) #words
#define FERRY_EXPAND_AND_QUOTE(words) FERRY_QUOTE(words)
#define MPICH_VERSION FERRY_EXPAND_AND_QUOTE(FERRY_ABI_MAJOR.FERRY_ABI_MINOR.FERRY_ABI_RELEASE)
#define MPI_VERSION FERRY_ABI_MAJOR
#define MPI_SUBVERSION 0

typedef long MPI_Aint;
#define MPI_AINT_FMT_DEC_SPEC "%ld"
#define MPI_AINT_FMT_HEX_SPEC "%lx"
#if FERRY_ABI_MAJOR < 5
typedef long MPI_Offset;
typedef long MPI_Count;
#else
__extension__ typedef long long MPI_Offset;
__extension__ typedef long long MPI_Count;
#endif

typedef struct MPI_Status {
    int count_lo;
    int count_hi_and_cancelled;
    int MPI_SOURCE;
    int MPI_TAG;
    int MPI_ERROR;
} MPI_Status;

typedef struct {
    MPI_Fint MPI_internal[2];
    MPI_Fint MPI_SOURCE;
    MPI_Fint MPI_TAG;
    MPI_Fint MPI_ERROR;
} MPI_F08_status;

typedef struct MPIR_T_enum_s *MPI_T_enum;
typedef struct MPIR_T_cvar_handle_s *MPI_T_cvar_handle;
typedef struct MPIR_T_pvar_handle_s *MPI_T_pvar_handle;
typedef struct MPIR_T_pvar_session_s *MPI_T_pvar_session;
typedef struct MPIR_T_event_registration_s *MPI_T_event_registration;
typedef struct MPIR_T_event_instance_s *MPI_T_event_instance;
