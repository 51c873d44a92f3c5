//go:build rdma && cgo && linux

package verbs

// #include "shim.h"
import "C"

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"unsafe" // for handles to C's memory

	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/rc"
)

const (
	// A packet is sent 7 times. Soft-RoCE would take a count of 7 for "never".
	retries = 6
	// About 0.5 s between tries: a lost packet is sent again before a cancellation gives up its peer.
	defaultTimeout = 17

	// A message that finds no receive buffer is sent again every 0.64 ms, for ever.
	notReadyTimer   = 12
	notReadyRetries = 7

	hopLimit = 64
)

// A QueuePair implements [rc.QueuePair].
type QueuePair struct {
	d         *Device
	qp        *C.struct_ibv_qp
	handle    C.uintptr_t // qp, for the fast path
	end       end
	connected bool
	err       error // of posting a batch that was full before Ring
}

// NewQueuePair implements [rc.Device]. The result is a [*QueuePair].
func (d *Device) NewQueuePair() (rc.QueuePair, error) {
	access := d.access(transport.RemoteRead | transport.RemoteWrite | transport.RemoteAtomic)
	room := C.struct_ibv_qp_cap{
		max_send_wr: C.uint32_t(d.limits.SendSlots), max_send_sge: C.uint32_t(1 + d.limits.MaxMore),
		max_inline_data: C.uint32_t(d.limits.Inline),
	}
	if own := d.limits.PairReceives; own > 0 {
		room.max_recv_wr, room.max_recv_sge = C.uint32_t(own), 1
	}
	qp, err := C.weft_create_qp(d.c, C.uint8_t(d.port.Number), C.uint16_t(d.port.partition), access, room)
	if qp == nil {
		return nil, d.refused("make a queue pair", err)
	}
	q := &QueuePair{d: d, qp: qp, handle: C.uintptr_t(uintptr(unsafe.Pointer(qp))), end: d.end}
	// A random start keeps out late packets for an earlier queue pair of this number.
	q.end.number, q.end.packet = uint32(qp.qp_num), rand.Uint32()&max24
	return q, nil
}

// Handle returns the struct ibv_qp.
func (q *QueuePair) Handle() unsafe.Pointer { return unsafe.Pointer(q.qp) }

// Number implements [rc.QueuePair].
func (q *QueuePair) Number() uint32 { return q.end.number }

// Address implements [rc.QueuePair].
func (q *QueuePair) Address() []byte { return q.end.encode() }

// Connect implements [rc.QueuePair].
func (q *QueuePair) Connect(address []byte, path int) error {
	d := q.d
	peer, err := q.end.peer(address)
	if err != nil {
		return err
	}
	receive := C.struct_ibv_qp_attr{
		qp_state:           C.IBV_QPS_RTR,
		path_mtu:           C.enum_ibv_mtu(min(q.end.mtu, peer.mtu)),
		dest_qp_num:        C.uint32_t(peer.number),
		rq_psn:             C.uint32_t(peer.packet),
		max_dest_rd_atomic: C.uint8_t(q.end.reads),
		min_rnr_timer:      notReadyTimer,
	}
	route := &receive.ah_attr
	bits, label := q.end.route(peer, path)
	route.port_num, route.sl = C.uint8_t(d.port.Number), C.uint8_t(d.opt.ServiceLevel)
	route.dlid, route.src_path_bits = C.uint16_t(peer.lid|uint16(bits)), C.uint8_t(bits)
	if d.port.NeedsHeader || q.end.routed(peer) {
		route.is_global = 1
		route.grh.dgid, route.grh.sgid_index = peer.gid.As16(), C.uint8_t(d.port.GIDs[0].Index)
		route.grh.hop_limit, route.grh.traffic_class, route.grh.flow_label = hopLimit, C.uint8_t(d.port.TrafficClass), C.uint32_t(label)
	}
	err = errno(C.weft_modify_qp(q.qp, &receive, C.IBV_QP_STATE|C.IBV_QP_AV|C.IBV_QP_PATH_MTU|
		C.IBV_QP_DEST_QPN|C.IBV_QP_RQ_PSN|C.IBV_QP_MAX_DEST_RD_ATOMIC|C.IBV_QP_MIN_RNR_TIMER))
	if err != nil {
		return fmt.Errorf("no path from %v to %v: %w", d.port, peer.gid.Unmap(), err)
	}
	send := C.struct_ibv_qp_attr{
		qp_state:      C.IBV_QPS_RTS,
		sq_psn:        C.uint32_t(q.end.packet),
		max_rd_atomic: C.uint8_t(min(d.initiates, peer.reads)),
		timeout:       C.uint8_t(cmp.Or(d.opt.Timeout, defaultTimeout)),
		retry_cnt:     retries, rnr_retry: notReadyRetries,
	}
	err = errno(C.weft_modify_qp(q.qp, &send, C.IBV_QP_STATE|C.IBV_QP_SQ_PSN|C.IBV_QP_MAX_QP_RD_ATOMIC|
		C.IBV_QP_TIMEOUT|C.IBV_QP_RETRY_CNT|C.IBV_QP_RNR_RETRY))
	if err != nil {
		return d.refused("ready a queue pair for sending", err)
	}
	q.connected = true
	return nil
}

// PostReceives implements [rc.QueuePair].
func (q *QueuePair) PostReceives(bufs []rc.Receive) error { return q.d.postReceives(q.handle, bufs) }

var opcodes = [...]C.uint32_t{
	rc.Send: C.IBV_WR_SEND, rc.Write: C.IBV_WR_RDMA_WRITE, rc.Read: C.IBV_WR_RDMA_READ,
	rc.FetchAdd: C.IBV_WR_ATOMIC_FETCH_AND_ADD, rc.CompareSwap: C.IBV_WR_ATOMIC_CMP_AND_SWP,
}

// Post implements [rc.QueuePair]. It only adds to a batch, which costs no call into C.
func (q *QueuePair) Post(r *rc.Request) {
	d := q.d
	if d.staged == C.WEFT_BATCH {
		q.err = q.Ring()
	}
	local, flags := r.Local, C.uint32_t(0)
	if r.Flags&rc.Signaled != 0 {
		flags |= C.IBV_SEND_SIGNALED
	}
	if r.Flags&rc.Fenced != 0 {
		flags |= C.IBV_SEND_FENCE
	}
	if r.Flags&rc.Inline != 0 {
		flags |= C.IBV_SEND_INLINE
		local = (*[C.WEFT_MAX_INLINE]byte)(unsafe.Pointer(&d.c.inline_data[d.staged]))[:len(local)]
		copy(local, r.Local)
	}
	pieces := d.c.pieces[d.staged][:0]
	if len(local) > 0 { // Some adapters read a length of zero as 2 GiB.
		pieces = append(pieces, piece(local, r.LocalKey))
	}
	for _, b := range r.More {
		pieces = append(pieces, piece(b, r.LocalKey))
	}
	d.c.requests[d.staged] = C.struct_weft_request{
		id: C.uint32_t(r.Seq), opcode: opcodes[r.Op], flags: flags, pieces: C.uint32_t(len(pieces)),
		remote: C.uint64_t(r.Remote.Addr), remote_key: C.uint32_t(r.Remote.Key),
		operand: C.uint64_t(r.Operand), compare: C.uint64_t(r.Compare),
	}
	d.staged++
}

func piece(b []byte, key uint32) C.struct_ibv_sge {
	return C.struct_ibv_sge{addr: C.uint64_t(rc.Address(b)), length: C.uint32_t(len(b)), lkey: C.uint32_t(key)}
}

// Ring implements [rc.QueuePair].
func (q *QueuePair) Ring() error {
	d := q.d
	d.c.qp, d.c.count, d.staged = q.handle, C.int(d.staged), 0
	if q.err != nil {
		return q.err // what follows a lost request must not go either
	}
	return errno(postRequests(d.c))
}

// Break implements [rc.QueuePair].
func (q *QueuePair) Break() {
	attr := C.struct_ibv_qp_attr{qp_state: C.IBV_QPS_ERR}
	C.weft_modify_qp(q.qp, &attr, C.IBV_QP_STATE) // Close stops it even if this fails
}

// Close implements [rc.QueuePair].
func (q *QueuePair) Close() {
	// Only one that was connected can touch memory.
	if err := errno(C.weft_destroy_qp(q.qp)); err != nil && q.connected {
		q.d.report(rc.Event{Kind: rc.DeviceFailed, Err: fmt.Errorf("%s cannot destroy a queue pair: %w", q.d.port.Device, err)})
	}
	q.qp, q.handle = nil, 0
}
