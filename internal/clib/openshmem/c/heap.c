// The symmetric heap. It grows by a segment at a time, unless SHMEM_SYMMETRIC_SIZE
// fixes its size. Its records lie outside it, where no stray put can reach them.
#include "library.h"

#include <ctype.h>
#include <search.h>
#include <sys/mman.h>
#include <unistd.h>

// Every segment starts at a multiple of this, so an aligned offset is an aligned address on every PE.
static const size_t max_alignment = 1UL << 30;

// Pages cost nothing until they are touched, except that RDMA pins them.
static const size_t first_size = 64UL << 20;

// Blocks are multiples of this, so that two never share a cache line.
static const size_t grain = 64;

// Sizes beyond any memory are refused before they can overflow.
static const size_t max_size = 1UL << 60;

static struct piece {
	struct segment *segment;
	struct arena arena;
	size_t used; // beyond this, the memory has never been handed out
} pieces[max_segments];

static int piece_count;
static size_t heap_size;
static size_t fixed_size; // zero if the heap may grow

struct block {
	char *address;
	size_t size;
	struct piece *piece;
};

static void *blocks; // a search tree, by address

static int by_address(const void *a, const void *b) {
	const char *p = ((const struct block *)a)->address, *q = ((const struct block *)b)->address;
	return (p > q) - (p < q);
}

// The number is read by hand, since strtod would want the decimal point of the program's locale.
// The specification says to ignore whatever follows the letter of the unit.
void read_heap_size(const char *text, const char *call) {
	static const char suffixes[] = "kmgt", padding[] = " \t\r\n\"'";
	double size = 0, place = 1;
	const char *first = text + strspn(text, padding), *p = first;
	for (; isdigit((unsigned char)*p) || (p > first && *p == ',' && strspn(p + 1, "0123456789") == 3); p++)
		if (*p != ',') size = size * 10 + (*p - '0');
	if (*p == '.')
		for (p++; isdigit((unsigned char)*p); p++) size += (*p - '0') * (place /= 10);
	bool has_digits = first + strcspn(first, "0123456789") < p;
	p += strspn(p, padding);
	const char *suffix = *p ? strchr(suffixes, tolower((unsigned char)*p)) : NULL;
	if (suffix) size *= 1UL << 10 * (suffix - suffixes + 1);
	if (!has_digits || (*p && !suffix && tolower((unsigned char)*p) != 'b') || size > max_size)
		fatal(call, "SHMEM_SYMMETRIC_SIZE=%s is not a size, such as 512M or 1.5G", text);
	fixed_size = (size_t)size + 1;
}

// reserve returns free addresses that start at a multiple of max_alignment, or NULL. It tries the
// multiples around a free range, since reserving more and trimming it would count against ulimit -v.
static char *reserve(size_t size) {
	enum { tries = 4096 };
	uintptr_t near = 0;
	for (int i = 0; i < tries; i++) {
		uintptr_t hint = near + (i % 2 ? -(i / 2) : i / 2) * max_alignment;
		char *p = mmap((void *)hint, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
		if (p == MAP_FAILED) break;
		if ((uintptr_t)p % max_alignment == 0) return p;
		munmap(p, size);
		near = (uintptr_t)p & -max_alignment;
	}
	return NULL;
}

// add_piece is collective, and has the same outcome on every PE.
static bool add_piece(size_t size, const char *call) {
	size_t page = sysconf(_SC_PAGESIZE), memory = sysconf(_SC_PHYS_PAGES) * page;
	size = round_up(size, page);
	if (segments_full()) return false;
	// Shared pages are not counted until they are touched, when it is too late to return NULL.
	char *base = heap_size + size <= memory ? reserve(size) : NULL;
	int file = base ? make_file(size) : -1;
	if (file >= 0 && !map_file(file, size, base)) close(file), file = -1;
	struct segment made;
	if (!make_segment(&made, file, size, call)) {
		if (base) munmap(base, size);
		return false;
	}
	struct piece *p = &pieces[piece_count++];
	p->segment = add_segment(&made, base, "heap", call);
	arena_give(&p->arena, 0, size, call);
	heap_size += size;
	return true;
}

static bool grow(size_t size, const char *call) {
	if (fixed_size) {
		if (piece_count > 0) return false;
		if (!add_piece(fixed_size, call)) fatal(call, "a PE lacks the %zu bytes of SHMEM_SYMMETRIC_SIZE", fixed_size - 1);
		return true;
	}
	size_t ample = heap_size > first_size ? heap_size : first_size;
	return (size < ample && add_piece(ample, call)) || add_piece(size, call);
}

static bool fit(struct block *b, size_t alignment, const char *call) {
	for (b->piece = pieces; b->piece < pieces + piece_count; b->piece++) {
		size_t off = arena_take(&b->piece->arena, b->size, alignment, call);
		b->address = b->piece->segment->base + off;
		if (off != NO_ROOM) return true;
	}
	return false;
}

// place finds room for a block of b->size bytes.
static bool place(struct block *b, size_t alignment, const char *call) {
	return fit(b, alignment, call) || (grow(b->size, call) && fit(b, alignment, call));
}

static size_t offset(const struct block *b) { return b->address - b->piece->segment->base; }

static void *record(struct block b, const char *call) {
	if (offset(&b) + b.size > b.piece->used) b.piece->used = offset(&b) + b.size;
	need(tsearch(memcpy(need(malloc(sizeof b), call), &b, sizeof b), &blocks, by_address), call);
	return b.address;
}

static struct block *find(void *address, const char *call) {
	struct block **found = tfind(&(struct block){.address = address}, &blocks, by_address);
	if (!found) fatal(call, "address %p is not a block of the symmetric heap, or was freed already", address);
	return *found;
}

// release frees a block's room, and leaves its contents there.
static void release(struct block *b, const char *call) {
	arena_give(&b->piece->arena, offset(b), b->size, call);
	tdelete(b, &blocks, by_address);
	free(b);
}

// identity is the same number for a block on every PE.
static size_t identity(const struct block *b) { return offset(b) + (b->piece - pieces); }

void *allocate(size_t size, size_t alignment, bool zero, const char *call) {
	started(call);
	if (size == 0) return NULL;
	if (alignment == 0 || alignment & (alignment - 1)) fatal(call, "an alignment of %zu is not a power of two", alignment);
	struct block b = {.size = round_up(size, grain)};
	bool possible = size <= max_size && alignment <= max_alignment;
	// Growing is collective, so only then do the PEs have to agree beforehand too.
	if (!possible || !fit(&b, alignment, call)) {
		agree(for_allocation, size, call);
		if (!possible || !place(&b, alignment, call)) return NULL;
	}
	if (zero && offset(&b) < b.piece->used) {
		size_t stale = b.piece->used - offset(&b);
		memset(b.address, 0, stale < size ? stale : size);
	}
	record(b, call);
	agree(for_allocation, size, call);
	return b.address;
}

void deallocate(void *address, const char *call) {
	if (!address || ending()) return;
	started(call);
	struct block *b = find(address, call);
	agree(for_free, identity(b), call);
	release(b, call);
}

void *reallocate(void *address, size_t size, const char *call) {
	if (!address) return allocate(size, 1, false, call);
	if (size == 0) {
		deallocate(address, call);
		return NULL;
	}
	started(call);
	struct block *found = find(address, call), old = *found, b = old;
	agree(for_free, identity(found), call);
	agree(for_allocation, size, call);
	if (size > max_size) return NULL;
	release(found, call);
	b.size = round_up(size, grain);
	if (!arena_take_at(&old.piece->arena, offset(&old), b.size, call)) {
		if (!place(&b, 1, call)) {
			arena_take_at(&old.piece->arena, offset(&old), old.size, call);
			record(old, call);
			return NULL;
		}
		memmove(b.address, old.address, old.size);
	}
	record(b, call);
	synchronize(&world, call);
	return b.address;
}

// empty_heap frees every block, and returns the pages to the system. The segments stay for the next shmem_init.
void empty_heap(const char *call) {
	tdestroy(blocks, free);
	blocks = NULL;
	for (struct piece *p = pieces; p < pieces + piece_count; p++) {
		p->arena.count = 0;
		arena_give(&p->arena, 0, p->segment->size, call);
		// RDMA would go on using the pages that it has pinned, so they go only if every peer maps them.
		if (job.all_mapped && madvise(p->segment->base, p->segment->size, MADV_REMOVE) == 0) p->used = 0;
	}
}
