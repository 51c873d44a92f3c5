// The C half of libweft.so. It loads the Go half, keeps each thread's last failure,
// and passes everything else on.
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

#include "bridge.h"
#include "loader.h"

static struct {
#define FIELD(name, parameters) int(*name) parameters;
	WEFT_BRIDGE(FIELD)
} go;

static pthread_mutex_t loading = PTHREAD_MUTEX_INITIALIZER;
static void *library; // is stored, with release, once go is filled
static bool used;     // this process has begun to load it
static bool forked;   // and this is a child of that process
static pthread_key_t at_thread_exit;

static _Thread_local struct thread {
	bool prepared;
	char **errors; // of the statuses that it last took from a queue
	size_t error_count;
	struct failure failure;
} self;

static int fail(int code, const char *text) {
	snprintf(self.failure.text, sizeof self.failure.text, "weft: %s", text);
	return code;
}

static void free_errors(void *thread) {
	struct thread *t = thread;
	while (t->error_count > 0) free(t->errors[--t->error_count]);
	free(t->errors);
	t->errors = NULL;
}

static void note_fork(void) { forked = __atomic_load_n(&used, __ATOMIC_RELAXED); }

__attribute__((constructor)) static void watch_forks(void) {
	pthread_key_create(&at_thread_exit, free_errors);
	pthread_atfork(NULL, NULL, note_fork);
}

static int load_locked(void) {
	if (library) return WEFT_OK;
	char why[1024];
	void *loaded = load_go_half(why, sizeof why);
	if (!loaded) return fail(strcmp(why, FORKED_TEXT) == 0 ? WEFT_E_FORKED : WEFT_E_FAILED, why);
#define LOAD(name, parameters) \
	if (!(go.name = dlsym(loaded, "weft_go_" #name))) return fail(WEFT_E_FAILED, dlerror());
	WEFT_BRIDGE(LOAD)
	__atomic_store_n(&library, loaded, __ATOMIC_RELEASE);
	return WEFT_OK;
}

static int load(void) {
	if (forked) return fail(WEFT_E_FORKED, FORKED_TEXT);
	__atomic_store_n(&used, true, __ATOMIC_SEQ_CST);
	pthread_mutex_lock(&loading);
	int code = load_locked();
	pthread_mutex_unlock(&loading);
	return code;
}

__attribute__((noinline)) static int enter_slowly(void) {
	if (forked) return fail(WEFT_E_FORKED, FORKED_TEXT);
	void *loaded = __atomic_load_n(&library, __ATOMIC_ACQUIRE);
	if (!loaded) return fail(WEFT_E_INVALID, "that is no handle, since no worker has been created");
	prepare_thread(loaded);
	self.prepared = true;
	return WEFT_OK;
}

// enter comes before each call into Go, and leave after it.
static inline int enter(void) { return __builtin_expect(self.prepared && !forked, 1) ? WEFT_OK : enter_slowly(); }

static inline int leave(int code) {
	if (code == WEFT_E_SYSTEM) errno = self.failure.system_error;
	return code;
}

#define GO(name, ...) (enter() ?: leave(go.name(&self.failure, __VA_ARGS__)))
#define NEED(pointer) ((pointer) ? WEFT_OK : fail(WEFT_E_INVALID, "the argument " #pointer " is NULL"))

// check_size accepts a structure from a later header, as long as it uses nothing new.
static int check_size(const void *structure, size_t size, size_t known) {
	if (size < known || size > 4096)
		return fail(WEFT_E_INVALID, "the size field of the options or config is wrong; start from weft_default_options or weft_default_config");
	for (size_t i = known; i < size; i++)
		if (((const char *)structure)[i]) return fail(WEFT_E_UNSUPPORTED, "the options or config use a field that this release lacks");
	return WEFT_OK;
}

static inline int operate(enum verb verb, uint64_t handle, uint64_t number, weft_buffer buffer, const struct details *details,
	const weft_options *options, weft_status *status) {
	static const weft_options defaults = {.size = sizeof defaults};
	int code = enter();
	if (code == WEFT_OK && options && options->size != sizeof *options) code = check_size(options, options->size, sizeof *options);
	if (code == WEFT_OK && options && options->flags & WEFT_START && !options->queue.id && !status)
		code = fail(WEFT_E_INVALID, "WEFT_START needs a status for the request, or a queue");
	if (code == WEFT_OK)
		return leave(go.operate(&(struct operation){verb, handle, number, buffer, options ?: &defaults, status, &self.failure, details}));
	if (status) *status = (weft_status){.code = code};
	return code;
}

#define DETAILS(...) (&(struct details){__VA_ARGS__})
#define NOTHING ((weft_buffer){0})
#define HEADER .bytes = header, .len = header_len

const char *weft_error(void) { return self.failure.text; }
const char *weft_version(void) { return WEFT_VERSION; }

int weft_wait(weft_request request, int64_t timeout, weft_status *status) {
	weft_status unused;
	int code = GO(wait, request.id, timeout, status ?: &unused);
	if (status) status->code = code;
	return code;
}

int weft_cancel(weft_request request) { return GO(act, action_cancel, request.id); }

static int take(weft_queue queue, weft_status *out, size_t room, size_t *count, int64_t limit, bool sleeps) {
	if (count) *count = 0;
	int code = NEED(out) ?: NEED(count) ?: GO(take, queue.id, out, room, count, limit, sleeps);
	if (code != WEFT_OK) return code;
	if (self.errors) free_errors(&self);
	for (size_t i = 0; i < *count; i++) {
		if (!out[i].error) continue;
		if (!self.errors && (self.errors = calloc(*count, sizeof *self.errors))) pthread_setspecific(at_thread_exit, &self);
		if (self.errors) self.errors[self.error_count++] = (char *)out[i].error;
	}
	return WEFT_OK;
}

int weft_queue_create(weft_worker worker, weft_queue *queue) { return NEED(queue) ?: GO(new_queue, worker.id, &queue->id); }
int weft_queue_wait(weft_queue queue, weft_status *out, size_t room, size_t *count, int64_t timeout) { return take(queue, out, room, count, timeout, true); }
int weft_queue_poll(weft_queue queue, weft_status *out, size_t room, size_t *count, int64_t poll) { return take(queue, out, room, count, poll, false); }
int weft_queue_fd(weft_queue queue, int *fd) { return NEED(fd) ?: GO(queue_fd, queue.id, fd); }
int weft_queue_arm(weft_queue queue) { return GO(act, action_arm, queue.id); }
int weft_queue_close(weft_queue queue) { return GO(act, action_close_queue, queue.id); }

int weft_worker_create(const weft_config *config, weft_worker *worker) {
	weft_config defaults = weft_default_config();
	if (!config) config = &defaults;
	return NEED(worker) ?: check_size(config, config->size, sizeof *config) ?: load() ?: GO(new_worker, environ, (weft_config *)config, &worker->id);
}

int weft_worker_close(weft_worker worker) { return GO(act, action_close_worker, worker.id); }
int weft_worker_shutdown(weft_worker worker, int64_t timeout) { return GO(shutdown, worker.id, timeout); }

static int get_text(enum text which, uint64_t handle, char **text) { return NEED(text) ?: GO(text, which, handle, text); }

int weft_worker_info(weft_worker worker, char **json) { return get_text(text_info, worker.id, json); }
int weft_worker_stats(weft_worker worker, char **json) { return get_text(text_worker_stats, worker.id, json); }
int weft_endpoint_stats(weft_endpoint endpoint, char **json) { return get_text(text_endpoint_stats, endpoint.id, json); }
int weft_listener_address(weft_listener listener, char **address) { return get_text(text_address, listener.id, address); }
int weft_listener_dial_string(weft_listener listener, char **dial_string) { return get_text(text_dial_string, listener.id, dial_string); }
int weft_endpoint_transport(weft_endpoint endpoint, char **name) { return get_text(text_transport, endpoint.id, name); }
int weft_endpoint_address(weft_endpoint endpoint, char **address) { return get_text(text_peer_address, endpoint.id, address); }
int weft_endpoint_local_address(weft_endpoint endpoint, char **address) { return get_text(text_local_address, endpoint.id, address); }

int weft_listen(weft_worker worker, const char *address, weft_listener *listener) {
	return NEED(address) ?: NEED(listener) ?: GO(listen, worker.id, (char *)address, &listener->id);
}

int weft_listener_close(weft_listener listener) { return GO(act, action_close_listener, listener.id); }

int weft_accept(weft_listener listener, const weft_options *options, weft_status *status) {
	return operate(verb_accept, listener.id, 0, NOTHING, NULL, options, status);
}

int weft_dial(weft_worker worker, const char *address, const weft_secret *secret, const weft_options *options, weft_status *status) {
	return operate(verb_dial, worker.id, 0, NOTHING, DETAILS(.bytes = address, .secret = secret), options, status);
}

int weft_peer(weft_worker worker, const char *address, const weft_options *options, weft_status *status) {
	return operate(verb_peer, worker.id, 0, NOTHING, DETAILS(.bytes = address), options, status);
}

int weft_endpoint_check(weft_endpoint endpoint) { return GO(act, action_check_endpoint, endpoint.id); }

int weft_endpoint_watch(weft_endpoint endpoint, const weft_options *options, weft_status *status) {
	return operate(verb_watch, endpoint.id, 0, NOTHING, NULL, options, status);
}

int weft_endpoint_close(weft_endpoint endpoint) { return GO(act, action_close_endpoint, endpoint.id); }
int weft_endpoint_abort(weft_endpoint endpoint) { return GO(act, action_abort_endpoint, endpoint.id); }

int weft_send(weft_endpoint endpoint, uint64_t tag, weft_buffer data, const weft_options *options, weft_status *status) {
	return operate(verb_send, endpoint.id, tag, data, NULL, options, status);
}

int weft_recv(weft_endpoint endpoint, uint64_t tag, weft_buffer buffer, const weft_options *options, weft_status *status) {
	return operate(verb_recv, endpoint.id, tag, buffer, NULL, options, status);
}

int weft_recv_match(weft_worker worker, weft_match match, weft_buffer buffer, const weft_options *options, weft_status *status) {
	return operate(verb_recv_match, worker.id, 0, buffer, DETAILS(.match = match), options, status);
}

int weft_claim(weft_worker worker, weft_match match, const weft_options *options, weft_status *status) {
	return operate(verb_claim, worker.id, 0, NOTHING, DETAILS(.match = match), options, status);
}

int weft_handle(weft_worker worker, uint16_t id, weft_queue queue, uint64_t token) { return GO(handle, worker.id, id, queue.id, token); }

int weft_send_active(weft_endpoint endpoint, uint16_t id, const void *header, size_t header_len, weft_buffer data,
	const weft_options *options, weft_status *status) {
	return operate(verb_send_active, endpoint.id, id, data, DETAILS(HEADER), options, status);
}

int weft_call(weft_endpoint endpoint, uint16_t id, const void *header, size_t header_len, weft_buffer data, weft_buffer answer,
	const weft_options *options, weft_status *status) {
	return operate(verb_call, endpoint.id, id, data, DETAILS(HEADER, .answer = answer), options, status);
}

int weft_call_message(weft_endpoint endpoint, uint16_t id, const void *header, size_t header_len, weft_buffer data,
	const weft_options *options, weft_status *status) {
	return operate(verb_call_message, endpoint.id, id, data, DETAILS(HEADER), options, status);
}

int weft_message_read(weft_message message, weft_buffer buffer, const weft_options *options, weft_status *status) {
	return operate(verb_read, message.id, 0, buffer, NULL, options, status);
}

int weft_message_reply(weft_message message, const void *header, size_t header_len, weft_buffer data,
	const weft_options *options, weft_status *status) {
	return operate(verb_reply, message.id, 0, data, DETAILS(HEADER), options, status);
}

int weft_message_fail(weft_message message, const char *reason) { return NEED(reason) ?: GO(fail, message.id, (char *)reason); }
int weft_message_time_left(weft_message message, int64_t *left) { return NEED(left) ?: GO(time_left, message.id, left); }
int weft_message_close(weft_message message) { return GO(act, action_close_message, message.id); }

int weft_alloc(weft_worker worker, size_t len, unsigned access, weft_region *region) {
	return NEED(region) ?: GO(alloc, worker.id, false, 0, len, access, &region->id);
}

int weft_alloc_cuda(weft_worker worker, int device, size_t len, unsigned access, weft_region *region) {
	return NEED(region) ?: GO(alloc, worker.id, true, device, len, access, &region->id);
}

int weft_register(weft_worker worker, void *data, size_t len, unsigned access, weft_region *region) {
	return NEED(region) ?: GO(expose, worker.id, false, (uintptr_t)data, len, access, &region->id);
}

int weft_register_cuda(weft_worker worker, void *data, size_t len, unsigned access, weft_region *region) {
	return NEED(region) ?: GO(expose, worker.id, true, (uintptr_t)data, len, access, &region->id);
}

int weft_lease(weft_region region, const weft_span *spans, size_t count, unsigned access, weft_region *lease) {
	return NEED(lease) ?: GO(lease, region.id, (uintptr_t)spans, count, access, &lease->id);
}

int weft_region_describe(weft_region region, weft_region_info *info) { return NEED(info) ?: GO(describe, region.id, info); }
int weft_region_close(weft_region region) { return GO(act, action_close_region, region.id); }
int weft_memory_keep(weft_region region, weft_memory *memory) { return NEED(memory) ?: GO(keep, region.id, &memory->id); }
int weft_memory_release(weft_memory memory) { return GO(act, action_release_memory, memory.id); }

int weft_open(weft_endpoint endpoint, const void *key, size_t key_len, const weft_options *options, weft_status *status) {
	return operate(verb_open, endpoint.id, 0, NOTHING, DETAILS(.bytes = key, .len = key_len), options, status);
}

int weft_remote_close(weft_remote remote) { return GO(act, action_close_remote, remote.id); }

int weft_put(weft_remote remote, size_t offset, weft_buffer data, const weft_options *options, weft_status *status) {
	return operate(verb_put, remote.id, offset, data, NULL, options, status);
}

int weft_get(weft_remote remote, size_t offset, weft_buffer buffer, const weft_options *options, weft_status *status) {
	return operate(verb_get, remote.id, offset, buffer, NULL, options, status);
}

int weft_put_spans(weft_remote remote, const weft_span *spans, size_t count, weft_buffer data, const weft_notice *notice,
	const weft_options *options, weft_status *status) {
	return operate(verb_put_spans, remote.id, 0, data, DETAILS(.spans = spans, .count = count, .notice = notice), options, status);
}

int weft_get_spans(weft_remote remote, const weft_span *spans, size_t count, weft_buffer buffer, const weft_notice *notice,
	const weft_options *options, weft_status *status) {
	return operate(verb_get_spans, remote.id, 0, buffer, DETAILS(.spans = spans, .count = count, .notice = notice), options, status);
}

int weft_atomic(weft_remote remote, size_t offset, size_t width, int op, uint64_t value, uint64_t expected,
	const weft_options *options, weft_status *status) {
	bool fetch = status || (options && options->queue.id);
	return operate(verb_atomic, remote.id, offset, NOTHING,
		DETAILS(.width = width, .op = op, .fetch = fetch, .value = value, .expected = expected), options, status);
}

int weft_fence(weft_endpoint endpoint) { return GO(act, action_fence, endpoint.id); }

int weft_flush(weft_endpoint endpoint, const weft_options *options, weft_status *status) {
	return operate(verb_flush, endpoint.id, 0, NOTHING, NULL, options, status);
}
