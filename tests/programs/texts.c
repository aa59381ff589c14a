#include "check.h"

int main(void) {
    char lengthy[1000], name[MPI_MAX_OBJECT_NAME + 1], value[8] = "xxxxxxx";
    int length, flag;
    MPI_Info info, copy;

    /* Info objects work before MPI_Init. */
    MPI_Info_create(&info);
    MPI_Info_set(info, "colour", "crimson");
    start();
    MPI_Info_dup(info, &copy);
    MPI_Info_delete(info, "colour");
    MPI_Info_get(info, "colour", 3, value, &flag);
    CHECK(!flag && !strcmp(value, "xxxxxxx"));
    MPI_Info_get(copy, "colour", 3, value, &flag);
    CHECK(flag && !memcmp(value, "cri\0xxx", 8));
    MPI_Info_get_valuelen(copy, "colour", &length, &flag);
    CHECK(flag && length == 7);
#if MPI_VERSION >= 4
    length = 0;
    MPI_Info_get_string(copy, "colour", &length, NULL, &flag);
    CHECK(flag && length == 8);
    length = 3;
    MPI_Info_get_string(copy, "colour", &length, value, &flag);
    CHECK(length == 8 && !strcmp(value, "cr"));
#endif
    MPI_Info_get(MPI_INFO_ENV, "maxprocs", 7, value, &flag);
    CHECK(flag && atoi(value) == size);

    MPI_Type_get_name(MPI_DOUBLE, name, &length);
    CHECK(!strcmp(name, "MPI_DOUBLE") && length == 10);
    MPI_Comm_get_name(WORLD, name, &length);
    CHECK(!strcmp(name, "MPI_COMM_WORLD"));
    memset(lengthy, 'a', sizeof lengthy - 1);
    lengthy[sizeof lengthy - 1] = 0;
    name[MPI_MAX_OBJECT_NAME] = '!';
    MPI_Comm_set_name(WORLD, lengthy);
    MPI_Comm_get_name(WORLD, name, &length);
    CHECK(length == MPI_MAX_OBJECT_NAME - 1 && strlen(name) == length && name[MPI_MAX_OBJECT_NAME] == '!');
    MPI_Finalize();
}
