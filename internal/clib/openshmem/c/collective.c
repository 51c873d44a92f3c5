// Collectives. On one host, what fits a slot of the team's board is done there, and longer
// data in symmetric memory is lent. Package shmem does the rest.
#include "library.h"

static void keep_greatest(void *into, const void *from, size_t bytes) { COMBINE(uint64_t, max); }

void greatest(team *t, uint64_t *numbers, size_t count, const char *call) {
	reduce(t, numbers, numbers, count, sizeof *numbers, keep_greatest, call);
}

// agree is a barrier of the world, at which all must give the same amount.
void agree(enum purpose purpose, size_t amount, const char *call) {
	quiet(default_context, call);
	if (!meet(&world, purpose, amount, NULL, 0, call)) check(GO(agree(world.go, purpose, amount)), call);
}

int synchronize(team *t, const char *call) {
	if (!t) return 1;
	if (!meet(t, for_barrier, 0, NULL, 0, call)) check(GO(sync(t->go)), call);
	return 0;
}

void barrier(team *t, const char *call) {
	// A meeting releases the stores before it, so mapped puts need no fence of their own.
	if (load_acquire(&default_context->issued)) quiet(default_context, call);
	synchronize(t, call);
}

static void check_buffers(const void *dest, const void *source, size_t bytes, const char *call) {
	if (bytes > PTRDIFF_MAX) fatal(call, "the number of elements is negative or too large");
	if (bytes > 0 && (!dest || !source)) fatal(call, "%s is a null pointer", dest ? "source" : "dest");
}

// A way is where the members have agreed to do a collective.
enum way { on_board, by_loan, in_go };

// choose_way leaves the source on the board if it fits a slot, and else the loan.
static enum way choose_way(team *t, enum purpose purpose, size_t amount, void *dest, size_t dest_bytes, const void *source, size_t bytes, const char *call) {
	if (bytes <= slot_bytes) return meet(t, purpose, amount, source, bytes, call) ? on_board : in_go;
	bool in_place = dest == source && purpose != for_collect && purpose != for_alltoall;
	struct loan loan = loan_of(dest, dest_bytes, source, bytes, in_place);
	return meet(t, purpose, amount, &loan, sizeof loan, call) && all_lend(t, 0) ? by_loan : in_go;
}

// broadcast_on_board takes a meeting for each slot's worth.
static void broadcast_on_board(team *t, char *dest, const char *source, size_t bytes, int root, const char *call) {
	size_t done = 0;
	do {
		size_t n = bytes - done < slot_bytes ? bytes - done : slot_bytes;
		follow(t, root, for_broadcast, bytes * t->size + root, source + done, t->rank == root ? n : 0, call);
		if (t->rank != root && n > 0) memcpy(dest + done, payload_of(t, root), n);
		done += n;
	} while (done < bytes);
}

int broadcast(team *t, void *dest, const void *source, size_t bytes, int root, bool to_root, const char *call) {
	// Up to this length the root waits for no member that has yet to come.
	enum { longest_ahead = 128 << 10, most_slots = 4 };
	if (!t) return 1;
	if (root < 0 || root >= t->size) fatal(call, "the root, PE %d, is out of range for a team of %d PEs", root, t->size);
	check_buffers(dest, source, bytes, call);
	bool is_root = t->rank == root;
	if (t->board && bytes <= most_slots * slot_bytes) {
		broadcast_on_board(t, dest, source, bytes, root, call);
	} else if (bytes > longest_ahead && choose_way(t, for_broadcast, bytes * t->size + root, dest, bytes, source, bytes, call) == by_loan) {
		broadcast_lent(t, dest, bytes, root, !to_root, call);
		return 0;
	} else if (bytes > longest_ahead || !broadcast_to_waiting(t, dest, source, bytes, root, call)) {
		check(GO(broadcast(t->go, root, as_registered(is_root ? source : dest, bytes), bytes)), call);
	}
	if (is_root && to_root && bytes > 0 && dest != source) memmove(dest, source, bytes);
	return 0;
}

int collect(team *t, void *dest, const void *source, size_t bytes, const char *call) {
	if (!t) return 1;
	check_buffers(dest, source, bytes, call);
	// A member leaves the length of its part on the board, and the part too if it fits.
	struct part {
		struct loan loan;
		size_t bytes;
		char data[slot_bytes - sizeof(struct loan) - sizeof(size_t)];
	} mine;
	size_t inline_bytes = bytes <= sizeof mine.data ? bytes : 0;
	mine.loan = loan_of(dest, 1, source, bytes, false), mine.bytes = bytes;
	if (inline_bytes > 0) memmove(mine.data, source, inline_bytes);
	if (!meet(t, for_collect, 0, &mine, offsetof(struct part, data) + inline_bytes, call)) {
		check(GO(collect(t->go, as_registered(dest, 1), as_registered(source, bytes), bytes, NULL)), call);
		return 0;
	}
	size_t starts[t->size + 1];
	bool small = true;
	starts[0] = 0;
	for (int i = 0; i < t->size; i++) {
		size_t theirs = ((const struct part *)payload_of(t, i))->bytes;
		starts[i + 1] = starts[i] + theirs, small &= theirs <= sizeof mine.data;
	}
	size_t total = starts[t->size];
	check_buffers(dest, dest, total, call);
	if (small) {
		for (int i = 0; i < t->size; i++)
			if (starts[i + 1] > starts[i]) memmove((char *)dest + starts[i], ((const struct part *)payload_of(t, i))->data, starts[i + 1] - starts[i]);
	} else if (all_lend(t, total)) {
		gather_lent(t, dest, starts, 0, 0, call);
	} else {
		check(GO(collect(t->go, as_registered(dest, total), as_registered(source, bytes), bytes, starts)), call);
	}
	return 0;
}

int fcollect(team *t, void *dest, const void *source, size_t bytes, const char *call) {
	if (!t) return 1;
	size_t total = product(bytes, t->size);
	check_buffers(dest, source, total, call);
	switch (choose_way(t, for_collect, bytes + 1, dest, total, source, bytes, call)) {
	case on_board:
		for (int i = 0; i < t->size && bytes > 0; i++) memcpy((char *)dest + i * bytes, payload_of(t, i), bytes);
		break;
	case by_loan: gather_lent(t, dest, NULL, bytes, 0, call); break;
	case in_go: check(GO(fcollect(t->go, as_registered(dest, total), as_registered(source, bytes), bytes)), call);
	}
	return 0;
}

int alltoall(team *t, void *dest, const void *source, size_t bytes, const char *call) {
	if (!t) return 1;
	size_t total = product(bytes, t->size);
	check_buffers(dest, source, total, call);
	switch (choose_way(t, for_alltoall, bytes, dest, total, source, total, call)) {
	case on_board:
		for (int i = 0; i < t->size && bytes > 0; i++) memcpy((char *)dest + i * bytes, (const char *)payload_of(t, i) + t->rank * bytes, bytes);
		break;
	case by_loan: gather_lent(t, dest, NULL, bytes, t->rank * bytes, call); break;
	case in_go: check(GO(alltoall(t->go, as_registered(dest, total), as_registered(source, total), total)), call);
	}
	return 0;
}

int alltoalls(team *t, void *dest, const void *source, ptrdiff_t dst, ptrdiff_t sst, size_t count, size_t size, const char *call) {
	if (!t) return 1;
	size_t bytes = product(count, size), total = product(bytes, t->size);
	if (bytes == 0 || (dst == 1 && sst == 1)) return alltoall(t, dest, source, bytes, call);
	if (dst < 1 || sst < 1) fatal(call, "the strides must be at least 1, not %td and %td", dst, sst);
	check_buffers(dest, source, total, call);
	char *out = need(malloc(2 * total), call), *in = out + total;
	copy_blocks(out, size, source, sst * size, size, count * t->size);
	alltoall(t, in, out, bytes, call);
	copy_blocks(dest, dst * size, in, size, size, count * t->size);
	free(out);
	return 0;
}

// fold combines the members' elements. On a board each does so in the same order, to get the same bits.
static int fold(team *t, enum fold kind, void *dest, const void *source, size_t count, size_t size, combiner *combine, const char *call) {
	if (!t) return 1;
	size_t bytes = product(count, size);
	check_buffers(dest, source, bytes, call);
	int members = kind == fold_reduce ? t->size : t->rank + (kind == fold_inscan);
	switch (choose_way(t, kind == fold_reduce ? for_reduction : for_scan, 2 * bytes + (kind == fold_exscan), dest, bytes, source, bytes, call)) {
	case on_board:
		if (members > 0 && bytes > 0) memcpy(dest, payload_of(t, 0), bytes);
		for (int i = 1; i < members; i++) combine(dest, payload_of(t, i), bytes);
		break;
	case by_loan: fold_lent(t, kind, bytes, combine, call); break;
	case in_go:
		if (dest != source && bytes > 0) memmove(dest, source, bytes);
		check(GO(fold(t->go, kind, as_registered(dest, bytes), count, size, combine)), call);
	}
	if (kind == fold_exscan && t->rank == 0 && bytes > 0) memset(dest, 0, bytes);
	return 0;
}

int reduce(team *t, void *dest, const void *source, size_t count, size_t size, combiner *combine, const char *call) {
	return fold(t, fold_reduce, dest, source, count, size, combine, call);
}

int inscan(team *t, void *dest, const void *source, size_t count, size_t size, combiner *combine, const char *call) {
	return fold(t, fold_inscan, dest, source, count, size, combine, call);
}

int exscan(team *t, void *dest, const void *source, size_t count, size_t size, combiner *combine, const char *call) {
	return fold(t, fold_exscan, dest, source, count, size, combine, call);
}
