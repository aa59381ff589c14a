// Gathers texts, which Boost serializes.
#include "verdict.h"
#include <boost/mpi.hpp>
#include <boost/serialization/string.hpp>

int main() {
    boost::mpi::environment environment;
    boost::mpi::communicator world(MPI_COMM_WORLD, boost::mpi::comm_duplicate);
    std::vector<std::string> all;
    all_gather(world, std::to_string(world.rank()), all);
    give_verdict(all.back() == std::to_string(world.size() - 1) && all_reduce(world, 1, std::plus<int>()) == world.size());
}
