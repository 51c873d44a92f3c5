// The calls into libibverbs. Those that fail return NULL and set errno, or
// return an error number.
#pragma once

#include <infiniband/verbs.h>
#include <stdint.h>

// weft_load returns NULL, or why the library cannot be used.
const char *weft_load(void);

struct ibv_device **weft_device_list(int *count);
void weft_free_device_list(struct ibv_device **list);
struct ibv_context *weft_open_device(struct ibv_device *device);
void weft_close_device(struct ibv_context *context);
int weft_query_device(struct ibv_context *context, struct ibv_device_attr *attr);
int weft_query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr);
int weft_query_gid(struct ibv_context *context, uint8_t port, uint32_t index, struct ibv_gid_entry *entry);
int weft_query_pkey(struct ibv_context *context, uint8_t port, int index, uint16_t *key);

enum { WEFT_BATCH = 64, WEFT_MAX_PIECES = 8, WEFT_MAX_INLINE = 256, WEFT_RECEIVED = 1 << 16 };

// A request, as Go fills it in: struct ibv_send_wr has unions.
struct weft_request {
	uint64_t remote, operand, compare;
	uint32_t pieces, remote_key, opcode, flags, id;
};

struct weft_receive {
	uint64_t local;
	uint32_t length, local_key, id;
};

// An event, with the members of its union that apply; the others are zero.
struct weft_event {
	struct ibv_async_event raw;
	uint32_t qp_num;
	int port;
};

// What one fabric has open, and the memory through which batches pass.
struct weft_device {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_td *td;
	struct ibv_pd *parent; // holds td, if there is one
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_srq *srq; // if receives are shared
	struct ibv_mr *paged; // all of the process's memory, for local use only

	// The arguments of weft_post_requests and weft_poll.
	uintptr_t qp;
	int count;

	struct weft_request requests[WEFT_BATCH];
	struct ibv_sge pieces[WEFT_BATCH][WEFT_MAX_PIECES];
	uint8_t inline_data[WEFT_BATCH][WEFT_MAX_INLINE];
	struct ibv_wc completions[WEFT_BATCH];
};

// weft_open makes the queues of d->context, with no shared one if receives is zero.
// It returns NULL, or what it could not make.
const char *weft_open(struct weft_device *d, int completions, int receives, int thread_domain);
// weft_close frees whatever d holds, and d.
void weft_close(struct weft_device *d);

struct ibv_mr *weft_register(struct weft_device *d, uintptr_t addr, size_t length, int access);
struct ibv_mr *weft_register_dmabuf(struct weft_device *d, int fd, uint64_t offset, uint64_t addr, size_t length, int access);
// weft_register_paged sets d->paged if the adapter can page on demand.
void weft_register_paged(struct weft_device *d, int access);
int weft_deregister(struct ibv_mr *mr);

int weft_get_event(struct weft_device *d, struct weft_event *event);
void weft_ack_event(struct weft_event *event);

// weft_create_qp returns a queue pair in the INIT state.
struct ibv_qp *weft_create_qp(struct weft_device *d, uint8_t port, uint16_t pkey_index, int access, struct ibv_qp_cap cap);
int weft_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask);
int weft_destroy_qp(struct ibv_qp *qp);

int weft_post_requests(struct weft_device *d);
int weft_poll(struct weft_device *d);

// These take integers, for which cgo checks no pointers.
int weft_post_receives(uintptr_t device, uintptr_t qp, const struct weft_receive *receives, int count);
int weft_arm(uintptr_t device);
int weft_notices(uintptr_t device);
