// Open MPI 4's mpi.h brings in C++ classes, whose few out-of-line members the library must have.
#include <mpi.h>
#include <cstring>

static void add(const void *input, void *inout, int count, const MPI::Datatype &datatype) {
    for (int i = 0; i < count && MPI_Datatype(datatype) == MPI_INT; i++)
        static_cast<int *>(inout)[i] += static_cast<const int *>(input)[i];
}

int main() {
    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int length, one = 1, sum = 0;
    MPI_Init(nullptr, nullptr);
    MPI_Get_library_version(version, &length);
    MPI::Intracomm world(MPI_COMM_WORLD), none;
    MPI::Datatype integer(MPI_INT), pair = integer.Create_contiguous(2);
    MPI::Op op;
    op.Init(add, true);
    world.Allreduce(&one, &sum, 1, integer, op);
    pair.Free();
    bool right = sum == world.Get_size() && MPI_Comm(none) == MPI_COMM_NULL && MPI_Datatype(pair) == MPI_DATATYPE_NULL;
    MPI_Finalize();
    return !right || std::strncmp(version, "Ferry", 5) != 0;
}
