// Puts, gets, signals, atomics and waits, for every type, on the heap and on variables.
#include "check.h"

enum { N = 12 };

static uint64_t flag;
static shmem_ctx_t ctx;

// Every PE writes to its right, so it finds these values from its left.
#define VALUE(pe, i) ((pe) * N + (i) + 1)

// ARRIVES runs a put between barriers, and checks each element against an expression in i.
#define ARRIVES(put, want) \
	memset(a, 0, N * sizeof *a), flag = 0; \
	shmem_barrier_all(); \
	put; \
	shmem_ctx_quiet(ctx); \
	shmem_barrier_all(); \
	for (int i = 0; i < N; i++) CHECK((int)a[i] == (want))

#define RETURNS(get, want) \
	memset(b, 0, sizeof b); \
	get; \
	for (int i = 0; i < N; i++) CHECK((int)b[i] == (want))

#define TRANSFERS(name, type) \
	static void transfers_##name(void *memory) { \
		type *a = memory, mine[N], b[N]; \
		for (int i = 0; i < N; i++) mine[i] = VALUE(me, i); \
		ARRIVES(shmem_##name##_p(&a[2], 7, right), i == 2 ? 7 : 0); \
		ARRIVES(shmem_ctx_##name##_put_nbi(ctx, a, mine, 5, right), i < 5 ? VALUE(left, i) : 0); \
		ARRIVES(shmem_##name##_iput(a, mine, 3, 2, 4, right), i % 3 ? 0 : VALUE(left, i / 3 * 2)); \
		ARRIVES(shmem_ibput(ctx, a, mine, 4, 3, 2, 3, right), i % 4 >= 2 ? 0 : VALUE(left, i / 4 * 3 + i % 4)); \
		ARRIVES(shmem_put_signal_nbi(a, mine, N, &flag, 3, SHMEM_SIGNAL_ADD, right), VALUE(left, i)); \
		CHECK(shmem_signal_fetch(&flag) == 3); \
		ARRIVES(shmem_put(a, mine, N, right), VALUE(left, i)); \
		CHECK((int)shmem_##name##_g(&a[3], right) == VALUE(me, 3) && (int)shmem_g(ctx, &a[4], right) == VALUE(me, 4)); \
		RETURNS(shmem_##name##_get(b, a, 7, right), i < 7 ? VALUE(me, i) : 0); \
		RETURNS((shmem_get_nbi(ctx, b, a, N, right), shmem_ctx_quiet(ctx)), VALUE(me, i)); \
		RETURNS(shmem_iget(b, a, 2, 3, 4, right), i % 2 || i > 6 ? 0 : VALUE(me, i / 2 * 3)); \
		RETURNS(shmem_##name##_ibget(b, a, 3, 4, 2, 3, right), i % 3 == 2 || i > 8 ? 0 : VALUE(me, i / 3 * 4 + i % 3)); \
		shmem_barrier_all(); \
	}
RMA_TYPES(TRANSFERS)

static void sized(unsigned char *a) {
	unsigned char mine[64], b[64];
	for (int i = 0; i < 64; i++) mine[i] = i + 1;
#define SIZED(bits) \
	memset(a, 0, 64), memset(b, 0, 64); \
	shmem_barrier_all(); \
	shmem_iput##bits(a, mine, 2, 1, 2, right); \
	shmem_fence(); \
	shmem_put##bits(a + bits / 8, mine, 1, right); \
	shmem_quiet(); \
	shmem_ibget##bits(b, a, 3, 3, 3, 1, right); \
	CHECK(!memcmp(b, mine, bits / 8) && !memcmp(b + bits / 8, mine, bits / 4) && b[3 * bits / 8] == 0); \
	shmem_barrier_all();
	SIZED(8) SIZED(16) SIZED(32) SIZED(64) SIZED(128)
	shmem_putmem(NULL, NULL, 0, right);
	shmem_getmem_nbi(NULL, NULL, 0, right);
	shmem_iput32(NULL, NULL, 1, 1, 0, right);
}

#define ARITHMETIC(name, type) \
	static void arithmetic_##name(void *memory) { \
		type *a = memory, old[3]; \
		a[0] = a[1] = a[2] = 0; \
		shmem_barrier_all(); \
		for (int i = 0; i < 5; i++) shmem_atomic_inc(&a[0], 0), shmem_##name##_atomic_fetch_add(&a[0], 2, 0); \
		CHECK(shmem_atomic_fetch_inc(&a[1], right) == 0); \
		shmem_atomic_add(&a[1], (type)-3, right); \
		shmem_fence(); \
		CHECK(shmem_atomic_compare_swap(&a[1], 1, 9, right) == (type)-2); \
		CHECK(shmem_ctx_##name##_atomic_compare_swap(ctx, &a[1], -2, 4, right) == (type)-2); \
		shmem_atomic_fetch_add_nbi(ctx, &old[0], &a[1], 2, right), shmem_ctx_quiet(ctx); \
		shmem_atomic_fetch_inc_nbi(&old[1], &a[1], right), shmem_quiet(); \
		shmem_atomic_compare_swap_nbi(&old[2], &a[1], 7, 8, right); \
		shmem_barrier_all(); \
		CHECK(old[0] == 4 && old[1] == 6 && old[2] == 7 && a[1] == 8 && a[2] == 0 && (me > 0 || (int)a[0] == 15 * pes)); \
	}
AMO_TYPES(ARITHMETIC)

#define SWAPS(name, type) \
	static void swaps_##name(void *memory) { \
		type *a = memory, old[2], v = (type)5.5; \
		shmem_barrier_all(); \
		shmem_atomic_set(a, v, right), shmem_quiet(); \
		CHECK(shmem_atomic_fetch(a, right) == v && shmem_##name##_atomic_swap(a, 2, right) == v); \
		shmem_atomic_swap_nbi(&old[0], a, 3, right), shmem_quiet(); \
		shmem_atomic_fetch_nbi(&old[1], a, right); \
		shmem_barrier_all(); \
		CHECK(old[0] == 2 && old[1] == 3 && *a == 3); \
	}
EXTENDED_TYPES(SWAPS)

#define BITS(name, type) \
	static void bits_##name(void *memory) { \
		type *a = memory, old; \
		*a = 0x0f; \
		shmem_barrier_all(); \
		CHECK(shmem_atomic_fetch_and(a, 0x3c, right) == 0x0f && shmem_atomic_fetch_or(a, 0x14, right) == 0x0c); \
		shmem_##name##_atomic_xor(a, 0x11, right), shmem_quiet(); \
		shmem_atomic_fetch_xor_nbi(ctx, &old, a, 0x01, right), shmem_ctx_quiet(ctx); \
		shmem_atomic_or(a, 0x44, right), shmem_fence(), shmem_atomic_and(a, 0x47, right); \
		shmem_barrier_all(); \
		CHECK(old == 0x0d && *a == 0x44); \
	}
BITWISE_TYPES(BITS)

#define WAITS(name, type) \
	static void waits_##name(void *memory) { \
		type *a = memory, values[] = {1, 2, 3, 4}; \
		int skip_first[] = {1, 0, 0, 0}, skip_all[] = {1, 1, 1, 1}, seen = 0; \
		size_t found[4]; \
		a[0] = -1, a[1] = a[2] = a[3] = 0; \
		CHECK(shmem_test(a, SHMEM_CMP_LT, 0) == ((type)-1 < 1) && !shmem_test_all(a, 4, NULL, SHMEM_CMP_EQ, 0)); \
		CHECK(shmem_test_any_vector(a, 4, NULL, SHMEM_CMP_EQ, values) == SIZE_MAX && shmem_test_all(a, 4, skip_all, SHMEM_CMP_EQ, 9)); \
		CHECK(shmem_wait_until_any(a, 4, skip_all, SHMEM_CMP_EQ, 9) == SIZE_MAX && !shmem_wait_until_some(a, 0, found, NULL, SHMEM_CMP_EQ, 9)); \
		shmem_barrier_all(); \
		for (int i = 1; i < 4; i++) shmem_atomic_set(&a[i], values[i], right); \
		CHECK(shmem_wait_until_any(a, 4, skip_first, SHMEM_CMP_GE, 4) == 3); \
		CHECK(shmem_wait_until_some_vector(a, 4, found, NULL, SHMEM_CMP_EQ, values) > 0 && found[0] > 0); \
		shmem_##name##_wait_until(&a[1], SHMEM_CMP_GT, 1); \
		while (!shmem_test(&a[2], SHMEM_CMP_NE, 0)) continue; \
		shmem_wait_until_all_vector(a, 4, skip_first, SHMEM_CMP_EQ, values); \
		CHECK(shmem_test_some(a, 4, found, skip_first, SHMEM_CMP_LE, 3) == 2 && found[0] == 1 && found[1] == 2); \
		for (int i = 0; i < 200; i++) seen |= 1 << shmem_test_any(a, 4, skip_first, SHMEM_CMP_NE, 0); \
		CHECK(seen == 0xe); \
		shmem_barrier_all(); \
	}
AMO_TYPES(WAITS)

// A signal must not overtake its data, however large.
static void signals(void) {
	enum { words = 1 << 18 };
	long *inbox = shmem_calloc(words, sizeof *inbox), *out = malloc(words * sizeof *out);
	flag = 0;
	for (uint64_t round = 1; round <= 6; round++) {
		for (int i = 0; i < words; i++) out[i] = round;
		shmem_barrier_all();
		(round % 2 ? shmem_long_put_signal : shmem_long_put_signal_nbi)(inbox, out, words, &flag, round, SHMEM_SIGNAL_SET, right);
		CHECK(shmem_signal_wait_until(&flag, SHMEM_CMP_GE, round) == round);
		for (int i = words - 1; i >= 0; i--) CHECK(inbox[i] == (long)round);
		shmem_quiet();
	}
	shmem_barrier_all();
	shmem_signal_set(&flag, 100, right);
	shmem_pe_quiet(&right, 1);
	shmem_signal_add(ctx, &flag, 20, right);
	shmem_putmem_signal(NULL, NULL, 0, &flag, 3, SHMEM_SIGNAL_ADD, right);
	shmem_signal_wait_until(&flag, SHMEM_CMP_EQ, 123);
	shmem_free(inbox), free(out);
}

static void session(long *a) {
	*a = 0;
	shmem_barrier_all();
	shmem_ctx_session_start(ctx, SHMEM_CTX_SESSION_BATCH, &(shmem_ctx_session_config_t){5000}, SHMEM_CTX_SESSION_TOTAL_OPS);
	for (int i = 0; i < 5000; i++) shmem_atomic_inc(ctx, a, right);
	shmem_ctx_session_stop(ctx);
	shmem_wait_until(a, SHMEM_CMP_EQ, 5000);
	shmem_ctx_session_start(SHMEM_CTX_INVALID, 0, NULL, 0), shmem_ctx_session_stop(SHMEM_CTX_INVALID);
	shmem_ctx_quiet(SHMEM_CTX_INVALID), shmem_ctx_fence(SHMEM_CTX_INVALID), shmem_pe_quiet(NULL, 0);
}

int main(void) {
	static long double variable[N];
	shmem_init();
	find_neighbours();
	CHECK(shmem_ctx_create(SHMEM_CTX_PRIVATE, &ctx) == 0);
	void *places[] = {variable, shmem_malloc(sizeof variable)};
	for (size_t p = 0; p < COUNT(places); p++) {
#define RUN(name, type) transfers_##name(places[p]);
		RMA_TYPES(RUN)
#undef RUN
#define RUN(name, type) arithmetic_##name(places[p]), waits_##name(places[p]);
		AMO_TYPES(RUN)
#undef RUN
#define RUN(name, type) swaps_##name(places[p]);
		EXTENDED_TYPES(RUN)
#undef RUN
#define RUN(name, type) bits_##name(places[p]);
		BITWISE_TYPES(RUN)
		sized(places[p]);
		session(places[p]);
	}
	signals();
	shmem_ctx_destroy(ctx);
	shmem_finalize();
	return passed();
}
