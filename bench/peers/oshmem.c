// The OpenSHMEM side of the shmem rows, and both sides of the openshmem rows: oshmem [DIR].
// Without DIR it only starts and ends. It keeps to OpenSHMEM 1.4, which Open MPI has.
#include <shmem.h>

#include "orders.h"

static int me, pes;
static long *word, *flag, *lock;

// Two sets of arrays, used in turn, spare a barrier between collectives. Each buffer has a block for every PE.
static long *sources[2], *results[2], *sync_arrays[2], *work_arrays[2], elements;

static void barrier_all(void) { shmem_barrier_all(); }

static void resize(void) {
	elements = size / sizeof(long);
	for (int k = 0; k < 2; k++) {
		shmem_free(sources[k]), shmem_free(results[k]), shmem_free(work_arrays[k]);
		sources[k] = shmem_malloc(size * pes), results[k] = shmem_malloc(size * pes);
		work_arrays[k] = shmem_malloc(size / 2 + (SHMEM_REDUCE_MIN_WRKDATA_SIZE + 1) * sizeof(long));
		require(sources[k] && results[k] && work_arrays[k], "allocating");
		memset(sources[k], 1, size * pes), memset(results[k], 1, size * pes);
	}
	shmem_barrier_all();
}

// ON_FIRST defines work that PE 0 does alone, and ON_ALL work that has the set of arrays k.
#define ON_FIRST(name, ...) \
	static void name(long n) { \
		if (me != 0) return; \
		for (long i = 1; i <= n; i++) { __VA_ARGS__; } \
	}
#define ON_ALL(name, ...) \
	static void name(long n) { \
		for (long i = 0, k = 0; i < n; i++, k ^= 1) { __VA_ARGS__; } \
	}

ON_FIRST(fetch_add, shmem_long_atomic_fetch_add(word, 1, 1))
ON_FIRST(compare_swap, shmem_long_atomic_compare_swap(word, i - 1, i, 1))
ON_FIRST(put_rate, shmem_long_p(word, i, 1); if (i % 32 == 0) shmem_quiet())
ON_FIRST(put_quiet, shmem_long_p(word, i, 1); shmem_quiet())
ON_FIRST(put_block, shmem_putmem(results[0], sources[0], size, 1); shmem_quiet())
ON_FIRST(get_block, shmem_getmem(results[0], sources[0], size, 1))
ON_FIRST(put_strided, shmem_long_iput(results[0], sources[0], 2, 1, elements, 1); shmem_quiet())
ON_FIRST(idle_quiet, shmem_quiet())
ON_FIRST(idle_fence, shmem_fence())
ON_FIRST(test_miss, require(!shmem_long_test(flag, SHMEM_CMP_LT, 0), "the test"))
ON_FIRST(wait_hit, shmem_long_wait_until(flag, SHMEM_CMP_GE, 0))

static void get(long n) {
	if (me != 0) return;
	long first = shmem_long_g(word, 1), differences = 0;
	for (long i = 1; i < n; i++) differences |= shmem_long_g(word, 1) ^ first;
	require(differences == 0, "the get");
}

// Each hop of a ring is eight puts, a fence and a flag.
static long laps;

static void pass_on(void) {
	for (int i = 0; i < 8; i++) shmem_long_p(&word[i], laps, (me + 1) % pes);
	shmem_fence();
	shmem_long_p(flag, laps, (me + 1) % pes);
}

#define RING(name, await) ON_ALL(name, laps++; if (me == 0) pass_on(); await; if (me != 0) pass_on())
RING(ring_waiting, shmem_long_wait_until(flag, SHMEM_CMP_GE, laps))
RING(ring_polling, while (shmem_long_atomic_fetch(flag, me) < laps))

ON_ALL(barrier, shmem_barrier_all())
ON_ALL(allocate, shmem_free(shmem_malloc(size)))
ON_ALL(take_lock, shmem_set_lock(lock); shmem_clear_lock(lock))
ON_ALL(broadcast, shmem_broadcast64(results[k], sources[k], elements, 0, 0, 0, pes, sync_arrays[k]))
ON_ALL(fcollect, shmem_fcollect64(results[k], sources[k], elements, 0, 0, pes, sync_arrays[k]))
ON_ALL(collect, shmem_collect64(results[k], sources[k], elements, 0, 0, pes, sync_arrays[k]))
ON_ALL(alltoall, shmem_alltoall64(results[k], sources[k], elements, 0, 0, pes, sync_arrays[k]))
ON_ALL(reduce,
	sources[k][0] = i;
	shmem_long_sum_to_all(results[k], sources[k], elements, 0, 0, pes, work_arrays[k], sync_arrays[k]);
	require(results[k][0] == i * pes, "the sum"))

int main(int argc, char **argv) {
	static const struct work works[] = {
		{"fetch-add", fetch_add}, {"compare-swap", compare_swap}, {"put-rate", put_rate}, {"put-quiet", put_quiet}, {"get", get},
		{"putmem", put_block}, {"getmem", get_block}, {"iput", put_strided}, {"idle-quiet", idle_quiet}, {"idle-fence", idle_fence},
		{"test-miss", test_miss}, {"wait-hit", wait_hit}, {"ring-waiting", ring_waiting}, {"ring-polling", ring_polling},
		{"barrier", barrier}, {"malloc", allocate}, {"lock", take_lock}, {"broadcast", broadcast}, {"fcollect", fcollect},
		{"collect", collect}, {"alltoall", alltoall}, {"reduce", reduce}, {NULL, NULL},
	};
	shmem_init();
	me = shmem_my_pe(), pes = shmem_n_pes();
	if (argc == 2) {
		word = shmem_calloc(16, sizeof(long)), flag = shmem_calloc(16, sizeof(long)), lock = shmem_calloc(16, sizeof(long));
		for (int k = 0; k < 2; k++) {
			sync_arrays[k] = shmem_malloc(SHMEM_SYNC_SIZE * sizeof(long));
			for (int i = 0; i < SHMEM_SYNC_SIZE; i++) sync_arrays[k][i] = SHMEM_SYNC_VALUE;
		}
		obey(argv[1], me, works);
	}
	shmem_finalize();
	return 0;
}
