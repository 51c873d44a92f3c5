// What the files of the library share. The last argument of most functions, call,
// is the name of the routine that the program called.
#pragma once

#define _GNU_SOURCE
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#pragma GCC visibility push(default)
#include <pshmem.h>
#pragma GCC visibility pop

#include "bridge.h"

#pragma GCC visibility push(hidden)

#define likely(x) __builtin_expect(!!(x), 1)
#define unlikely(x) __builtin_expect(!!(x), 0)
#define load_acquire(p) __atomic_load_n(p, __ATOMIC_ACQUIRE)
#define store_release(p, v) __atomic_store_n(p, v, __ATOMIC_RELEASE)

// A size that overflows stays too large for any memory.
static inline size_t product(size_t count, size_t size) {
	size_t bytes;
	return __builtin_mul_overflow(count, size, &bytes) ? SIZE_MAX : bytes;
}

static inline size_t round_up(size_t n, size_t power_of_two) { return (n + power_of_two - 1) & -power_of_two; }

// start.c

// The Go library's functions, once it is loaded.
extern struct go {
#define FIELD(result, name, parameters) result(*name) parameters;
	BRIDGE(FIELD)
#undef FIELD
} go;

extern struct job {
	int rank, size;   // the size is zero until the job is joined, which lasts until exit
	int depth;        // initializations that have not been finalized
	int thread_level;
	bool until_exit;  // the program called start_pes, and need not finalize
	bool forked;      // this process is a PE's child
	bool all_mapped;  // every PE shares memory with this one
	bool device_atomics;
	bool crowded;     // the PEs on this machine outnumber their cores
	int per_core;     // see struct place
	bool spins;       // likewise
	bool debug;
	int alarm;        // see struct place
} job;

void start(int thread_level, const char *call);
int start_with_threads(int requested, int *provided, const char *call);
void start_until_exit(const char *call);
void finish(const char *call);

static inline bool running(void) { return __atomic_load_n(&job.depth, __ATOMIC_RELAXED) > 0; }

// signals.c

extern _Thread_local struct thread {
	bool prepared;          // for calls into Go
	volatile bool in_go;    // and so is whatever a signal handler has interrupted
	volatile bool handling; // it may be in a signal handler
	bool masked;            // signals are blocked for this call into Go, and mask has the former set
	volatile bool exit_due; // a handler has called shmem_global_exit with this status
	int exit_status;
	sigjmp_buf *escape; // from the handler that has interrupted Go
	sigset_t *mask;

	unsigned looks, stride, attendances; // see attend
	uint64_t attended;
	uint64_t random; // see any
} self __attribute__((tls_model("initial-exec")));

void prepare_for_go(void);
void enter_go_slowly(sigset_t *room);
void leave_go_slowly(void);

static inline void enter_go(sigset_t *room) {
	if (unlikely(!self.prepared || self.handling)) enter_go_slowly(room);
	self.in_go = true;
}

static inline void leave_go(sigset_t *room) {
	(void)room;
	self.in_go = false;
	if (unlikely(self.masked || self.exit_due)) leave_go_slowly();
}

// GO(f(x)) is the one way to call the Go library.
#define GO(call) \
	({ \
		sigset_t room __attribute__((cleanup(leave_go))); \
		enter_go(&room); \
		go.call; \
	})

// end.c

// fatal reports misuse, and ends the job.
_Noreturn void fatal(const char *call, const char *format, ...) __attribute__((cold, format(printf, 2, 3)));
_Noreturn void not_running(const char *call) __attribute__((cold));
_Noreturn void exit_all(int status);
void job_ended(char *why);
void watch_exit(void);

// ending reports whether this thread runs exit handlers for a job that is over.
bool ending(void);

// check ends the job if a call into Go has failed.
void check(const char *error, const char *call);

// need ends the job if memory could not be allocated.
void *need(void *memory, const char *call);

static inline struct job *started(const char *call) {
	if (unlikely(!running())) not_running(call);
	return &job;
}

// A PE keeps its number after shmem_finalize, as programs expect.
static inline struct job *joined(const char *call) { return likely(job.size) ? &job : started(call); }

// arena.c

// An arena tells which parts of a range of offsets are free. It touches no memory.
struct arena {
	struct extent {
		size_t off, size;
	} *free; // in order, and never adjacent
	size_t count;
};

#define NO_ROOM SIZE_MAX
size_t arena_take(struct arena *a, size_t size, size_t alignment, const char *call);
bool arena_take_at(struct arena *a, size_t off, size_t size, const char *call);
void arena_give(struct arena *a, size_t off, size_t size, const char *call);

// segment.c

// A segment is memory that every PE has at the same offsets: the program's
// variables, or a part of the heap.
struct segment {
	size_t size;
	char *base;         // where the program sees it
	struct view *views; // by rank; each is opened on first use
	char *registered;   // where the transports see it
	handle go;
	bool rung; // only the library writes to it, through mappings, so every write wakes a sleeper
};

// The list ends at a size of zero. It only grows, so it is read without a lock.
enum { max_segments = 64 };
extern struct segment segments[max_segments + 1];

int make_file(size_t size);
void *map_file(int file, size_t size, void *base);
bool make_segment(struct segment *s, int file, size_t size, const char *call);
bool segments_full(void);
struct segment *add_segment(const struct segment *made, void *base, const char *what, const char *call);
struct view *open_view(struct segment *s, int rank);
int accessible(const void *address, int pe, const char *call);
void *pointer_to(const void *address, int pe, shmem_team_t team);
void *as_registered(const void *address, size_t bytes);

// segment_of returns the segment that holds all of a range, or NULL.
static inline struct segment *segment_of(const void *address, size_t bytes) {
	// Unrolled, the usual two or three segments cost one taken branch instead of one each.
#pragma GCC unroll 3
	for (struct segment *s = segments; s < segments + sizeof segments / sizeof *s; s++) {
		size_t size = load_acquire(&s->size), off = (uintptr_t)address - (uintptr_t)s->base;
		if (off < size) return likely(bytes <= size - off) ? s : NULL;
		if (unlikely(!size)) break;
	}
	return NULL;
}

// symmetric is segment_of for a range that has to be symmetric.
struct segment *symmetric(const void *address, size_t bytes, const char *call);

// statics.c

void share_statics(const char *call);
bool is_constant(const void *address, size_t bytes);

// heap.c

void read_heap_size(const char *text, const char *call);
void *allocate(size_t size, size_t alignment, bool zero, const char *call);
void *reallocate(void *block, size_t size, const char *call);
void deallocate(void *block, const char *call);
void empty_heap(const char *call);

// team.c

enum { slot_bytes = 240 }; // of payload, on a board

typedef struct weft_shmem_team {
	int size; // zero once it is destroyed
	int rank;
	int *members; // their ranks in the world
	int num_contexts;
	handle go;

	struct slot *board; // NULL unless the members share memory
	size_t board_off;
	uint64_t turns;    // of the slots there, a power of two
	uint64_t meetings; // so far
	uint64_t reached;  // every member is known to have come to this meeting
	uint64_t history;  // a hash of this member's calls, with the last one's purpose in the low byte
	int crowded_waits; // see spread_out
	uint64_t move_after;
	_Alignas(16) char payload[slot_bytes]; // a copy of this member's last, whose slot has moved to the readers' caches

	struct active_set {
		int start, log_stride, size; // the size is zero for any other team
		uint32_t key;
	} set;
	struct weft_shmem_team *next;
} team;

extern team world, host;

void open_teams(const struct place *place, const char *call);
void destroy_teams(const char *call);
void destroy_team(shmem_team_t handle, const char *call);
int split_strided(team *parent, int start, int stride, int size, int contexts, shmem_team_t *out, const char *call);
int split_2d(team *parent, int width, int x_contexts, shmem_team_t *x, int y_contexts, shmem_team_t *y, const char *call);
int translate(team *from, int pe, team *to);
int get_config(team *t, long mask, shmem_team_config_t *config);
team *active_set(int start, int log_stride, int size, const long *sync, const char *call);
#define ACTIVE_SET(call) active_set(PE_start, logPE_stride, PE_size, pSync, call)

// team_of returns NULL for SHMEM_TEAM_INVALID.
team *team_of(shmem_team_t handle, const char *call);

// contexts_in returns a negative number for a bad configuration.
int contexts_in(const shmem_team_config_t *config, long mask);

// context.c

typedef struct weft_shmem_ctx {
	unsigned size; // of its team; zero makes every operation take the slow way, which says why
	int *members;
	team *owner;
	handle go; // made by the first operation on a PE that is not mapped

	// These count the operations that Go has been left to complete, so that an idle fence or quiet need not call it.
	uint64_t issued, fenced, completed;

	struct weft_shmem_ctx *next;
} context;

// These stand for SHMEM_CTX_INVALID and SHMEM_CTX_DEFAULT.
extern context predefined_contexts[2];
#define default_context (&predefined_contexts[1])

static inline context *context_of(shmem_ctx_t handle) {
	return (uintptr_t)handle < 2 ? &predefined_contexts[(uintptr_t)handle] : handle;
}

void bind_context(context *c, team *t);
int create_context(team *t, long options, shmem_ctx_t *out);
void destroy_context(shmem_ctx_t handle, const char *call);
void destroy_contexts_of(team *t, const char *call);
int get_team(shmem_ctx_t handle, shmem_team_t *out, const char *call);
bool usable(context *c, const char *call);
int world_rank(int pe, context *c, const char *call);
handle go_context(context *c);
void issued(context *c);
void fence(context *c, const char *call);
void quiet(context *c, const char *call);
void quiet_pes(const int *pes, size_t count, context *c, const char *call);

#include "access.h"

// wait.c

// A watch is the arguments of a wait or a test, and how far it has come.
struct watch {
	const void *variables;
	size_t count;
	const int *excluded;
	const void *values;
	const char *call;
	int comparison;
	uint8_t size, value_step;
	bool is_signed;
};

#define WATCH(type, variables, count, excluded, comparison, values, vector, call) \
	(&(struct watch){variables, count, excluded, values, call, comparison, sizeof(type), vector * sizeof(type), (type)-1 < 1})

static inline void relax(void) {
#if defined(__x86_64__)
	__builtin_ia32_pause();
#elif defined(__aarch64__)
	__asm__ volatile("isb");
#endif
}

uint64_t nanoseconds(void);

enum { brief_tries = 64 }; // before a wait reads the clock

// await returns once ok is true, which a write to this PE's copy of s makes it.
void await(struct segment *s, condition *ok, void *state, bool spin, const char *call);

// attend is for a program that may be reading its own memory in a loop, which must neither
// starve the transports nor, if it is surely waiting, keep a core from the PE that it waits for.
void attend_slowly(bool waiting);
static inline void attend(bool waiting) {
	if (unlikely(++self.looks > self.stride)) attend_slowly(waiting);
}

// The routines for one variable have the usual case inline. The comparison is valid, and the variable symmetric.
static inline bool testable(const void *variable, size_t size, int comparison) {
	return likely(running() && comparison >= SHMEM_CMP_EQ && comparison <= SHMEM_CMP_LE && segment_of(variable, size));
}

// A comparison has a bit for each outcome that it accepts: less, equal and greater.
enum { outcomes = 2 << 3 * SHMEM_CMP_EQ | 5 << 3 * SHMEM_CMP_NE | 4 << 3 * SHMEM_CMP_GT | 6 << 3 * SHMEM_CMP_GE | 1 << 3 * SHMEM_CMP_LT | 3 << 3 * SHMEM_CMP_LE };
#define SATISFIES(a, comparison, b) (outcomes >> (3 * (comparison) + ((a) >= (b)) + ((a) > (b))) & 1)

#define WAIT_ONE(type, variable, comparison, value, call) \
	if (testable(variable, sizeof(type), comparison)) { \
		type seen = load_acquire(variable); \
		if (likely(SATISFIES(seen, comparison, value))) return; \
	} \
	wait_one(WATCH(type, variable, 1, NULL, comparison, &(type){value}, 0, call))

#define TEST_ONE(type, variable, comparison, value, call) \
	if (!testable(variable, sizeof(type), comparison)) return test_all(WATCH(type, variable, 1, NULL, comparison, &(type){value}, 0, call)); \
	type seen = load_acquire(variable); \
	if (SATISFIES(seen, comparison, value)) return 1; \
	attend(true); \
	return 0

uint64_t wait_one(const struct watch *w);
void wait_until_all(const struct watch *w);
size_t wait_until_any(const struct watch *w);
size_t wait_until_some(const struct watch *w, size_t *indices);
int test_all(const struct watch *w);
size_t test_any(const struct watch *w);
size_t test_some(const struct watch *w, size_t *indices);
uint64_t fetch_signal(const uint64_t *signal, const char *call);

// lock.c

void open_locks(void);
void set_lock(long *lock, const char *call);
int test_lock(long *lock, const char *call);
void clear_lock(long *lock, const char *call);

// board.c

// The members of a team must be making the same kind of call. Package hook repeats some of these.
enum purpose { for_barrier, for_finalize, for_allocation, for_free, for_team, for_broadcast, for_collect, for_alltoall, for_reduction, for_scan };

void open_boards(const char *call);
void give_board(team *t, const char *call);
void drop_board(team *t, const char *call);

// meet waits for all members at the team's board, and leaves them the payload. follow waits only for
// the root, and announce for nobody: it comes before a call into Go. Without a board they return false at once.
bool follow(team *t, int root, enum purpose purpose, size_t amount, const void *payload, size_t bytes, const char *call);
static inline bool announce(team *t, enum purpose purpose, size_t amount, const char *call) { return follow(t, t->rank, purpose, amount, NULL, 0, call); }
bool meet(team *t, enum purpose purpose, size_t amount, const void *payload, size_t bytes, const char *call);

// others_wait reports whether all the other members come to the next meeting within a moment.
bool others_wait(const team *t);

// payload_of returns what a member left at the last meeting.
const void *payload_of(const team *t, int member);

// loan.c

// A loan says where a member's buffers lie. It starts the payload of the meeting before a collective on them.
struct loan {
	struct location {
		uint64_t segment : 8, off : 56; // segments count from 1, and 0 is for other memory
	} dest, source;
};

// loan_of lends nothing if the buffers overlap, unless the collective can be done in place.
struct loan loan_of(const void *dest, size_t dest_bytes, const void *source, size_t source_bytes, bool in_place);

// all_lend reports, alike on all members, whether the last meeting allows one of the collectives below.
// dest_bytes is zero unless they did not know it when they made their loans.
bool all_lend(const team *t, size_t dest_bytes);

// broadcast_to_waiting begins a broadcast whose root should wait for no latecomer. It reports, alike on all members,
// whether the others have got the data too. They have if they were waiting already, and could read it where it lies.
bool broadcast_to_waiting(team *t, void *dest, const void *source, size_t bytes, int root, const char *call);
void broadcast_lent(team *t, void *dest, size_t bytes, int root, bool root_helps, const char *call);
void fold_lent(team *t, enum fold kind, size_t bytes, combiner *combine, const char *call);

// gather_lent reads each member's source from off on. Without starts, the parts have the same number of bytes.
void gather_lent(team *t, char *dest, const size_t *starts, size_t bytes, size_t off, const char *call);

// collective.c

void agree(enum purpose purpose, size_t amount, const char *call);
void barrier(team *t, const char *call);
int synchronize(team *t, const char *call);
int broadcast(team *t, void *dest, const void *source, size_t bytes, int root, bool to_root, const char *call);
int collect(team *t, void *dest, const void *source, size_t bytes, const char *call);
int fcollect(team *t, void *dest, const void *source, size_t bytes, const char *call);
int alltoall(team *t, void *dest, const void *source, size_t bytes, const char *call);
int alltoalls(team *t, void *dest, const void *source, ptrdiff_t dst, ptrdiff_t sst, size_t count, size_t size, const char *call);
int reduce(team *t, void *dest, const void *source, size_t count, size_t size, combiner *combine, const char *call);
int inscan(team *t, void *dest, const void *source, size_t count, size_t size, combiner *combine, const char *call);
int exscan(team *t, void *dest, const void *source, size_t count, size_t size, combiner *combine, const char *call);

// greatest replaces each number by the greatest that any member passes.
void greatest(team *t, uint64_t *numbers, size_t count, const char *call);

// COMBINE is the body of a combiner. Go's buffers are not aligned for every type.
#define COMBINE(type, op) \
	typedef type element __attribute__((aligned(1))); \
	element *restrict a = into; \
	const element *restrict b = from; \
	for (size_t i = 0; i < bytes / sizeof *a; i++) a[i] = COMBINE_##op(a[i], b[i])
#define COMBINE_and(a, b) (a & b)
#define COMBINE_or(a, b) (a | b)
#define COMBINE_xor(a, b) (a ^ b)
#define COMBINE_max(a, b) (b > a ? b : a)
#define COMBINE_min(a, b) (b < a ? b : a)
#define COMBINE_sum(a, b) (a + b)
#define COMBINE_prod(a, b) (a * b)

#pragma GCC visibility pop
