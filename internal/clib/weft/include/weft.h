/* Weft for C and C++: messages, calls and remote memory, over shared memory, RDMA and TCP.
 *
 * Build with `pkg-config --cflags --libs weft`. docs/c.md is the guide, and the rules of
 * docs/guarantees.md hold here as they do in Go.
 *
 * Every function may be called from any thread, and none calls the program back. One that
 * returns int gives WEFT_OK, WEFT_PENDING or a negative code, which weft_error explains.
 * Times are in nanoseconds. */
#ifndef WEFT_H
#define WEFT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

#define WEFT_VERSION "0.1.0"

#define WEFT_MICROSECOND INT64_C(1000)
#define WEFT_MILLISECOND INT64_C(1000000)
#define WEFT_SECOND INT64_C(1000000000)
#define WEFT_FOREVER INT64_MAX

enum {
	WEFT_OK = 0,
	WEFT_PENDING = 1,        /* the operation has started, and has not ended */
	WEFT_E_FAILED = -1,      /* for a reason that has no code of its own */
	WEFT_E_INVALID = -2,     /* an argument is wrong */
	WEFT_E_CLOSED = -3,      /* this side has closed the object, or its worker */
	WEFT_E_EOF = -4,         /* the peer has closed the endpoint */
	WEFT_E_PEER_LOST = -5,   /* the peer died, aborted, fell silent or broke the protocol */
	WEFT_E_TIMEOUT = -6,
	WEFT_E_CANCELED = -7,    /* by weft_cancel */
	WEFT_E_WITHDRAWN = -8,   /* the peer gave up this transfer or call */
	WEFT_E_TRUNCATED = -9,   /* the buffer was filled; the status has the full length */
	WEFT_E_ACCESS = -10,     /* a bad or revoked key, a missing right, a bad range or alignment */
	WEFT_E_AUTH = -11,       /* the secrets differ, or the listener refused the connection */
	WEFT_E_VERSION = -12,    /* the two sides share no version of the wire protocol */
	WEFT_E_CALL = -13,       /* the handler failed the call; the error is its text */
	WEFT_E_NOT_RUN = -14,    /* the server refused the call, which is safe to repeat */
	WEFT_E_UNSUPPORTED = -15,
	WEFT_E_SYSTEM = -16,     /* errno says why, as ECONNREFUSED does */
	WEFT_E_FORKED = -17      /* this is a forked child of a process that had used weft */
};

/* Explains the last failure on this thread. The text lasts until the next. */
const char *weft_error(void);

/* Returns the WEFT_VERSION of the library. */
const char *weft_version(void);

/* Handles are values, and the zero one names nothing. One whose object is closed gives
 * WEFT_E_CLOSED, and is never given to another object. */
typedef struct { uint64_t id; } weft_worker;
typedef struct { uint64_t id; } weft_listener;
typedef struct { uint64_t id; } weft_endpoint;
typedef struct { uint64_t id; } weft_message;
typedef struct { uint64_t id; } weft_region;
typedef struct { uint64_t id; } weft_remote;
typedef struct { uint64_t id; } weft_request;
typedef struct { uint64_t id; } weft_queue;

/* Buffers */

typedef struct { size_t offset, len; } weft_span;

/* Make one with weft_bytes or weft_spans. Its memory is weft's until the operation has ended. */
typedef struct {
	void *data;
	size_t len; /* bytes, or spans if there is a region */
	weft_region region;
} weft_buffer;

#if defined(__GNUC__) && __GNUC__ >= 11
__attribute__((access(none, 1))) /* A buffer for a receive need not be initialized. */
#endif
static inline weft_buffer weft_bytes(const void *data, size_t len) {
	weft_buffer buffer = {(void *)(uintptr_t)data, len, {0}};
	return buffer;
}

/* Those parts of a region, host or CUDA, end to end. The operation copies the list. */
static inline weft_buffer weft_spans(weft_region region, const weft_span *spans, size_t count) {
	weft_buffer buffer = {(void *)(uintptr_t)spans, count, {region.id ? region.id : 1}};
	return buffer;
}

/* Operations
 *
 * A function that ends with options and a status is an operation. Either may be NULL. By
 * default it blocks until it has ended. With WEFT_START or a queue it may instead return
 * WEFT_PENDING, with a request in the status, and then advances whether or not anybody waits. */

enum {
	WEFT_SYNC = 1,      /* a send ends only once a receive has matched it, and a put once it has taken effect */
	WEFT_MORE = 2,      /* more operations follow: favour throughput */
	WEFT_FREE_SOON = 4, /* favour getting the buffer back over latency */
	WEFT_START = 8      /* do not block; an operation that ends at once still gives its outcome at once */
};

typedef struct {
	size_t size;      /* sizeof(weft_options) */
	unsigned flags;
	int64_t timeout;  /* cancels the operation, with WEFT_E_TIMEOUT; zero is none, and a negative one has passed */
	int64_t poll;     /* with WEFT_START: poll for at most so long first, without sleeping */
	weft_queue queue; /* gets the outcome; without WEFT_START also that of one that ends at once */
	uint64_t token;   /* for the status that the queue gives */
} weft_options;

static inline weft_options weft_default_options(void) {
	weft_options options;
	memset(&options, 0, sizeof options);
	options.size = sizeof options;
	return options;
}

#ifndef __cplusplus
/* As in weft_recv(..., WEFT_OPTIONS(.timeout = WEFT_SECOND), &status). */
#define WEFT_OPTIONS(...) (&(weft_options){.size = sizeof(weft_options), __VA_ARGS__})
#endif

/* The outcome of an operation, or a message that has arrived for weft_handle. */
typedef struct {
	int code;               /* WEFT_OK, WEFT_PENDING or an error */
	int system_error;       /* the errno of WEFT_E_SYSTEM */
	bool not_run;           /* the handler of this failed call did not run and never will */
	bool is_call;           /* the message wants an answer */
	uint64_t token;
	const char *error;      /* from a queue, if it failed; lasts until this thread next takes from a queue */
	weft_request request;   /* of WEFT_PENDING */
	uint64_t tag;           /* or an active message's id */
	size_t len;             /* of the message, even if truncated, or of the region that weft_open opened */
	weft_endpoint endpoint; /* the peer */
	weft_message message;   /* unread; the program must close it */
	const void *header;     /* of that message, until it is closed */
	size_t header_len;
	weft_remote remote;     /* from weft_open */
	uint64_t value;         /* what the word of an atomic held */
	uint64_t reserved[2];
} weft_status;

/* Waits for a request that has no queue, and ends it. After the timeout, which may be zero
 * or WEFT_FOREVER, it gives WEFT_PENDING and cancels nothing. */
int weft_wait(weft_request request, int64_t timeout, weft_status *status);

/* Asks a request to end, and does not wait. Unless it finishes first, it ends with
 * WEFT_E_CANCELED. Its buffer is weft's until weft_wait or its queue has said so. */
int weft_cancel(weft_request request);

/* Queues */

int weft_queue_create(weft_worker worker, weft_queue *queue);

/* Waits until it has stored at least one status, or gives WEFT_E_TIMEOUT. */
int weft_queue_wait(weft_queue queue, weft_status *out, size_t room, size_t *count, int64_t timeout);

/* Polls once, and then for at most so long while there is nothing. It never sleeps, and the count may be zero. */
int weft_queue_poll(weft_queue queue, weft_status *out, size_t room, size_t *count, int64_t poll);

/* For an event loop: poll until the count is zero, and arm. After WEFT_OK, sleep until the
 * descriptor is readable; after WEFT_PENDING, poll again. Never read or close the descriptor. */
int weft_queue_fd(weft_queue queue, int *fd);
int weft_queue_arm(weft_queue queue);

/* Cancels what is unfinished, drops what was not taken, and returns once every buffer is free. */
int weft_queue_close(weft_queue queue);

/* Workers */

typedef struct { const void *data; size_t len; } weft_secret;

/* A setting as a user typed it, such as {"peer_timeout", "2 min"}. It takes the place of the WEFT_
 * variable of that name, unless its value is empty. Secrets cannot be given in this way. */
typedef struct { const char *name, *value; } weft_setting;

/* A field that is zero is read from settings, or else from its WEFT_ variable, and then defaulted. See docs/settings.md. */
typedef struct {
	size_t size;            /* sizeof(weft_config) */
	const char *transports; /* such as "shm,tcp" */
	const char *interfaces;
	const char *socket_dir;
	weft_secret secret;
	const weft_secret *accept_secrets;
	size_t accept_secret_count;
	int64_t peer_timeout;   /* negative: never */
	int64_t spin;           /* negative: never */
	int64_t max_buffered;   /* bytes */
	int shards, lanes;
	bool insecure, encrypt, reconnect;
	const weft_setting *settings;
	size_t setting_count;
} weft_config;

static inline weft_config weft_default_config(void) {
	weft_config config;
	memset(&config, 0, sizeof config);
	config.size = sizeof config;
	return config;
}

/* The config may be NULL. The first worker loads libweft-go.so, so fork before it. */
int weft_worker_create(const weft_config *config, weft_worker *worker);

/* Closes the endpoints, and then everything else of the worker. Every buffer is then free. */
int weft_worker_close(weft_worker worker);

/* Stops listening, waits until the calls that have arrived are answered, and closes the worker.
 * It closes the worker after the timeout too. Other threads must go on serving meanwhile. */
int weft_worker_shutdown(weft_worker worker, int64_t timeout);

/* These give JSON, to be freed with free: the settings and transports, and the counters and gauges. */
int weft_worker_info(weft_worker worker, char **json);
int weft_worker_stats(weft_worker worker, char **json);
int weft_endpoint_stats(weft_endpoint endpoint, char **json);

/* Connections */

/* Listens at host:port, and beyond loopback needs a secret. An endpoint is served from the
 * moment it connects, whether or not it is accepted. */
int weft_listen(weft_worker worker, const char *address, weft_listener *listener);

/* These give text, to be freed with free. A dial string has the worker's identity and all its addresses. */
int weft_listener_address(weft_listener listener, char **address);
int weft_listener_dial_string(weft_listener listener, char **dial_string);

int weft_listener_close(weft_listener listener);

/* These give the endpoint in the status. The address is host:port or a dial string. A secret,
 * unless NULL, takes the place of the worker's for this dial. */
int weft_accept(weft_listener listener, const weft_options *options, weft_status *status);
int weft_dial(weft_worker worker, const char *address, const weft_secret *secret, const weft_options *options, weft_status *status);

/* Gives the worker's live endpoint to an address, and dials only if there is none. Ask before each use. */
int weft_peer(weft_worker worker, const char *address, const weft_options *options, weft_status *status);

/* These give text, to be freed with free. The transport is "shm", "tcp", "rc" or "mlx5". The
 * addresses are the peer's and this side's, on the TCP connection that made the endpoint. */
int weft_endpoint_transport(weft_endpoint endpoint, char **name);
int weft_endpoint_address(weft_endpoint endpoint, char **address);
int weft_endpoint_local_address(weft_endpoint endpoint, char **address);

/* Gives WEFT_OK while the endpoint lives, and then why it has ended. */
int weft_endpoint_check(weft_endpoint endpoint);

/* An operation that ends when the endpoint does, with the code that weft_endpoint_check gives. */
int weft_endpoint_watch(weft_endpoint endpoint, const weft_options *options, weft_status *status);

/* Close delivers the sends that have succeeded, which takes at most five seconds. Abort ends
 * the endpoint at once. Call one of them for each endpoint from weft_dial or weft_accept. */
int weft_endpoint_close(weft_endpoint endpoint);
int weft_endpoint_abort(weft_endpoint endpoint);

/* Tagged messages */

#define WEFT_ANY_TAG UINT64_MAX

int weft_send(weft_endpoint endpoint, uint64_t tag, weft_buffer data, const weft_options *options, weft_status *status);
int weft_recv(weft_endpoint endpoint, uint64_t tag, weft_buffer buffer, const weft_options *options, weft_status *status);

typedef struct {
	uint64_t tag;
	uint64_t ignore;    /* the bits of the tag that need not agree */
	weft_endpoint from; /* zero: any */
} weft_match;

int weft_recv_match(weft_worker worker, weft_match match, weft_buffer buffer, const weft_options *options, weft_status *status);

/* Takes the next message that matches without reading it. The status has it, and its length. */
int weft_claim(weft_worker worker, weft_match match, const weft_options *options, weft_status *status);

/* Active messages and calls. A header is at most 4 KiB, and is copied. */

/* Has each active message, notice and call with this id arrive in the queue, unread, in order for
 * each endpoint. With the zero queue they wait again. */
int weft_handle(weft_worker worker, uint16_t id, weft_queue queue, uint64_t token);

int weft_send_active(weft_endpoint endpoint, uint16_t id, const void *header, size_t header_len, weft_buffer data,
	const weft_options *options, weft_status *status);

/* A call runs at most once, and its server learns the timeout. The status has the length of the answer. */
int weft_call(weft_endpoint endpoint, uint16_t id, const void *header, size_t header_len, weft_buffer data, weft_buffer answer,
	const weft_options *options, weft_status *status);

/* The status has the answer as an unread message, with its header. */
int weft_call_message(weft_endpoint endpoint, uint16_t id, const void *header, size_t header_len, weft_buffer data,
	const weft_options *options, weft_status *status);

/* A message can be read once, and a call answered once, in any order among calls. */
int weft_message_read(weft_message message, weft_buffer buffer, const weft_options *options, weft_status *status);
int weft_message_reply(weft_message message, const void *header, size_t header_len, weft_buffer data,
	const weft_options *options, weft_status *status);
int weft_message_fail(weft_message message, const char *reason);

/* Gives the time until the caller's deadline, or WEFT_FOREVER. It is zero once nobody waits for an answer. */
int weft_message_time_left(weft_message message, int64_t *left);

/* Drops what is unread, and fails a call that has no answer. A read or reply that has started runs on. */
int weft_message_close(weft_message message);

/* Regions */

enum { WEFT_READ = 1, WEFT_WRITE = 2, WEFT_ATOMIC = 4, WEFT_DEVICE_ATOMICS = 8 };

/* Gives zeroed memory, which peers on this host map directly. */
int weft_alloc(weft_worker worker, size_t len, unsigned access, weft_region *region);

/* Exposes the program's own memory. Close the region before freeing that. */
int weft_register(weft_worker worker, void *data, size_t len, unsigned access, weft_region *region);

/* The same for the memory of an NVIDIA GPU. Weft does not wait for kernels. */
int weft_alloc_cuda(weft_worker worker, int device, size_t len, unsigned access, weft_region *region);
int weft_register_cuda(weft_worker worker, void *data, size_t len, unsigned access, weft_region *region);

/* Exposes those parts end to end, under a key and rights of their own. Close it like any region. */
int weft_lease(weft_region region, const weft_span *spans, size_t count, unsigned access, weft_region *lease);

#define WEFT_MAX_KEY 64

typedef struct {
	void *data; /* on the device for CUDA memory, and NULL for a lease */
	size_t len;
	size_t key_len;
	unsigned char key[WEFT_MAX_KEY]; /* what a peer passes to weft_open */
} weft_region_info;

int weft_region_describe(weft_region region, weft_region_info *info);

/* Once it returns, no peer changes the memory through the region or its leases. */
int weft_region_close(weft_region region);

/* Keeps the bytes of a region from weft_alloc in place until weft_memory_release, even if it or its
 * worker closes. A mapped put that was under way at the close may then still land in them. */
typedef struct { uint64_t id; } weft_memory;
int weft_memory_keep(weft_region region, weft_memory *memory);
int weft_memory_release(weft_memory memory);

/* One-sided operations */

/* The status has the remote, and its length. */
int weft_open(weft_endpoint endpoint, const void *key, size_t key_len, const weft_options *options, weft_status *status);
int weft_remote_close(weft_remote remote);

/* When a put has ended, its data is reusable; weft_flush or WEFT_SYNC makes it visible. */
int weft_put(weft_remote remote, size_t offset, weft_buffer data, const weft_options *options, weft_status *status);
int weft_get(weft_remote remote, size_t offset, weft_buffer buffer, const weft_options *options, weft_status *status);

/* An active message that the region's owner gets once all of a list has taken effect, and never if any of it failed. */
typedef struct {
	uint16_t id;
	const void *header;
	size_t header_len;
} weft_notice;

/* These end once the whole list has taken effect. It is weft's until then. The notice may be NULL, and is copied. */
int weft_put_spans(weft_remote remote, const weft_span *spans, size_t count, weft_buffer data, const weft_notice *notice,
	const weft_options *options, weft_status *status);
int weft_get_spans(weft_remote remote, const weft_span *spans, size_t count, weft_buffer buffer, const weft_notice *notice,
	const weft_options *options, weft_status *status);

enum { WEFT_ADD, WEFT_AND, WEFT_OR, WEFT_XOR, WEFT_SWAP, WEFT_LOAD, WEFT_COMPARE_SWAP };

/* Applies op to an aligned word of 1, 2, 4 or 8 bytes. Only WEFT_COMPARE_SWAP uses expected. The status has
 * what the word held. With no status, an op up to WEFT_SWAP waits for no reply, and weft_flush completes it. */
int weft_atomic(weft_remote remote, size_t offset, size_t width, int op, uint64_t value, uint64_t expected,
	const weft_options *options, weft_status *status);

/* Makes earlier puts and atomics take effect before later puts, atomics and messages. It does not block. */
int weft_fence(weft_endpoint endpoint);

/* Ends once earlier puts and atomics have taken effect, and sends that have succeeded have arrived. */
int weft_flush(weft_endpoint endpoint, const weft_options *options, weft_status *status);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
