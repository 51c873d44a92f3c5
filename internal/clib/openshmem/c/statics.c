// The program's global and static variables become symmetric by being copied into
// a segment, whose pages then take their place.
#include "library.h"

#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <unistd.h>

enum { max_parts = 8, pages_at_once = 512 };

// A part is a range that the executable loads.
struct part {
	char *start, *end;
	char *zeroed;            // from here on its pages began as zeros, not in the file
	struct segment *segment; // once it is shared
	char *snapshot;          // during a fork
};

static struct part variables[max_parts], constants[max_parts];
static int variable_parts, constant_parts;
static size_t page;

static char *page_below(char *p) { return (char *)((uintptr_t)p & -page); }
static char *page_above(char *p) { return page_below(p + page - 1); }

// find_parts looks at the first object, which is the executable.
static int find_parts(struct dl_phdr_info *program, size_t size, void *unused) {
	(void)size, (void)unused;
	const ElfW(Phdr) *first = program->dlpi_phdr, *last = first + program->dlpi_phnum;
	char *relro_end = NULL; // The loader has made the pages below this read-only.
	for (const ElfW(Phdr) *h = first; h < last; h++)
		if (h->p_type == PT_GNU_RELRO) relro_end = page_below((char *)program->dlpi_addr + h->p_vaddr + h->p_memsz);
	for (const ElfW(Phdr) *h = first; h < last && variable_parts < max_parts && constant_parts < max_parts; h++) {
		if (h->p_type != PT_LOAD) continue;
		char *start = (char *)program->dlpi_addr + h->p_vaddr, *end = start + h->p_memsz;
		char *writable = !(h->p_flags & PF_W) ? end : start < relro_end ? relro_end : start;
		if (start < writable) constants[constant_parts++] = (struct part){.start = start, .end = writable};
		if (writable < end) variables[variable_parts++] = (struct part){.start = page_below(writable), .end = page_above(end), .zeroed = page_above(start + h->p_filesz)};
	}
	return 1;
}

// A constant is the same on every PE, so a get can read this PE's own.
bool is_constant(const void *address, size_t bytes) {
	const char *p = address;
	for (struct part *c = constants; c < constants + constant_parts; c++)
		if (p >= c->start && p < c->end && bytes <= (size_t)(c->end - p)) return true;
	return false;
}

// copy_page writes only what is not zero, so that empty pages stay unallocated. It
// avoids memcpy, which a sanitizer would stop at the gaps between variables.
static void copy_page(char *to, const char *from) {
	for (size_t i = 0; i < page / sizeof(long); i++) {
		long word = ((const volatile long *)from)[i];
		if (word) ((long *)to)[i] = word;
	}
}

static size_t pages_from(const char *p, const char *end) {
	size_t pages = (end - p) / page;
	return pages < pages_at_once ? pages : pages_at_once;
}

// copy_private skips the pages that were never touched, as most of a large array's are.
static void copy_private(char *to, const struct part *v) {
	const uint64_t present_or_swapped = 3ULL << 62;
	int map = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
	for (char *p = v->start; p < v->end;) {
		uint64_t state[pages_at_once];
		size_t pages = pages_from(p, v->end), bytes = pages * sizeof *state;
		bool known = pread(map, state, bytes, (uintptr_t)p / page * sizeof *state) == (ssize_t)bytes;
		for (size_t i = 0; i < pages; i++, p += page)
			if (p < v->zeroed || !known || state[i] & present_or_swapped) copy_page(to + (p - v->start), p);
	}
	close(map);
}

// copy_shared does the like for shared pages, which reading would allocate. One
// that is not in memory was never touched, unless it has gone to swap.
static void copy_shared(char *to, const struct part *v) {
	struct sysinfo system;
	for (char *p = v->start; p < v->end;) {
		unsigned char resident[pages_at_once];
		size_t pages = pages_from(p, v->end);
		bool known = mincore(p, pages * page, resident) == 0 && sysinfo(&system) == 0 && system.freeswap == system.totalswap;
		for (size_t i = 0; i < pages; i++, p += page)
			if (!known || resident[i] & 1) copy_page(to + (p - v->start), p);
	}
}

void share_statics(const char *call) {
	page = sysconf(_SC_PAGESIZE);
	dl_iterate_phdr(find_parts, NULL);
	size_t total = 0;
	for (int i = 0; i < variable_parts; i++) total += variables[i].end - variables[i].start;
	uint64_t extremes[] = {total, ~total};
	greatest(&world, extremes, 2, call);
	if (extremes[0] != ~extremes[1])
		fatal(call, "the PEs run different programs, with from %lu to %lu bytes of variables", ~extremes[1], extremes[0]);
	for (struct part *v = variables; v < variables + variable_parts; v++) {
		struct segment made;
		if (!make_segment(&made, v->end - v->start, call)) fatal(call, "no memory for %td bytes of global and static variables", v->end - v->start);
		copy_private(made.registered, v);
		v->segment = add_segment(&made, v->start, "global and static variables", call);
	}
}

// A child must not share its parent's variables. The copy is made before the fork,
// since the parent may change them as soon as it returns.

static pthread_mutex_t forking = PTHREAD_MUTEX_INITIALIZER;

static void before_fork(void) {
	pthread_mutex_lock(&forking);
	for (struct part *v = variables; v < variables + variable_parts && v->segment; v++) {
		v->snapshot = mmap(NULL, v->segment->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
		if (v->snapshot != MAP_FAILED) copy_shared(v->snapshot, v);
	}
}

static void in_parent(void) {
	for (struct part *v = variables; v < variables + variable_parts && v->segment; v++)
		if (v->snapshot != MAP_FAILED) munmap(v->snapshot, v->segment->size);
	pthread_mutex_unlock(&forking);
}

static void in_child(void) {
	pthread_mutex_unlock(&forking);
	if (job.size == 0) return;
	job.forked = true, job.depth = 0, default_context->size = 0;
	for (struct part *v = variables; v < variables + variable_parts && v->segment; v++) {
		size_t size = v->segment->size;
		if (v->snapshot == MAP_FAILED || mremap(v->snapshot, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, v->start) == MAP_FAILED)
			fatal("fork", "no memory for the child's global and static variables");
		v->segment = NULL;
	}
	segments[0].size = 0; // Nothing is symmetric here.
}

// Registering first makes these the handlers nearest to the fork, so the program's own see the right variables.
__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(before_fork, in_parent, in_child); }
