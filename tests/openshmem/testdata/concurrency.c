// The fairness of locks, the independence of contexts, and threads. It needs three PEs.
#include "check.h"

#include <pthread.h>
#include <signal.h>

static long lock;

// in_queue knows that the first half of a lock, on some PE, names the last PE that has asked for it.
static int in_queue(int pe) {
	for (int home = 0; home < pes; home++)
		if (shmem_int_atomic_fetch((int *)&lock, home) == pe + 1) return 1;
	return 0;
}

// PE 0 holds the lock while the others ask for it from the last to the first. It then asks again at once.
static void fairness(void) {
	static int go, served;
	for (int round = 1; round <= 10; round++) {
		if (me == 0) {
			CHECK(shmem_test_lock(&lock) == 0);
			served = 0;
			for (int pe = pes - 1; pe > 0; pe--) {
				shmem_atomic_set(&go, round, pe);
				while (!in_queue(pe)) usleep(100);
			}
			shmem_clear_lock(&lock);
		} else {
			shmem_wait_until(&go, SHMEM_CMP_EQ, round);
			CHECK(shmem_test_lock(&lock) == 1);
		}
		shmem_set_lock(&lock);
		CHECK(shmem_g(&served, 0) == pes - 1 - me);
		shmem_p(&served, pes - me, 0);
		shmem_clear_lock(&lock);
		shmem_barrier_all();
	}
}

static void freeze(pid_t pid) {
	char path[64], state = 0;
	snprintf(path, sizeof path, "/proc/%d/stat", pid);
	CHECK(kill(pid, SIGSTOP) == 0);
	while (state != 'T') {
		FILE *f = fopen(path, "r");
		CHECK(f && fscanf(f, "%*d %*s %c", &state) == 1);
		fclose(f);
	}
}

static void *quiet(void *ctx) { return shmem_ctx_quiet(ctx), NULL; }

// PE 0 leaves writes pending on a frozen PE 2. A quiet that waited for those would never return.
static void independence(void) {
	static int pid, box[3];
	pid = getpid();
	shmem_barrier_all();
	if (me == 0) {
		shmem_ctx_t stuck, other;
		pthread_t waiter;
		int frozen = shmem_g(&pid, 2), one = 1, got = 0;
		CHECK(shmem_ctx_create(0, &stuck) == 0 && shmem_ctx_create(0, &other) == 0);
		freeze(frozen);
		shmem_p(stuck, &box[0], 7, 2);
		CHECK(pthread_create(&waiter, NULL, quiet, stuck) == 0);
		shmem_p(other, &box[0], 1, 1), shmem_ctx_quiet(other);
		shmem_p(&box[1], 2, 1), shmem_quiet();
		shmem_p(&box[1], 8, 2), shmem_p(&box[2], 3, 1), shmem_pe_quiet(&one, 1);
		shmem_get_nbi(stuck, &got, &box[2], 1, 1), shmem_ctx_pe_quiet(stuck, &one, 1);
		CHECK(got == 3 && kill(frozen, SIGCONT) == 0 && pthread_join(waiter, NULL) == 0);
		shmem_ctx_destroy(stuck), shmem_ctx_destroy(other);
	}
	shmem_barrier_all();
	CHECK(me != 1 || (box[0] == 1 && box[1] == 2));
	CHECK(me != 2 || (box[0] == 7 && box[1] == 8));
}

enum { threads = 3, rounds = 40 };

static long counted, guarded, turns[threads], syncs[threads][SHMEM_SYNC_SIZE], works[threads][SHMEM_REDUCE_MIN_WRKDATA_SIZE], sums[threads][2];
static shmem_team_t teams[threads];

// Each thread has a team, a context and an active set of its own, and shares a counter and a lock.
static void *work(void *argument) {
	long id = (long)argument, *sum = sums[id];
	shmem_ctx_t ctx;
	CHECK(shmem_team_create_ctx(teams[id], SHMEM_CTX_PRIVATE, &ctx) == 0);
	for (long round = 1; round <= rounds; round++) {
		shmem_atomic_inc(&counted, 0);
		shmem_set_lock(&lock);
		shmem_p(&guarded, shmem_g(&guarded, 0) + 1, 0);
		shmem_clear_lock(&lock);
		shmem_atomic_set(ctx, &turns[id], round, right);
		shmem_wait_until(&turns[id], SHMEM_CMP_GE, round);
		sum[0] = id + round;
		shmem_sum_reduce(teams[id], &sum[1], &sum[0], 1);
		shmem_long_sum_to_all(&sum[0], &sum[1], 1, 0, 0, pes, works[id], syncs[id]);
		CHECK(sum[0] == (id + round) * pes * pes);
	}
	shmem_ctx_destroy(ctx);
	return NULL;
}

static void threaded(void) {
	pthread_t all[threads];
	for (int i = 0; i < threads; i++) CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, pes, NULL, 0, &teams[i]) == 0);
	for (long i = 0; i < threads; i++) CHECK(pthread_create(&all[i], NULL, work, (void *)i) == 0);
	for (int i = 0; i < threads; i++) CHECK(pthread_join(all[i], NULL) == 0);
	shmem_barrier_all();
	CHECK(me > 0 || (counted == pes * threads * rounds && guarded == counted));
}

int main(void) {
	int level;
	CHECK(shmem_init_thread(SHMEM_THREAD_MULTIPLE, &level) == 0 && level == SHMEM_THREAD_MULTIPLE);
	find_neighbours();
	fairness(), independence(), threaded();
	shmem_finalize();
	return passed();
}
