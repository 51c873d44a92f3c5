// Collectives that work on the members' buffers where they lie, and the buffers for which they must not.
#include "check.h"

enum { most = 40001 };

// The lengths lie on both sides of a slot, of a few slots, and of each other limit on lending.
static const size_t lengths[] = {29, 31, 119, 121, 513, 4099, most};
static long *heap, *private, sync_array[SHMEM_SYNC_SIZE];

static long value(int pe, size_t i) { return 1000003L * (pe + 1) + i; }

static void fill(long *p, size_t n) {
	for (size_t i = 0; i < n; i++) p[i] = value(me, i);
}

// A source is spoilt as soon as its call returns, which would show on any PE that still read it.
static void spoil(long *source, const long *dest, size_t n) {
	if (source != dest) memset(source, 0xff, n * sizeof *source);
}

static void broadcasts(long *dest, long *source, size_t n) {
	for (int root = 0; root < pes; root++) {
		for (int old = 0; old < 2; old++) {
			dest[0] = dest[n] = -1;
			fill(source, n);
			if (me == root && old == root % 2) usleep(300); // The others are then waiting for it.
			if (old) shmem_broadcast64(dest, source, n, root, 0, 0, pes, sync_array);
			else shmem_broadcast(SHMEM_TEAM_WORLD, dest, source, n, root);
			spoil(source, dest, n);
			CHECK(dest[n] == -1);
			if (old && me == root && dest != source) CHECK(dest[0] == -1);
			else
				for (size_t i = 0; i < n; i++) CHECK(dest[i] == value(root, i));
		}
	}
}

static void folds(long *dest, long *source, size_t n) {
	int members[] = {pes, me + 1, me};
	int (*calls[])(shmem_team_t, long *, const long *, size_t) = {shmem_long_sum_reduce, shmem_long_sum_inscan, shmem_long_sum_exscan};
	for (size_t k = 0; k < COUNT(calls); k++) {
		fill(source, n);
		dest[n] = -1;
		CHECK(calls[k](SHMEM_TEAM_WORLD, dest, source, n) == 0 && dest[n] == -1);
		spoil(source, dest, n);
		for (size_t i = 0; i < n; i++) CHECK(dest[i] == 1000003L * members[k] * (members[k] + 1) / 2 + members[k] * (long)i);
	}
}

static void gathers(long *dest, long *source, size_t n) {
	fill(source, n);
	shmem_fcollect(SHMEM_TEAM_WORLD, dest, source, n);
	for (size_t i = 0; i < n * pes; i++) CHECK(dest[i] == value(i / n, i % n));
	fill(source, n);
	shmem_collect(SHMEM_TEAM_WORLD, dest, source, me == 0 ? 0 : n);
	for (size_t i = 0; i < n * (pes - 1); i++) CHECK(dest[i] == value(i / n + 1, i % n));
	fill(source, n);
	shmem_collect(SHMEM_TEAM_WORLD, dest, source, n);
	for (size_t i = 0; i < n * pes; i++) CHECK(dest[i] == value(i / n, i % n));
	fill(source, n * pes);
	shmem_alltoall(SHMEM_TEAM_WORLD, dest, source, n);
	for (size_t i = 0; i < n * pes; i++) CHECK(dest[i] == value(i / n, me * n + i % n));
}

// The results are too long for a cache, and start and end within its lines.
static void long_gathers(void) {
	size_t n = (16 << 20) / sizeof(long) / pes + 3;
	long *source = shmem_malloc((2 * n * pes + 1) * sizeof *source);
	gathers(source + n * pes + 1, source, n);
	shmem_free(source);
}

int main(void) {
	shmem_init();
	find_neighbours();
	size_t room = most * pes + 2;
	heap = shmem_malloc(2 * room * sizeof *heap), private = malloc(room * sizeof *private);
	for (size_t i = 0; i < COUNT(lengths); i++) {
		size_t n = lengths[i];
		long *apart = heap + room, *mixed = me == 1 ? private : apart;
		long *pairs[][2] = {{heap, apart}, {heap, heap}, {heap, mixed}, {mixed, heap}};
		for (size_t k = 0; k < COUNT(pairs); k++) broadcasts(pairs[k][0], pairs[k][1], n), folds(pairs[k][0], pairs[k][1], n), gathers(pairs[k][0], pairs[k][1], n);
		gathers(heap, heap + 1, n);
	}
	long_gathers();
	shmem_finalize();
	return passed();
}
