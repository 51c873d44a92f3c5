// What libweft.so calls in the Go half. It loads these by name.
#pragma once

#include "weft.h"

// A failure is the calling thread's. A function that returns a negative code has filled it.
struct failure {
	int system_error;
	char text[4608]; // A failed call's reason is up to 4 KiB.
};

enum verb {
	verb_send, verb_recv, verb_recv_match, verb_claim, verb_send_active, verb_call, verb_call_message, verb_read, verb_reply,
	verb_put, verb_get, verb_put_spans, verb_get_spans, verb_atomic, verb_flush, verb_open,
	verb_accept, verb_dial, verb_peer, verb_watch,
};

// An operation has the arguments that all verbs share, and points to those that few have.
struct operation {
	enum verb verb;
	uint64_t handle;
	uint64_t number; // a tag, an id or an offset
	weft_buffer buffer;
	const weft_options *options;
	weft_status *status;
	struct failure *failure;
	const struct details *details;
};

struct details {
	const void *bytes; // a header, a key or an address
	size_t len;
	weft_match match;
	weft_buffer answer;
	const weft_span *spans;
	size_t count;
	const weft_notice *notice;
	const weft_secret *secret;
	size_t width;
	int op;
	bool fetch;
	uint64_t value, expected;
};

enum text {
	text_info, text_worker_stats, text_endpoint_stats, text_address, text_dial_string, text_transport, text_peer_address, text_local_address,
};

// An action needs nothing but a handle.
enum action {
	action_cancel, action_arm, action_close_queue, action_close_worker, action_close_listener, action_check_endpoint,
	action_close_endpoint, action_abort_endpoint, action_fence, action_close_message, action_close_region, action_close_remote,
	action_release_memory,
};

#define WEFT_BRIDGE(F) \
	F(operate, (struct operation *operation)) \
	F(act, (struct failure *failure, enum action action, uint64_t handle)) \
	F(text, (struct failure *failure, enum text text, uint64_t handle, char **out)) \
	F(wait, (struct failure *failure, uint64_t request, int64_t timeout, weft_status *status)) \
	F(new_queue, (struct failure *failure, uint64_t worker, uint64_t *queue)) \
	F(take, (struct failure *failure, uint64_t queue, weft_status *out, size_t room, size_t *count, int64_t limit, bool sleeps)) \
	F(queue_fd, (struct failure *failure, uint64_t queue, int *fd)) \
	F(new_worker, (struct failure *failure, char **environment, weft_config *config, uint64_t *worker)) \
	F(shutdown, (struct failure *failure, uint64_t worker, int64_t timeout)) \
	F(listen, (struct failure *failure, uint64_t worker, char *address, uint64_t *listener)) \
	F(handle, (struct failure *failure, uint64_t worker, uint16_t id, uint64_t queue, uint64_t token)) \
	F(fail, (struct failure *failure, uint64_t message, char *reason)) \
	F(time_left, (struct failure *failure, uint64_t message, int64_t *left)) \
	F(alloc, (struct failure *failure, uint64_t worker, bool cuda, int device, size_t len, unsigned access, uint64_t *region)) \
	F(expose, (struct failure *failure, uint64_t worker, bool cuda, uintptr_t data, size_t len, unsigned access, uint64_t *region)) \
	F(lease, (struct failure *failure, uint64_t region, uintptr_t spans, size_t count, unsigned access, uint64_t *lease)) \
	F(describe, (struct failure *failure, uint64_t region, weft_region_info *info)) \
	F(keep, (struct failure *failure, uint64_t region, uint64_t *memory))

// Both sides are compiled against these, so a difference is an error.
#define DECLARE(name, parameters) int weft_go_##name parameters;
WEFT_BRIDGE(DECLARE)
#undef DECLARE
