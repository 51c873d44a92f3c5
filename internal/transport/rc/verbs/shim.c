//go:build rdma && cgo && linux

#define _GNU_SOURCE
#include "shim.h"

#include <arpa/inet.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

// The library's exported functions, with the versions whose signatures the header
// gives. Posting and polling are inline there, and go through the context.
#define SYMBOLS(X) \
	X(ibv_get_device_list, "1.1") X(ibv_free_device_list, "1.1") \
	X(ibv_open_device, "1.1") X(ibv_close_device, "1.1") \
	X(ibv_query_device, "1.1") X(ibv_query_port, "1.1") X(_ibv_query_gid_ex, "1.11") \
	X(ibv_alloc_pd, "1.1") X(ibv_dealloc_pd, "1.1") \
	X(ibv_reg_mr_iova2, "1.8") X(ibv_dereg_mr, "1.1") X(ibv_query_pkey, "1.1") \
	X(ibv_get_async_event, "1.1") X(ibv_ack_async_event, "1.1") \
	X(ibv_create_comp_channel, "1.0") X(ibv_destroy_comp_channel, "1.0") \
	X(ibv_create_cq, "1.1") X(ibv_destroy_cq, "1.1") \
	X(ibv_get_cq_event, "1.1") X(ibv_ack_cq_events, "1.1") \
	X(ibv_create_srq, "1.1") X(ibv_destroy_srq, "1.1") \
	X(ibv_create_qp, "1.1") X(ibv_modify_qp, "1.1") X(ibv_destroy_qp, "1.1")

// The header hides this behind a macro that would need the library at link time.
#undef ibv_query_port

static struct {
#define DECLARE(name, version) __typeof__(name) *name;
	SYMBOLS(DECLARE)
	// Declared here, since it came after the oldest release that is supported.
	struct ibv_mr *(*reg_dmabuf_mr)(struct ibv_pd *, uint64_t offset, size_t, uint64_t iova, int fd, int access);
} lib;

const char *weft_load(void) {
	void *handle = dlopen("libibverbs.so.1", RTLD_NOW);
	if (!handle)
		return dlerror();
#ifdef __GLIBC__
#define FIND(name, version) dlvsym(handle, #name, "IBVERBS_" version)
#else
#define FIND(name, version) dlsym(handle, #name)
#endif
#define LOAD(name, version) \
	if (!(lib.name = FIND(name, version))) \
		return "it lacks " #name;
	SYMBOLS(LOAD)
	lib.reg_dmabuf_mr = FIND(ibv_reg_dmabuf_mr, "1.12");
	return NULL;
}

// Providers report a failure as an error number, as its negation, or as -1 with errno.
static int failure(int result) { return result == -1 && errno ? errno : abs(result); }

struct ibv_device **weft_device_list(int *count) { return lib.ibv_get_device_list(count); }
void weft_free_device_list(struct ibv_device **list) { lib.ibv_free_device_list(list); }
struct ibv_context *weft_open_device(struct ibv_device *device) { return lib.ibv_open_device(device); }
void weft_close_device(struct ibv_context *context) { lib.ibv_close_device(context); }

int weft_query_device(struct ibv_context *context, struct ibv_device_attr *attr) {
	return failure(lib.ibv_query_device(context, attr));
}

int weft_query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr) {
	// The exported function fills in a prefix of the structure, as far as its flags.
	return failure(lib.ibv_query_port(context, port, (struct _compat_ibv_port_attr *)attr));
}

int weft_query_gid(struct ibv_context *context, uint8_t port, uint32_t index, struct ibv_gid_entry *entry) {
	return failure(lib._ibv_query_gid_ex(context, port, index, entry, 0, sizeof *entry));
}

int weft_query_pkey(struct ibv_context *context, uint8_t port, int index, uint16_t *key) {
	int err = failure(lib.ibv_query_pkey(context, port, index, key));
	*key = ntohs(*key);
	return err;
}

const char *weft_open(struct weft_device *d, int completions, int receives, int thread_domain) {
	if (!(d->pd = lib.ibv_alloc_pd(d->context)))
		return "protection domain";
	if (thread_domain && (d->td = ibv_alloc_td(d->context, &(struct ibv_td_init_attr){0})))
		d->parent = ibv_alloc_parent_domain(d->context, &(struct ibv_parent_domain_init_attr){.pd = d->pd, .td = d->td});
	if (!(d->channel = lib.ibv_create_comp_channel(d->context)) || fcntl(d->channel->fd, F_SETFL, O_NONBLOCK))
		return "completion channel";
	if (!(d->cq = lib.ibv_create_cq(d->context, completions, NULL, d->channel, 0)))
		return "completion queue";
	struct ibv_srq_init_attr attr = {.attr = {.max_wr = receives, .max_sge = 1}};
	if (receives && !(d->srq = lib.ibv_create_srq(d->pd, &attr)))
		return "shared receive queue";
	return NULL;
}

void weft_close(struct weft_device *d) {
	if (d->paged)
		lib.ibv_dereg_mr(d->paged);
	if (d->srq)
		lib.ibv_destroy_srq(d->srq);
	if (d->cq)
		lib.ibv_destroy_cq(d->cq);
	if (d->channel)
		lib.ibv_destroy_comp_channel(d->channel);
	if (d->parent)
		lib.ibv_dealloc_pd(d->parent);
	if (d->td)
		ibv_dealloc_td(d->td);
	if (d->pd)
		lib.ibv_dealloc_pd(d->pd);
	lib.ibv_close_device(d->context);
	free(d);
}

struct ibv_mr *weft_register(struct weft_device *d, uintptr_t addr, size_t length, int access) {
	return lib.ibv_reg_mr_iova2(d->pd, (void *)addr, length, addr, access);
}

struct ibv_mr *weft_register_dmabuf(struct weft_device *d, int fd, uint64_t offset, uint64_t addr, size_t length, int access) {
	if (lib.reg_dmabuf_mr)
		return lib.reg_dmabuf_mr(d->pd, offset, length, addr, fd, access);
	errno = EOPNOTSUPP;
	return NULL;
}

void weft_register_paged(struct weft_device *d, int access) {
	const uint64_t general = IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT;
	const uint32_t requests = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ;
	// The header's ibv_query_device_ex would need the library at link time.
	struct verbs_context *ops = verbs_get_ctx_op(d->context, query_device_ex);
	struct ibv_device_attr_ex attr = {0};
	if (ops && ops->query_device_ex(d->context, NULL, &attr, sizeof attr) == 0 &&
	    (attr.odp_caps.general_caps & general) == general &&
	    (attr.odp_caps.per_transport_caps.rc_odp_caps & requests) == requests)
		d->paged = weft_register(d, 0, SIZE_MAX, access | IBV_ACCESS_ON_DEMAND);
}

int weft_deregister(struct ibv_mr *mr) { return failure(lib.ibv_dereg_mr(mr)); }

int weft_get_event(struct weft_device *d, struct weft_event *event) {
	errno = 0;
	if (lib.ibv_get_async_event(d->context, &event->raw))
		return errno ? errno : EIO; // the file ends when the adapter is removed
	switch (event->raw.event_type) {
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
	case IBV_EVENT_QP_LAST_WQE_REACHED:
		event->qp_num = event->raw.element.qp->qp_num;
		break;
	case IBV_EVENT_PORT_ACTIVE:
	case IBV_EVENT_PORT_ERR:
	case IBV_EVENT_GID_CHANGE:
	case IBV_EVENT_LID_CHANGE:
	case IBV_EVENT_PKEY_CHANGE:
		event->port = event->raw.element.port_num;
		break;
	default:
		break;
	}
	return 0;
}

void weft_ack_event(struct weft_event *event) { lib.ibv_ack_async_event(&event->raw); }

struct ibv_qp *weft_create_qp(struct weft_device *d, uint8_t port, uint16_t pkey_index, int access, struct ibv_qp_cap cap) {
	struct ibv_qp_init_attr init = {
		.qp_type = IBV_QPT_RC, .send_cq = d->cq, .recv_cq = d->cq, .srq = d->srq, .cap = cap,
	};
	struct ibv_qp *qp = lib.ibv_create_qp(d->parent ? d->parent : d->pd, &init);
	if (!qp)
		return NULL;
	struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT, .port_num = port, .pkey_index = pkey_index, .qp_access_flags = access};
	int err = EINVAL; // if it gave less than was asked
	if (init.cap.max_send_wr >= cap.max_send_wr && init.cap.max_inline_data >= cap.max_inline_data)
		err = weft_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
	if (!err)
		return qp;
	lib.ibv_destroy_qp(qp);
	errno = err;
	return NULL;
}

int weft_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask) {
	return failure(lib.ibv_modify_qp(qp, attr, mask));
}

int weft_destroy_qp(struct ibv_qp *qp) { return failure(lib.ibv_destroy_qp(qp)); }

int weft_post_requests(struct weft_device *d) {
	const int count = d->count;
	struct ibv_send_wr wrs[WEFT_BATCH], *bad;
	for (int i = 0; i < count; i++) {
		const struct weft_request *r = &d->requests[i];
		struct ibv_send_wr *w = &wrs[i];
		*w = (struct ibv_send_wr){
			.wr_id = r->id, .next = i + 1 < count ? w + 1 : NULL,
			.sg_list = d->pieces[i], .num_sge = r->pieces,
			.opcode = r->opcode, .send_flags = r->flags,
		};
		if (r->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || r->opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
			w->wr.atomic.remote_addr = r->remote;
			w->wr.atomic.rkey = r->remote_key;
			w->wr.atomic.compare_add = r->opcode == IBV_WR_ATOMIC_CMP_AND_SWP ? r->compare : r->operand;
			w->wr.atomic.swap = r->operand;
		} else {
			w->wr.rdma.remote_addr = r->remote;
			w->wr.rdma.rkey = r->remote_key;
		}
	}
	return failure(ibv_post_send((struct ibv_qp *)d->qp, wrs, &bad));
}

int weft_post_receives(uintptr_t device, uintptr_t qp, const struct weft_receive *receives, int count) {
	struct weft_device *d = (struct weft_device *)device;
	struct ibv_recv_wr wrs[WEFT_BATCH], *bad;
	struct ibv_sge sges[WEFT_BATCH];
	for (int i = 0; i < count; i++) {
		const struct weft_receive *r = &receives[i];
		sges[i] = (struct ibv_sge){.addr = r->local, .length = r->length, .lkey = r->local_key};
		wrs[i] = (struct ibv_recv_wr){
			// A failed completion has no opcode, so the id says what it was.
			.wr_id = r->id | WEFT_RECEIVED, .next = i + 1 < count ? &wrs[i + 1] : NULL,
			.sg_list = &sges[i], .num_sge = 1,
		};
	}
	return failure(qp ? ibv_post_recv((struct ibv_qp *)qp, wrs, &bad) : ibv_post_srq_recv(d->srq, wrs, &bad));
}

int weft_poll(struct weft_device *d) { return ibv_poll_cq(d->cq, d->count, d->completions); }

int weft_arm(uintptr_t device) { return failure(ibv_req_notify_cq(((struct weft_device *)device)->cq, 0)); }

// weft_notices returns how many there were, or -1 if the adapter is gone.
int weft_notices(uintptr_t device) {
	struct weft_device *d = (struct weft_device *)device;
	struct ibv_cq *cq;
	void *unused;
	int count = 0;
	for (errno = 0; lib.ibv_get_cq_event(d->channel, &cq, &unused) == 0;)
		count++;
	int gone = errno != EAGAIN && errno != EINTR;
	if (count)
		lib.ibv_ack_cq_events(d->cq, count);
	if (!gone)
		return count;
	// The channel would stay readable for ever, and its poller never sleep.
	int silent = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (silent >= 0) {
		dup3(silent, d->channel->fd, O_CLOEXEC);
		close(silent);
	}
	return -1;
}
