// Teams, each of which is one of package shmem's. An active set becomes a team on first use.
#include "library.h"

#include <pthread.h>

team world, host;

// A destroyed team is kept for reuse, so a stale handle gets a message rather than a crash.
static team *teams, *active_sets;
static pthread_mutex_t listing = PTHREAD_MUTEX_INITIALIZER;

static void describe(team *t, handle in_go, const char *call) {
	t->go = in_go;
	t->members = need(malloc(GO(members(in_go, NULL)) * sizeof *t->members), call);
	t->size = GO(members(in_go, t->members));
	for (t->rank = 0; t->members[t->rank] != job.rank;) t->rank++;
}

void open_teams(const struct place *place, const char *call) {
	describe(&world, place->world, call);
	describe(&host, place->host, call);
	job.all_mapped = host.size == world.size;
	open_boards(call);
	give_board(&world, call);
	give_board(&host, call);
}

team *team_of(shmem_team_t handle, const char *call) {
	started(call);
	if (handle == SHMEM_TEAM_WORLD) return &world;
	if (handle == SHMEM_TEAM_SHARED) return &host;
	if (handle && handle->size == 0) fatal(call, "the team has been destroyed");
	return handle;
}

// split is collective over the parent. It returns NULL for a negative color.
static team *split(team *parent, int color, int key, int contexts, const char *call) {
	handle in_go = 0;
	check(GO(split(parent->go, color, key, &in_go)), call);
	if (!in_go) return NULL;
	pthread_mutex_lock(&listing);
	team *t = teams;
	while (t && t->go) t = t->next;
	if (!t) {
		t = need(calloc(1, sizeof *t), call);
		t->next = teams, teams = t;
	}
	t->go = in_go;
	pthread_mutex_unlock(&listing);
	describe(t, in_go, call);
	t->num_contexts = contexts;
	give_board(t, call);
	return t;
}

int contexts_in(const shmem_team_config_t *config, long mask) {
	if (mask == 0) return 0;
	return mask == SHMEM_TEAM_NUM_CONTEXTS && config ? config->num_contexts : -1;
}

// all_valid lets a split fail on every member if its arguments are bad on any.
static bool all_valid(team *parent, bool valid, const char *call) {
	if (!parent) return false;
	uint64_t invalid = !valid;
	meet(parent, for_team, 0, NULL, 0, call);
	greatest(parent, &invalid, 1, call);
	return !invalid;
}

int split_strided(team *parent, int start, int stride, int size, int contexts, shmem_team_t *out, const char *call) {
	*out = SHMEM_TEAM_INVALID;
	if (size == 1) stride = 1;
	long last = start + (long)stride * (size - 1L);
	bool valid = parent && size > 0 && stride != 0 && start >= 0 && start < parent->size && last >= 0 && last < parent->size;
	if (!all_valid(parent, valid && contexts >= 0, call)) return 1;
	int distance = parent->rank - start, index = distance / stride;
	*out = split(parent, distance % stride == 0 && index >= 0 && index < size ? 0 : -1, index, contexts, call);
	return 0;
}

int split_2d(team *parent, int width, int x_contexts, shmem_team_t *x, int y_contexts, shmem_team_t *y, const char *call) {
	*x = *y = SHMEM_TEAM_INVALID;
	if (!all_valid(parent, width > 0 && x_contexts >= 0 && y_contexts >= 0, call)) return 1;
	*x = split(parent, parent->rank / width, 0, x_contexts, call);
	*y = split(parent, parent->rank % width, 0, y_contexts, call);
	return 0;
}

void destroy_team(shmem_team_t handle, const char *call) {
	if (!handle || ending()) return;
	team *t = team_of(handle, call);
	if (t != handle) fatal(call, "a predefined team cannot be destroyed");
	destroy_contexts_of(t, call);
	meet(t, for_team, 1, NULL, 0, call);
	check(GO(close(t->go)), call);
	drop_board(t, call);
	free(t->members);
	pthread_mutex_lock(&listing);
	*t = (team){.next = t->next};
	pthread_mutex_unlock(&listing);
}

// destroy_teams follows a barrier of the world, so it need not wait for each team's members.
void destroy_teams(const char *call) {
	for (team *t = teams; t; t = t->next) {
		if (!t->go) continue;
		GO(discard(t->go));
		drop_board(t, call);
		free(t->members);
		*t = (team){.next = t->next};
	}
}

int translate(team *from, int pe, team *to) {
	if (!from || !to || pe < 0 || pe >= from->size) return -1;
	if (to == &world) return from->members[pe];
	for (int i = 0; i < to->size; i++)
		if (to->members[i] == from->members[pe]) return i;
	return -1;
}

int get_config(team *t, long mask, shmem_team_config_t *config) {
	if (!t || mask & ~SHMEM_TEAM_NUM_CONTEXTS || (mask && !config)) return 1;
	if (mask) config->num_contexts = t->num_contexts;
	return 0;
}

static team *form(struct active_set set, const char *call) {
	int *ranks = need(malloc(set.size * sizeof *ranks), call);
	bool member = false;
	for (int i = 0; i < set.size; i++) member |= (ranks[i] = set.start + (i << set.log_stride)) == job.rank;
	if (!member) fatal(call, "it is not in the active set of %d PEs from PE %d with a stride of 2^%d", set.size, set.start, set.log_stride);
	handle in_go;
	const uint32_t mixer = 0x9e3779b1;
	check(GO(form(ranks, set.size, ((set.key * mixer + set.start) * mixer + set.log_stride) * mixer + set.size, &in_go)), call);
	free(ranks);
	team *t = need(calloc(1, sizeof *t), call);
	t->set = set;
	describe(t, in_go, call);
	give_board(t, call);
	pthread_mutex_lock(&listing);
	t->next = active_sets;
	store_release(&active_sets, t); // Pairs with the load in active_set.
	pthread_mutex_unlock(&listing);
	return t;
}

team *active_set(int start, int log_stride, int size, const long *sync, const char *call) {
	struct active_set set = {start, size == 1 ? 0 : log_stride, size, 0};
	if (started(call)->thread_level == SHMEM_THREAD_MULTIPLE) {
		// Threads may use one set at the same time, and only their work arrays tell them apart.
		struct segment *s = symmetric(sync, sizeof *sync, call);
		set.key = (((const char *)sync - s->base) / sizeof *sync + 1) * max_segments + (s - segments);
	} else if (start == 0 && log_stride == 0 && size == job.size) {
		return &world;
	}
	for (team *t = load_acquire(&active_sets); t; t = t->next)
		if (memcmp(&t->set, &set, sizeof set) == 0) return t;
	if (start < 0 || size < 1 || set.log_stride < 0 || set.log_stride > 30 || start + ((size - 1L) << set.log_stride) >= job.size)
		fatal(call, "the active set of %d PEs from PE %d with a stride of 2^%d is out of range for a job of %d PEs", size, start, log_stride, job.size);
	return form(set, call);
}
