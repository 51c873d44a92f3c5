// A board is memory in which the members of a team on one host meet without a call
// into Go, which would cost about as much as the meeting. Each member fills a slot and
// waits for all the others' slots. That is the whole of a barrier or a short reduction,
// and it shows members that are making different calls. In a broadcast they wait only
// for the root's slot. A member that has come to a meeting has finished reading the last.
#include "library.h"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

struct slot {
	uint64_t meeting; // the number of the one that it holds; published last
	uint64_t call;    // the member's history
	char payload[slot_bytes];
};

// Meetings use a member's slots in turn, so a root can be that many ahead. A large team
// gets fewer, since each member has everybody's in its cache.
static size_t turns_for(size_t members) {
	size_t turns = 128;
	while (turns > 8 && turns * members > 512) turns /= 2;
	return turns;
}

// Each PE has room for the boards of the teams that it leads, enough for this many of the host's size.
enum { boards_each = 32 };

static struct segment pool;
static struct arena pool_room;
static pthread_mutex_t pooling = PTHREAD_MUTEX_INITIALIZER;

static size_t board_bytes(size_t members) { return turns_for(members) * members * sizeof(struct slot); }

static struct slot *slots(const team *t, uint64_t meeting) {
	// Were consecutive slots neighbours, a reader's processor would prefetch the next ones, and take them from the writer.
	enum { scatter = 37 };
	return t->board + (meeting * scatter & (t->turns - 1)) * t->size;
}

void open_boards(const char *call) {
	uint64_t crowd = host.size;
	greatest(&world, &crowd, 1, call);
	size_t size = round_up(sizeof(struct slot) + boards_each * board_bytes(crowd), sysconf(_SC_PAGESIZE));
	if (crowd == 1 || !make_segment(&pool, make_file(size), size, call)) return;
	pool.rung = true;
	arena_give(&pool_room, sizeof(struct slot), pool.size - sizeof(struct slot), call); // See core_of.
}

// give_board is collective. A team that spans hosts or finds no room goes without.
void give_board(team *t, const char *call) {
	if (!pool.go || t->size == 1) return;
	for (int i = 0; i < t->size; i++)
		if (translate(t, i, &host) < 0) return;
	struct {
		uint64_t off, unmapped;
	} all = {0, false};
	for (int i = 0; i < t->size; i++) all.unmapped |= !open_view(&pool, t->members[i])->base;
	if (t->rank == 0) {
		pthread_mutex_lock(&pooling);
		all.off = arena_take(&pool_room, board_bytes(t->size), sizeof(struct slot), call);
		pthread_mutex_unlock(&pooling);
		if (all.off != NO_ROOM) memset(pool.base + all.off, 0, board_bytes(t->size));
	}
	greatest(t, &all.off, 2, call);
	t->board_off = all.off, t->turns = turns_for(t->size);
	if (all.off == NO_ROOM) return;
	t->board = (struct slot *)(pool.views[t->members[0]].base + all.off);
	if (all.unmapped) drop_board(t, call);
}

// drop_board needs every member to have left the last meeting.
void drop_board(team *t, const char *call) {
	if (t->board && t->rank == 0) {
		pthread_mutex_lock(&pooling);
		arena_give(&pool_room, t->board_off, board_bytes(t->size), call);
		pthread_mutex_unlock(&pooling);
	}
	t->board = NULL;
}

static inline void prefetch_for_writing(const void *p) {
#if defined(__x86_64__)
	__asm__ volatile("prefetchw (%0)" : : "r"(p)); // The builtin would fetch it only for reading.
#else
	__builtin_prefetch(p, 1);
#endif
}

// An arrivals is a wait for the members from next to before end to come to a meeting.
struct arrivals {
	const team *team;
	uint64_t meeting;
	int next, end;
	unsigned misses;
	const struct slot *stray; // the last slot of member next, if it shows another history
};

static bool has_come(const team *t, int member, uint64_t meeting) { return load_acquire(&slots(t, meeting)[member].meeting) >= meeting; }

// find_stray looks at the last call of the member that is awaited. If that differed from this
// member's, which did not wait to see it, the member may never come.
static bool find_stray(struct arrivals *a) {
	const team *t = a->team;
	for (uint64_t meeting = a->meeting - 1; meeting > t->reached; meeting--) {
		if (!has_come(t, a->next, meeting)) continue;
		const struct slot *all = slots(t, meeting);
		// A member that has come meanwhile may be reusing the slot.
		if (load_acquire(&all[a->next].call) != all[t->rank].call && !has_come(t, a->next, a->meeting)) a->stray = all;
		break;
	}
	return a->stray;
}

static bool arrived(void *state) {
	struct arrivals *a = state;
	for (; a->next < a->end; a->next++)
		if (a->next != a->team->rank && !has_come(a->team, a->next, a->meeting)) return ++a->misses > brief_tries && find_stray(a);
	return true;
}

static _Noreturn void disagree(const team *t, const struct slot *all, int member, const char *call) {
	static const char *const purposes[] = {
		[for_barrier] = "a barrier", [for_finalize] = "shmem_finalize", [for_allocation] = "an allocation",
		[for_free] = "freeing a block", [for_team] = "making or destroying a team", [for_broadcast] = "a broadcast",
		[for_collect] = "a collect", [for_alltoall] = "an all-to-all", [for_reduction] = "a reduction", [for_scan] = "a scan",
	};
	uint8_t purpose = all[member].call;
	fatal(call, "the PEs disagree: PE %d is in %s%s", t->members[member], purpose <= for_scan ? purposes[purpose] : "no known call",
		purpose == (uint8_t)all[t->rank].call ? " with other arguments, or after another broadcast" : "");
}

// Members that outnumber their cores take turns on them, as package shmem's do in area_turns.go. This is in C for the
// reason that linger is. Each PE keeps the core on which it ran lately at the start of its part of the pool.
static int *core_of(const team *t, int member) { return (int *)pool.views[t->members[member]].base; }

static int note_core(const team *t) {
	int core = sched_getcpu();
	if (load_acquire(core_of(t, t->rank)) != core) store_release(core_of(t, t->rank), core);
	return core;
}

// spread_out leaves a core that has had more than its share of the members for a while, though not often, since the system may have its reasons.
static void spread_out(team *t, int core) {
	enum { patience = 4, pause = 5000000 }; // waits; nanoseconds
	int ahead = 0;
	for (int i = 0; i < t->rank; i++) ahead += load_acquire(core_of(t, i)) == core;
	t->crowded_waits = ahead >= job.per_core ? t->crowded_waits + 1 : 0;
	if (t->crowded_waits < patience || nanoseconds() < t->move_after) return;
	GO(move());
	t->crowded_waits = 0, t->move_after = nanoseconds() + pause;
}

static bool core_wanted(const struct arrivals *a, int core) {
	for (int i = 0; i < a->team->size; i++)
		if (i != a->team->rank && load_acquire(core_of(a->team, i)) == core && !has_come(a->team, i, a->meeting)) return true;
	return false;
}

// take_turns covers the start of a wait, and gives the core only to a member that has yet to come.
static bool take_turns(team *t, struct arrivals *a) {
	enum { most_yields = 4, longest_spin = 10000 }; // nanoseconds
	if (!job.crowded || !job.all_mapped || !job.spins) return false;
	spread_out(t, note_core(t));
	for (int yields = 0; core_wanted(a, note_core(t)); yields++) {
		if (yields == most_yields) return false;
		sched_yield();
		if (arrived(a)) return true;
	}
	for (uint64_t start = nanoseconds(); nanoseconds() - start < longest_spin; relax())
		if (arrived(a)) return true;
	return false;
}

static inline void await_members(team *t, int first, int end, uint64_t meeting, const char *call) {
	struct arrivals a = {.team = t, .meeting = meeting, .next = first, .end = end};
	if (!arrived(&a) && !take_turns(t, &a)) await(&pool, arrived, &a, true, call);
	if (unlikely(a.stray)) disagree(t, a.stray, a.next, call);
}

// come fills this member's slot for the next meeting, and returns everybody's.
static inline struct slot *come(team *t, enum purpose purpose, size_t amount, const void *payload, size_t bytes, const char *call) {
	// The slot is free once all have come to the meeting after its last. Waiting for more leaves their cache lines alone for a while.
	if (unlikely(t->meetings + 2 > t->reached + t->turns)) {
		await_members(t, 0, t->size, t->meetings - t->turns / 2, call);
		t->reached = t->meetings - t->turns / 2;
	}
	struct slot *all = slots(t, ++t->meetings), *mine = &all[t->rank];
	const uint64_t odd = 0x9e3779b97f4a7c15; // spreads each bit over the upper ones
	t->history = ((t->history ^ t->history >> 32) * odd + amount) * odd >> 8 << 8 | purpose;
	if (bytes > 0) memcpy(mine->payload, payload, bytes);
	mine->call = t->history;
	// Pairs with the load in has_come: whoever sees the number sees the slot, and all that this PE stored before.
	store_release(&mine->meeting, t->meetings);
	prefetch_for_writing(&slots(t, t->meetings + 1)[t->rank]);
	return all;
}

// wake_others comes after a meeting's wait, so that in a barrier nobody is woken before the last has come.
static inline void wake_others(const team *t) {
	for (int i = 0; i < t->size; i++)
		if (i != t->rank) changed(&pool, &pool.views[t->members[i]]);
}

bool meet(team *t, enum purpose purpose, size_t amount, const void *payload, size_t bytes, const char *call) {
	if (!t->board) return false;
	struct slot *all = come(t, purpose, amount, payload, bytes, call);
	if (bytes > 0) memcpy(t->payload, payload, bytes);
	await_members(t, 0, t->size, t->meetings, call);
	t->reached = t->meetings;
	wake_others(t);
	for (int i = 0; i < t->size; i++)
		if (i != t->rank && unlikely(all[i].call != t->history)) disagree(t, all, i, call);
	return true;
}

bool follow(team *t, int root, enum purpose purpose, size_t amount, const void *payload, size_t bytes, const char *call) {
	if (!t->board) return false;
	struct slot *all = come(t, purpose, amount, payload, bytes, call);
	if (root != t->rank) {
		await_members(t, root, root + 1, t->meetings, call);
		if (unlikely(all[root].call != t->history)) disagree(t, all, root, call);
	}
	wake_others(t);
	return true;
}

bool others_wait(const team *t) {
	if (!t->board || job.crowded) return false;
	for (int member = 0, tries = 0; member < t->size; member++)
		for (; member != t->rank && !has_come(t, member, t->meetings + 1); relax())
			if (++tries > brief_tries) return false;
	return true;
}

const void *payload_of(const team *t, int member) { return member == t->rank ? t->payload : slots(t, t->meetings)[member].payload; }
