// The OpenSHMEM side of the shmem rows, and both sides of the openshmem rows: oshmem [DIR].
// Without DIR it only starts and ends.
#include <shmem.h>

#include "orders.h"

static long *word, *source, *result;

static void barrier_all(void) { shmem_barrier_all(); }
static void resize(void) { require(size == sizeof(long), "taking the size"); }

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

static void put_quiet(long n) {
	if (shmem_my_pe() != 0) return;
	for (long i = 1; i <= n; i++) {
		shmem_long_p(word, i, 1);
		shmem_quiet();
	}
}

static void get(long n) {
	if (shmem_my_pe() != 0) return;
	long first = shmem_long_g(word, 1), differences = 0;
	for (long i = 1; i < n; i++) differences |= shmem_long_g(word, 1) ^ first;
	require(differences == 0, "the get");
}

static void barrier(long n) {
	for (long i = 0; i < n; i++) shmem_barrier_all();
}

// Two sets of work arrays, used in turn, spare a barrier between reductions.
static long *sync_arrays[2], *work_arrays[2];

static void reduce(long n) {
	int pes = shmem_n_pes();
	for (long i = 0; i < n; i++) {
		source[i % 2] = i;
		shmem_long_sum_to_all(&result[i % 2], &source[i % 2], 1, 0, 0, pes, work_arrays[i % 2], sync_arrays[i % 2]);
		require(result[i % 2] == i * pes, "the sum");
	}
}

int main(int argc, char **argv) {
	static const struct work works[] = {
		{"fetch-add", fetch_add}, {"put-rate", put}, {"put-quiet", put_quiet}, {"get", get},
		{"barrier", barrier}, {"reduce", reduce}, {NULL, NULL},
	};
	shmem_init();
	if (argc == 2) {
		word = shmem_calloc(16, sizeof(long));
		source = shmem_calloc(16, sizeof(long));
		result = shmem_calloc(16, sizeof(long));
		for (int k = 0; k < 2; k++) {
			work_arrays[k] = shmem_calloc(SHMEM_REDUCE_MIN_WRKDATA_SIZE + 16, sizeof(long));
			sync_arrays[k] = shmem_malloc(SHMEM_REDUCE_SYNC_SIZE * sizeof(long));
			for (int i = 0; i < SHMEM_REDUCE_SYNC_SIZE; i++) sync_arrays[k][i] = SHMEM_SYNC_VALUE;
		}
		obey(argv[1], shmem_my_pe(), works);
	}
	shmem_finalize();
	return 0;
}
