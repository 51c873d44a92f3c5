/* A program of the 1990s: ISO C90, the former names, and no shmem_finalize. */
#include <mpp/shmem.h>
#include <stdio.h>

long sync_array[_SHMEM_REDUCE_SYNC_SIZE], flag;
double work[_SHMEM_REDUCE_MIN_WRKDATA_SIZE], mine, greatest;

int main(void) {
	int me, right, *a, ok;
	start_pes(0);
	me = _my_pe(), right = (me + 1) % _num_pes();
	a = shrealloc(shmalloc(4), 16);
	shfree(shmemalign(256, 8));
	shmem_int_set(a, 1, right), shmem_fence(), shmem_int_inc(a, right), shmem_int_add(a, 2, right), shmem_quiet();
	ok = shmem_int_finc(a, right) == 4 && shmem_int_fadd(a, 2, right) == 5 && shmem_int_cswap(a, 7, 8, right) == 7;
	ok = ok && shmem_int_swap(a, 9, right) == 8 && shmem_int_fetch(a, right) == 9 && shmem_swap(&flag, 1, right) == 0;
	shmem_wait(&flag, 0);
	shmem_udcflush();
	mine = me;
	shmem_double_max_to_all(&greatest, &mine, 1, 0, 0, _num_pes(), work, sync_array);
	if (ok && greatest == _num_pes() - 1) printf("PE %d passed\n", me);
	return 0;
}
