// Puts, gets and atomics. Each first tries the quick way, for a good access to a PE
// whose memory is mapped already. The slow way checks everything, maps the memory
// if it can, and otherwise calls Go.
#pragma once

// A target is a range of one PE's symmetric memory.
struct target {
	char *address; // NULL unless it is mapped
	struct segment *segment;
	struct view *view;
	int rank;
	size_t off;
};

// mapped is the quick way to a target.
static inline bool mapped(struct target *t, const void *address, size_t bytes, int pe, const context *c) {
	if (unlikely((unsigned)pe >= c->size || !(t->segment = segment_of(address, bytes)))) return false;
	t->view = &t->segment->views[c == default_context ? pe : c->members[pe]];
	char *base = load_acquire(&t->view->base); // Pairs with the store in open_view.
	t->address = base + ((const char *)address - t->segment->base);
	return likely(base != NULL);
}

// readable is mapped for an access that returns a value.
static inline bool readable(struct target *t, const void *address, size_t bytes, int pe, const context *c) {
	return mapped(t, address, bytes, pe, c) && likely(!t->view->watched);
}

// resolve is the slow way.
struct target resolve(const void *address, size_t bytes, int pe, context *c, const char *call);

void wake(struct segment *s, struct view *view);

// changed follows a store through a mapping, which would not wake a PE that sleeps.
static inline void changed(struct segment *s, struct view *view) {
	if (unlikely(__atomic_load_n(view->bell, __ATOMIC_RELAXED) != view->quiet)) wake(s, view);
}

// transfer.c

void put(void *dest, const void *source, size_t bytes, int pe, context *c, const char *call);
void get(void *dest, const void *source, size_t bytes, int pe, context *c, const char *call);
void put_nbi(void *dest, const void *source, size_t bytes, int pe, context *c, const char *call);
void get_nbi(void *dest, const void *source, size_t bytes, int pe, context *c, const char *call);
void put_word(void *dest, uint64_t bits, int pe, context *c, const char *call, size_t size);
uint64_t get_word(const void *source, int pe, context *c, const char *call, size_t size);
void put_blocks(void *dest, const void *source, ptrdiff_t dst, ptrdiff_t sst, size_t block, size_t count, size_t size, int pe, context *c, const char *call);
void get_blocks(void *dest, const void *source, ptrdiff_t dst, ptrdiff_t sst, size_t block, size_t count, size_t size, int pe, context *c, const char *call);
void put_signal(void *dest, const void *source, size_t bytes, uint64_t *signal, uint64_t value, int op, int pe, context *c, const char *call);
void put_signal_nbi(void *dest, const void *source, size_t bytes, uint64_t *signal, uint64_t value, int op, int pe, context *c, const char *call);
void copy_blocks(char *dest, ptrdiff_t dest_step, const char *source, ptrdiff_t source_step, size_t bytes, size_t count);

// A value of up to 8 bytes travels in the first bytes of a word.
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ && sizeof(long) == 8, "only little-endian 64-bit systems are supported");
#define TO_BITS(type, v) (((union { type value; uint64_t bits; }){.value = v}).bits)
#define FROM_BITS(type, b) (((union { type value; uint64_t bits; }){.bits = b}).value)

// The routines for one element have the quick way inline, and need no stack for it.
#define PUT_ONE(type, dest, value, pe, c, call) \
	struct target t; \
	if (mapped(&t, dest, sizeof(type), pe, c)) { \
		*(type *)t.address = value; \
		changed(t.segment, t.view); \
	} else if (sizeof(type) <= 8) \
		put_word(dest, TO_BITS(type, value), pe, c, call, sizeof(type)); \
	else \
		put(dest, &(type){value}, sizeof(type), pe, c, call)

#define GET_ONE(type, source, pe, c, call) \
	struct target t; \
	if (readable(&t, source, sizeof(type), pe, c)) return *(type *)t.address; \
	if (sizeof(type) <= 8) return FROM_BITS(type, get_word(source, pe, c, call, sizeof(type))); \
	type value; \
	get(&value, source, sizeof(type), pe, c, call); \
	return value

// atomic.c

// An operation is an atomic_op and the size of its word, in one argument.
#define OPERATION(op, size) ((op) * 2 + ((size) == 8))

uint64_t fetch_word(const void *dest, uint64_t value, int pe, context *c, const char *call, int operation);
void update_word(void *dest, uint64_t value, int pe, context *c, const char *call, int operation);
void fetch_word_nbi(void *old, const void *dest, uint64_t value, int pe, context *c, const char *call, int operation);
uint64_t compare_swap(void *dest, uint64_t want, uint64_t value, int pe, context *c, const char *call, size_t size);
void compare_swap_nbi(void *old, void *dest, uint64_t want, uint64_t value, int pe, context *c, const char *call, size_t size);

// resolve_word is resolve for the target of an atomic.
struct target resolve_word(const void *address, size_t size, int pe, context *c, const char *call);

#define FETCH(type, op, dest, value, pe, c, call) \
	FROM_BITS(type, fetch_word(dest, TO_BITS(type, value), pe, c, call, OPERATION(op_##op, sizeof(type))))
#define UPDATE(type, op, dest, value, pe, c, call) \
	update_word(dest, TO_BITS(type, value), pe, c, call, OPERATION(op_##op, sizeof(type)))
#define FETCH_NBI(type, op, old, dest, value, pe, c, call) \
	fetch_word_nbi(old, dest, TO_BITS(type, value), pe, c, call, OPERATION(op_##op, sizeof(type)))
