// The module, its errors, and the calls that are not operations.
#include "core.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>

typedef unsigned long long K; // what the format K takes

PyTypeObject *worker_type, *message_type, *memory_type, *op_type;
PyObject *spans_type, *make_error;

void free_object(void *object) {
	PyTypeObject *type = Py_TYPE((PyObject *)object);
	((freefunc)PyType_GetSlot(type, Py_tp_free))(object);
	Py_DECREF((PyObject *)type);
}

PyObject *new_error(const weft_status *st, const char *text) {
	return PyObject_CallFunction(make_error, "iiiKy", st->code, st->system_error, st->not_run, (K)st->len, text);
}

PyObject *raise_error(PyObject *error) {
	if (error) PyErr_SetObject((PyObject *)Py_TYPE(error), error);
	Py_XDECREF(error);
	return NULL;
}

PyObject *raise_code(int code) { return raise_error(new_error(&(weft_status){.code = code, .system_error = errno}, weft_error())); }

static PyObject *none_or_raise(int code) { return code < 0 ? raise_code(code) : Py_NewRef(Py_None); }

// as_nanoseconds gives a timeout as weft_options has it.
int as_nanoseconds(PyObject *seconds, int64_t *out) {
	if (seconds == Py_None) return *out = 0;
	double ns = PyFloat_AsDouble(seconds) * 1e9;
	if (isnan(ns)) PyErr_SetString(PyExc_ValueError, "weft: the timeout is not a number");
	if (PyErr_Occurred()) return -1;
	*out = ns < 1 ? -1 : ns > 4e18 ? 0 : (int64_t)ns;
	return 0;
}

static PyObject *worker_open(Worker *self, PyObject *args) {
	weft_config c = weft_default_config();
	PyObject *messages, *current_task, *others;
	long long peer_timeout, spin, max_buffered;
	int insecure, encrypt, reconnect, code;
	if (!PyArg_ParseTuple(args, "O!Osssy#O!LLLiippp", &PyType_Type, &messages, &current_task, &c.transports, &c.interfaces, &c.socket_dir, &c.secret.data,
			&c.secret.len, &PyTuple_Type, &others, &peer_timeout, &spin, &max_buffered, &c.shards, &c.lanes, &insecure, &encrypt, &reconnect))
		return NULL;
	if (self->pending || !PyType_IsSubtype((PyTypeObject *)messages, message_type)) return PyErr_Format(PyExc_TypeError, "weft: a worker is opened once");
	c.peer_timeout = peer_timeout, c.spin = spin, c.max_buffered = max_buffered, c.insecure = insecure, c.encrypt = encrypt, c.reconnect = reconnect;
	c.accept_secret_count = (size_t)PyTuple_Size(others);
	weft_secret *secrets = PyMem_Calloc(c.accept_secret_count + 1, sizeof *secrets);
	if (!(c.accept_secrets = secrets)) return PyErr_NoMemory();
	for (size_t i = 0; i < c.accept_secret_count; i++) {
		if (!PyArg_Parse(PyTuple_GetItem(others, (Py_ssize_t)i), "y#", &secrets[i].data, &secrets[i].len)) {
			PyMem_Free(secrets);
			return NULL;
		}
	}
	// The GIL stays held, so that no Python thread changes the environment while weft reads it.
	if ((code = weft_worker_create(&c, &self->worker)) == WEFT_OK) code = weft_queue_create(self->worker, &self->queue);
	PyMem_Free(secrets);
	if (code != WEFT_OK) return raise_code(code);
	self->message_type = Py_NewRef(messages);
	self->current_task = current_task == Py_None ? NULL : Py_NewRef(current_task);
	return (self->pending = PyDict_New()) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *worker_shutdown(Worker *self, PyObject *seconds) {
	int64_t timeout;
	int code;
	if (as_nanoseconds(seconds, &timeout) < 0) return NULL;
	Py_BEGIN_ALLOW_THREADS
	code = weft_worker_shutdown(self->worker, timeout ? timeout : WEFT_FOREVER);
	Py_END_ALLOW_THREADS
	return none_or_raise(code);
}

static PyObject *worker_listen(Worker *self, PyObject *args) {
	const char *address;
	weft_listener l;
	int code;
	if (!PyArg_ParseTuple(args, "s:listen", &address)) return NULL;
	Py_BEGIN_ALLOW_THREADS
	code = weft_listen(self->worker, address, &l);
	Py_END_ALLOW_THREADS
	return code < 0 ? raise_code(code) : PyLong_FromUnsignedLongLong(l.id);
}

static PyObject *worker_route(Worker *self, PyObject *args) {
	unsigned short id;
	int on;
	if (!PyArg_ParseTuple(args, "Hp", &id, &on)) return NULL;
	return none_or_raise(weft_handle(self->worker, id, on ? self->queue : (weft_queue){0}, 0));
}

static PyObject *worker_fd(Worker *self, PyObject *Py_UNUSED(unused)) {
	int fd, code = weft_queue_fd(self->queue, &fd);
	return code < 0 ? raise_code(code) : PyLong_FromLong(fd);
}

static PyObject *worker_arm(Worker *self, PyObject *Py_UNUSED(unused)) {
	int code = weft_queue_arm(self->queue);
	self->armed = code == WEFT_OK;
	return code < 0 ? raise_code(code) : PyBool_FromLong(code == WEFT_OK);
}

// describe returns what Python knows of a new region, and takes the reference to its memory, which may be NULL.
static PyObject *describe(int code, weft_region region, Memory *memory) {
	weft_region_info info;
	if (code == WEFT_OK) code = weft_region_describe(region, &info);
	PyObject *result = code < 0 ? raise_code(code)
		: Py_BuildValue("KKKy#O", (K)region.id, (K)(uintptr_t)info.data, (K)info.len, info.key, (Py_ssize_t)info.key_len, memory ? (PyObject *)memory : Py_None);
	if (result && memory) memory->hold.buffer = weft_bytes(info.data, info.len);
	Py_XDECREF((PyObject *)memory);
	return result;
}

static PyObject *worker_alloc(Worker *self, PyObject *args) {
	Py_ssize_t size;
	int access, cuda, device, code;
	weft_region region = {0};
	if (!PyArg_ParseTuple(args, "nipi:alloc", &size, &access, &cuda, &device)) return NULL;
	if (size < 0) return PyErr_Format(PyExc_ValueError, "weft: the size %zd is negative", size);
	Memory *memory = (Memory *)PyType_GenericAlloc(memory_type, 0);
	if (!memory) return NULL;
	memory->hold.cuda = cuda;
	Py_BEGIN_ALLOW_THREADS
	if (cuda)
		code = weft_alloc_cuda(self->worker, device, (size_t)size, (unsigned)access, &region);
	else if ((code = weft_alloc(self->worker, (size_t)size, (unsigned)access, &region)) == WEFT_OK)
		code = weft_memory_keep(region, &memory->kept);
	Py_END_ALLOW_THREADS
	return describe(code, region, memory);
}

static PyObject *worker_register(Worker *self, PyObject *args) {
	PyObject *object;
	int access, code;
	weft_region region = {0};
	if (!PyArg_ParseTuple(args, "Oi:register", &object, &access)) return NULL;
	if ((PyObject *)Py_TYPE(object) == spans_type) return PyErr_Format(PyExc_TypeError, "weft: spans cannot be registered; use Region.lease");
	Memory *memory = (Memory *)PyType_GenericAlloc(memory_type, 0);
	if (!memory || take_hold(&memory->hold, object, access & (WEFT_WRITE | WEFT_ATOMIC)) < 0) {
		Py_XDECREF((PyObject *)memory);
		return NULL;
	}
	weft_buffer b = memory->hold.buffer;
	Py_BEGIN_ALLOW_THREADS
	code = (memory->hold.cuda ? weft_register_cuda : weft_register)(self->worker, b.data, b.len, (unsigned)access, &region);
	Py_END_ALLOW_THREADS
	return describe(code, region, memory);
}

static void worker_free(Worker *self) {
	Py_XDECREF(self->message_type);
	Py_XDECREF(self->current_task);
	Py_XDECREF(self->pending);
	Py_XDECREF(self->spare_op);
	free_object(self);
}

static PyMethodDef worker_methods[] = {
	{"_open", (PyCFunction)worker_open, METH_VARARGS, NULL},
	{"_run", (PyCFunction)(void (*)(void))worker_run, METH_FASTCALL, NULL},
	{"_take", (PyCFunction)worker_take, METH_NOARGS, NULL},
	{"_abandon", (PyCFunction)worker_abandon, METH_NOARGS, NULL},
	{"_shutdown", (PyCFunction)worker_shutdown, METH_O, NULL},
	{"_listen", (PyCFunction)worker_listen, METH_VARARGS, NULL},
	{"_route", (PyCFunction)worker_route, METH_VARARGS, NULL},
	{"_fd", (PyCFunction)worker_fd, METH_NOARGS, NULL},
	{"_arm", (PyCFunction)worker_arm, METH_NOARGS, NULL},
	{"_alloc", (PyCFunction)worker_alloc, METH_VARARGS, NULL},
	{"_register", (PyCFunction)worker_register, METH_VARARGS, NULL},
	{0}};

static PyMemberDef worker_members[] = {
	{"_handle", T_ULONGLONG, offsetof(Worker, worker), READONLY, NULL}, {"_pending", T_OBJECT_EX, offsetof(Worker, pending), READONLY, NULL}, {0}};

static PyType_Spec worker_spec = {"weft._core.Worker", sizeof(Worker), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
	(PyType_Slot[]){{Py_tp_methods, worker_methods}, {Py_tp_members, worker_members}, {Py_tp_dealloc, worker_free}, {0}}};

static PyObject *lease(PyObject *Py_UNUSED(module), PyObject *args) {
	K parent;
	const char *list;
	Py_ssize_t size;
	int access;
	weft_region region = {0};
	if (!PyArg_ParseTuple(args, "Ky#i:lease", &parent, &list, &size, &access)) return NULL;
	int code = weft_lease((weft_region){parent}, (const weft_span *)list, (size_t)size / sizeof(weft_span), (unsigned)access, &region);
	return describe(code, region, NULL);
}

static PyObject *fail(PyObject *Py_UNUSED(module), PyObject *args) {
	K handle;
	const char *reason;
	return PyArg_ParseTuple(args, "Ky", &handle, &reason) ? none_or_raise(weft_message_fail((weft_message){handle}, reason)) : NULL;
}

static PyObject *time_left(PyObject *Py_UNUSED(module), PyObject *handle) {
	int64_t left;
	int code = weft_message_time_left((weft_message){PyLong_AsUnsignedLongLongMask(handle)}, &left);
	return code < 0 ? raise_code(code) : left == WEFT_FOREVER ? Py_NewRef(Py_None) : PyFloat_FromDouble((double)left / 1e9);
}

// Each of these is a function of the module, under its name in weft.h without the prefix.
#define QUICK_ACTIONS(F) F(endpoint_check, endpoint) F(fence, endpoint) F(remote_close, remote)
#define SLOW_ACTIONS(F) F(worker_close, worker) F(listener_close, listener) F(endpoint_close, endpoint) F(endpoint_abort, endpoint) F(region_close, region)
#define TEXTS(F) \
	F(worker_info, worker) F(worker_stats, worker) F(listener_address, listener) F(listener_dial_string, listener) \
	F(endpoint_stats, endpoint) F(endpoint_transport, endpoint) F(endpoint_address, endpoint) F(endpoint_local_address, endpoint)

#define QUICK_ACTION(name, type) \
	static PyObject *name(PyObject *Py_UNUSED(module), PyObject *handle) { \
		return none_or_raise(weft_##name((weft_##type){PyLong_AsUnsignedLongLongMask(handle)})); \
	}

#define SLOW_ACTION(name, type) \
	static PyObject *name(PyObject *Py_UNUSED(module), PyObject *handle) { \
		weft_##type object = {PyLong_AsUnsignedLongLongMask(handle)}; \
		int code; \
		Py_BEGIN_ALLOW_THREADS \
		code = weft_##name(object); \
		Py_END_ALLOW_THREADS \
		return none_or_raise(code); \
	}

#define TEXT(name, type) \
	static PyObject *name(PyObject *Py_UNUSED(module), PyObject *handle) { \
		char *text; \
		int code = weft_##name((weft_##type){PyLong_AsUnsignedLongLongMask(handle)}, &text); \
		if (code < 0) return raise_code(code); \
		PyObject *result = PyUnicode_FromString(text); \
		free(text); \
		return result; \
	}

QUICK_ACTIONS(QUICK_ACTION)
SLOW_ACTIONS(SLOW_ACTION)
TEXTS(TEXT)

#define ENTRY(name, type) {#name, name, METH_O, NULL},
static PyMethodDef functions[] = {QUICK_ACTIONS(ENTRY) SLOW_ACTIONS(ENTRY) TEXTS(ENTRY) ENTRY(time_left, message)
	{"lease", lease, METH_VARARGS, NULL}, {"fail", fail, METH_VARARGS, NULL}, {0}};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "weft._core", .m_size = -1, .m_methods = functions};

static PyTypeObject *add_type(PyObject *module, PyType_Spec *spec) {
	PyTypeObject *type = PyErr_Occurred() ? NULL : (PyTypeObject *)PyType_FromSpec(spec);
	return type && PyModule_AddType(module, type) == 0 ? type : NULL;
}

static PyObject *import(const char *from, const char *name) {
	PyObject *module = PyErr_Occurred() ? NULL : PyImport_ImportModule(from);
	PyObject *found = module ? PyObject_GetAttrString(module, name) : NULL;
	Py_XDECREF(module);
	return found;
}

PyMODINIT_FUNC PyInit__core(void) {
	PyObject *m = PyModule_Create(&definition);
	if (!m) return NULL;
	make_error = import("weft._errors", "make_error");
	spans_type = import("weft._data", "Spans");
	worker_type = add_type(m, &worker_spec);
	message_type = add_type(m, &message_spec);
	memory_type = add_type(m, &memory_spec);
	op_type = add_type(m, &op_spec);
	add_type(m, &endpoint_spec);
	add_type(m, &region_spec);
#define NUMBER(name) {#name, name}
	static const struct { const char *name; long value; } numbers[] = {
		NUMBER(SEND), NUMBER(ACTIVE), NUMBER(REPLY), NUMBER(PUT), NUMBER(PUT_SPANS), NUMBER(FLUSH), NUMBER(WATCH), NUMBER(ATOMIC), NUMBER(OPEN),
		NUMBER(ACCEPT), NUMBER(DIAL), NUMBER(PEER), NUMBER(CLAIM), NUMBER(CALL), NUMBER(READ_BYTES), NUMBER(RECV), NUMBER(RECV_MATCH),
		NUMBER(READ), NUMBER(GET), NUMBER(GET_SPANS), NUMBER(NO_WAIT), NUMBER(THEN_READ), {"SYNC", WEFT_SYNC}, {"MORE", WEFT_MORE}};
	for (size_t i = 0; i < sizeof numbers / sizeof *numbers && !PyErr_Occurred(); i++) PyModule_AddIntConstant(m, numbers[i].name, numbers[i].value);
	if (PyErr_Occurred() || PyModule_AddStringConstant(m, "VERSION", weft_version()) < 0) Py_CLEAR(m);
	return m;
}
