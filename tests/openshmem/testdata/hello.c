#include <shmem.h>
#include <stdio.h>

int inbox;

int main(void) {
	shmem_init();
	shmem_int_p(&inbox, shmem_my_pe(), (shmem_my_pe() + 1) % shmem_n_pes());
	shmem_barrier_all();
	printf("PE %d of %d heard from PE %d\n", shmem_my_pe(), shmem_n_pes(), inbox);
	shmem_finalize();
}
