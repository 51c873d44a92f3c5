//go:build rdma && cgo && linux

package verbs

/*
#cgo nocallback weft_post_receives
#cgo noescape weft_post_receives
#include <stdlib.h>
#include "shim.h"
*/
import "C"

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"syscall"
	"unsafe" // for handles to C's memory

	"golang.org/x/sys/unix"

	"github.com/weft-hpc/weft/internal/transport/rc"
)

// A Device is an open port. It implements [rc.Device].
type Device struct {
	c      *C.struct_weft_device
	handle C.uintptr_t // c, for the fast path
	port   Port
	opt    Options
	limits rc.Limits

	end       end   // all but the numbers of a queue pair
	initiates uint8 // reads and atomics that a queue pair may have under way
	relaxed   bool  // every registration must ask for relaxed ordering
	staged    int   // requests in c that wait for Ring
	err       error // for the next Poll

	report  func(rc.Event)
	events  *os.File
	reading sync.WaitGroup // the goroutine that reads them
}

// maxReads is as many reads and atomics at once as are of use to one queue pair.
const maxReads = 16

// Without a shared receive queue, each queue pair has pairReceives buffers, and the
// completion queue has room for those of leastPairs or more.
const (
	pairReceives = 32
	leastPairs   = 256
)

// Open opens a port that [Choose] returned. The result is a [*Device].
func Open(p Port, o Options) (rc.Device, error) {
	d := &Device{port: p, opt: o, report: func(rc.Event) {}}
	err := withDevices(func(devices []*C.struct_ibv_device) error {
		i := slices.IndexFunc(devices, func(device *C.struct_ibv_device) bool { return deviceName(device) == p.Device })
		if i < 0 {
			return &rc.Unusable{Reason: p.Device + " has gone", Fix: "check its driver with `rdma link`"}
		}
		return d.open(devices[i])
	})
	if err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

func (d *Device) open(device *C.struct_ibv_device) error {
	context, attr, err := openContext(device)
	if err != nil {
		return err
	}
	d.c = (*C.struct_weft_device)(C.malloc(C.sizeof_struct_weft_device))
	clear(unsafe.Slice((*byte)(unsafe.Pointer(d.c)), C.sizeof_struct_weft_device))
	d.c.context, d.handle = context, C.uintptr_t(uintptr(unsafe.Pointer(d.c)))

	s := d.opt.Sizes
	receives, own := min(s.Receives, int(attr.max_srq_wr)), 0
	if attr.max_srq == 0 || receives == 0 || d.opt.OwnReceives {
		own = min(pairReceives, s.Receives, int(attr.max_qp_wr)/2)
		receives = max(s.Receives, leastPairs*own)
	}
	receives = min(receives, int(attr.max_cqe)/2)
	d.limits = rc.Limits{
		Name:         "rc",
		SendSlots:    min(s.SendQueue, int(attr.max_qp_wr), rc.MaxSendSlots),
		Completions:  min(s.Completions, int(attr.max_cqe)-receives),
		Receives:     receives,
		Inline:       min(s.Inline, C.WEFT_MAX_INLINE),
		MaxMessage:   int(min(d.port.MaxMessage, 1<<30)),
		MaxMore:      max(min(int(attr.max_sge), int(attr.max_sge_rd), C.WEFT_MAX_PIECES)-1, 0),
		Atomics:      attr.atomic_cap != C.IBV_ATOMIC_NONE,
		PairReceives: own,
		ClosesAside:  true, // The provider locks the completion queue while it erases a queue pair's entries.
		// Verbs cannot say whether the network or the bus reorders writes, so only
		// a device that is the kernel itself is trusted unasked.
		Ordered: d.opt.Ordered == Yes || d.opt.Ordered == Auto && d.port.software,
		Visible: d.opt.Ordered != No && d.port.software,
		// Estimates for current adapters; only the rate is the port's own.
		Latency: 1500, Post: 120, Byte: 8 / d.port.Gbits,
	}
	if d.port.software {
		// A post is a system call, and the kernel checks and copies each byte twice.
		d.limits.Latency, d.limits.Post, d.limits.Byte = 5000, 2000, 1
	}
	d.end = d.port.end(uint8(min(attr.max_qp_rd_atom, maxReads)))
	d.initiates = uint8(min(attr.max_qp_init_rd_atom, maxReads))

	var threadDomain C.int
	if d.opt.ThreadDomain {
		threadDomain = 1
	}
	// A receive that never completes may keep its place in the queue when its buffer is posted again.
	places := min(2*receives-1, int(attr.max_srq_wr))
	if own > 0 {
		places = 0
	}
	if what, err := C.weft_open(d.c, C.int(d.limits.Completions+receives), C.int(places), threadDomain); what != nil {
		return d.refused("make a "+C.GoString(what), err)
	}
	if err := d.openEvents(); err != nil {
		return err
	}
	if d.findOrdering(); d.relaxed {
		d.limits.Ordered = false
	}
	if d.opt.ThreadDomain {
		d.limits.MaxMore = 0 // Whoever writes the ring itself counts on its size.
	}
	if !d.opt.NoPaging {
		d.findPaging()
	}
	return d.findInline()
}

// findInline lowers the limit on inline data until a queue pair can be made,
// since verbs has no way to ask for it.
func (d *Device) findInline() error {
	for {
		q, err := d.NewQueuePair()
		if err == nil {
			q.Close()
			return nil
		}
		if d.limits.Inline == 0 {
			return err
		}
		d.limits.Inline = max(d.limits.Inline-16, 0)
	}
}

// refused explains a failure to get something from the adapter.
func (d *Device) refused(action string, err error) error {
	u := &rc.Unusable{
		Reason: fmt.Sprintf("%s cannot %s: %v", d.port.Device, action, cause(err)),
		Fix:    "see the kernel's log, or lower the sizes in WEFT_RDMA",
	}
	// A limit of zero gives EPERM, and any other ENOMEM.
	if limit := LockedMemoryLimit(); (errors.Is(err, syscall.ENOMEM) || errors.Is(err, syscall.EPERM)) && limit != unix.RLIM_INFINITY {
		u.Reason += fmt.Sprintf(", with locked memory limited to %d KiB", limit>>10)
		u.Fix = "raise the limit: `ulimit -l unlimited`, LimitMEMLOCK=infinity under systemd, or --ulimit memlock=-1 in Docker"
	}
	return u
}

// Name returns the adapter's.
func (d *Device) Name() string { return d.port.Device }

// Handles returns the struct ibv_context, ibv_cq and ibv_srq.
func (d *Device) Handles() (context, cq, srq unsafe.Pointer) {
	return unsafe.Pointer(d.c.context), unsafe.Pointer(d.c.cq), unsafe.Pointer(d.c.srq)
}

// Limits implements [rc.Device].
func (d *Device) Limits() rc.Limits { return d.limits }

// Slots implements [rc.Device]: providers size a queue for its largest requests.
func (d *Device) Slots(rc.Opcode, int) int { return 1 }

// Close implements [rc.Device].
func (d *Device) Close() {
	if d.events != nil {
		_ = d.events.Close()
		d.reading.Wait()
	}
	if d.c != nil {
		C.weft_close(d.c)
		d.c = nil
	}
}

// PostReceives implements [rc.Device].
func (d *Device) PostReceives(bufs []rc.Receive) error { return d.postReceives(0, bufs) }

// postReceives adds to the queue of qp, or with zero to the shared one.
func (d *Device) postReceives(qp C.uintptr_t, bufs []rc.Receive) error {
	var batch [C.WEFT_BATCH]C.struct_weft_receive
	for len(bufs) > 0 {
		n := min(len(bufs), len(batch))
		for i, r := range bufs[:n] {
			batch[i] = C.struct_weft_receive{
				local: C.uint64_t(rc.Address(r.Buf)), length: C.uint32_t(len(r.Buf)), local_key: C.uint32_t(r.Key), id: C.uint32_t(r.ID),
			}
		}
		if err := errno(C.weft_post_receives(d.handle, qp, &batch[0], C.int(n))); err != nil {
			return err
		}
		bufs = bufs[n:]
	}
	return nil
}

// Poll implements [rc.Device].
func (d *Device) Poll(into []rc.Completion) (int, error) {
	total := 0
	for total < len(into) && d.err == nil {
		want := min(len(into)-total, C.WEFT_BATCH)
		d.c.count = C.int(want)
		n := int(pollCompletions(d.c))
		if n < 0 {
			d.err = fmt.Errorf("%s failed with code %d", d.port.Device, n)
			break
		}
		for i := range n {
			wc := &d.c.completions[i]
			into[total+i] = rc.Completion{
				QueuePair: uint32(wc.qp_num), Len: uint32(wc.byte_len),
				ID: uint16(wc.wr_id), Received: wc.wr_id&C.WEFT_RECEIVED != 0, Status: status(wc.status),
			}
		}
		if total += n; n < want {
			break
		}
	}
	return total, d.err
}

func status(s C.enum_ibv_wc_status) rc.Status {
	switch s {
	case C.IBV_WC_SUCCESS:
		return rc.Success
	case C.IBV_WC_WR_FLUSH_ERR:
		return rc.Flushed
	case C.IBV_WC_RETRY_EXC_ERR, C.IBV_WC_RNR_RETRY_EXC_ERR, C.IBV_WC_RESP_TIMEOUT_ERR:
		return rc.RetryExceeded
	case C.IBV_WC_REM_ACCESS_ERR:
		return rc.RemoteAccess
	case C.IBV_WC_REM_INV_REQ_ERR, C.IBV_WC_REM_OP_ERR, C.IBV_WC_REM_ABORT_ERR, C.IBV_WC_BAD_RESP_ERR:
		return rc.RemoteFault
	}
	return rc.LocalFault
}

// Watch implements [rc.Device].
func (d *Device) Watch(func()) int { return int(d.c.channel.fd) }

// Arm implements [rc.Device].
func (d *Device) Arm() {
	if err := errno(C.weft_arm(d.handle)); err != nil {
		d.err = fmt.Errorf("%s cannot give notice of completions: %w", d.port.Device, err)
	}
}

// Notify implements [rc.Device].
func (d *Device) Notify() { d.Notices() }

// Notices consumes the notices of the completion channel, and returns how many.
func (d *Device) Notices() int {
	n := int(C.weft_notices(d.handle))
	if n < 0 {
		d.err = errors.New(d.port.Device + " has gone")
	}
	return max(n, 0)
}
