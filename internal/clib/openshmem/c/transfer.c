// Puts and gets: whole, strided, and with a signal.
#include "library.h"

// copy spares the commonest sizes a call. A word is stored whole, since a PE may be waiting for it.
static inline void copy(void *dest, const void *source, size_t bytes) {
	if (bytes == 8) memmove(dest, source, 8);
	else if (bytes == 4) memmove(dest, source, 4);
	else memmove(dest, source, bytes);
}

static void check_local(const void *buffer, size_t bytes, const char *call) {
	if (!buffer) fatal(call, "the local buffer of %zu bytes is a null pointer", bytes);
}

static void put_slowly(void *dest, const void *source, size_t bytes, int pe, context *c, const char *call, enum due due) {
	if (bytes == 0) {
		world_rank(pe, c, call);
		return;
	}
	struct target t = resolve(dest, bytes, pe, c, call);
	check_local(source, bytes, call);
	if (t.address) {
		memmove(t.address, source, bytes);
		changed(t.segment, t.view);
	} else {
		handle in_go = go_context(c);
		check(GO(put(in_go, t.segment->go, t.rank, t.off, as_registered(source, bytes), bytes, due)), call);
		issued(c);
	}
}

static void get_slowly(void *dest, const void *source, size_t bytes, int pe, context *c, const char *call, enum due due) {
	world_rank(pe, c, call);
	if (bytes == 0) return;
	check_local(dest, bytes, call);
	struct target t = is_constant(source, bytes) ? (struct target){.address = (char *)source} : resolve(source, bytes, pe, c, call);
	if (t.address) {
		if (t.view && t.view->watched) attend(false);
		memmove(dest, t.address, bytes);
		return;
	}
	handle in_go = go_context(c);
	check(GO(get(in_go, t.segment->go, t.rank, t.off, as_registered(dest, bytes), bytes, due)), call);
	if (due != due_now) issued(c);
}

static inline bool put_quickly(void *dest, const void *source, size_t bytes, int pe, context *c) {
	struct target t;
	if (!mapped(&t, dest, bytes, pe, c) || unlikely(!source)) return false;
	copy(t.address, source, bytes);
	changed(t.segment, t.view);
	return true;
}

static inline bool get_quickly(void *dest, const void *source, size_t bytes, int pe, context *c) {
	struct target t;
	if (!readable(&t, source, bytes, pe, c) || unlikely(!dest)) return false;
	copy(dest, t.address, bytes);
	return true;
}

void put(void *dest, const void *source, size_t bytes, int pe, context *c, const char *call) {
	if (!put_quickly(dest, source, bytes, pe, c)) put_slowly(dest, source, bytes, pe, c, call, due_now);
}

void put_nbi(void *dest, const void *source, size_t bytes, int pe, context *c, const char *call) {
	if (!put_quickly(dest, source, bytes, pe, c)) put_slowly(dest, source, bytes, pe, c, call, due_at_quiet);
}

void get(void *dest, const void *source, size_t bytes, int pe, context *c, const char *call) {
	if (!get_quickly(dest, source, bytes, pe, c)) get_slowly(dest, source, bytes, pe, c, call, due_now);
}

void get_nbi(void *dest, const void *source, size_t bytes, int pe, context *c, const char *call) {
	if (!get_quickly(dest, source, bytes, pe, c)) get_slowly(dest, source, bytes, pe, c, call, due_at_quiet);
}

void put_word(void *dest, uint64_t bits, int pe, context *c, const char *call, size_t size) {
	put_slowly(dest, &bits, size, pe, c, call, due_now);
}

uint64_t get_word(const void *source, int pe, context *c, const char *call, size_t size) {
	uint64_t bits = 0;
	get_slowly(&bits, source, size, pe, c, call, due_now);
	return bits;
}

void copy_blocks(char *dest, ptrdiff_t dest_step, const char *source, ptrdiff_t source_step, size_t bytes, size_t count) {
	for (; count > 0; count--, dest += dest_step, source += source_step) copy(dest, source, bytes);
}

// span returns the bytes from the start of the first block to the end of the last.
static size_t span(ptrdiff_t stride, size_t block, size_t count, size_t size, const char *call) {
	if (stride < 0 || (size_t)stride < block) fatal(call, "a stride of %td is less than the block of %zu elements", stride, block);
	size_t elements = product(stride, count - 1);
	return elements > SIZE_MAX - block ? SIZE_MAX : product(elements + block, size);
}

// contiguous reports whether a strided transfer is one block, or nothing.
static bool contiguous(ptrdiff_t dst, ptrdiff_t sst, size_t block, size_t count) {
	return block == 0 || count <= 1 || (dst == sst && (size_t)dst == block);
}

void put_blocks(void *dest, const void *source, ptrdiff_t dst, ptrdiff_t sst, size_t block, size_t count, size_t size, int pe, context *c, const char *call) {
	size_t bytes = product(block, size);
	if (contiguous(dst, sst, block, count)) {
		put(dest, source, product(bytes, count), pe, c, call);
		return;
	}
	check_local(source, span(sst, block, count, size, call), call);
	struct target t = resolve(dest, span(dst, block, count, size, call), pe, c, call);
	if (t.address) {
		copy_blocks(t.address, dst * size, source, sst * size, bytes, count);
		changed(t.segment, t.view);
		return;
	}
	for (size_t i = 0; i < count; i++) put((char *)dest + i * dst * size, (const char *)source + i * sst * size, bytes, pe, c, call);
}

void get_blocks(void *dest, const void *source, ptrdiff_t dst, ptrdiff_t sst, size_t block, size_t count, size_t size, int pe, context *c, const char *call) {
	size_t bytes = product(block, size);
	if (contiguous(dst, sst, block, count)) {
		get(dest, source, product(bytes, count), pe, c, call);
		return;
	}
	check_local(dest, span(dst, block, count, size, call), call);
	struct target t;
	size_t whole = span(sst, block, count, size, call);
	if (!is_constant(source, whole) && (t = resolve(source, whole, pe, c, call)).address) {
		copy_blocks(dest, dst * size, t.address, sst * size, bytes, count);
		return;
	}
	for (size_t i = 0; i < count; i++) get_nbi((char *)dest + i * dst * size, (const char *)source + i * sst * size, bytes, pe, c, call);
	quiet_pes(&pe, 1, c, call);
}

static enum atomic_op signal_op(int op, const char *call) {
	if (op != SHMEM_SIGNAL_SET && op != SHMEM_SIGNAL_ADD) fatal(call, "%d is neither SHMEM_SIGNAL_SET nor SHMEM_SIGNAL_ADD", op);
	return op == SHMEM_SIGNAL_SET ? op_set : op_add;
}

void put_signal(void *dest, const void *source, size_t bytes, uint64_t *signal, uint64_t value, int op, int pe, context *c, const char *call) {
	enum atomic_op update = signal_op(op, call);
	if (bytes > 0 && !put_quickly(dest, source, bytes, pe, c)) {
		struct target t = resolve(dest, bytes, pe, c, call), s = resolve_word(signal, sizeof *signal, pe, c, call);
		check_local(source, bytes, call);
		if (!t.address) {
			handle in_go = go_context(c);
			check(GO(put_signal(in_go, t.segment->go, t.rank, t.off, as_registered(source, bytes), bytes, s.segment->go, s.off, update, value)), call);
			issued(c);
			return;
		}
		put(dest, source, bytes, pe, c, call);
	}
	update_word(signal, value, pe, c, call, OPERATION(update, sizeof *signal)); // An atomic releases the stores before it.
}

void put_signal_nbi(void *dest, const void *source, size_t bytes, uint64_t *signal, uint64_t value, int op, int pe, context *c, const char *call) {
	enum atomic_op update = signal_op(op, call);
	if (!put_quickly(dest, source, bytes, pe, c)) {
		put_slowly(dest, source, bytes, pe, c, call, due_at_quiet);
		fence(c, call);
	}
	update_word(signal, value, pe, c, call, OPERATION(update, sizeof *signal));
}
