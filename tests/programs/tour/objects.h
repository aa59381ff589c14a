/* What objects of all kinds have: numbers, names, attributes and error handlers. */
#include "tour.h"

#include <unistd.h>

#if MPI_VERSION >= 5
#define AS_INT(Kind, handle) (MPI_##Kind##_fromint(MPI_##Kind##_toint(handle)) == handle)
#else
#define AS_INT(Kind, handle) 1
#endif
#define CONVERTS(Kind, handle) CHECK(MPI_##Kind##_f2c(MPI_##Kind##_c2f(handle)) == handle && AS_INT(Kind, handle))

static int raised, deleted;

static void note_error(void *object, int *code, ...) { raised = object ? *code : -1; }

/* An error handler of the user's stays with its object, and is called. */
#define HANDLES_ERRORS(Kind, object) \
    do { \
        MPI_Errhandler handler, got; \
        MPI_##Kind##_create_errhandler((MPI_##Kind##_errhandler_function *)note_error, &handler); \
        MPI_##Kind##_set_errhandler(object, handler), MPI_##Kind##_get_errhandler(object, &got); \
        CONVERTS(Errhandler, handler), CHECK(got == handler); \
        MPI_Errhandler_free(&handler), MPI_Errhandler_free(&got); \
        raised = 0, CHECK(!MPI_##Kind##_call_errhandler(object, MPI_ERR_OTHER) && raised == MPI_ERR_OTHER); \
    } while (0)

/* Names are bytes, in whatever encoding. */
#define KEEPS_NAME_AND_ATTRIBUTE(Kind, KIND, object) \
    do { \
        char name[MPI_MAX_OBJECT_NAME]; \
        int key, length, found, *value; \
        MPI_##Kind##_set_name(object, " \xe9t\xe9  "), MPI_##Kind##_get_name(object, name, &length); \
        CHECK(!strcmp(name, " \xe9t\xe9") && length == 4); \
        MPI_##Kind##_create_keyval(MPI_##KIND##_NULL_COPY_FN, forget_##Kind, &key, &deleted); \
        MPI_##Kind##_set_attr(object, key, &size), MPI_##Kind##_get_attr(object, key, &value, &found), CHECK(found && value == &size); \
        deleted = 0, MPI_##Kind##_delete_attr(object, key), MPI_##Kind##_get_attr(object, key, &value, &found); \
        MPI_##Kind##_free_keyval(&key), CHECK(!found && deleted == size && key == MPI_KEYVAL_INVALID); \
    } while (0)

#define FORGET(Kind, Handle) \
    static int forget_##Kind(Handle object, int key, void *value, void *sum) { \
        (void)object, (void)key, *(int *)sum += *(int *)value; \
        return MPI_SUCCESS; \
    }
FORGET(Comm, MPI_Comm)
FORGET(Type, MPI_Datatype)
FORGET(Win, MPI_Win)

static void communicators_windows_and_files(void) {
    MPI_Comm comm;
    MPI_Datatype type;
    MPI_Win win;
    MPI_File null;
    MPI_Comm_dup(SELF, &comm), MPI_Type_dup(MPI_INT, &type), MPI_Win_create_dynamic(MPI_INFO_NULL, SELF, &win);
    CHECK(!MPI_File_open(SELF, "/dev/null", MPI_MODE_RDONLY, MPI_INFO_NULL, &null));
    CONVERTS(Comm, comm), CONVERTS(Comm, WORLD), CONVERTS(Type, type), CONVERTS(Win, win), CONVERTS(File, null), CONVERTS(File, MPI_FILE_NULL);
    KEEPS_NAME_AND_ATTRIBUTE(Comm, COMM, comm);
    KEEPS_NAME_AND_ATTRIBUTE(Type, TYPE, type);
    KEEPS_NAME_AND_ATTRIBUTE(Win, WIN, win);
    HANDLES_ERRORS(Comm, comm);
    HANDLES_ERRORS(Win, win);
    HANDLES_ERRORS(File, null);

    int key, found, *value;
    MPI_Keyval_create(MPI_NULL_COPY_FN, forget_Comm, &key, &deleted), MPI_Attr_put(comm, key, &size);
    MPI_Attr_get(comm, key, &value, &found), CHECK(found && value == &size);
    deleted = 0, MPI_Attr_delete(comm, key), MPI_Keyval_free(&key), CHECK(deleted == size && key == MPI_KEYVAL_INVALID);
#ifndef OPEN_MPI
    MPI_Errhandler handler, got;
    MPI_Errhandler_create((MPI_Comm_errhandler_function *)note_error, &handler);
    MPI_Errhandler_set(comm, handler), MPI_Errhandler_get(comm, &got), CHECK(got == handler);
    MPI_Errhandler_free(&handler), MPI_Errhandler_free(&got);
#endif
    MPI_File_close(&null), MPI_Win_free(&win), MPI_Type_free(&type), MPI_Comm_free(&comm);
}

static void other_handles(void) {
    MPI_Request request;
    MPI_Message message;
    MPI_Isend(NULL, 0, MPI_INT, 0, 0, SELF, &request), MPI_Mprobe(0, 0, SELF, &message, MPI_STATUS_IGNORE);
    CONVERTS(Request, request), CONVERTS(Message, message), CONVERTS(Message, MPI_MESSAGE_NO_PROC);
    CONVERTS(Group, MPI_GROUP_EMPTY), CONVERTS(Op, MPI_MAXLOC), CONVERTS(Info, MPI_INFO_ENV);
    MPI_Mrecv(NULL, 0, MPI_INT, &message, MPI_STATUS_IGNORE), await(&request);
#if MPI_VERSION >= 5
    CHECK(MPI_Comm_toint(WORLD) == (long)WORLD && MPI_Type_toint(MPI_INT) == (long)MPI_INT);
#endif
}

static void texts_are_bytes(void) {
    char text[MPI_MAX_ERROR_STRING > MPI_MAX_INFO_KEY ? MPI_MAX_ERROR_STRING : MPI_MAX_INFO_KEY + 1];
    MPI_Info info = info_of("\xe9", "\xff\xfe"), copy;
    int class, code, length;
    MPI_Info_set(info, "\xe8", "other"), MPI_Info_dup(info, &copy), MPI_Info_get_nthkey(info, 1, text);
    CHECK(!strcmp(text, "\xe8") && says(copy, "\xe9", "\xff\xfe") && says(info, "\xe8", "other"));
    MPI_Add_error_class(&class), MPI_Add_error_code(class, &code), MPI_Add_error_string(code, "d\xe9j\xe0");
    MPI_Error_string(code, text, &length), CHECK(!strcmp(text, "d\xe9j\xe0") && length == 4);
#if MPI_VERSION >= 5
    MPI_Comm_set_errhandler(SELF, MPI_ERRORS_RETURN);
    CHECK(MPI_Remove_error_class(class) && MPI_Remove_error_code(code) && !MPI_Remove_error_string(code));
    CHECK(!MPI_Error_string(code, text, &length) && length == 0);
    CHECK(!MPI_Remove_error_code(code) && !MPI_Remove_error_class(class) && class_of(code) == MPI_ERR_UNKNOWN);
    MPI_Comm_set_errhandler(SELF, MPI_ERRORS_ARE_FATAL);
#endif
}

#if MPI_VERSION >= 4
static void sessions(void) {
    const char *kinds = "mpi_memory_alloc_kinds", *supported = "mpi,system,cuda:device,mpi:alloc_mem";
    MPI_Info info = info_of(kinds, "cuda:device, mpi:alloc_mem,mpi:unheard_of,level_zero,rocm:far");
    MPI_Session session;
    MPI_Group group, none;
    MPI_Comm comm;
    int count;
    MPI_Session_init(info, MPI_ERRORS_ARE_FATAL, &session), MPI_Info_free(&info);
    MPI_Session_get_info(session, &info), CHECK(says(info, kinds, supported));
    MPI_Session_get_num_psets(session, MPI_INFO_NULL, &count), MPI_Session_get_pset_info(session, "mpi://WORLD", &info);
    CHECK(count == 2 && says(info, "mpi_size", "3"));
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group), MPI_Comm_create_from_group(group, "tour", MPI_INFO_NULL, MPI_ERRORS_RETURN, &comm);
    CHECK(comm_says(comm, kinds, supported));
    HANDLES_ERRORS(Session, session);
    CHECK(MPI_Group_incl(group, 1, &size, &none) == raised && class_of(raised) == MPI_ERR_RANK);
#if MPI_VERSION >= 5
    MPI_Comm part;
    CONVERTS(Session, session);
    info = info_of("mpi_pset_name", "mpi://SELF");
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_RESOURCE_GUIDED, 0, info, &part), CHECK(part == MPI_COMM_NULL);
    MPI_Comm_split_type(comm, MPI_COMM_TYPE_RESOURCE_GUIDED, 0, info, &part), MPI_Comm_size(part, &count), CHECK(count == 1);
    MPI_Comm_free(&part), MPI_Info_free(&info);
#endif
    MPI_Comm_free(&comm), MPI_Group_free(&group), MPI_Session_finalize(&session);
    MPI_Info_create_env(0, NULL, &info), CHECK(says(info, "maxprocs", "3"));
}
#endif

static void surroundings(void) {
    char library[MPI_MAX_LIBRARY_VERSION_STRING], name[MPI_MAX_PROCESSOR_NAME], host[MPI_MAX_PROCESSOR_NAME];
    int version, subversion, level, is_main, length;
    double before = MPI_Wtime();
    usleep(1000), CHECK(MPI_Wtime() - before >= 1e-3);
    MPI_Get_library_version(library, &length), CHECK(strstr(library, "Ferry") && !library[length]);
    MPI_Get_processor_name(name, &length), gethostname(host, sizeof host), CHECK(!strcmp(name, host) && !name[length]);
    MPI_Get_version(&version, &subversion), MPI_Query_thread(&level), MPI_Is_thread_main(&is_main);
    CHECK(version >= MPI_VERSION && level == MPI_THREAD_SINGLE && is_main && MPI_Wtick() > 0 && MPI_Wtick() < 1e-3 && !MPI_Pcontrol(1));
#if MPI_VERSION >= 5
    MPI_Info info;
    int yes, no, is_set;
    MPI_Get_hw_resource_info(&info), CHECK(says(info, "hwloc://Machine", "true"));
    MPI_Abi_get_version(&version, &subversion), MPI_Abi_get_info(&info);
    CHECK(version == MPI_ABI_VERSION && subversion == MPI_ABI_SUBVERSION && says(info, "mpi_aint_size", "8"));
    MPI_Abi_get_fortran_info(&info), MPI_Abi_get_fortran_booleans(4, &yes, &no, &is_set), CHECK(is_set && yes == 1 && no == 0);
    MPI_Comm_set_errhandler(SELF, MPI_ERRORS_RETURN);
    CHECK(MPI_Abi_set_fortran_info(info) == MPI_ERR_ABI && MPI_Abi_set_fortran_booleans(4, &yes, &no) == MPI_ERR_ABI);
    MPI_Comm_set_errhandler(SELF, MPI_ERRORS_ARE_FATAL);
    CHECK(says(info, "mpi_integer_size", "4"));
#endif
}

static void objects(void) {
    communicators_windows_and_files(), other_handles(), texts_are_bytes(), surroundings();
#if MPI_VERSION >= 4
    sessions();
#endif
}
