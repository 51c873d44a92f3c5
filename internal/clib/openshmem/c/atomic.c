// Atomics. The owner's processor performs those that arrive as messages, so they
// are atomic against those that go through a mapping.
#include "library.h"

static inline size_t size_of(int operation) { return operation % 2 ? 8 : 4; }

#define CASES(type) \
	case OPERATION(op_add, sizeof(type)): return __atomic_fetch_add((type *)word, value, __ATOMIC_SEQ_CST); \
	case OPERATION(op_and, sizeof(type)): return __atomic_fetch_and((type *)word, value, __ATOMIC_SEQ_CST); \
	case OPERATION(op_or, sizeof(type)): return __atomic_fetch_or((type *)word, value, __ATOMIC_SEQ_CST); \
	case OPERATION(op_xor, sizeof(type)): return __atomic_fetch_xor((type *)word, value, __ATOMIC_SEQ_CST); \
	case OPERATION(op_set, sizeof(type)): return __atomic_exchange_n((type *)word, value, __ATOMIC_SEQ_CST); \
	case OPERATION(op_load, sizeof(type)): return __atomic_load_n((type *)word, __ATOMIC_SEQ_CST); \
	case OPERATION(op_compare_swap, sizeof(type)): { \
		type old = want; \
		__atomic_compare_exchange_n((type *)word, &old, value, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST); \
		return old; \
	}

static inline __attribute__((always_inline)) uint64_t apply(void *word, int operation, uint64_t value, uint64_t want) {
	switch (operation) {
		CASES(uint32_t)
		CASES(uint64_t)
	}
	__builtin_unreachable();
}

static inline bool by_processor(int operation) { return likely(!job.device_atomics) || size_of(operation) < 8 || operation / 2 == op_load; }

struct target resolve_word(const void *address, size_t size, int pe, context *c, const char *call) {
	struct target t = resolve(address, size, pe, c, call);
	if ((uintptr_t)address % size) fatal(call, "address %p is not aligned to %zu bytes", address, size);
	return t;
}

// slowly stores the former value in old, when it is due.
static __attribute__((noinline)) void slowly(void *old, const void *dest, uint64_t value, uint64_t want, int pe, context *c, const char *call, int operation, enum due due) {
	size_t size = size_of(operation);
	if (operation / 2 == op_load && is_constant(dest, size)) {
		get(old, dest, size, pe, c, call);
		return;
	}
	struct target t = resolve_word(dest, size, pe, c, call);
	if (t.address && by_processor(operation)) {
		if (t.view->watched && due != due_never) attend(operation / 2 == op_load);
		uint64_t bits = apply(t.address, operation, value, want);
		memcpy(old, &bits, size);
		changed(t.segment, t.view);
		return;
	}
	// No fence could hold back a later store through the mapping, so such an atomic is waited for.
	handle in_go = go_context(c);
	check(GO(atomic(in_go, t.segment->go, t.rank, t.off, size, operation / 2, value, want, old, t.address ? due_now : due)), call);
	if (!t.address && due != due_now) issued(c);
}

static inline __attribute__((always_inline)) bool quickly(uint64_t *old, const void *dest, uint64_t value, uint64_t want, int pe, context *c, int operation) {
	struct target t;
	size_t size = size_of(operation);
	if (!(old ? readable : mapped)(&t, dest, size, pe, c) || unlikely((uintptr_t)dest & (size - 1)) || !by_processor(operation)) return false;
	uint64_t bits = apply(t.address, operation, value, want);
	if (old) *old = bits;
	if (operation / 2 != op_load) changed(t.segment, t.view);
	return true;
}

static __attribute__((noinline)) uint64_t word_slowly(const void *dest, uint64_t value, int pe, context *c, const char *call, int operation, enum due due) {
	uint64_t old = 0;
	slowly(&old, dest, value, 0, pe, c, call, operation, due);
	return old;
}

uint64_t fetch_word(const void *dest, uint64_t value, int pe, context *c, const char *call, int operation) {
	uint64_t old;
	return quickly(&old, dest, value, 0, pe, c, operation) ? old : word_slowly(dest, value, pe, c, call, operation, due_now);
}

void update_word(void *dest, uint64_t value, int pe, context *c, const char *call, int operation) {
	if (!quickly(NULL, dest, value, 0, pe, c, operation)) word_slowly(dest, value, pe, c, call, operation, due_never);
}

static inline __attribute__((always_inline)) void start_fetch(void *fetched, const void *dest, uint64_t value, uint64_t want, int pe, context *c, const char *call, int operation) {
	uint64_t old;
	if (!fetched) fatal(call, "the place for the fetched value is a null pointer");
	if (!quickly(&old, dest, value, want, pe, c, operation)) slowly(fetched, dest, value, want, pe, c, call, operation, due_at_quiet);
	else if (size_of(operation) == 8) *(uint64_t *)fetched = old;
	else *(uint32_t *)fetched = old;
}

void fetch_word_nbi(void *fetched, const void *dest, uint64_t value, int pe, context *c, const char *call, int operation) {
	start_fetch(fetched, dest, value, 0, pe, c, call, operation);
}

void compare_swap_nbi(void *fetched, void *dest, uint64_t want, uint64_t value, int pe, context *c, const char *call, size_t size) {
	start_fetch(fetched, dest, value, want, pe, c, call, OPERATION(op_compare_swap, size));
}

uint64_t compare_swap(void *dest, uint64_t want, uint64_t value, int pe, context *c, const char *call, size_t size) {
	uint64_t old = 0;
	int operation = OPERATION(op_compare_swap, size);
	if (!quickly(&old, dest, value, want, pe, c, operation)) slowly(&old, dest, value, want, pe, c, call, operation, due_now);
	return old;
}
