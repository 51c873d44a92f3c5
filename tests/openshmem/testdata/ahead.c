// Calls that do not wait: ahead HOW.
#include "check.h"

#include <signal.h>
#include <stdbool.h>

static long turn, word, source[20000], dest[20000];

// Each PE joins the broadcasts only once the one before has finished all of them.
static void one_after_another(size_t n, int times) {
	static long round;
	round++;
	if (me > 0) shmem_long_wait_until(&turn, SHMEM_CMP_GE, round);
	for (int i = 0; i < times; i++) {
		source[n - 1] = i + 1000 * me;
		shmem_long_broadcast(SHMEM_TEAM_WORLD, dest, source, n, 0);
		CHECK(dest[n - 1] == i);
	}
	shmem_long_atomic_inc(&turn, right);
	shmem_barrier_all();
}

// The roots run far enough ahead to reuse their slots.
static void bursts(void) {
	for (long i = 0; i < 3000; i++) {
		size_t n = i % 100 == 99 ? COUNT(source) : i % 7 == 6 ? 31 : 1;
		int root = i / 500 % pes;
		source[n - 1] = i + me;
		shmem_long_broadcast(SHMEM_TEAM_WORLD, dest, source, n, root);
		CHECK(dest[n - 1] == i + root);
	}
}

// PE 1 is stopped, so a compare-and-swap that waited for it would never return.
static void swap_beside_a_stopped_pe(void) {
	long old[2];
	word = getpid();
	shmem_barrier_all();
	if (me == 0) {
		long pid = shmem_long_g(&word, 1);
		CHECK(kill(pid, SIGSTOP) == 0);
		usleep(50000);
		shmem_long_atomic_compare_swap_nbi(&old[0], &word, pid, 5, 1);
		shmem_fence();
		shmem_long_atomic_compare_swap_nbi(&old[1], &word, pid, 6, 1);
		CHECK(kill(pid, SIGCONT) == 0);
		shmem_quiet();
		CHECK(old[0] == pid && old[1] == 5 && shmem_long_g(&word, 1) == 5);
	}
}

// PE 0 stops right after a burst, so PE 1 gets only what has left by then.
static void burst_and_stop(bool by_signal) {
	static uint64_t signal;
	word = getpid();
	shmem_barrier_all();
	long pid = shmem_long_g(&word, 0);
	shmem_long_g(&word, right), shmem_long_g((long *)&signal, right);
	shmem_barrier_all();
	if (me == 0) {
		for (int i = 0; i < 8; i++) shmem_long_p(&dest[i], 1, 1);
		if (by_signal) shmem_long_put_signal(&dest[8], source, 1, &signal, 1, SHMEM_SIGNAL_SET, 1);
		else shmem_fence(), shmem_uint64_p(&signal, 1, 1);
		raise(SIGSTOP);
		shmem_long_atomic_set(&word, 0, 1);
	} else if (me == 1) {
		shmem_signal_wait_until(&signal, SHMEM_CMP_EQ, 1);
		for (; !shmem_long_test(&word, SHMEM_CMP_EQ, 0); usleep(1000)) CHECK(kill(pid, SIGCONT) == 0);
	}
}

int main(int argc, char **argv) {
	CHECK(argc == 2);
	alarm(60);
	shmem_init();
	find_neighbours();
#define CASE(name, deed) if (strcmp(argv[1], name) == 0) deed
	CASE("broadcasts", (one_after_another(1, 50), one_after_another(64, 20), bursts()));
	CASE("flag", burst_and_stop(false));
	CASE("signal", burst_and_stop(true));
	CASE("swap", swap_beside_a_stopped_pe());
	CASE("two-roots", shmem_long_broadcast(SHMEM_TEAM_WORLD, dest, source, 1, me));
	CASE("no-root", shmem_long_broadcast(SHMEM_TEAM_WORLD, dest, source, 1, right));
	CASE("short-and-long", shmem_long_broadcast(SHMEM_TEAM_WORLD, dest, source, me == 0 ? 1 : 100, 0));
	CASE("long-and-barrier", me == 0 ? shmem_long_fcollect(SHMEM_TEAM_WORLD, dest, source, 100) : shmem_team_sync(SHMEM_TEAM_WORLD));
	shmem_finalize();
	return passed();
}
