// First-fit allocation of offsets. It is deterministic, so PEs that make the same
// calls get the same offsets.
#include "library.h"

static void insert(struct arena *a, size_t i, struct extent e, const char *call) {
	a->free = need(realloc(a->free, (a->count + 1) * sizeof e), call);
	memmove(&a->free[i + 1], &a->free[i], (a->count++ - i) * sizeof e);
	a->free[i] = e;
}

static void erase(struct arena *a, size_t i) { memmove(&a->free[i], &a->free[i + 1], (--a->count - i) * sizeof *a->free); }

// cut takes a range out of extent i, if it lies there.
static bool cut(struct arena *a, size_t i, size_t off, size_t size, const char *call) {
	size_t start = a->free[i].off, end = start + a->free[i].size;
	if (off < start || off > end || size > end - off) return false;
	if (off + size < end) a->free[i] = (struct extent){off + size, end - off - size};
	else erase(a, i);
	if (start < off) insert(a, i, (struct extent){start, off - start}, call);
	return true;
}

size_t arena_take(struct arena *a, size_t size, size_t alignment, const char *call) {
	for (size_t i = 0; i < a->count; i++) {
		size_t off = round_up(a->free[i].off, alignment);
		if (cut(a, i, off, size, call)) return off;
	}
	return NO_ROOM;
}

bool arena_take_at(struct arena *a, size_t off, size_t size, const char *call) {
	for (size_t i = 0; i < a->count; i++)
		if (cut(a, i, off, size, call)) return true;
	return false;
}

void arena_give(struct arena *a, size_t off, size_t size, const char *call) {
	size_t i = 0;
	while (i < a->count && a->free[i].off < off) i++;
	if (i < a->count && a->free[i].off == off + size) {
		size += a->free[i].size;
		erase(a, i);
	}
	if (i > 0 && a->free[i - 1].off + a->free[i - 1].size == off) a->free[i - 1].size += size;
	else insert(a, i, (struct extent){off, size}, call);
}
