// Collectives that work on the members' buffers where they lie. The members meet at their board to say
// where that is, copy, and meet again. Up to several KiB, that takes less time than a call into Go.
#include "library.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

static struct location locate(const void *address, size_t bytes) {
	struct segment *s = segment_of(address, bytes);
	return s ? (struct location){.segment = s - segments + 1, .off = (const char *)address - s->base} : (struct location){0};
}

struct loan loan_of(const void *dest, size_t dest_bytes, const void *source, size_t source_bytes, bool in_place) {
	bool overlap = (uintptr_t)dest - (uintptr_t)source < source_bytes || (uintptr_t)source - (uintptr_t)dest < dest_bytes;
	return overlap && !in_place ? (struct loan){0} : (struct loan){locate(dest, dest_bytes), locate(source, source_bytes)};
}

static const struct loan *lent_by(const team *t, int member) { return payload_of(t, member); }

bool all_lend(const team *t, size_t dest_bytes) {
	for (int i = 0; i < t->size; i++) {
		struct location dest = lent_by(t, i)->dest, source = lent_by(t, i)->source;
		if (!dest.segment || !source.segment || (dest.segment == source.segment && (size_t)source.off - (size_t)dest.off < dest_bytes)) return false;
	}
	return true;
}

// symmetric_address returns this PE's own address of a location, by which puts and gets name another's.
static char *symmetric_address(struct location l) { return segments[l.segment - 1].base + l.off; }

static void borrow(const team *t, int member, void *into, size_t off, size_t bytes, const char *call) {
	get(into, symmetric_address(lent_by(t, member)->source) + off, bytes, t->members[member], default_context, call);
}

static void deliver(const team *t, int member, size_t off, const void *from, size_t bytes, const char *call) {
	put(symmetric_address(lent_by(t, member)->dest) + off, from, bytes, t->members[member], default_context, call);
}

// share returns where a member's share of the work starts, which is never within an element or a cache line.
static size_t share(const team *t, size_t bytes, int member) {
	size_t start = round_up((bytes + t->size - 1) / t->size, 64) * member;
	return start < bytes ? start : bytes;
}

bool broadcast_to_waiting(team *t, void *dest, const void *source, size_t bytes, int root, const char *call) {
	enum { least = 4 << 10 }; // Copying less twice is quicker than a second meeting.
	bool is_root = t->rank == root;
	struct loan loan = {0};
	if (is_root && bytes >= least && others_wait(t)) loan.source = locate(source, bytes);
	if (!follow(t, root, for_broadcast, bytes * t->size + root, &loan, is_root ? sizeof loan : 0, call)) return false;
	if (!(is_root ? &loan : lent_by(t, root))->source.segment) return false;
	if (is_root) return meet(t, for_broadcast, 0, NULL, 0, call);
	borrow(t, root, dest, 0, bytes, call);
	return announce(t, for_broadcast, 0, call);
}

// The root has nothing else to do, so it writes the first share to each of the others.
void broadcast_lent(team *t, void *dest, size_t bytes, int root, bool root_helps, const char *call) {
	size_t pushed = root_helps ? share(t, bytes, 1) : 0;
	const void *source = symmetric_address(lent_by(t, t->rank)->source);
	if (t->rank != root) borrow(t, root, (char *)dest + pushed, pushed, bytes - pushed, call);
	for (int i = 0; i < t->size && t->rank == root; i++)
		if (i != root || !root_helps) deliver(t, i, 0, source, i == root ? bytes : pushed, call);
	barrier(t, call);
}

// borrow_past_cache is borrow with stores that do not first read what they overwrite.
static void borrow_past_cache(const team *t, int member, void *into, size_t off, size_t bytes, const char *call) {
#ifdef __SSE2__
	struct target source;
	size_t done = -(uintptr_t)into % 64;
	if (bytes > done && mapped(&source, symmetric_address(lent_by(t, member)->source) + off, bytes, t->members[member], default_context)) {
		const char *from = source.address;
		memcpy(into, from, done);
		for (; bytes - done >= 64; done += 64)
			for (int i = 0; i < 4; i++) _mm_stream_si128((__m128i *)((char *)into + done) + i, _mm_loadu_si128((const __m128i *)(from + done) + i));
		_mm_sfence();
		into = (char *)into + done, off += done, bytes -= done;
	}
#endif
	borrow(t, member, into, off, bytes, call);
}

void gather_lent(team *t, char *dest, const size_t *starts, size_t bytes, size_t off, const char *call) {
	enum { cached = 16 << 20 }; // The results on one core push each other out of its cache from about this length on.
	bool overflows = product(starts ? starts[t->size] : t->size * bytes, job.per_core) >= cached;
	for (int k = 0, i = t->rank; k < t->size; k++, i = i + 1 < t->size ? i + 1 : 0)
		(overflows ? borrow_past_cache : borrow)(t, i, dest + (starts ? starts[i] : i * bytes), off, starts ? starts[i + 1] - starts[i] : bytes, call);
	synchronize(t, call);
}

// Each member works out one share of everybody's result, in pieces that stay in its cache. Nobody else
// touches that share of any buffer, so dest may be source.
void fold_lent(team *t, enum fold kind, size_t bytes, combiner *combine, const char *call) {
	_Alignas(64) char sum[4096], spare[sizeof sum];
	for (size_t off = share(t, bytes, t->rank), end = share(t, bytes, t->rank + 1); off < end; off += sizeof sum) {
		size_t n = end - off < sizeof sum ? end - off : sizeof sum;
		borrow(t, 0, sum, off, n, call);
		if (kind == fold_inscan) deliver(t, 0, off, sum, n, call);
		for (int i = 1; i < t->size; i++) {
			borrow(t, i, spare, off, n, call);
			if (kind == fold_exscan) deliver(t, i, off, sum, n, call);
			combine(sum, spare, n);
			if (kind == fold_inscan) deliver(t, i, off, sum, n, call);
		}
		for (int i = 0; i < t->size && kind == fold_reduce; i++) deliver(t, i, off, sum, n, call);
	}
	barrier(t, call);
}
