// A board is memory in which the members of a team on one host meet without a call
// into Go, which would cost about as much as the meeting. Each member fills a slot and
// waits for all the others' slots. That is the whole of a barrier or a short reduction,
// and it shows members that are making different calls.
#include "library.h"

#include <pthread.h>
#include <unistd.h>

struct slot {
	uint64_t meeting; // the number of the one that it holds; published last
	uint64_t call;    // the purpose in the low byte, and the amount above
	char payload[slot_bytes];
};

// Meetings use a member's slots in turn. Two would be correct; with more, nobody is
// still reading the next, so its cache line can be fetched during the wait.
enum { turns = 4 };

// Each PE has room for the boards of the teams that it leads, enough for this many of the host's size.
enum { boards_each = 32 };

static struct segment pool;
static struct arena pool_room;
static pthread_mutex_t pooling = PTHREAD_MUTEX_INITIALIZER;

static size_t board_bytes(size_t members) { return turns * members * sizeof(struct slot); }

static struct slot *slots(const team *t, uint64_t meeting) { return t->board + meeting % turns * t->size; }

void open_boards(const char *call) {
	uint64_t crowd = host.size;
	greatest(&world, &crowd, 1, call);
	size_t size = round_up(boards_each * board_bytes(crowd), sysconf(_SC_PAGESIZE));
	if (crowd == 1 || !make_segment(&pool, make_file(size), size, call)) return;
	pool.rung = true;
	arena_give(&pool_room, 0, pool.size, call);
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
	t->board_off = all.off;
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

struct arrivals {
	const team *team;
	int next; // the first member that has not been seen
};

static bool arrived(void *state) {
	struct arrivals *a = state;
	const team *t = a->team;
	struct slot *all = slots(t, t->meetings);
	for (; a->next < t->size; a->next++)
		if (a->next != t->rank && load_acquire(&all[a->next].meeting) != t->meetings) return false;
	return true;
}

static _Noreturn void disagree(uint64_t mine, uint64_t theirs, int rank, const char *call) {
	static const char *const purposes[] = {
		[for_barrier] = "a barrier", [for_finalize] = "shmem_finalize", [for_allocation] = "an allocation",
		[for_free] = "freeing a block", [for_team] = "making or destroying a team", [for_broadcast] = "a broadcast",
		[for_collect] = "a collect", [for_alltoall] = "an all-to-all", [for_reduction] = "a reduction", [for_scan] = "a scan",
	};
	uint8_t purpose = theirs;
	fatal(call, "the PEs disagree: PE %d is in %s%s", rank, purpose <= for_scan ? purposes[purpose] : "no known call",
		purpose == (uint8_t)mine ? " with other arguments" : "");
}

bool meet(team *t, enum purpose purpose, size_t amount, const void *payload, size_t bytes, const char *call) {
	if (!t->board) return false;
	struct slot *all = slots(t, ++t->meetings), *mine = &all[t->rank];
	uint64_t what = amount << 8 | purpose;
	if (bytes > 0) memcpy(mine->payload, payload, bytes), memcpy(t->payload, payload, bytes);
	mine->call = what;
	// Pairs with the load in arrived: whoever sees the number sees the slot, and all that this PE stored before.
	store_release(&mine->meeting, t->meetings);
	prefetch_for_writing(&slots(t, t->meetings + 1)[t->rank]);

	await(&pool, arrived, &(struct arrivals){t, 0}, true, call);
	for (int i = 0; i < t->size; i++) {
		if (i == t->rank) continue;
		changed(&pool, &pool.views[t->members[i]]);
		if (unlikely(all[i].call != what)) disagree(what, all[i].call, t->members[i], call);
	}
	return true;
}

const void *payload_of(const team *t, int member) { return member == t->rank ? t->payload : slots(t, t->meetings)[member].payload; }
