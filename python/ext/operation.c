// Operations: starting them, and waiting for them or leaving them to the worker's queue.
#include "core.h"

#include <time.h>

enum {
	patience_ns = 100 * 1000,
	max_penalty = 63,
	heavy_bytes = 64 << 10,      // the peer takes longer over so many, and needs this side awake to copy them
	turn_ns = 500 * 1000,        // of polling, after which an event loop gets a turn
	slice_ns = 50 * 1000 * 1000, // of waiting, after which signals are looked at
	read_ns = 100 * 1000 * 1000, // at least, for reading a message that has been taken; see time_since in _common.py
	long_copy = 1 << 20,         // a put or get of more bytes starts without the GIL
	batch = 64,
};

// An Op is an operation whose outcome the worker's queue will give.
typedef struct {
	PyObject_HEAD
	enum verb verb;
	weft_request request; // zero once it has ended
	struct hold hold;
	PyObject *list;
	PyObject *value, *error; // one is set once it has ended
} Op;

// The arguments of an operation. See _core.pyi for what each verb uses.
struct arguments {
	enum verb verb;
	uint64_t handle, number, extra[4];
	const char *header;
	Py_ssize_t header_len;
	PyObject *list; // bytes that hold spans, borrowed
	weft_options options;
};

static int start(const struct arguments *a, weft_buffer b, weft_status *st) {
	const weft_options *o = &a->options;
	weft_endpoint e = {a->handle};
	weft_worker w = {a->handle};
	weft_remote r = {a->handle};
	weft_message m = {a->handle};
	size_t header_len = (size_t)a->header_len;
	switch (a->verb) {
	case SEND: return weft_send(e, a->number, b, o, st);
	case RECV: return weft_recv(e, a->number, b, o, st);
	case RECV_MATCH: return weft_recv_match(w, (weft_match){a->number, a->extra[0], {a->extra[1]}}, b, o, st);
	case CLAIM: return weft_claim(w, (weft_match){a->number, a->extra[0], {a->extra[1]}}, o, st);
	case ACTIVE: return weft_send_active(e, (uint16_t)a->number, a->header, header_len, b, o, st);
	case CALL: return weft_call_message(e, (uint16_t)a->number, a->header, header_len, b, o, st);
	case READ: case READ_BYTES: return weft_message_read(m, b, o, st);
	case REPLY: return weft_message_reply(m, a->header, header_len, b, o, st);
	case PUT: return weft_put(r, a->number, b, o, st);
	case GET: return weft_get(r, a->number, b, o, st);
	case ATOMIC: return weft_atomic(r, a->number, a->extra[0], (int)a->extra[1], a->extra[2], a->extra[3], o, st);
	case FLUSH: return weft_flush(e, o, st);
	case WATCH: return weft_endpoint_watch(e, o, st);
	case OPEN: return weft_open(e, a->header, header_len, o, st);
	case ACCEPT: return weft_accept((weft_listener){a->handle}, o, st);
	case DIAL: return weft_dial(w, a->header, a->extra[0] ? &(weft_secret){b.data, b.len} : NULL, o, st);
	case PEER: return weft_peer(w, a->header, o, st);
	case PUT_SPANS: case GET_SPANS: break;
	}
	const weft_notice notice = {(uint16_t)a->number, a->header, header_len};
	return (a->verb == PUT_SPANS ? weft_put_spans : weft_get_spans)(r, (const weft_span *)PyBytes_AsString(a->list),
		(size_t)PyBytes_Size(a->list) / sizeof(weft_span), b, a->header ? &notice : NULL, o, st);
}

static PyObject *new_message(Worker *w, const weft_status *st) {
	Message *m = (Message *)PyType_GenericAlloc((PyTypeObject *)w->message_type, 0);
	if (!m) {
		weft_message_close(st->message);
		return NULL;
	}
	m->handle = st->message.id, m->sender = st->endpoint.id, m->tag = st->tag, m->len = (Py_ssize_t)st->len, m->is_call = st->is_call;
	m->worker = Py_NewRef((PyObject *)w);
	if (!(m->header = PyBytes_FromStringAndSize(st->header, (Py_ssize_t)st->header_len))) Py_CLEAR(m);
	return (PyObject *)m;
}

// value_of returns what an operation that has succeeded gives.
static inline PyObject *value_of(Worker *w, enum verb verb, const weft_status *st, const struct hold *hold) {
	typedef unsigned long long K;
	switch (verb) {
	case RECV: case READ: return PyLong_FromSize_t(st->len);
	case READ_BYTES: return Py_NewRef(hold->owner);
	case RECV_MATCH: return Py_BuildValue("KKK", (K)st->tag, (K)st->len, (K)st->endpoint.id);
	case CLAIM: case CALL: return new_message(w, st);
	case ATOMIC: return PyLong_FromUnsignedLongLong(st->value);
	case OPEN: return Py_BuildValue("KK", (K)st->remote.id, (K)st->len);
	case ACCEPT: case DIAL: case PEER: return PyLong_FromUnsignedLongLong(st->endpoint.id);
	default: return Py_NewRef(Py_None);
	}
}

static int64_t now(void) {
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec * WEFT_SECOND + t.tv_nsec;
}

// turn_lasts reports whether the event loop can still be kept waiting.
static bool turn_lasts(Worker *w) {
	int64_t t = now();
	if (!w->turn_ends) w->turn_ends = t + turn_ns;
	return t < w->turn_ends;
}

static inline int64_t patience(Worker *w, struct patience *p) {
	if (w->heavy) return turn_ns;
	if (!p->skip) return patience_ns;
	p->skip--;
	return 0;
}

static void lose_patience(Worker *w, struct patience *p) {
	w->heavy = false;
	p->skip = p->penalty;
	p->penalty = p->penalty < max_penalty ? 2 * p->penalty + 1 : max_penalty;
}

// is_alone reports whether the task that runs is the one that started the last operation.
// If several take turns, one that polled would hold up the others.
static bool is_alone(Worker *w) {
	PyObject *task = PyObject_CallNoArgs(w->current_task);
	if (!task) PyErr_Clear(); // Waiting will give the error.
	bool alone = task == w->last_task;
	w->last_task = task;
	Py_XDECREF(task);
	return alone;
}

// block waits for a request. If a signal's handler raises, it cancels the request, and gives WEFT_PENDING once that has ended.
static int block(enum verb verb, weft_status *st) {
	weft_request request = st->request;
	int code;
	do {
		Py_BEGIN_ALLOW_THREADS
		code = weft_wait(request, slice_ns, st);
		Py_END_ALLOW_THREADS
	} while (code == WEFT_PENDING && PyErr_CheckSignals() == 0);
	if (code != WEFT_PENDING) return code;
	Py_BEGIN_ALLOW_THREADS
	weft_cancel(request);
	if (weft_wait(request, WEFT_FOREVER, st) == WEFT_OK) {
		if (st->message.id) weft_message_close(st->message);
		if (st->remote.id) weft_remote_close(st->remote);
		if (verb == ACCEPT || verb == DIAL) weft_endpoint_abort(st->endpoint);
	}
	Py_END_ALLOW_THREADS
	return WEFT_PENDING;
}

static int hold_data(Worker *w, const struct arguments *a, PyObject *data, struct hold *hold, weft_span *whole) {
	if (a->verb == READ_BYTES) {
		if (!(hold->owner = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)a->number))) return -1;
		hold->buffer = weft_bytes(PyBytes_AsString(hold->owner), a->number);
		return 0;
	}
	if (take_hold(hold, data, a->verb >= RECV) < 0) return -1;
	return hold->cuda ? expose_cuda(hold, w->worker, whole) : 0;
}

// first_try starts an operation, and polls for it with the GIL held for as long as that is likely to pay.
static inline int first_try(Worker *w, struct arguments *a, weft_buffer b, bool no_wait, weft_status *st) {
	enum verb v = a->verb;
	bool moves_now = v == PUT || v == GET || v == PUT_SPANS || v == GET_SPANS;
	if (moves_now && !a->options.queue.id && (b.len > long_copy || (b.region.id && b.len > 16))) {
		int code;
		Py_BEGIN_ALLOW_THREADS
		code = start(a, b, st);
		Py_END_ALLOW_THREADS
		return code;
	}
	if (w->current_task && b.len >= heavy_bytes) w->heavy = true;
	bool never_quick = v == OPEN || v == ACCEPT || v == DIAL || v == WATCH;
	if (!no_wait && !never_quick && (!w->current_task || (is_alone(w) && turn_lasts(w)))) a->options.poll = patience(w, &w->for_operations);
	if (a->options.timeout < 0 && !a->options.poll) a->options.poll = 1; // It gets one look at the links.
	int code = start(a, b, st);
	if (a->options.poll && code == WEFT_PENDING)
		lose_patience(w, &w->for_operations);
	else if (a->options.poll && (v == RECV || v == RECV_MATCH || v == CLAIM || v == CALL))
		w->for_operations.penalty = 0;
	return code;
}

static PyObject *read_and_close(Worker *w, const weft_status *st, int64_t timeout);

static inline Op *new_op(Worker *w) {
	PyObject *op = w->spare_op;
	w->spare_op = NULL;
	return (Op *)(op ? op : PyType_GenericAlloc(op_type, 0));
}

// run returns the operation's value or, if it may not block and is pending, an Op.
static inline PyObject *run(Worker *w, struct arguments *a, PyObject *data) {
	struct hold hold; // Zeroing all of it would be a tenth of a short send.
	hold.view.obj = hold.owner = NULL, hold.cuda = false, hold.temporary.id = 0;
	weft_span whole;
	weft_status st;
	PyObject *result = NULL;
	Op *op = NULL;
	bool no_wait = a->options.flags & NO_WAIT, then_read = a->options.flags & THEN_READ;
	a->options.size = sizeof a->options;
	a->options.flags = (a->options.flags & ~(NO_WAIT | THEN_READ)) | WEFT_START;
	if (hold_data(w, a, data, &hold, &whole) < 0) goto done;
	if (no_wait || w->current_task) {
		if (!(op = new_op(w))) goto done;
		a->options.queue = w->queue, a->options.token = (uintptr_t)op;
	}
	int code = first_try(w, a, hold.buffer, no_wait, &st);
	if (code == WEFT_PENDING && op) {
		op->verb = a->verb, op->request = st.request, op->hold = hold, op->list = Py_XNewRef(a->list);
		w->turn_ends = no_wait ? w->turn_ends : 0;
		// If this fails the Op is never freed, since the queue will still give it.
		return PyDict_SetItem(w->pending, (PyObject *)op, Py_None) < 0 ? NULL : (PyObject *)op;
	}
	if (op && !w->spare_op) w->spare_op = (PyObject *)op, op = NULL;
	if (code == WEFT_OK && then_read) {
		release_hold(&hold);
		Py_XDECREF((PyObject *)op);
		return read_and_close(w, &st, a->options.timeout);
	}
	if (code == WEFT_PENDING) code = block(a->verb, &st);
	if (code == WEFT_OK)
		result = value_of(w, a->verb, &st, &hold);
	else if (code != WEFT_PENDING)
		raise_error(new_error(&st, weft_error()));
done:
	Py_XDECREF((PyObject *)op);
	release_hold(&hold);
	return result;
}

// A read that is still pending outlives the message's handle.
__attribute__((noinline)) static PyObject *read_and_close(Worker *w, const weft_status *st, int64_t timeout) {
	struct arguments a = {.verb = READ_BYTES, .handle = st->message.id, .number = st->len};
	a.options.timeout = timeout && timeout < read_ns ? read_ns : timeout;
	PyObject *result = run(w, &a, NULL);
	weft_message_close(st->message);
	return result;
}

static inline int as_number(PyObject *object, uint64_t *out) {
	PyObject *index = PyLong_CheckExact(object) ? Py_NewRef(object) : PyNumber_Index(object);
	if (!index) return -1;
	*out = PyLong_AsUnsignedLong(index);
	Py_DECREF(index);
	if (*out != UINT64_MAX || !PyErr_Occurred()) return 0;
	PyErr_Format(PyExc_ValueError, "weft: %R is negative, or has more than 64 bits", object);
	return -1;
}

static int read_extra(struct arguments *a, PyObject *extra) {
	if (a->verb == PUT_SPANS || a->verb == GET_SPANS) return PyBytes_Size(a->list = extra) < 0 ? -1 : 0;
	Py_ssize_t count = extra == Py_None ? 0 : PyTuple_Size(extra);
	for (Py_ssize_t i = 0; i < count && i < 4; i++)
		if (as_number(PyTuple_GetItem(extra, i), &a->extra[i]) < 0) return -1;
	return count < 0 ? -1 : 0;
}

PyObject *worker_run(Worker *self, PyObject *const *args, Py_ssize_t count) {
	struct arguments a;
	a.header = NULL, a.header_len = 0, a.list = NULL, a.options = (weft_options){0};
	memset(a.extra, 0, sizeof a.extra);
	uint64_t verb, flags;
	if (count != 8 || !self->pending) return PyErr_Format(PyExc_TypeError, "weft: _run takes 8 arguments, and a worker that has been opened");
	if (as_number(args[0], &verb) < 0 || as_number(args[1], &a.handle) < 0 || as_number(args[2], &a.number) < 0 ||
		as_number(args[6], &flags) < 0 || as_nanoseconds(args[7], &a.options.timeout) < 0)
		return NULL;
	if (verb > GET_SPANS) return PyErr_Format(PyExc_ValueError, "weft: %R is not a verb", args[0]);
	a.verb = (enum verb)verb, a.options.flags = (unsigned)flags;
	if ((verb == ACTIVE || verb == CALL || verb == PUT_SPANS || verb == GET_SPANS) && a.number > UINT16_MAX)
		return PyErr_Format(PyExc_ValueError, "weft: the id %R is above 65535", args[2]);
	if (read_extra(&a, args[5]) < 0) return NULL;
	if (args[4] == Py_None) return run(self, &a, args[3]);
	if (!PyObject_CheckBuffer(args[4])) return PyErr_Format(PyExc_TypeError, "weft: a header or key is bytes, and not %R", Py_TYPE(args[4]));
	PyObject *header = PyBytes_FromObject(args[4]);
	if (!header) return NULL;
	a.header = PyBytes_AsString(header), a.header_len = PyBytes_Size(header);
	PyObject *result = run(self, &a, args[3]);
	Py_DECREF(header);
	return result;
}

// end_op returns the Op with its future, and takes both from the worker.
static PyObject *end_op(Worker *w, Op *op, const weft_status *st) {
	if (st->code == WEFT_OK)
		op->value = value_of(w, op->verb, st, &op->hold);
	else
		op->error = new_error(st, st->error);
	op->request.id = 0;
	PyObject *future = PyDict_GetItemWithError(w->pending, (PyObject *)op);
	PyObject *pair = future && (op->value || op->error) ? PyTuple_Pack(2, op, future) : NULL;
	if (!pair || PyDict_DelItem(w->pending, (PyObject *)op) < 0) {
		Py_XDECREF(pair);
		return PyErr_Occurred() ? NULL : PyErr_NoMemory();
	}
	return pair;
}

PyObject *worker_take(Worker *self, PyObject *Py_UNUSED(unused)) {
	weft_status taken[batch];
	size_t count = 0;
	if (self->current_task && !turn_lasts(self)) {
		self->turn_ends = 0;
		Py_RETURN_NONE;
	}
	// What has woken the loop says nothing of whether polling pays.
	int64_t poll = self->armed ? 0 : patience(self, &self->for_queue);
	self->armed = false;
	int code = weft_queue_poll(self->queue, taken, batch, &count, poll);
	if (poll && count == 0)
		lose_patience(self, &self->for_queue);
	else if (poll)
		self->for_queue.penalty = 0;
	if (count == 0) self->turn_ends = 0;
	if (code == WEFT_OK && count == 0 && !self->current_task) {
		Py_BEGIN_ALLOW_THREADS
		code = weft_queue_wait(self->queue, taken, batch, &count, WEFT_FOREVER);
		Py_END_ALLOW_THREADS
	}
	if (code != WEFT_OK) return raise_code(code);
	PyObject *events = PyList_New((Py_ssize_t)count);
	for (size_t i = 0; events && i < count; i++) {
		const weft_status *st = &taken[i];
		PyObject *event = st->token ? end_op(self, (Op *)(uintptr_t)st->token, st) : new_message(self, st);
		if (event)
			PyList_SetItem(events, (Py_ssize_t)i, event);
		else
			Py_CLEAR(events);
	}
	return events;
}

PyObject *worker_abandon(Worker *self, PyObject *Py_UNUSED(unused)) {
	PyObject *events = PyList_New(0), *op, *future;
	Py_ssize_t at = 0;
	while (events && self->pending && PyDict_Next(self->pending, &at, &op, &future)) {
		Op *o = (Op *)op;
		o->request.id = 0;
		if (!o->error) o->error = new_error(&(weft_status){.code = WEFT_E_CLOSED}, "weft: the worker is closed");
		PyObject *pair = o->error ? PyTuple_Pack(2, op, future) : NULL;
		if (!pair || PyList_Append(events, pair) < 0) Py_CLEAR(events);
		Py_XDECREF(pair);
	}
	if (events && self->pending) PyDict_Clear(self->pending);
	return events;
}

static PyObject *op_result(Op *self, PyObject *Py_UNUSED(unused)) {
	if (self->request.id || (!self->value && !self->error)) return PyErr_Format(PyExc_RuntimeError, "weft: the operation has no outcome to give");
	release_hold(&self->hold);
	PyObject *value = self->value, *error = self->error;
	self->value = self->error = NULL; // The error's traceback will refer to the Op.
	return value ? value : raise_error(error);
}

static PyObject *op_cancel(Op *self, PyObject *Py_UNUSED(unused)) {
	if (self->request.id) weft_cancel(self->request);
	Py_RETURN_NONE;
}

// An Op that has not ended is freed only as the interpreter exits. Weft may still use its memory.
static void op_free(Op *self) {
	if (self->request.id) return;
	release_hold(&self->hold);
	Py_XDECREF(self->list);
	Py_XDECREF(self->value);
	Py_XDECREF(self->error);
	free_object(self);
}

static PyMethodDef op_methods[] = {
	{"result", (PyCFunction)op_result, METH_NOARGS, NULL}, {"cancel", (PyCFunction)op_cancel, METH_NOARGS, NULL}, {0}};

PyType_Spec op_spec = {"weft._core.Op", sizeof(Op), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
	(PyType_Slot[]){{Py_tp_methods, op_methods}, {Py_tp_dealloc, op_free}, {0}}};

// tagged is the whole of the two methods that are too quick for a Python function in between.
static inline PyObject *tagged(Endpoint *self, enum verb verb, PyObject *const *args, Py_ssize_t count, PyObject *names) {
	const char *method = verb == SEND ? "send" : "recv_into";
	struct arguments a; // These verbs use no other fields.
	a.verb = verb, a.handle = self->handle, a.header_len = 0, a.list = NULL, a.options = (weft_options){0};
	if (count != 2) return PyErr_Format(PyExc_TypeError, "%s() takes a tag and a buffer, by position", method);
	if (!self->worker) return PyErr_Format(PyExc_TypeError, "weft: an endpoint comes from dial, peer or accept");
	for (Py_ssize_t i = 0; names && i < PyTuple_Size(names); i++) {
		PyObject *name = PyTuple_GetItem(names, i), *value = args[count + i];
		if (PyUnicode_CompareWithASCIIString(name, "timeout") == 0) {
			if (as_nanoseconds(value, &a.options.timeout) < 0) return NULL;
		} else if (verb == SEND && PyUnicode_CompareWithASCIIString(name, "sync") == 0) {
			int sync = PyObject_IsTrue(value);
			if (sync < 0) return NULL;
			a.options.flags = sync ? WEFT_SYNC : 0;
		} else {
			return PyErr_Format(PyExc_TypeError, "%s() got an unexpected keyword argument %R", method, name);
		}
	}
	return as_number(args[0], &a.number) < 0 ? NULL : run(self->worker, &a, args[1]);
}

static PyObject *endpoint_send(Endpoint *self, PyObject *const *args, Py_ssize_t count, PyObject *names) { return tagged(self, SEND, args, count, names); }
static PyObject *endpoint_recv_into(Endpoint *self, PyObject *const *args, Py_ssize_t count, PyObject *names) { return tagged(self, RECV, args, count, names); }

static int endpoint_init(Endpoint *self, PyObject *args, PyObject *Py_UNUSED(names)) {
	PyObject *worker;
	unsigned long long handle;
	if (!PyArg_ParseTuple(args, "O!K", worker_type, &worker, &handle)) return -1;
	if (!self->worker) self->worker = (Worker *)Py_NewRef(worker), self->handle = handle;
	return 0;
}

static void endpoint_free(Endpoint *self) {
	Py_XDECREF((PyObject *)self->worker);
	free_object(self);
}

static PyMethodDef endpoint_methods[] = {
	{"send", (PyCFunction)(void (*)(void))endpoint_send, METH_FASTCALL | METH_KEYWORDS,
		"send($self, tag, data, /, *, sync=False, timeout=None)\n--\n\n"
		"Send a message. Above 4 KiB it may wait for the peer's receive, and with sync it always does."},
	{"recv_into", (PyCFunction)(void (*)(void))endpoint_recv_into, METH_FASTCALL | METH_KEYWORDS,
		"recv_into($self, tag, buffer, /, *, timeout=None)\n--\n\n"
		"Receive the next message with this tag, and return its length. A longer one fills the buffer and raises Truncated."},
	{0}};

static PyMemberDef endpoint_members[] = {
	{"_handle", T_ULONGLONG, offsetof(Endpoint, handle), READONLY, NULL}, {"_worker", T_OBJECT_EX, offsetof(Endpoint, worker), READONLY, NULL}, {0}};

PyType_Spec endpoint_spec = {"weft._core.Endpoint", sizeof(Endpoint), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
	(PyType_Slot[]){{Py_tp_methods, endpoint_methods}, {Py_tp_members, endpoint_members}, {Py_tp_init, endpoint_init}, {Py_tp_dealloc, endpoint_free}, {0}}};

static PyObject *message_close(Message *self, PyObject *Py_UNUSED(unused)) {
	if (!self->closed) weft_message_close((weft_message){self->handle});
	self->closed = true;
	Py_RETURN_NONE;
}

static void message_free(Message *self) {
	if (!self->closed) weft_message_close((weft_message){self->handle});
	Py_XDECREF(self->header);
	Py_XDECREF(self->worker);
	free_object(self);
}

static PyMethodDef message_methods[] = {
	{"close", (PyCFunction)message_close, METH_NOARGS, "close($self, /)\n--\n\nDrop what is unread, and fail a call that has no answer."}, {0}};

static PyMemberDef message_members[] = {
	{"tag", T_ULONGLONG, offsetof(Message, tag), READONLY, "The tag, or the id of an active message or call."},
	{"size", T_PYSSIZET, offsetof(Message, len), READONLY, "The length of the data, in bytes."},
	{"header", T_OBJECT_EX, offsetof(Message, header), READONLY, "The header of an active message, call or answer."},
	{"is_call", T_BOOL, offsetof(Message, is_call), READONLY, "Whether the sender waits for an answer."},
	{"_handle", T_ULONGLONG, offsetof(Message, handle), READONLY, NULL},
	{"_sender", T_ULONGLONG, offsetof(Message, sender), READONLY, NULL},
	{"_worker", T_OBJECT_EX, offsetof(Message, worker), READONLY, NULL},
	{"_kept", T_BOOL, offsetof(Message, kept), 0, NULL},
	{"_answered", T_BOOL, offsetof(Message, answered), 0, NULL},
	{0}};

PyType_Spec message_spec = {"weft._core.Message", sizeof(Message), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
	(PyType_Slot[]){{Py_tp_methods, message_methods}, {Py_tp_members, message_members}, {Py_tp_dealloc, message_free}, {0}}};
