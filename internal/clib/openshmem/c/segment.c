// Segments, and the way from a symmetric address to a PE's copy of it.
#include "library.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

struct segment segments[max_segments + 1];
static int segment_count;

// A segment's file begins with two pages of Go's.
static size_t file_lead(void) { return 2 * sysconf(_SC_PAGESIZE); }

// make_file returns the descriptor of a file for a segment, or -1.
int make_file(size_t size) {
	enum { out_of_the_way = 100 }; // Programs and shells assume that low descriptors are theirs.
	struct rlimit limit;
	if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && file_lead() + size > limit.rlim_cur) return errno = EFBIG, -1;
	int file = memfd_create("weft-symmetric", MFD_CLOEXEC | MFD_ALLOW_SEALING), high = fcntl(file, F_DUPFD_CLOEXEC, out_of_the_way);
	if (high >= 0) close(file), file = high;
	if (file >= 0 && ftruncate(file, file_lead() + size) != 0) close(file), file = -1;
	return file;
}

// map_file maps a segment's file in place of what is at base, or anywhere if that is NULL. It returns NULL if it cannot.
void *map_file(int file, size_t size, void *base) {
	void *p = mmap(base, size, PROT_READ | PROT_WRITE, MAP_SHARED | (base ? MAP_FIXED : 0), file, file_lead());
	return p == MAP_FAILED ? NULL : p;
}

// make_segment is collective, and closes the file. It fails on every PE if any lacks the memory or has no file.
bool make_segment(struct segment *s, int file, size_t size, const char *call) {
	*s = (struct segment){.size = size};
	check(GO(share(file, size, &s->go)), call);
	if (file >= 0) close(file);
	if (!s->go) return false;
	size_t bytes = job.size * sizeof *s->views;
	s->views = memset(need(aligned_alloc(_Alignof(struct view), bytes), call), 0, bytes);
	s->base = s->registered = open_view(s, job.rank)->base;
	if (!s->base) fatal(call, "its symmetric memory is gone");
	return true;
}

bool segments_full(void) { return segment_count == max_segments; }

// add_segment makes a segment symmetric at base, where its file is mapped too.
struct segment *add_segment(const struct segment *made, void *base, const char *what, const char *call) {
	struct segment *s = &segments[segment_count++];
	s->views = made->views, s->registered = made->registered, s->go = made->go;
	s->base = s->views[job.rank].base = base;
	s->views[job.rank].watched = !job.all_mapped || job.crowded;
	store_release(&s->size, made->size); // Pairs with the load in segment_of.
	if (job.debug) fprintf(stderr, "%s: PE %d: %zu bytes of %s at %p\n", call, job.rank, s->size, what, base);
	return s;
}

// Threads that open a view at once all store the same.
struct view *open_view(struct segment *s, int rank) {
	struct view *view = &s->views[rank];
	if (!load_acquire(&view->tried)) {
		struct view opened = {0};
		GO(view(s->go, rank, &opened));
		view->bell = opened.bell, view->quiet = opened.quiet;
		store_release(&view->base, opened.base);
		store_release(&view->tried, true);
	}
	return view;
}

void wake(struct segment *s, struct view *view) { GO(wake(s->go, view - s->views)); }

struct segment *symmetric(const void *address, size_t bytes, const char *call) {
	started(call);
	struct segment *s = segment_of(address, bytes);
	if (s) return s;
	if (segment_of(address, 1)) fatal(call, "%zu bytes from address %p run past the end of symmetric memory", bytes, address);
	if (is_constant(address, 1)) fatal(call, "address %p is a constant, not a symmetric variable", address);
	fatal(call, "address %p is not symmetric: it is neither a global or static variable of the program nor from shmem_malloc", address);
}

struct target resolve(const void *address, size_t bytes, int pe, context *c, const char *call) {
	struct target t = {.rank = world_rank(pe, c, call)};
	t.segment = symmetric(address, bytes, call);
	t.off = (const char *)address - t.segment->base;
	t.view = open_view(t.segment, t.rank);
	if (t.view->base) t.address = t.view->base + t.off;
	return t;
}

// as_registered returns the address at which the transports know a local buffer,
// which spares RDMA registering it for one transfer.
void *as_registered(const void *address, size_t bytes) {
	struct segment *s = segment_of(address, bytes);
	return s ? s->registered + ((const char *)address - s->base) : (void *)address;
}

int accessible(const void *address, int pe, const char *call) {
	return pe < started(call)->size && pe >= 0 && (segment_of(address, 1) || is_constant(address, 1));
}

void *pointer_to(const void *address, int pe, shmem_team_t t) {
	if (!t || pe < 0 || pe >= t->size) return NULL;
	if (is_constant(address, 1)) return translate(t, pe, &host) < 0 ? NULL : (void *)address;
	struct segment *s = segment_of(address, 1);
	char *base = s ? open_view(s, t->members[pe])->base : NULL;
	return base ? base + ((const char *)address - s->base) : NULL;
}
