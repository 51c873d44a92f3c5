// Locks. The PEs form the queue of Mellor-Crummey and Scott, which is fair, and in
// which each waits on its own memory. The program's long is two words, and one that
// names a PE holds its rank plus one.
#include "library.h"

#include <sched.h>

struct lock {
	uint32_t tail;  // on the lock's home: the last PE in the queue
	uint32_t state; // on every PE: the one behind it, and these flags
};

enum {
	queued = 1 << 30, // a thread of this PE waits for the lock or holds it
	granted = 1 << 29,
	behind = granted - 1,
};

// An attempt is one call on a lock.
struct attempt {
	struct lock *lock;
	struct segment *segment;
	int home;
	uint32_t awaited;
	const char *call;
};

static struct attempt begin(long *lock, const char *call) {
	struct segment *s = resolve_word(lock, sizeof *lock, job.rank, default_context, call).segment;
	// Locks are spread over the PEs, so that no one serves them all.
	uint32_t hash = (uint32_t)(((char *)lock - s->base) / sizeof *lock) * 0x9e3779b1;
	return (struct attempt){.lock = (struct lock *)lock, .segment = s, .home = (hash >> 8) % job.size, .call = call};
}

static uint32_t me(void) { return job.rank + 1; }

// telling is a context that is never quieted, so that a lock's holder does not wait to hear that it has told another PE.
static context telling;

void open_locks(void) { bind_context(&telling, &world); }

// tell sets bits in a PE's state. That PE is waiting for them, so they must not sit in a batch.
static void tell(struct attempt *a, uint32_t pe, uint32_t bits) {
	UPDATE(uint32_t, or, &a->lock->state, bits, pe - 1, &telling, a->call);
	if (!a->segment->views[pe - 1].base) GO(poll());
}

static bool told(void *state) {
	struct attempt *a = state;
	return load_acquire(&a->lock->state) & a->awaited;
}

static void await_bits(struct attempt *a, uint32_t bits) {
	a->awaited = bits;
	await(a->segment, told, a, host.size > 1, a->call);
}

// take_turn lets one thread of this PE into the queue at a time.
static bool take_turn(void *state) {
	struct attempt *a = state;
	return !(__atomic_fetch_or(&a->lock->state, queued, __ATOMIC_ACQUIRE) & queued);
}

static void end_turn(struct attempt *a) { UPDATE(uint32_t, set, &a->lock->state, 0, job.rank, default_context, a->call); }

void set_lock(long *lock, const char *call) {
	struct attempt a = begin(lock, call);
	if (!take_turn(&a)) {
		if (job.thread_level != SHMEM_THREAD_MULTIPLE) fatal(call, "it already holds the lock at %p, or did not set it to zero first", (void *)lock);
		await(a.segment, take_turn, &a, true, call);
	}
	uint32_t ahead = FETCH(uint32_t, set, &a.lock->tail, me(), a.home, default_context, call);
	if (ahead == 0) return;
	if (ahead > (uint32_t)job.size) fatal(call, "the lock at %p was not set to zero first", (void *)lock);
	tell(&a, ahead, me());
	await_bits(&a, granted);
}

int test_lock(long *lock, const char *call) {
	struct attempt a = begin(lock, call);
	if (take_turn(&a)) {
		if (compare_swap(&a.lock->tail, 0, me(), a.home, default_context, call, sizeof a.lock->tail) == 0) return 0;
		end_turn(&a);
	}
	sched_yield(); // The holder may need this core, and the program is likely to try again at once.
	return 1;
}

void clear_lock(long *lock, const char *call) {
	struct attempt a = begin(lock, call);
	uint32_t state = load_acquire(&a.lock->state);
	if (!(state & queued)) fatal(call, "it does not hold the lock at %p", (void *)lock);
	quiet(default_context, call);
	if (state & behind || compare_swap(&a.lock->tail, me(), 0, a.home, default_context, call, sizeof a.lock->tail) != me()) {
		await_bits(&a, behind); // A PE has joined the queue, though it may not have said so yet.
		tell(&a, load_acquire(&a.lock->state) & behind, granted);
	}
	end_turn(&a);
}
