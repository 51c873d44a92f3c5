// Jobs that end early: endings HOW [STATUS]. PE 1 does the deed, while PE 0 waits in a
// barrier, PE 2 waits for a write, and PE 3 is busy outside the library.
#include "check.h"

#include <signal.h>

static long word, lock, sync_array[SHMEM_SYNC_SIZE];

static void farewell(void) {
	printf("PE %d ran its handler\n", me);
	shmem_finalize();
}

static void misbehave(const char *how, int status, long *block) {
	long local = 0;
	shmem_ctx_t ctx;
	CHECK(shmem_ctx_create(0, &ctx) == 0);
#define CASE(name, deed) if (strcmp(how, name) == 0) deed
	CASE("global-exit", shmem_global_exit(status));
	CASE("exit", exit(status));
	CASE("kill", raise(SIGKILL));
	CASE("crash", *(volatile long *)local = 1);
	CASE("stack", shmem_long_p(&local, 1, 0));
	CASE("malloc", shmem_getmem(&local, malloc(8), 8, 0));
	CASE("overrun", shmem_long_put(block, block, 1UL << 61, 0));
	CASE("wait", shmem_long_wait_until(&local, SHMEM_CMP_EQ, 1));
	CASE("rank", shmem_long_atomic_inc(&word, pes));
	CASE("negative-rank", shmem_ctx_long_g(ctx, &word, -1));
	CASE("misaligned", shmem_int_atomic_add((int *)((char *)block + 1), 1, 0));
	CASE("null", shmem_putmem(block, NULL, 8, 0));
	CASE("stride", shmem_long_ibput(block, block, 1, 2, 2, 2, 0));
	CASE("comparison", shmem_long_test(&word, 77, 0));
	CASE("signal", shmem_putmem_signal(block, block, 8, (uint64_t *)&word, 1, 77, 0));
	CASE("context", (shmem_ctx_destroy(ctx), shmem_ctx_long_p(ctx, &word, 1, 0)));
	CASE("invalid-context", shmem_ctx_long_p(SHMEM_CTX_INVALID, &word, 1, 0));
	CASE("free", shmem_free(block + 1));
	CASE("root", shmem_long_broadcast(SHMEM_TEAM_WORLD, block, block, 1, pes));
	CASE("active-set", shmem_barrier(0, 1, 2, sync_array));
	CASE("relock", (shmem_set_lock(&lock), shmem_set_lock(&lock)));
	CASE("unlock", shmem_clear_lock(&lock));
	CHECK(!"ended");
}

int main(int argc, char **argv) {
	CHECK(argc >= 2);
	const char *how = argv[1];
	CASE("early", shmem_barrier_all());
	setvbuf(stdout, NULL, _IOFBF, 1 << 16);
	shmem_init();
	find_neighbours();
	CASE("fixed-heap", {
		void *all = shmem_malloc(3 << 20);
		CHECK(all && !shmem_malloc(1 << 20) && shmem_realloc(all, 1 << 20) == all && shmem_malloc(2 << 20));
		return passed(); // without finalizing, which is harmless if all do so
	});
	CASE("late", (shmem_finalize(), shmem_long_p(&word, 1, 0)));
	CASE("sizes", shmem_malloc(me == 1 ? 16 : 8));
	CASE("calls", me == 1 ? shmem_finalize() : shmem_barrier_all());
	CASE("outlive", {
		shmem_finalize();
		if (me == 0) usleep(400000); // The others' exit must not end it.
		return passed();
	});

	long *block = shmem_malloc(64);
	printf("PE %d has buffered this\n", me);
	CASE("global-exit", atexit(farewell));
	shmem_barrier_all();
	if (me == 1) misbehave(how, argc > 2 ? atoi(argv[2]) : 0, block);
	if (me == 0 && strcmp(how, "exit") != 0) shmem_barrier_all();
	if (me <= 2) shmem_long_wait_until(&word, SHMEM_CMP_EQ, 1);
	for (;;) sleep(1);
}
