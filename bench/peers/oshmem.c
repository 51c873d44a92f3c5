// The OpenSHMEM side of the shmem rows. ../shmempe does the same with weft.
//
//	oshmem WORK NANOS
//
// It repeats WORK in ever longer rounds until one lasts NANOS, and prints the
// mean time of an operation in that round.
#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static long *word, *source, *result;

static double now(void) {
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec * 1e9 + t.tv_nsec;
}

static void fetch_add(long n) {
	if (shmem_my_pe() != 0) return;
	for (long i = 0; i < n; i++) shmem_long_atomic_fetch_add(word, 1, 1);
}

static void put(long n) {
	if (shmem_my_pe() != 0) return;
	for (long i = 1; i <= n; i++) {
		shmem_long_p(word, i, 1);
		if (i % 32 == 0) shmem_quiet();
	}
}

static void barrier(long n) {
	for (long i = 0; i < n; i++) shmem_barrier_all();
}

// Two sets of work arrays, used in turn, spare a barrier between reductions.
static long *sync_arrays[2], *work_arrays[2];

static void reduce(long n) {
	int size = shmem_n_pes();
	for (long i = 0; i < n; i++) {
		source[i % 2] = i;
		shmem_long_sum_to_all(&result[i % 2], &source[i % 2], 1, 0, 0, size, work_arrays[i % 2], sync_arrays[i % 2]);
		if (result[i % 2] != i * size) abort();
	}
}

int main(int argc, char **argv) {
	if (argc != 3) return 2;
	shmem_init();
	if (strcmp(argv[1], "job") == 0) {
		shmem_finalize();
		return 0;
	}
	void (*work)(long) = strcmp(argv[1], "fetch-add") == 0 ? fetch_add
	                   : strcmp(argv[1], "put-rate") == 0  ? put
	                   : strcmp(argv[1], "barrier") == 0   ? barrier
	                   : strcmp(argv[1], "reduce") == 0    ? reduce
	                                                       : NULL;
	if (work == NULL) return 2;
	word = shmem_calloc(16, sizeof(long));
	source = shmem_calloc(16, sizeof(long));
	result = shmem_calloc(16, sizeof(long));
	for (int k = 0; k < 2; k++) {
		work_arrays[k] = shmem_calloc(SHMEM_REDUCE_MIN_WRKDATA_SIZE + 16, sizeof(long));
		sync_arrays[k] = shmem_malloc(SHMEM_REDUCE_SYNC_SIZE * sizeof(long));
		for (int i = 0; i < SHMEM_REDUCE_SYNC_SIZE; i++) sync_arrays[k][i] = SHMEM_SYNC_VALUE;
	}
	double *elapsed = shmem_calloc(16, sizeof(double));
	work(32); // Connections are made on first use.
	for (long n = 32;; n *= 2) {
		shmem_barrier_all();
		double start = now();
		work(n);
		*elapsed = now() - start;
		shmem_barrier_all();
		double nanos = shmem_double_g(elapsed, 0);
		if (nanos >= atof(argv[2])) {
			if (shmem_my_pe() == 0) printf("nanos %f\n", nanos / n);
			break;
		}
	}
	fflush(stdout);
	shmem_finalize();
	return 0;
}
