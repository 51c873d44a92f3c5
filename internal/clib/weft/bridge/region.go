//go:build cgo && linux

package bridge

// #include "bridge.h"
import "C"

import (
	"bytes"
	"context"
	"math"
	"unsafe" // for the address of a region, and the bytes of a word

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/cuda"
	"github.com/weft-hpc/weft/internal/mem/memory"
)

type region struct {
	*weft.Region
	size      int
	allocated bool // by Alloc
}

// addRegion makes a region with the given rights, and gives it a handle.
func addRegion(w *worker, size C.size_t, access C.uint, id *C.uint64_t, allocated bool, create func(weft.Access) (*weft.Region, error)) error {
	if access > math.MaxUint8 || size > math.MaxInt {
		return invalid("no region has %d bytes and the rights %#x", size, access)
	}
	r, err := create(weft.Access(access))
	if err == nil {
		*id = C.uint64_t(regions.add(w, &entry[region]{value: region{r, int(size), allocated}}))
	}
	return err
}

//export weft_go_alloc
func weft_go_alloc(f *C.struct_failure, workerID C.uint64_t, onGPU C.bool, device C.int, size C.size_t, access C.uint, id *C.uint64_t) C.int {
	w, err := workers.get(uint64(workerID))
	if err != nil {
		return report(f, err)
	}
	return report(f, addRegion(w.value, size, access, id, !bool(onGPU), func(access weft.Access) (*weft.Region, error) {
		if onGPU {
			return cuda.Alloc(w.value.Worker, int(device), int(size), access)
		}
		return w.value.Alloc(int(size), access)
	}))
}

//export weft_go_expose
func weft_go_expose(f *C.struct_failure, workerID C.uint64_t, onGPU C.bool, address C.uintptr_t, size C.size_t, access C.uint, id *C.uint64_t) C.int {
	w, err := workers.get(uint64(workerID))
	if err != nil {
		return report(f, err)
	}
	return report(f, addRegion(w.value, size, access, id, false, func(access weft.Access) (*weft.Region, error) {
		if onGPU {
			return cuda.Register(w.value.Worker, uintptr(address), int(size), access)
		}
		data, err := sliceAt[byte]((*unsafe.Pointer)(unsafe.Pointer(&address)), size, "memory")
		if err != nil {
			return nil, err
		}
		return w.value.Register(data, access)
	}))
}

//export weft_go_lease
func weft_go_lease(f *C.struct_failure, parent C.uint64_t, list C.uintptr_t, count C.size_t, access C.uint, id *C.uint64_t) C.int {
	r, err := regions.get(uint64(parent))
	if err != nil {
		return report(f, err)
	}
	spans, err := sliceAt[weft.Span]((*unsafe.Pointer)(unsafe.Pointer(&list)), count, "list of spans")
	if err != nil {
		return report(f, err)
	}
	size := 0
	for _, s := range spans {
		size += min(max(s.Len, 0), r.value.size) // Lease refuses a span that this changes.
	}
	return report(f, addRegion(r.worker, C.size_t(size), access, id, false, func(access weft.Access) (*weft.Region, error) {
		return r.value.Lease(spans, access)
	}))
}

//export weft_go_describe
func weft_go_describe(f *C.struct_failure, id C.uint64_t, info *C.weft_region_info) C.int {
	wipe(info)
	return report(f, with(regions.get, uint64(id), func(r *region) error {
		*(*uintptr)(unsafe.Pointer(&info.data)) = max(cuda.Pointer(r.Region), uintptr(unsafe.Pointer(unsafe.SliceData(r.Bytes()))))
		info.len = C.size_t(r.size)
		info.key_len = C.size_t(copy(unsafe.Slice((*byte)(&info.key[0]), len(info.key)), r.Key()))
		return nil
	}))
}

//export weft_go_keep
func weft_go_keep(f *C.struct_failure, id C.uint64_t, kept *C.uint64_t) C.int {
	return report(f, with(regions.get, uint64(id), func(r *region) error {
		if !r.allocated {
			return invalid("only a region from weft_alloc has memory of weft's to keep")
		}
		*kept = C.uint64_t(memories.add(nil, &entry[func()]{value: memory.Keep(r.Bytes())}))
		return nil
	}))
}

// A remote is also the product of weft_open.
type remote struct {
	*weft.Remote
	near *entry[endpoint]
}

func (r remote) deliver(w *worker, _ weft.Status, out *C.weft_status) {
	out.remote.id, out.len = C.uint64_t(remotes.add(w, &entry[remote]{value: r})), C.size_t(r.Len())
}

func (c *call) onRemote() C.int {
	e, err := remotes.get(uint64(c.args.handle))
	if err != nil {
		return c.refuse(err)
	}
	c.near = e.value.near
	b, err := c.begin(e.worker)
	if err != nil {
		return c.refuse(err)
	}
	r, off := e.value.Remote, int(c.args.number)
	switch c.args.verb {
	case C.verb_put:
		return c.await(r.StartPut(off, b, c.flags()), nil)
	case C.verb_get:
		return c.await(r.StartGet(off, b, c.flags()), nil)
	case C.verb_atomic:
		return c.atomic(r, off)
	}
	spans, err := sliceAt[weft.Span]((*unsafe.Pointer)(unsafe.Pointer(&c.args.details.spans)), c.args.details.count, "list of spans")
	var then *weft.Notice
	if n := c.args.details.notice; n != nil && err == nil {
		then = &weft.Notice{ID: uint16(n.id)}
		then.Header, err = sliceAt[byte](&n.header, n.header_len, "notice's header")
		then.Header = bytes.Clone(then.Header)
	}
	if err != nil {
		return c.refuse(err)
	}
	if c.args.verb == C.verb_put_spans {
		return c.await(r.StartPutSpans(spans, b, then), nil)
	}
	return c.await(r.StartGetSpans(spans, b, then), nil)
}

func (c *call) atomic(r *weft.Remote, off int) C.int {
	if op := c.args.details.op; op < 0 || op > C.WEFT_COMPARE_SWAP {
		return c.refuse(invalid("%d is not an atomic operation", op))
	}
	switch c.args.details.width {
	case 1:
		return atomicOf[uint8](c, r, off)
	case 2:
		return atomicOf[uint16](c, r, off)
	case 4:
		return atomicOf[uint32](c, r, off)
	case 8:
		return atomicOf[uint64](c, r, off)
	}
	return c.refuse(invalid("an atomic works on 1, 2, 4 or 8 bytes, and not on %d", c.args.details.width))
}

// A word is the product of an atomic.
type word[T weft.Integer] struct{ old T }

func (w *word[T]) deliver(_ *worker, _ weft.Status, out *C.weft_status) {
	out.value = C.uint64_t(w.old)
}

func atomicOf[T weft.Integer](c *call, r *weft.Remote, off int) C.int {
	op, value, expected := c.args.details.op, T(c.args.details.value), T(c.args.details.expected)
	if op <= C.WEFT_SWAP && !bool(c.args.details.fetch) && c.plain() {
		return c.end(outcome{err: weft.Update(context.Background(), r, off, weft.Op(op), value)})
	}
	w := new(word[T])
	switch op {
	case C.WEFT_COMPARE_SWAP:
		return c.await(weft.StartCompareAndSwap(r, off, expected, value, &w.old), w)
	case C.WEFT_LOAD:
		return load(c, r, off, w)
	}
	return c.await(weft.StartFetch(r, off, weft.Op(op), value, &w.old), w)
}

func load[T weft.Integer](c *call, r *weft.Remote, off int, w *word[T]) C.int {
	work := func(ctx context.Context) (_ product, err error) {
		w.old, err = weft.Load[T](ctx, r, off)
		return w, err
	}
	// On mapped memory the processor does it, which is quicker than starting a goroutine.
	if _, mapped := r.Bytes(); mapped && c.starts() && c.timeout() == 0 {
		return c.runHere(work)
	}
	return c.runSoon(work)
}
