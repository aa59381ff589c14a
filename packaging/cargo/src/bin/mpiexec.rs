fn main() {
    ferry_mpi::forward()
}
