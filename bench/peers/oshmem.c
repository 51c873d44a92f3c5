// The OpenSHMEM side of the shmem rows, and both sides of the openshmem rows: oshmem [DIR].
// Without DIR it only starts and ends. It keeps to OpenSHMEM 1.4, which Open MPI has.
#include <shmem.h>

#include "orders.h"

static int me, pes;
static long *word, *flag, *lock, fetched[32];
static shmem_ctx_t context;

// Two sets of arrays, used in turn, spare a barrier between collectives. Each buffer has a block for every PE.
static long *sources[2], *results[2], *sync_arrays[2], *work_arrays[2], elements;

static void barrier_all(void) { shmem_barrier_all(); }

static void resize(void) {
	elements = size / sizeof(long);
	for (int k = 0; k < 2; k++) {
		shmem_free(sources[k]), shmem_free(results[k]), shmem_free(work_arrays[k]);
		sources[k] = shmem_malloc(size * pes), results[k] = shmem_malloc(2 * size * pes); // with room for a stride
		work_arrays[k] = shmem_malloc(size / 2 + (SHMEM_REDUCE_MIN_WRKDATA_SIZE + 1) * sizeof(long));
		require(sources[k] && results[k] && work_arrays[k], "allocating");
		memset(sources[k], 1, size * pes), memset(results[k], 1, size * pes);
	}
	shmem_barrier_all();
}

// IN_PAIRS defines work that each even PE does on the next, and ON_ALL work that has the set of arrays k.
#define IN_PAIRS(name, ...) \
	static void name(long n) { \
		if (me % 2) return; \
		const int next __attribute__((unused)) = me + 1; \
		for (long i = 1; i <= n; i++) { __VA_ARGS__; } \
	}
#define ON_ALL(name, ...) \
	static void name(long n) { \
		for (long i = 0, k = 0; i < n; i++, k ^= 1) { __VA_ARGS__; } \
	}

// Operations that do not wait are completed in windows.
#define WINDOWED(name, ...) IN_PAIRS(name, __VA_ARGS__; if (i % 32 == 0 || i == n) shmem_quiet())

IN_PAIRS(fetch_add, shmem_long_atomic_fetch_add(word, 1, next))
IN_PAIRS(compare_swap, shmem_long_atomic_compare_swap(word, i - 1, i, next))
WINDOWED(add_rate, shmem_long_atomic_add(word, 1, next))
WINDOWED(put_rate, shmem_long_p(word, i, next))
IN_PAIRS(put_quiet, shmem_long_p(word, i, next); shmem_quiet())
IN_PAIRS(put_block, shmem_putmem(results[0], sources[0], size, next); shmem_quiet())
IN_PAIRS(get_block, shmem_getmem(results[0], sources[0], size, next))
WINDOWED(put_nbi, shmem_putmem_nbi(results[0], sources[0], size, next))
WINDOWED(get_nbi, shmem_getmem_nbi(results[0], sources[0], size, next))
IN_PAIRS(put_strided, shmem_long_iput(results[0], sources[0], 2, 1, elements, next); shmem_quiet())
IN_PAIRS(get_strided, shmem_long_iget(results[0], sources[0], 1, 2, elements, next))
IN_PAIRS(idle_quiet, shmem_quiet())
IN_PAIRS(idle_fence, shmem_fence())
IN_PAIRS(test_miss, require(!shmem_long_test(flag, SHMEM_CMP_LT, 0), "the test"))
IN_PAIRS(wait_hit, shmem_long_wait_until(flag, SHMEM_CMP_GE, 0))
IN_PAIRS(context_put, shmem_ctx_long_p(context, word, i, next); shmem_ctx_quiet(context))

static void get(long n) {
	if (me % 2) return;
	long first = shmem_long_g(word, me + 1), differences = 0;
	for (long i = 1; i < n; i++) differences |= shmem_long_g(word, me + 1) ^ first;
	require(differences == 0, "the get");
}

// A hop of a ring is eight puts, a fence and a flag, or else one block with a signal.
static long laps;

static void pass_words(void) {
	for (int i = 0; i < 8; i++) shmem_long_p(&word[i], laps, (me + 1) % pes);
	shmem_fence();
	shmem_long_p(flag, laps, (me + 1) % pes);
}

// A lap takes as long as one PE computes, unless a flag stays behind meanwhile.
static void pass_and_compute(void) {
	pass_words();
	for (double end = now() + 100e3; now() < end;) continue;
}

// Open MPI has no signals, scans, waits for several words or fetches that do not wait, so it does what a program would in their place.
static void pass_block(void) {
#if SHMEM_MINOR_VERSION >= 6
	shmem_putmem_signal(results[0], sources[0], size, (uint64_t *)flag, laps, SHMEM_SIGNAL_SET, (me + 1) % pes);
#else
	shmem_putmem(results[0], sources[0], size, (me + 1) % pes);
	shmem_fence();
	shmem_long_p(flag, laps, (me + 1) % pes);
#endif
}

static long flags[16] = {[7] = 1};

#if SHMEM_MINOR_VERSION >= 6
WINDOWED(fetch_add_nbi, shmem_long_atomic_fetch_add_nbi(&fetched[i % 32], word, 1, next))
IN_PAIRS(wait_any, require(shmem_long_wait_until_any(flags, 16, NULL, SHMEM_CMP_NE, 0) == 7, "the wait"))
IN_PAIRS(test_some, size_t found[16]; require(shmem_long_test_some(flags, 16, found, NULL, SHMEM_CMP_NE, 0) == 1, "the test"))
ON_ALL(scan, shmem_long_sum_inscan(SHMEM_TEAM_WORLD, results[k], sources[k], elements))
ON_ALL(team, shmem_team_t t; require(!shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, pes, NULL, 0, &t), "the split"); shmem_team_destroy(t))
#else
IN_PAIRS(fetch_add_nbi, fetched[i % 32] = shmem_long_atomic_fetch_add(word, 1, next))
IN_PAIRS(wait_any, int j = 0; while (!shmem_long_test(&flags[j], SHMEM_CMP_NE, 0)) j = (j + 1) % 16)
IN_PAIRS(test_some, int found = 0; for (int j = 0; j < 16; j++) found += shmem_long_test(&flags[j], SHMEM_CMP_NE, 0); require(found == 1, "the test"))
ON_ALL(team, require(0, "a team, which Open MPI lacks,"))
ON_ALL(scan, shmem_long_sum_to_all(results[k], sources[k], elements, 0, 0, pes, work_arrays[k], sync_arrays[k]))
#endif

#define RING(name, pass_on, await) ON_ALL(name, laps++; if (me == 0) pass_on(); await; if (me != 0) pass_on())
RING(ring_waiting, pass_words, shmem_long_wait_until(flag, SHMEM_CMP_GE, laps))
RING(ring_polling, pass_words, while (shmem_long_atomic_fetch(flag, me) < laps))
RING(ring_computing, pass_and_compute, shmem_long_wait_until(flag, SHMEM_CMP_GE, laps))
RING(put_signal, pass_block, shmem_long_wait_until(flag, SHMEM_CMP_GE, laps))

ON_ALL(sync_all, shmem_sync_all())
ON_ALL(put_barrier, for (int d = 1; d < pes; d++) shmem_long_p(&word[me % 16], i, (me + d) % pes); shmem_barrier_all())
ON_ALL(barrier, shmem_barrier_all())
ON_ALL(allocate, shmem_free(shmem_malloc(size)))
ON_ALL(take_lock, shmem_set_lock(lock); shmem_clear_lock(lock))
ON_ALL(broadcast, shmem_broadcast64(results[k], sources[k], elements, 0, 0, 0, pes, sync_arrays[k]))
ON_ALL(fcollect, shmem_fcollect64(results[k], sources[k], elements, 0, 0, pes, sync_arrays[k]))
ON_ALL(collect, shmem_collect64(results[k], sources[k], elements, 0, 0, pes, sync_arrays[k]))
ON_ALL(alltoall, shmem_alltoall64(results[k], sources[k], elements, 0, 0, pes, sync_arrays[k]))
ON_ALL(alltoalls, shmem_alltoalls64(results[k], sources[k], 2, 1, elements, 0, 0, pes, sync_arrays[k]))
ON_ALL(reduce,
	sources[k][0] = i;
	shmem_long_sum_to_all(results[k], sources[k], elements, 0, 0, pes, work_arrays[k], sync_arrays[k]);
	require(results[k][0] == i * pes, "the sum"))

int main(int argc, char **argv) {
	static const struct work works[] = {
		{"fetch-add", fetch_add}, {"compare-swap", compare_swap}, {"add-rate", add_rate}, {"put-rate", put_rate}, {"put-quiet", put_quiet},
		{"get", get}, {"putmem", put_block}, {"getmem", get_block}, {"put-nbi", put_nbi}, {"get-nbi", get_nbi}, {"iput", put_strided},
		{"iget", get_strided}, {"put-signal", put_signal}, {"context", context_put}, {"idle-quiet", idle_quiet}, {"idle-fence", idle_fence},
		{"test-miss", test_miss}, {"wait-hit", wait_hit}, {"ring-waiting", ring_waiting}, {"ring-polling", ring_polling},
		{"ring-computing", ring_computing}, {"barrier", barrier}, {"sync", sync_all}, {"put-barrier", put_barrier}, {"malloc", allocate},
		{"lock", take_lock}, {"broadcast", broadcast}, {"fcollect", fcollect}, {"collect", collect}, {"alltoall", alltoall},
		{"alltoalls", alltoalls}, {"reduce", reduce}, {"scan", scan}, {"fetch-add-nbi", fetch_add_nbi}, {"wait-any", wait_any},
		{"test-some", test_some}, {"team", team}, {NULL, NULL},
	};
	shmem_init();
	me = shmem_my_pe(), pes = shmem_n_pes();
	if (argc == 2) {
		word = shmem_calloc(16, sizeof(long)), flag = shmem_calloc(16, sizeof(long)), lock = shmem_calloc(16, sizeof(long));
		for (int k = 0; k < 2; k++) {
			sync_arrays[k] = shmem_malloc(SHMEM_SYNC_SIZE * sizeof(long));
			for (int i = 0; i < SHMEM_SYNC_SIZE; i++) sync_arrays[k][i] = SHMEM_SYNC_VALUE;
		}
		require(shmem_ctx_create(0, &context) == 0, "making a context");
		obey(argv[1], me, works);
		shmem_ctx_destroy(context);
	}
	shmem_finalize();
	return 0;
}
