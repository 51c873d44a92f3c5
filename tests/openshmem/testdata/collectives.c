// Teams, active sets and their collectives, with data that fits a board's slot and data that does not.
#include "check.h"

#include <complex.h>

enum { most = 9000 };

static const size_t lengths[] = {0, 1, 7, 40, most};
static void *from, *to;

// A value is small enough that no sum or product overflows a char in a team of up to five.
#define VALUE(pe, i) (((pe) + (i)) % 2 + 1)

#define FOLDS(call, first, members, step) \
	for (size_t i = 0; i < n; i++) in[i] = VALUE(rank, i); \
	CHECK(call == 0); \
	for (size_t i = 0; i < n; i++) { \
		int want = first; \
		for (int pe = 0; pe < (members); pe++) { \
			int v = VALUE(pe, i); \
			want = step; \
		} \
		CHECK(out[i] == (__typeof__(*out))want); \
	}

#define FOLDING(kind, name, type, body) \
	static void kind##_##name(shmem_team_t t, size_t n) { \
		type *in = from, *out = to; \
		int rank = shmem_team_my_pe(t), size = shmem_team_n_pes(t); \
		body \
	}

#define SUMS(name, type) \
	FOLDING(sums, name, type, \
		FOLDS(shmem_##name##_sum_reduce(t, out, in, n), 0, size, want + v) \
		FOLDS(shmem_prod_reduce(t, out, in, n), 1, size, want * v) \
		FOLDS(shmem_sum_inscan(t, out, in, n), 0, rank + 1, want + v) \
		out = in; \
		FOLDS(shmem_##name##_sum_exscan(t, out, in, n), 0, rank, want + v))
#define EXTREMES(name, type) \
	FOLDING(extremes, name, type, \
		FOLDS(shmem_##name##_max_reduce(t, out, in, n), 0, size, v > want ? v : want) \
		FOLDS(shmem_min_reduce(t, out, in, n), 9, size, v < want ? v : want))
#define MASKS(name, type) \
	FOLDING(masks, name, type, \
		FOLDS(shmem_##name##_and_reduce(t, out, in, n), 3, size, want & v) \
		FOLDS(shmem_or_reduce(t, out, in, n), 0, size, want | v) \
		FOLDS(shmem_xor_reduce(t, out, in, n), 0, size, want ^ v))
#define SUM_TYPES(F) RMA_TYPES(F) F(complexf, float complex) F(complexd, double complex)
#define MASK_TYPES(F) BITWISE_TYPES(F) NARROW_TYPES(F) F(size, size_t)
SUM_TYPES(SUMS)
RMA_TYPES(EXTREMES)
MASK_TYPES(MASKS)

static void every_type(shmem_team_t t, size_t n) {
#define RUN_SUMS(name, type) sums_##name(t, n);
#define RUN_EXTREMES(name, type) extremes_##name(t, n);
#define RUN_MASKS(name, type) masks_##name(t, n);
	SUM_TYPES(RUN_SUMS) RMA_TYPES(RUN_EXTREMES) MASK_TYPES(RUN_MASKS)
}

static void moves(shmem_team_t t, size_t n) {
	int *in = from, *out = to, rank = shmem_team_my_pe(t), size = shmem_team_n_pes(t);
	for (size_t i = 0; i < 2 * n * size + size; i++) in[i] = i * 8 + rank;
	for (int root = 0; root < size; root++) {
		CHECK(shmem_broadcast(t, out, in, n, root) == 0);
		for (size_t i = 0; i < n; i++) CHECK(out[i] == (int)i * 8 + root);
	}
	CHECK(shmem_fcollect(t, out, in, n) == 0);
	for (size_t i = 0; i < n * size; i++) CHECK(out[i] == (int)(i % n * 8 + i / n));
	CHECK(shmem_collectmem(t, out, in, (n + rank) * sizeof *in) == 0);
	for (int pe = 0, *p = out; pe < size; pe++)
		for (size_t i = 0; i < n + pe; i++) CHECK(*p++ == (int)i * 8 + pe);
	CHECK(shmem_alltoall(t, out, in, n) == 0);
	for (size_t i = 0; i < n * size; i++) CHECK(out[i] == (int)((rank * n + i % n) * 8 + i / n));
	memset(out, 0, 3 * n * size * sizeof *out);
	CHECK(shmem_int_alltoalls(t, out, in, 3, 2, n) == 0);
	for (size_t i = 0; i < n * size; i++) CHECK(out[3 * i] == (int)(2 * (rank * n + i % n) * 8 + i / n) && out[3 * i + 1] == 0);
}

static void exercise(shmem_team_t t) {
	if (t == SHMEM_TEAM_INVALID) return;
	for (size_t i = 0; i < COUNT(lengths); i++) moves(t, lengths[i]), sums_long(t, lengths[i]), extremes_longdouble(t, lengths[i]);
	CHECK(shmem_sync(t) == 0);
}

// A team's context and pointers number PEs as the team does.
static void numbering(shmem_team_t t) {
	static int box;
	int rank = shmem_team_my_pe(t), size = shmem_team_n_pes(t), next = (rank + 1) % size;
	shmem_ctx_t ctx;
	shmem_team_t owner;
	CHECK(shmem_team_create_ctx(t, 0, &ctx) == 0 && shmem_ctx_get_team(ctx, &owner) == 0 && owner == t);
	shmem_p(ctx, &box, me, next);
	shmem_ctx_pe_quiet(ctx, &next, 1);
	shmem_team_sync(t);
	CHECK(box == shmem_team_translate_pe(t, (rank + size - 1) % size, SHMEM_TEAM_WORLD));
	int *direct = shmem_team_ptr(t, &box, next);
	CHECK(!direct == (shmem_team_translate_pe(t, next, SHMEM_TEAM_SHARED) < 0) && (!direct || *direct == me));
	CHECK(shmem_team_ptr(t, &box, rank) == &box && !shmem_team_ptr(t, &box, size) && !shmem_team_ptr(SHMEM_TEAM_INVALID, &box, 0));
	shmem_barrier_all(); // The context is left for the team to destroy.
}

static void teams(void) {
	shmem_team_t backwards, odd, row, column, none;
	shmem_team_config_t config = {3};
	CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, pes - 1, -1, pes, &config, SHMEM_TEAM_NUM_CONTEXTS, &backwards) == 0);
	config.num_contexts = 0;
	CHECK(shmem_team_get_config(backwards, SHMEM_TEAM_NUM_CONTEXTS, &config) == 0 && config.num_contexts == 3);
	CHECK(shmem_team_my_pe(backwards) == pes - 1 - me);
	CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, 1, 2, pes / 2, NULL, 0, &odd) == 0);
	CHECK(shmem_team_my_pe(odd) == (me % 2 ? me / 2 : -1) && shmem_team_translate_pe(SHMEM_TEAM_WORLD, 0, odd) == -1);
	CHECK(shmem_team_split_2d(backwards, 2, NULL, 0, &row, NULL, 0, &column) == 0);
	CHECK(shmem_team_my_pe(row) == (pes - 1 - me) % 2 && shmem_team_my_pe(column) == (pes - 1 - me) / 2);
	CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, 1, 1, pes, NULL, 0, &none) != 0 && none == SHMEM_TEAM_INVALID);
	CHECK(shmem_team_split_strided(SHMEM_TEAM_INVALID, 0, 1, 1, NULL, 0, &none) != 0 && shmem_team_n_pes(none) == -1);
	numbering(backwards), numbering(column), numbering(SHMEM_TEAM_SHARED);
	shmem_team_t all[] = {backwards, odd, row, column};
	for (size_t i = 0; i < COUNT(all); i++) exercise(all[i]), shmem_team_destroy(all[i]);

	// More teams than there is room for boards, twice, so that the room is reused.
	for (int round = 0; round < 2; round++) {
		shmem_team_t many[40];
		for (size_t i = 0; i < COUNT(many); i++) CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, pes, NULL, 0, &many[i]) == 0);
		for (size_t i = 0; i < COUNT(many); i++) sums_int(many[i], 1), shmem_team_destroy(many[i]);
	}
}

// The even PEs form an active set, and the odd ones another.
static void active_sets(void) {
	static long sync[SHMEM_SYNC_SIZE], work[SHMEM_REDUCE_MIN_WRKDATA_SIZE], in[16], out[16], box;
	int first = me % 2, size = (pes + 1 - first) / 2, rank = me / 2;
	shmem_p(&box, 5, first + (rank + 1) % size * 2);
	shmem_barrier(first, 1, size, sync);
	CHECK(box == 5);
	for (int i = 0; i < 16; i++) in[i] = 100 * rank + i;
	shmem_broadcast64(out, in, 2, size - 1, first, 1, size, sync);
	CHECK(out[1] == (rank == size - 1 ? 0 : 100 * (size - 1) + 1));
	shmem_long_sum_to_all(out, &in[1], 1, first, 1, size, work, sync);
	CHECK(out[0] == 50 * size * (size - 1) + size);
	shmem_fcollect64(out, in, 2, first, 1, size, sync);
	CHECK(out[2 * size - 1] == 100 * (size - 1) + 1);
	shmem_collect64(out, in, 1, first, 1, size, sync);
	CHECK(out[size - 1] == 100 * (size - 1));
	shmem_alltoall64(out, in, 1, first, 1, size, sync);
	CHECK(out[size - 1] == 100 * (size - 1) + rank);
	shmem_alltoalls64(out, in, 2, 3, 1, first, 1, size, sync);
	CHECK(out[2 * (size - 1)] == 100 * (size - 1) + 3 * rank);
	shmem_sync(0, 0, pes, sync);
	CHECK(sync[0] == SHMEM_SYNC_VALUE);
}

int main(void) {
	shmem_init();
	find_neighbours();
	from = shmem_malloc(most * pes * 16), to = shmem_malloc(most * pes * 16);
	every_type(SHMEM_TEAM_WORLD, 3), every_type(SHMEM_TEAM_WORLD, 300);
	exercise(SHMEM_TEAM_WORLD), exercise(SHMEM_TEAM_SHARED);
	teams();
	active_sets();
	shmem_sync_all();
	shmem_finalize();
	return passed();
}
