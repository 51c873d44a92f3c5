// OpenSHMEM beside MPI: hybrid ORDER, such as "smSM". Small letters initialize, and capitals finalize.
#include "check.h"

#include <mpi.h>

static int inbox, in_mpi, in_shmem;

static void use_both(void) {
	int rank, size, sum;
	MPI_Comm_rank(MPI_COMM_WORLD, &rank), MPI_Comm_size(MPI_COMM_WORLD, &size);
	find_neighbours();
	CHECK(rank == me && size == pes);
	shmem_int_p(&inbox, me, right);
	shmem_barrier_all();
	MPI_Allreduce(&inbox, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	CHECK(inbox == left && sum == pes * (pes - 1) / 2);
}

int main(int argc, char **argv) {
	CHECK(argc == 2);
	for (const char *step = argv[1]; *step; step++) {
		if (*step == 's') shmem_init(), in_shmem = 1;
		if (*step == 'm') MPI_Init(NULL, NULL), in_mpi = 1;
		if (*step == 'S') shmem_finalize(), in_shmem = 0;
		if (*step == 'M') MPI_Finalize(), in_mpi = 0;
		if (*step == 'x' && me == 1) shmem_global_exit(7);
		if (*step == 'x') shmem_barrier_all();
		if (in_mpi && in_shmem) use_both();
	}
	return passed();
}
