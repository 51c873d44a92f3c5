// Contexts, and the ordering and completion of their operations.
#include "library.h"

#include <pthread.h>

context predefined_contexts[2];

// A destroyed context is kept for reuse, so a stale handle gets a message rather than a crash.
static context *contexts;
static pthread_mutex_t listing = PTHREAD_MUTEX_INITIALIZER;

void bind_context(context *c, team *t) { c->owner = t, c->members = t->members, c->size = t->size; }

int create_context(team *t, long options, shmem_ctx_t *out) {
	*out = SHMEM_CTX_INVALID;
	if (!t || options & ~(SHMEM_CTX_SERIALIZED | SHMEM_CTX_PRIVATE | SHMEM_CTX_NOSTORE)) return 1;
	pthread_mutex_lock(&listing);
	context *c = contexts;
	while (c && c->owner) c = c->next;
	if (!c && (c = calloc(1, sizeof *c))) c->next = contexts, contexts = c;
	if (c) bind_context(c, t);
	pthread_mutex_unlock(&listing);
	*out = c;
	return c == NULL;
}

// usable is false for SHMEM_CTX_INVALID, and ends the job for a context that is gone.
bool usable(context *c, const char *call) {
	if (likely(c->size)) return true;
	started(call);
	if (c != context_of(SHMEM_CTX_INVALID)) fatal(call, "the context has been destroyed");
	return false;
}

void destroy_context(shmem_ctx_t handle, const char *call) {
	if (!handle || ending()) return;
	if (handle == SHMEM_CTX_DEFAULT) fatal(call, "the default context cannot be destroyed");
	quiet(handle, call);
	pthread_mutex_lock(&listing);
	handle->size = 0, handle->owner = NULL;
	pthread_mutex_unlock(&listing);
}

// destroy_contexts_of takes NULL for all teams.
void destroy_contexts_of(team *t, const char *call) {
	pthread_mutex_lock(&listing);
	for (context *c = contexts; c; c = c->next) {
		if (!c->owner || (t && c->owner != t)) continue;
		pthread_mutex_unlock(&listing);
		destroy_context(c, call);
		pthread_mutex_lock(&listing);
	}
	pthread_mutex_unlock(&listing);
}

int get_team(shmem_ctx_t handle, shmem_team_t *out, const char *call) {
	context *c = context_of(handle);
	team *t = usable(c, call) ? c->owner : SHMEM_TEAM_INVALID;
	*out = t == &world ? SHMEM_TEAM_WORLD : t == &host ? SHMEM_TEAM_SHARED : t;
	return t == SHMEM_TEAM_INVALID;
}

int world_rank(int pe, context *c, const char *call) {
	if (!usable(c, call)) fatal(call, "the context is SHMEM_CTX_INVALID");
	if ((unsigned)pe >= c->size) fatal(call, "PE %d is out of range for a %s of %u PEs", pe, c->owner == &world ? "job" : "team", c->size);
	return c->members[pe];
}

handle go_context(context *c) {
	if (!load_acquire(&c->go)) {
		pthread_mutex_lock(&listing);
		if (!c->go) store_release(&c->go, GO(context()));
		pthread_mutex_unlock(&listing);
	}
	return c->go;
}

// issued follows the call into Go that has started a put, a get or an atomic.
void issued(context *c) { __atomic_fetch_add(&c->issued, 1, __ATOMIC_RELEASE); }

// Threads that share a context may store an older count over a newer one, which only costs a call.

void fence(context *c, const char *call) {
	__atomic_thread_fence(__ATOMIC_RELEASE);
	uint64_t count = load_acquire(&c->issued);
	if (!usable(c, call) || count == load_acquire(&c->completed) || count == load_acquire(&c->fenced)) return;
	GO(fence());
	store_release(&c->fenced, count);
}

// drain_stores completes the puts through mappings. A PE that is alone on its host is read only through Go, which locks.
static void drain_stores(void) {
	if (host.size > 1) __atomic_thread_fence(__ATOMIC_SEQ_CST);
}

void quiet(context *c, const char *call) {
	drain_stores();
	uint64_t count = load_acquire(&c->issued);
	if (!usable(c, call) || count == load_acquire(&c->completed)) return;
	check(GO(quiet(c->go, -1)), call);
	store_release(&c->completed, count);
}

void quiet_pes(const int *pes, size_t count, context *c, const char *call) {
	drain_stores();
	if (count == 0 || !usable(c, call)) return;
	if (!pes) fatal(call, "the list of %zu PEs is a null pointer", count);
	for (size_t i = 0; i < count; i++) {
		int rank = world_rank(pes[i], c, call);
		if (load_acquire(&c->issued) != load_acquire(&c->completed)) check(GO(quiet(c->go, rank)), call);
	}
}
