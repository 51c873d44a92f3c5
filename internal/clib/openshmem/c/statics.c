// The program's global and static variables become symmetric by being copied into a
// file, whose pages then take their place. That happens when the library is loaded, since by
// shmem_init the program may have threads, whose stores would fall between the two steps.
#include "library.h"

#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <unistd.h>

enum { max_parts = 8, pages_at_once = 512 };

// A part is a range that the executable loads.
struct part {
	char *start, *end;
	char *zeroed; // from here on its pages began as zeros, not in the executable
	struct copy {
		char *memory; // NULL if there is none
		int file;     // behind that, until it becomes a segment
		ino_t inode;
		bool shared;
	} now, snapshot; // the second is for a child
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
		if (writable < end) variables[variable_parts++] = (struct part){.start = page_below(writable), .end = page_above(end), .zeroed = page_above(start + h->p_filesz), .now.file = -1};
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

static size_t size_of(const struct part *v) { return v->end - v->start; }

// copy_of copies a part to a new file if that is wanted and possible, and else to private memory.
static struct copy copy_of(const struct part *v, bool in_file) {
	struct copy c = {.file = in_file ? make_file(size_of(v)) : -1};
	struct stat status;
	c.shared = c.file >= 0 && fstat(c.file, &status) == 0;
	if (c.shared) {
		c.inode = status.st_ino, c.memory = map_file(c.file, size_of(v), NULL);
	} else {
		c.memory = mmap(NULL, size_of(v), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
		if (c.memory == MAP_FAILED) c.memory = NULL;
	}
	if (c.memory) (v->now.shared ? copy_shared : copy_private)(c.memory, v);
	return c;
}

static void drop(struct copy c, size_t size) {
	if (c.memory) munmap(c.memory, size);
	if (c.file >= 0) close(c.file);
}

// has_file is false, too, if the program has closed the descriptor.
static bool has_file(const struct part *v) {
	struct stat status;
	return fstat(v->now.file, &status) == 0 && status.st_ino == v->now.inode;
}

// adopt puts a copy in the place of the part.
static bool adopt(struct part *v, struct copy c) {
	if (!c.memory || mremap(c.memory, size_of(v), size_of(v), MREMAP_MAYMOVE | MREMAP_FIXED, v->start) == MAP_FAILED) return false;
	if (has_file(v)) close(v->now.file);
	v->now = c;
	return true;
}

// Other threads may exist if the library is loaded late, or the variables have to move again. The part is then
// read-only while it moves, and this handler has a writer try again. It stays, since a fault may be delivered late.

static struct sigaction former_on_fault;
static bool moving;

static void on_fault(int number, siginfo_t *info, void *context) {
	(void)context;
	static _Thread_local void *late __attribute__((tls_model("initial-exec"))); // where the last fault after a move was
	if (info->si_code == SEGV_ACCERR && (load_acquire(&moving) || late != info->si_addr)) {
		late = load_acquire(&moving) ? NULL : info->si_addr;
		sched_yield();
		return;
	}
	sigaction(number, &former_on_fault, NULL);
	if (info->si_code <= 0) raise(number); // It was sent, and so would not happen again.
}

static void hold_writers(struct part *v) {
	struct stat tasks;
	if (stat("/proc/self/task", &tasks) == 0 && tasks.st_nlink == 3) return; // This is the only thread.
	struct sigaction former;
	sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK}, &former);
	if (former.sa_sigaction != on_fault) former_on_fault = former;
	mprotect(v->start, size_of(v), PROT_READ);
}

static void move_to_file(struct part *v) {
	sigset_t all, before;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	store_release(&moving, true);
	hold_writers(v);
	struct copy c = copy_of(v, true);
	if (!c.shared || !adopt(v, c)) {
		drop(c, size_of(v));
		mprotect(v->start, size_of(v), PROT_READ | PROT_WRITE);
	}
	store_release(&moving, false);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void share_statics(const char *call) {
	size_t total = 0;
	for (int i = 0; i < variable_parts; i++) total += size_of(&variables[i]);
	uint64_t extremes[] = {total, ~total};
	greatest(&world, extremes, 2, call);
	if (extremes[0] != ~extremes[1])
		fatal(call, "the PEs run different programs, with from %lu to %lu bytes of variables", ~extremes[1], extremes[0]);
	for (struct part *v = variables; v < variables + variable_parts; v++) {
		if (!has_file(v)) move_to_file(v);
		int file = has_file(v) ? v->now.file : -1;
		v->now.file = -1;
		struct segment made;
		if (!make_segment(&made, file, size_of(v), call))
			fatal(call, "some PE cannot share its %zu bytes of global and static variables, which needs memfd_create and room under ulimit -v, -f and -n", size_of(v));
		add_segment(&made, v->start, "global and static variables", call);
	}
}

// A child must not share its parent's variables. The copy is made before the fork,
// since the parent may change them as soon as it returns.

static pthread_mutex_t forking = PTHREAD_MUTEX_INITIALIZER;

static void before_fork(void) {
	pthread_mutex_lock(&forking);
	for (struct part *v = variables; v < variables + variable_parts; v++)
		if (v->now.shared) v->snapshot = copy_of(v, job.size == 0); // Such a child may yet become a PE.
}

static void in_parent(void) {
	int outcome = errno;
	for (struct part *v = variables; v < variables + variable_parts; v++)
		if (v->now.shared) drop(v->snapshot, size_of(v));
	pthread_mutex_unlock(&forking);
	errno = outcome;
}

static void in_child(void) {
	pthread_mutex_unlock(&forking);
	if (job.size) job.forked = true, job.depth = 0, default_context->size = 0;
	segments[0].size = 0; // Nothing is symmetric here.
	for (struct part *v = variables; v < variables + variable_parts; v++)
		if (v->now.shared && !adopt(v, v->snapshot)) fatal("fork", "no memory for the child's global and static variables");
}

__attribute__((constructor)) static void prepare_statics(void) {
	page = sysconf(_SC_PAGESIZE);
	dl_iterate_phdr(find_parts, NULL);
	for (struct part *v = variables; v < variables + variable_parts; v++) move_to_file(v);
	// Registering first makes these the handlers nearest to the fork, so the program's own see the right variables.
	pthread_atfork(before_fork, in_parent, in_child);
	errno = 0; // as a program finds it at its start
}
