// Waits and tests on this PE's own memory.
#include "library.h"

#include <sched.h>
#include <time.h>

uint64_t nanoseconds(void) {
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000ULL + now.tv_nsec;
}

static bool spin_briefly(condition *ok, void *state) {
	for (int i = 0; i < brief_tries; i++, relax())
		if (ok(state)) return true;
	return false;
}

// linger goes on with a wait in a job on one host, and reports whether ok became true. A call into Go would start
// the runtime's monitor, whose sixty or so wakes then take time from the PEs. A PE that should have a core of its
// own leaves the wait to Go when its yields show that it has not, since Go can move it to another.
static bool linger(condition *ok, void *state) {
	enum { patience = 5000000, yield_every = 5000, shared_yield = 3000 }; // nanoseconds
	enum { most_shared = 3 };
	int shared = 0;
	for (uint64_t start = nanoseconds(), now = start, yielded = start; now - start < patience && shared < most_shared; now = nanoseconds()) {
		if (job.crowded) {
			sched_yield();
		} else if (now - yielded > yield_every) {
			sched_yield();
			yielded = nanoseconds();
			shared = yielded - now > shared_yield ? shared + 1 : 0;
		}
		if (job.crowded ? ok(state) : spin_briefly(ok, state)) return true;
	}
	return false;
}

// await stays in C for a while if a store through a mapping may end the wait. After
// that it waits in Go, which serves the transports, yields and sleeps.
void await(struct segment *s, condition *ok, void *state, bool spin, const char *call) {
	if (spin && !job.crowded ? spin_briefly(ok, state) : ok(state)) return;
	if (job.all_mapped && job.spins && linger(ok, state)) return;
	check(GO(await(s->go, s->rung, ok, state)), call);
}

// A search is a watch under way.
struct search {
	const struct watch *watch;
	struct segment *segment; // NULL if there is nothing to watch
	size_t index;            // where it has come to, or how many it has found
	uint64_t seen;           // the value of the element that it found last
	size_t *indices;
};

static bool excluded(const struct watch *w, size_t i) { return w->excluded && w->excluded[i]; }

static struct search begin(const struct watch *w) {
	struct search s = {.watch = w};
	started(w->call);
	if (w->comparison < SHMEM_CMP_EQ || w->comparison > SHMEM_CMP_LE) fatal(w->call, "%d is not one of the SHMEM_CMP_ comparisons", w->comparison);
	for (size_t i = 0; i < w->count && !s.segment; i++)
		if (!excluded(w, i)) s.segment = symmetric(w->variables, product(w->count, w->size), w->call);
	return s;
}

// SCAN defines a function that returns the first element from i to before end that is not excluded, and for which
// the comparison's result is the wanted one, or else end. Its load pairs with the release of whoever wrote the
// element, so what was ordered before that write is seen too. Flipping the sign bit orders signed numbers.
#define SCAN(type) \
	static size_t scan_##type(struct search *s, size_t i, size_t end, bool wanted) { \
		const struct watch w = *s->watch; \
		const type sign = (type)w.is_signed << (8 * sizeof(type) - 1); \
		for (; i < end; i++) { \
			if (excluded(&w, i)) continue; \
			type a = load_acquire((const type *)w.variables + i) ^ sign, b = *(const type *)((const char *)w.values + i * w.value_step) ^ sign; \
			if (SATISFIES(a, w.comparison, b) == wanted) return s->seen = a ^ sign, i; \
		} \
		return end; \
	}
SCAN(uint16_t)
SCAN(uint32_t)
SCAN(uint64_t)

static inline size_t scan(struct search *s, size_t i, size_t end, bool wanted) {
	size_t size = s->watch->size;
	return size == 8 ? scan_uint64_t(s, i, end, wanted) : size == 4 ? scan_uint32_t(s, i, end, wanted) : scan_uint16_t(s, i, end, wanted);
}

static bool all(void *state) {
	struct search *s = state;
	return (s->index = scan(s, s->index, s->watch->count, false)) == s->watch->count;
}

// any starts at a random element, so that a series of calls returns every one that holds.
static bool any(void *state) {
	struct search *s = state;
	self.random = self.random * 6364136223846793005 + 1442695040888963407;
	size_t count = s->watch->count, first = (unsigned __int128)self.random * count >> 64;
	return (s->index = scan(s, first, count, true)) < count || (s->index = scan(s, 0, first, true)) < first;
}

static bool some(void *state) {
	struct search *s = state;
	size_t count = s->watch->count;
	s->index = 0;
	for (size_t i = 0; (i = scan(s, i, count, true)) < count; i++) s->indices[s->index++] = i;
	return s->index > 0;
}

// wait_for returns false if there is nothing to watch.
static bool wait_for(struct search *s, condition *ok) {
	if (s->segment && !ok(s)) await(s->segment, ok, s, host.size > 1, s->watch->call);
	return s->segment;
}

// A tight loop reads the clock ever less often, and a loop that works between its looks each time.
void attend_slowly(bool waiting) {
	enum { if_crowded = 200, if_waiting = 2000, otherwise = 20000, longest_stride = 64, seldom = 32 };
	self.looks = 0;
	if (nanoseconds() - self.attended < (!waiting ? otherwise : job.crowded ? if_crowded : if_waiting)) {
		if (self.stride < longest_stride) self.stride = 2 * self.stride + 1;
		return;
	}
	if (waiting && (job.crowded || ++self.attendances % seldom == 0)) sched_yield();
	if (!job.all_mapped) GO(poll());
	self.stride = 0, self.attended = nanoseconds();
}

static bool look(struct search *s, condition *ok) {
	if (!s->segment) return false;
	if (ok(s)) return true;
	attend(true);
	return false;
}

uint64_t wait_one(const struct watch *w) {
	struct search s = begin(w);
	wait_for(&s, any);
	return s.seen;
}

void wait_until_all(const struct watch *w) {
	struct search s = begin(w);
	wait_for(&s, all);
}

size_t wait_until_any(const struct watch *w) {
	struct search s = begin(w);
	return wait_for(&s, any) ? s.index : SIZE_MAX;
}

size_t wait_until_some(const struct watch *w, size_t *indices) {
	struct search s = begin(w);
	s.indices = indices;
	return wait_for(&s, some) ? s.index : 0;
}

int test_all(const struct watch *w) {
	struct search s = begin(w);
	return !s.segment || look(&s, all);
}

size_t test_any(const struct watch *w) {
	struct search s = begin(w);
	return look(&s, any) ? s.index : SIZE_MAX;
}

size_t test_some(const struct watch *w, size_t *indices) {
	struct search s = begin(w);
	s.indices = indices;
	return look(&s, some) ? s.index : 0;
}

uint64_t fetch_signal(const uint64_t *signal, const char *call) {
	symmetric(signal, sizeof *signal, call);
	attend(true);
	return load_acquire(signal);
}
