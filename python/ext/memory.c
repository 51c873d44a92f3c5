// Python's memory as weft's buffers, and weft's regions as Python's.
#include "core.h"

// This is the start of DLPack's DLManagedTensor.
struct tensor {
	void *data;
	int32_t device_type, device_id, dimensions;
	uint8_t type_code, bits;
	uint16_t lanes;
	int64_t *shape, *strides;
	uint64_t byte_offset;
};

enum { on_cpu = 1, on_cuda = 2, on_pinned_host = 3 };

// hold_tensor leaves the capsule unconsumed, so that its own destructor frees the tensor.
static int hold_tensor(struct hold *hold, PyObject *object) {
	if (!(hold->owner = PyObject_CallMethod(object, "__dlpack__", NULL))) return -1;
	const struct tensor *t = PyCapsule_GetPointer(hold->owner, "dltensor");
	if (!t) return -1;
	if (t->device_type != on_cpu && t->device_type != on_cuda && t->device_type != on_pinned_host) {
		PyErr_Format(PyExc_ValueError, "weft: the tensor is on a device of DLPack type %d; want host or CUDA memory", t->device_type);
		return -1;
	}
	int64_t elements = 1;
	bool contiguous = true;
	for (int i = t->dimensions - 1; i >= 0; i--) {
		contiguous &= !t->strides || t->shape[i] == 1 || t->strides[i] == elements;
		elements *= t->shape[i];
	}
	if (elements > 0 && !contiguous) {
		PyErr_SetString(PyExc_ValueError, "weft: the tensor is not contiguous");
		return -1;
	}
	hold->buffer = weft_bytes((char *)t->data + t->byte_offset, ((size_t)elements * t->bits * t->lanes + 7) / 8);
	hold->cuda = t->device_type == on_cuda && elements > 0;
	return 0;
}

// has_objects reads a format of module struct, in which the names of fields stand between colons.
static bool has_objects(const char *format) {
	for (bool in_name = false; format && *format; format++) {
		in_name ^= *format == ':';
		if (*format == 'O' && !in_name) return true;
	}
	return false;
}

static int hold_buffer(struct hold *hold, PyObject *object, bool writable) {
	if (PyObject_GetBuffer(object, &hold->view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) < 0) return -1;
	hold->buffer = weft_bytes(hold->view.buf, (size_t)hold->view.len);
	if (writable && hold->view.readonly)
		PyErr_Format(PyExc_TypeError, "weft: cannot write to a read-only %R", Py_TYPE(object));
	else if (has_objects(hold->view.format))
		PyErr_SetString(PyExc_TypeError, "weft: the array holds Python objects, whose bytes mean nothing elsewhere");
	else
		return 0;
	return -1;
}

static int hold_spans(struct hold *hold, PyObject *spans, bool writable) {
	unsigned long long region;
	const char *list;
	Py_ssize_t size;
	PyObject *memory;
	if (!PyArg_ParseTuple(spans, "Ky#O", &region, &list, &size, &memory)) return -1;
	if (writable && Py_TYPE(memory) == memory_type && ((Memory *)memory)->hold.view.readonly) {
		PyErr_SetString(PyExc_TypeError, "weft: cannot write to the spans of a read-only region");
		return -1;
	}
	hold->owner = Py_NewRef(spans);
	hold->buffer = weft_spans((weft_region){region}, (const weft_span *)list, (size_t)size / sizeof(weft_span));
	return 0;
}

// take_hold fills a hold that has nothing. It must be released even after a failure.
int take_hold(struct hold *hold, PyObject *object, bool writable) {
	if (PyObject_CheckBuffer(object)) return hold_buffer(hold, object, writable);
	if ((PyObject *)Py_TYPE(object) == spans_type) return hold_spans(hold, object, writable);
	if (PyObject_HasAttrString(object, "__dlpack__")) return hold_tensor(hold, object);
	PyErr_Format(PyExc_TypeError, "weft: want bytes, an array, a tensor or Region.spans(), and not %R", Py_TYPE(object));
	return -1;
}

// expose_cuda turns a tensor on a device into the one span of a region.
int expose_cuda(struct hold *hold, weft_worker worker, weft_span *whole) {
	*whole = (weft_span){0, hold->buffer.len};
	int code = weft_register_cuda(worker, hold->buffer.data, whole->len, 0, &hold->temporary);
	if (code != WEFT_OK) {
		raise_code(code);
		return -1;
	}
	hold->buffer = weft_spans(hold->temporary, whole, 1);
	return 0;
}

void release_hold(struct hold *hold) {
	if (hold->temporary.id) weft_region_close(hold->temporary);
	hold->temporary.id = 0;
	if (hold->view.obj) PyBuffer_Release(&hold->view);
	Py_CLEAR(hold->owner);
}

static int memory_get_buffer(Memory *self, Py_buffer *view, int flags) {
	if (self->hold.cuda) {
		view->obj = NULL;
		PyErr_SetString(PyExc_BufferError, "weft: the region is in CUDA memory; use its spans or its address");
		return -1;
	}
	return PyBuffer_FillInfo(view, (PyObject *)self, self->hold.buffer.data, (Py_ssize_t)self->hold.buffer.len, self->hold.view.readonly, flags);
}

static void memory_free(Memory *self) {
	if (self->kept.id) weft_memory_release(self->kept);
	release_hold(&self->hold);
	free_object(self);
}

PyType_Spec memory_spec = {"weft._core.Memory", sizeof(Memory), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
	(PyType_Slot[]){{Py_bf_getbuffer, memory_get_buffer}, {Py_tp_dealloc, memory_free}, {0}}};

static int region_get_buffer(Region *self, Py_buffer *view, int flags) {
	if (self->memory && self->memory != Py_None) {
		// The frombuffer of numpy and of torch gives the view back at once, and keeps only the region.
		if (!self->viewed) self->viewed = Py_NewRef(self->memory);
		return PyObject_GetBuffer(self->memory, view, flags);
	}
	view->obj = NULL;
	PyErr_SetString(PyExc_BufferError, "weft: the region is closed, or is a lease, which has no memory of its own");
	return -1;
}

static void region_free(Region *self) {
	Py_XDECREF(self->memory);
	Py_XDECREF(self->viewed);
	free_object(self);
}

static PyMemberDef region_members[] = {{"_memory", T_OBJECT, offsetof(Region, memory), 0, NULL}, {0}};

PyType_Spec region_spec = {"weft._core.Region", sizeof(Region), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
	(PyType_Slot[]){{Py_bf_getbuffer, region_get_buffer}, {Py_tp_members, region_members}, {Py_tp_dealloc, region_free}, {0}}};
