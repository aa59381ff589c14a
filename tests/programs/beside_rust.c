/* The other ranks of a job whose rank 0 runs beside_c.rs. */
#include <mpi.h>
#include <stddef.h>

struct reading {
    unsigned char sensor;
    double value;
};

int main(void) {
    int rank, sum, lengths[] = {1, 1};
    MPI_Aint offsets[] = {offsetof(struct reading, sensor), offsetof(struct reading, value)};
    MPI_Datatype fields[] = {MPI_UNSIGNED_CHAR, MPI_DOUBLE}, type;
    MPI_Comm world;
    MPI_Init(NULL, NULL);
    MPI_Comm_dup(MPI_COMM_WORLD, &world);
    MPI_Comm_rank(world, &rank);
    MPI_Type_create_struct(2, lengths, offsets, fields, &type);
    MPI_Type_commit(&type);
    struct reading reading = {rank, rank / 2.0};
    MPI_Send(&reading, 1, type, 0, 3, world);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, world);
    MPI_Finalize();
    return sum != 3;
}
