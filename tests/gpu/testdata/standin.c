// A stand-in for libcuda.so.1 that takes every liberty the driver's manual allows.
// It is compiled against cuda.h, which so checks each name, version and layout.
//
//  - Device addresses fault when touched. The bytes are in a memfd, mapped elsewhere.
//  - A freed address is the next to be handed out, and new memory holds garbage.
//  - A copy is made only when its stream is synchronized, after a random delay, and
//    a batch runs backwards.
//  - A blocking copy to a device returns unfinished, unless its memory has SYNC_MEMOPS.
//  - While a graph is captured, a thread that has not relaxed its mode spoils the capture.
//  - Contexts belong to threads, and streams and imports to contexts.
//  - What the manual calls undefined ends the process.
//
// STANDIN_VERSION and STANDIN_DEVICES replace the driver's version and the number of
// GPUs. GPU 0 orders an adapter's writes by itself, GPU 1 needs a flush, and GPU 2
// has no dma-buf and no path to the others.

#define _GNU_SOURCE
#include <cuda.h>
#include <cudaTypedefs.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { DEVICES = 3, LONELY = 2, MAX_RANGES = 4096, MAX_DEPTH = 8 };
#define BLOCK ((size_t)2 << 20)
#define CAPACITY ((size_t)1 << 30)
#define ARENA (16 * CAPACITY)

enum kind { UNUSED, ALLOCATED, MANAGED, IMPORTED, RESERVED, MAPPED, PINNED };

struct range {
	enum kind kind;
	CUdeviceptr addr;
	size_t size;
	char *bytes; // what the addresses stand for
	int fd, device;
	int copies;  // that are queued
	bool closed; // a mapping that has not been given access, or pinned for one context only
	bool sync_memops;
	unsigned long long id;
};

struct copy {
	char *dst, *src; // src is null for a fill
	struct range *to, *from;
	size_t size;
	unsigned char value;
};

struct CUctx_st { int device; bool retained; unsigned int flags; };
struct CUstream_st { CUcontext context; struct copy *queue; size_t count; };
struct handle { pid_t pid; int fd, device; ino_t inode; size_t size; };
struct physical { int device; size_t size; };

_Static_assert(sizeof(struct handle) <= sizeof(CUipcMemHandle), "a handle fits");

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t released = PTHREAD_COND_INITIALIZER;
static struct CUctx_st contexts[DEVICES];
static struct range ranges[MAX_RANGES];
static int range_count, device_count;
static CUdeviceptr arena;
static unsigned long long last_id;
static __thread CUcontext stack[MAX_DEPTH];
static __thread int depth;
static __thread CUstreamCaptureMode capture_mode;
static struct copy unfinished; // the last blocking copy, whose src is a buffer of the driver's

// The tests read and set these, by their places.
static struct {
	long hold_calls, hold_copies, fail_copies, hold_closes, capturing; // settings
	long held, queued, copy_calls, device_bytes, opens, imports, freed_while_imported, flushes, allocations, spoiled_captures;
} state;

long standin_get(int which) {
	pthread_mutex_lock(&lock);
	long value = ((long *)&state)[which];
	pthread_mutex_unlock(&lock);
	return value;
}

void standin_set(int which, long value) {
	pthread_mutex_lock(&lock);
	((long *)&state)[which] = value;
	pthread_cond_broadcast(&released);
	pthread_mutex_unlock(&lock);
}

static void undefined(const char *what) {
	fprintf(stderr, "stand-in driver: %s\n", what);
	_exit(70);
}

static void wait_while(const long *hold) {
	for (state.held++; *hold;)
		pthread_cond_wait(&released, &lock);
	state.held--;
}

static void leave(int *unused) {
	(void)unused;
	pthread_mutex_unlock(&lock);
}

#define REQUIRE(ok, error) do { if (!(ok)) return error; } while (0)
#define VALID(ok) REQUIRE(ok, CUDA_ERROR_INVALID_VALUE)
#define ENTER \
	pthread_mutex_lock(&lock); \
	__attribute__((cleanup(leave), unused)) int entered = 0; \
	wait_while(&state.hold_calls); \
	REQUIRE(arena, CUDA_ERROR_NOT_INITIALIZED)
#define ENTER_DEVICE(device) ENTER; REQUIRE(device >= 0 && device < device_count, CUDA_ERROR_INVALID_DEVICE)
#define ENTER_CONTEXT ENTER; REQUIRE(depth > 0, CUDA_ERROR_INVALID_CONTEXT)
#define ENTER_STREAM(s) ENTER_CONTEXT; REQUIRE(s && s->context == stack[depth - 1], CUDA_ERROR_INVALID_HANDLE)

#define UNSAFE_IN_CAPTURE REQUIRE(!spoils_capture(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)

static bool spoils_capture(void) {
	bool spoils = state.capturing && capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
	state.spoiled_captures += spoils;
	return spoils;
}

static void finish_blocking_copy(void) {
	if (unfinished.src)
		memcpy(unfinished.dst, unfinished.src, unfinished.size);
	free(unfinished.src);
	unfinished.src = NULL;
}

static int current(void) { return stack[depth - 1]->device; }

static int setting(const char *name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }

static int version(void) { return setting("STANDIN_VERSION", CUDA_VERSION); }

static struct range *find(CUdeviceptr addr, bool reserved) {
	for (struct range *r = ranges; r < ranges + range_count; r++)
		if (r->kind != UNUSED && (r->kind == RESERVED) == reserved && addr - r->addr < r->size)
			return r;
	return NULL;
}

static struct range *overlapping(CUdeviceptr addr, size_t size) {
	for (struct range *r = ranges; r < ranges + range_count; r++)
		if (r->kind != UNUSED && addr < r->addr + r->size && r->addr < addr + size)
			return r;
	return NULL;
}

// add takes the lowest free addresses if addr is zero.
static struct range *add(enum kind kind, CUdeviceptr addr, size_t size, int device) {
	if (!addr) {
		addr = arena;
		for (struct range *r; (r = overlapping(addr, size));)
			addr = (r->addr + r->size + BLOCK - 1) & ~(BLOCK - 1);
	}
	struct range *r = ranges;
	while (r->kind != UNUSED)
		if (++r == ranges + MAX_RANGES)
			undefined("too many ranges");
	if (r == ranges + range_count)
		range_count++;
	*r = (struct range){ .kind = kind, .addr = addr, .size = size, .fd = -1, .device = device, .id = ++last_id };
	return r;
}

static size_t pages(size_t size) { return (size + getpagesize() - 1) & -(size_t)getpagesize(); }

// back gives a range the memory of fd, or new memory if that is negative.
static void back(struct range *r, int fd) {
	r->fd = fd >= 0 ? fd : memfd_create("standin-gpu", MFD_CLOEXEC);
	if (ftruncate(r->fd, pages(r->size)) != 0 ||
			(r->bytes = mmap(NULL, r->size, PROT_READ | PROT_WRITE, MAP_SHARED, r->fd, 0)) == MAP_FAILED)
		undefined("the host has no memory for the device");
	if (fd < 0)
		memset(r->bytes, 0xcd, r->size < BLOCK ? r->size : BLOCK);
}

static void drop(struct range *r) {
	finish_blocking_copy();
	if (r->copies)
		undefined("memory went away under a copy");
	if (r->fd >= 0) {
		munmap(r->bytes, r->size);
		close(r->fd);
	}
	r->kind = UNUSED;
}

// standin_bytes is what nvidia-peermem gives an adapter.
char *standin_bytes(CUdeviceptr addr) {
	pthread_mutex_lock(&lock);
	struct range *r = find(addr, false);
	char *bytes = r->bytes + (addr - r->addr);
	pthread_mutex_unlock(&lock);
	return bytes;
}

static int reopen(pid_t pid, int fd) {
	char path[64];
	snprintf(path, sizeof path, "/proc/%d/fd/%d", pid, fd);
	return open(path, O_RDWR | O_CLOEXEC);
}

CUresult cuDriverGetVersion(int *out) {
	*out = version();
	return CUDA_SUCCESS;
}

CUresult cuInit(unsigned int flags) {
	VALID(flags == 0);
	pthread_mutex_lock(&lock);
	if ((device_count = setting("STANDIN_DEVICES", DEVICES)) && !arena)
		arena = ((CUdeviceptr)mmap(NULL, ARENA, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) + BLOCK) & ~(BLOCK - 1);
	pthread_mutex_unlock(&lock);
	return arena ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuGetErrorName(CUresult error, const char **name) {
#define NAME(e) case e: *name = #e; return CUDA_SUCCESS
	switch (error) {
		NAME(CUDA_ERROR_INVALID_VALUE);
		NAME(CUDA_ERROR_INVALID_CONTEXT);
		NAME(CUDA_ERROR_INVALID_HANDLE);
		NAME(CUDA_ERROR_OUT_OF_MEMORY);
		NAME(CUDA_ERROR_NOT_SUPPORTED);
		NAME(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
		NAME(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
		NAME(CUDA_ERROR_ECC_UNCORRECTABLE);
	default:
		return CUDA_ERROR_INVALID_VALUE;
	}
}

CUresult cuDeviceGetCount(int *count) {
	ENTER;
	*count = device_count;
	return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
	ENTER_DEVICE(ordinal);
	*device = ordinal;
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int len, CUdevice device) {
	ENTER_DEVICE(device);
	snprintf(name, len, "Stand-in %d", device);
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *id, int len, CUdevice device) {
	ENTER_DEVICE(device);
	snprintf(id, len, "0000:%02X:00.0", 0x1a + device);
	return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) {
	ENTER_DEVICE(device);
	*bytes = CAPACITY;
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
	ENTER_DEVICE(device);
	switch (attribute) {
	case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED:
		VALID(version() >= 11030);
		// fall through
	case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
		*value = 1;
		break;
	case CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED:
		VALID(version() >= 11070);
		*value = device != LONELY;
		break;
	case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING:
		*value = device == 0 ? CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER : CU_GPU_DIRECT_RDMA_WRITES_ORDERING_NONE;
		break;
	case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS:
		*value = CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST;
		break;
	default:
		undefined("an attribute of a device that nothing should need");
	}
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
	ENTER_DEVICE(device);
	contexts[device].device = device;
	contexts[device].retained = true;
	*context = &contexts[device];
	return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
	ENTER;
	REQUIRE(context >= contexts && context < contexts + DEVICES && context->retained, CUDA_ERROR_INVALID_CONTEXT);
	if (depth == MAX_DEPTH)
		undefined("contexts are pushed and not popped");
	stack[depth++] = context;
	return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
	if (depth == 0)
		undefined("a context was popped on another thread than pushed it");
	if (capture_mode != CU_STREAM_CAPTURE_MODE_GLOBAL)
		undefined("a thread's capture mode was not restored");
	*context = stack[--depth];
	return CUDA_SUCCESS;
}

CUresult cuCtxGetFlags(unsigned int *flags) {
	ENTER_CONTEXT;
	*flags = CU_CTX_SCHED_YIELD | stack[depth - 1]->flags;
	return CUDA_SUCCESS;
}

CUresult cuCtxSetFlags(unsigned int flags) {
	ENTER_CONTEXT;
	if (version() < 12010 || !(flags & CU_CTX_SCHED_YIELD))
		undefined("this version cannot set a context's flags, or the application's were lost");
	stack[depth - 1]->flags = flags;
	return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
	CUstreamCaptureMode was = capture_mode;
	capture_mode = *mode;
	*mode = was;
	return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned int flags) {
	ENTER_CONTEXT;
	VALID(flags == CU_STREAM_NON_BLOCKING); // another would wait for the application's kernels
	(*stream = calloc(1, sizeof **stream))->context = stack[depth - 1];
	return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
	ENTER_STREAM(stream);
	if (stream->count)
		undefined("a stream's copies were never waited for");
	free(stream->queue);
	free(stream);
	return CUDA_SUCCESS;
}

static void enqueue(CUstream s, struct copy c) {
	if ((s->count & (s->count - 1)) == 0)
		s->queue = realloc(s->queue, (2 * s->count + 1) * sizeof c);
	s->queue[s->count++] = c;
	c.to->copies++;
	c.from->copies++;
	state.queued++;
}

// reach returns what the current context finds at addr, and cuts size to what follows there.
static char *reach(CUdeviceptr addr, size_t *size, struct range **in) {
	struct range *r = *in = find(addr, false);
	if (!r)
		undefined("a copy names memory that is neither a device's nor pinned");
	if (r->kind == PINNED ? r->closed && r->device != current() : r->closed || r->device != current())
		undefined("a copy names memory of another context");
	if (*size > r->addr + r->size - addr) {
		if (r->kind != MAPPED)
			undefined("a copy goes past its allocation");
		*size = r->addr + r->size - addr;
	}
	return r->bytes + (addr - r->addr);
}

static void enqueue_copy(CUstream s, CUdeviceptr dst, CUdeviceptr src, size_t size) {
	for (struct copy c; size > 0; dst += c.size, src += c.size, size -= c.size) {
		c = (struct copy){ .size = size };
		c.dst = reach(dst, &c.size, &c.to);
		c.src = reach(src, &c.size, &c.from);
		if (c.to->kind == IMPORTED)
			undefined("a process wrote to another's memory");
		if (c.to->kind != PINNED && c.from->kind != PINNED)
			state.device_bytes += c.size;
		enqueue(s, c);
	}
}

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t size, CUstream stream) {
	ENTER_STREAM(stream);
	state.copy_calls++;
	enqueue_copy(stream, dst, src, size);
	return CUDA_SUCCESS;
}

static CUresult batch(int since, CUdeviceptr *dsts, CUdeviceptr *srcs, size_t *sizes, size_t count,
		CUmemcpyAttributes *attrs, size_t *starts, size_t attr_count, CUstream stream) {
	ENTER_STREAM(stream);
	if (version() < since)
		undefined("this version has no such batches");
	CUmemcpyAttributes plain = { .srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM };
	VALID(count > 0 && attr_count == 1 && starts[0] == 0 && memcmp(attrs, &plain, sizeof plain) == 0);
	for (state.copy_calls++; count-- > 0;) {
		VALID(sizes[count] > 0);
		enqueue_copy(stream, dsts[count], srcs[count], sizes[count]);
	}
	return CUDA_SUCCESS;
}

CUresult cuMemcpyBatchAsync(CUdeviceptr *dsts, CUdeviceptr *srcs, size_t *sizes, size_t count,
		CUmemcpyAttributes *attrs, size_t *starts, size_t attr_count, CUstream stream) {
	return batch(13000, dsts, srcs, sizes, count, attrs, starts, attr_count, stream);
}

// The header gives this name to the function above, and keeps only the type of this one.
__typeof__(*(PFN_cuMemcpyBatchAsync_v12080)NULL) batch_of_cuda_12 __asm__("cuMemcpyBatchAsync");

CUresult batch_of_cuda_12(CUdeviceptr *dsts, CUdeviceptr *srcs, size_t *sizes, size_t count,
		CUmemcpyAttributes *attrs, size_t *starts, size_t attr_count, size_t *failed, CUstream stream) {
	*failed = SIZE_MAX;
	return batch(12080, dsts, srcs, sizes, count, attrs, starts, attr_count, stream);
}

CUresult cuMemsetD8Async(CUdeviceptr dst, unsigned char value, size_t size, CUstream stream) {
	ENTER_STREAM(stream);
	struct copy c = { .size = size, .value = value };
	c.dst = reach(dst, &c.size, &c.to);
	c.from = c.to;
	enqueue(stream, c);
	return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
	if (stream == CU_STREAM_LEGACY)
		return cuCtxSynchronize();
	ENTER_STREAM(stream);
	UNSAFE_IN_CAPTURE;
	wait_while(&state.hold_copies);
	bool fails = state.fail_copies;
	pthread_mutex_unlock(&lock);
	if (random() % 4 == 0)
		usleep(random() % 300);
	for (struct copy *c = stream->queue; !fails && c < stream->queue + stream->count; c++)
		c->src ? memcpy(c->dst, c->src, c->size) : memset(c->dst, c->value, c->size);
	pthread_mutex_lock(&lock);
	for (; stream->count > 0; state.queued--) {
		struct copy *c = &stream->queue[--stream->count];
		c->to->copies--;
		c->from->copies--;
	}
	return fails ? CUDA_ERROR_ECC_UNCORRECTABLE : CUDA_SUCCESS;
}

// The tests reach the memory with the two blocking copies, which take any host memory.
static void exchange(CUdeviceptr addr, char *host, size_t size, bool up) {
	struct range *r;
	for (size_t n; (n = size) > 0; addr += n, host += n, size -= n) {
		char *device = reach(addr, &n, &r);
		finish_blocking_copy();
		if (up && !r->sync_memops && !(stack[depth - 1]->flags & CU_CTX_SYNC_MEMOPS))
			unfinished = (struct copy){ .dst = device, .src = memcpy(malloc(n), host, n), .size = n };
		else
			memcpy(up ? device : host, up ? host : device, n);
	}
}

CUresult cuMemcpyHtoD(CUdeviceptr dst, const void *src, size_t size) {
	ENTER_CONTEXT;
	exchange(dst, (char *)src, size, true);
	return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoH(void *dst, CUdeviceptr src, size_t size) {
	ENTER_CONTEXT;
	exchange(src, dst, size, false);
	return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void) {
	ENTER_CONTEXT;
	finish_blocking_copy();
	return CUDA_SUCCESS;
}

static CUresult allocate(enum kind kind, CUdeviceptr *addr, size_t size) {
	ENTER_CONTEXT;
	UNSAFE_IN_CAPTURE;
	VALID(size > 0);
	size_t room = CAPACITY;
	for (struct range *r = ranges; r < ranges + range_count; r++)
		if (r->kind == ALLOCATED && r->device == current())
			room -= r->size;
	REQUIRE(size <= room, CUDA_ERROR_OUT_OF_MEMORY);
	struct range *r = add(kind, 0, size, current());
	back(r, -1);
	*addr = r->addr;
	state.allocations++;
	return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *addr, size_t size) { return allocate(ALLOCATED, addr, size); }

CUresult cuMemAllocManaged(CUdeviceptr *addr, size_t size, unsigned int flags) {
	VALID(flags == CU_MEM_ATTACH_GLOBAL);
	return allocate(MANAGED, addr, size);
}

CUresult cuMemFree(CUdeviceptr addr) {
	ENTER_CONTEXT;
	UNSAFE_IN_CAPTURE;
	struct range *r = find(addr, false);
	if (!r || r->addr != addr || r->kind > MANAGED)
		undefined("what was freed is no allocation");
	// An importer holds a shared lock, which ends with its process.
	state.freed_while_imported += flock(r->fd, LOCK_EX | LOCK_NB) != 0;
	state.allocations--;
	drop(r);
	return CUDA_SUCCESS;
}

CUresult cuMemGetAddressRange(CUdeviceptr *base, size_t *size, CUdeviceptr addr) {
	ENTER_CONTEXT;
	struct range *r = find(addr, false);
	REQUIRE(r && r->kind != PINNED, CUDA_ERROR_NOT_FOUND);
	*base = r->addr;
	*size = r->size;
	return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr addr) {
	ENTER;
	struct range *r = find(addr, false);
	VALID(r);
	struct range *whole = r->kind == MAPPED ? find(addr, true) : r;
	switch (attribute) {
	case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
		*(unsigned int *)value = r->kind == PINNED ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
		break;
	case CU_POINTER_ATTRIBUTE_IS_MANAGED:
		*(bool *)value = r->kind == MANAGED;
		break;
	case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
		*(int *)value = r->device;
		break;
	case CU_POINTER_ATTRIBUTE_BUFFER_ID:
		*(unsigned long long *)value = r->id;
		break;
	case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
		*(CUdeviceptr *)value = whole->addr;
		break;
	case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
		*(size_t *)value = whole->size;
		break;
	default:
		undefined("an attribute of a pointer that nothing should need");
	}
	return CUDA_SUCCESS;
}

CUresult cuPointerSetAttribute(const void *value, CUpointer_attribute attribute, CUdeviceptr addr) {
	ENTER_CONTEXT;
	struct range *r = find(addr, false);
	VALID(r && attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS);
	REQUIRE(r->kind != MAPPED, CUDA_ERROR_NOT_SUPPORTED);
	r->sync_memops = *(const unsigned int *)value;
	return CUDA_SUCCESS;
}

CUresult cuMemHostRegister(void *p, size_t size, unsigned int flags) {
	ENTER_CONTEXT;
	UNSAFE_IN_CAPTURE;
	VALID(size > 0 && (flags & ~CU_MEMHOSTREGISTER_PORTABLE) == 0);
	REQUIRE(!overlapping((CUdeviceptr)p, size), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
	struct range *r = add(PINNED, (CUdeviceptr)p, size, current());
	r->bytes = p;
	r->closed = !flags;
	return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *p) {
	ENTER_CONTEXT;
	struct range *r = find((CUdeviceptr)p, false);
	if (!r || r->kind != PINNED || r->bytes != p)
		undefined("what was unregistered is not pinned");
	drop(r);
	return CUDA_SUCCESS;
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *out, CUdeviceptr addr) {
	ENTER_CONTEXT;
	struct range *r = find(addr, false);
	struct stat st;
	VALID(r && r->kind == ALLOCATED && fstat(r->fd, &st) == 0);
	// Wherever addr points, the handle is of the whole. Its fields are at the end, so that all of it must arrive.
	struct handle h;
	memset(&h, 0, sizeof h);
	h.pid = getpid(), h.fd = r->fd, h.device = r->device, h.inode = st.st_ino, h.size = r->size;
	memset(out, 'h', sizeof *out);
	memcpy(out->reserved + sizeof *out - sizeof h, &h, sizeof h);
	return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *addr, CUipcMemHandle in, unsigned int flags) {
	ENTER_CONTEXT;
	struct handle h;
	memcpy(&h, in.reserved + sizeof in - sizeof h, sizeof h);
	VALID(in.reserved[0] == 'h' && flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
	REQUIRE(h.pid != getpid(), CUDA_ERROR_INVALID_CONTEXT);
	REQUIRE((h.device == LONELY) == (current() == LONELY), CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
	struct stat st;
	int fd = reopen(h.pid, h.fd);
	if (fstat(fd, &st) != 0 || st.st_ino != h.inode || flock(fd, LOCK_SH | LOCK_NB) != 0) {
		close(fd);
		return CUDA_ERROR_INVALID_HANDLE;
	}
	struct range *r = add(IMPORTED, 0, h.size, current());
	back(r, fd);
	*addr = r->addr;
	state.opens++;
	state.imports++;
	return CUDA_SUCCESS;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr addr) {
	ENTER_CONTEXT;
	wait_while(&state.hold_closes); // as for this process's kernels
	struct range *r = find(addr, false);
	if (!r || r->kind != IMPORTED || r->addr != addr || r->device != current())
		undefined("what was closed is no import of this context");
	state.imports--;
	drop(r);
	return CUDA_SUCCESS;
}

// The simulated adapter takes a file's position for the start of its dma-buf.
CUresult cuMemGetHandleForAddressRange(void *fd, CUdeviceptr addr, size_t size, CUmemRangeHandleType type, unsigned long long flags) {
	ENTER_CONTEXT;
	struct range *r = find(addr, false);
	VALID(r && type == CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD && flags == 0 && size > 0 && pages(addr) == addr && pages(size) == size);
	REQUIRE(r->device != LONELY && addr + size <= r->addr + pages(r->size), CUDA_ERROR_NOT_SUPPORTED);
	lseek(*(int *)fd = reopen(getpid(), r->fd), addr - r->addr, SEEK_SET);
	return CUDA_SUCCESS;
}

CUresult cuFlushGPUDirectRDMAWrites(CUflushGPUDirectRDMAWritesTarget target, CUflushGPUDirectRDMAWritesScope scope) {
	ENTER_CONTEXT;
	VALID(target == CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX && scope == CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER);
	state.flushes++;
	return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *addr, size_t size, size_t alignment, CUdeviceptr wish, unsigned long long flags) {
	ENTER;
	VALID(size % BLOCK == 0 && alignment == 0 && wish == 0 && flags == 0);
	*addr = add(RESERVED, 0, size, 0)->addr;
	return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr addr, size_t size) {
	ENTER;
	struct range *r = find(addr, true);
	VALID(r && r->size == size);
	drop(r);
	return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size, const CUmemAllocationProp *prop, unsigned long long flags) {
	ENTER_DEVICE(prop->location.id);
	VALID(size % BLOCK == 0 && prop->type == CU_MEM_ALLOCATION_TYPE_PINNED && prop->location.type == CU_MEM_LOCATION_TYPE_DEVICE && flags == 0);
	struct physical *p = malloc(sizeof *p);
	*p = (struct physical){ prop->location.id, size };
	*handle = (CUmemGenericAllocationHandle)p;
	return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
	free((void *)handle);
	return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr addr, size_t size, size_t offset, CUmemGenericAllocationHandle handle, unsigned long long flags) {
	ENTER;
	struct physical *p = (void *)handle;
	VALID(find(addr, true) && !find(addr, false) && size == p->size && offset == 0 && flags == 0);
	struct range *r = add(MAPPED, addr, size, p->device);
	back(r, -1);
	r->closed = true;
	return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr addr, size_t size, const CUmemAccessDesc *access, size_t count) {
	ENTER;
	struct range *r = find(addr, false);
	VALID(r && r->size == size && count == 1 && access->location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
			access->location.id == r->device && access->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
	r->closed = false;
	return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr addr, size_t size) {
	ENTER;
	struct range *r = find(addr, false);
	VALID(r && r->kind == MAPPED && r->size == size);
	drop(r);
	return CUDA_SUCCESS;
}
