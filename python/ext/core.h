// The extension weft._core: what must be C, to reach libweft.so or to be quick.
// The classes that users see are Python, and derive from the types here.
#pragma once

#define PY_SSIZE_T_CLEAN
#define Py_LIMITED_API 0x030b0000
#include <Python.h>
#include <structmember.h>
#include <weft.h>

// A hold keeps a Python object's memory in place while weft may touch it.
struct hold {
	weft_buffer buffer;
	Py_buffer view;        // if its obj is set
	PyObject *owner;       // a DLPack capsule, a Spans, or bytes that are being filled
	bool cuda;             // the buffer's data is an address on a device
	weft_region temporary; // that was registered for such a buffer
};

// Patience is how long to poll before giving up the GIL, or the event loop's thread.
// After a wait that outlasts it, more and more waits do without.
struct patience {
	unsigned skip, penalty;
};

typedef struct {
	PyObject_HEAD
	weft_worker worker;
	weft_queue queue;
	PyObject *message_type;
	PyObject *current_task; // asyncio's function, or NULL for a worker that blocks
	PyObject *pending;      // from each Op that the queue will give to its future, or None
	PyObject *spare_op;     // one that an operation which ended at once did not need, or NULL
	const void *last_task;  // is only compared
	int64_t turn_ends;      // when polling must give the event loop a turn, or zero
	bool armed;             // the event loop may have slept since it last took from the queue
	bool heavy;             // the event loop has moved long data, and has not waited in vain since
	struct patience for_operations, for_queue;
} Worker;

typedef struct {
	PyObject_HEAD
	uint64_t handle;
	Worker *worker;
} Endpoint;

typedef struct {
	PyObject_HEAD
	uint64_t handle, sender, tag;
	Py_ssize_t len;
	PyObject *header, *worker;
	char is_call, kept, answered, closed;
} Message;

// A Memory is what a region lies in. Views of the region keep it alive.
typedef struct {
	PyObject_HEAD
	struct hold hold;
	weft_memory kept;
} Memory;

typedef struct {
	PyObject_HEAD
	PyObject *memory; // None once it is closed
	PyObject *viewed; // the same, for good, once it has given a view
} Region;

// These are set when the module is loaded.
extern PyTypeObject *worker_type, *message_type, *memory_type, *op_type;
extern PyObject *spans_type, *make_error;

// Functions that return int give 0, or -1 with an exception set.

// memory.c
int take_hold(struct hold *hold, PyObject *object, bool writable);
int expose_cuda(struct hold *hold, weft_worker worker, weft_span *whole);
void release_hold(struct hold *hold);
extern PyType_Spec memory_spec, region_spec;

// operation.c
enum verb {
	SEND, ACTIVE, REPLY, PUT, PUT_SPANS, FLUSH, WATCH, ATOMIC, OPEN, ACCEPT, DIAL, PEER, CLAIM, CALL, READ_BYTES,
	RECV, RECV_MATCH, READ, GET, GET_SPANS, // these write to their buffer
};
// These flags go beside those of weft.h.
enum {
	NO_WAIT = 1 << 16,   // return an Op rather than block
	THEN_READ = 1 << 17, // a claim or call that ends without sleeping goes on with READ_BYTES of its message
};
PyObject *worker_run(Worker *self, PyObject *const *args, Py_ssize_t count);
PyObject *worker_take(Worker *self, PyObject *unused);
PyObject *worker_abandon(Worker *self, PyObject *unused);
extern PyType_Spec endpoint_spec, message_spec, op_spec;

// module.c
int as_nanoseconds(PyObject *seconds, int64_t *out);
PyObject *new_error(const weft_status *status, const char *text);
PyObject *raise_error(PyObject *error); // takes the reference, and returns NULL
PyObject *raise_code(int code);         // for the failure that this thread has just had
void free_object(void *object);
