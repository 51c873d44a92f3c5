// Package transport is the contract between the engine and whatever moves its
// bytes. A transport carries frames reliably and in order, and declares its
// limits and costs; it knows nothing of tags, credit or protocols.
//
// Unless a method says otherwise, it is called with the lock of the worker's
// [poll.Set] held, and it never blocks.
package transport

import (
	"time"

	"github.com/weft-hpc/weft/internal/sched/poll"
)

// Op says what a frame means. Transports look only at its Bulk bit.
type Op uint8

// Bulk marks a frame whose payload belongs at offset Header.B of something
// larger. A link may deliver such a frame in several pieces, in order, each with
// B advanced by the bytes before it.
const Bulk Op = 0x80

// Header travels with every frame. It has four fields so that the compiler
// keeps it in registers.
type Header struct {
	Op   Op
	Aux  uint16
	A, B uint64
}

// A Link is one end of a connection. It keeps no reference to a payload after
// the call that was given it returns.
//
// Send, Reserve and Gather refuse a frame when there is no room for it, and the
// link then calls [Receiver.Writable] once there may be. A broken link refuses
// every frame, and reports why from its next poll.
type Link interface {
	// Caps describes the link. It does not change.
	Caps() Caps

	// Start adds the link to set. From then on, polling set delivers to r.
	Start(set *poll.Set, r Receiver) error

	// Send copies one frame of at most Caps.MaxFrame bytes, or none of it.
	Send(h Header, payload []byte) bool

	// Reserve returns room for a payload of 1 to Caps.MaxFrame bytes, or nil.
	// The next call on the link must be Commit, which sends all n bytes.
	Reserve(n int) []byte
	Commit(h Header)

	// Gather sends one Bulk frame straight from the caller's memory, behind
	// what is already buffered. It takes at most Caps.MaxParts parts of
	// Caps.MaxGather bytes in all, and exists only where those are not zero.
	Gather(h Header, parts [][]byte) bool

	// Flush starts on its way whatever a link with Caps.Batches holds back.
	// What cannot leave at once leaves during later polls.
	Flush()

	// Tick is called about once a second, for keepalives below the frames and
	// for giving back the memory of an idle link.
	Tick()

	// PeerMemory and RDMA return the link's optional abilities, or nil.
	PeerMemory() PeerMemory
	RDMA() RDMA

	// Close frees the link, started or not, and drops what it has not sent. The
	// peer's link fails after delivering what reached it. Once Close returns,
	// nothing touches exposed memory through this link. It is never called from
	// a Receiver's method, and may be called twice.
	Close()
}

// MaxDeferred is the longest payload that is worth deferring.
const MaxDeferred = 3 << 10

// A Deferrer is a link without Caps.Batches that can still hold short frames back, when asked.
type Deferrer interface {
	// Defer is Send for a frame that may wait for the next Send, Reserve or Flush. If it
	// refuses, no call of Writable follows, and Send may still take the frame.
	Defer(h Header, payload []byte) bool
}

// A Receiver takes what a link delivers. Its methods are called only while the
// set is being polled, and may send on any link.
type Receiver interface {
	// Receive handles a frame. The payload is valid until it returns and, over
	// shared memory, may change meanwhile. A false result asks the link to
	// return from this poll as soon as it can, keeping later frames for the next.
	Receive(h Header, payload []byte) (more bool)

	// Place lets a link read the next n bytes of a Bulk frame straight to where
	// they belong. It returns at most n bytes, or nil if there is no such place.
	// The link passes the part that it filled to Receive before its poll
	// returns, and does not keep the slice.
	Place(h Header, n int) []byte

	// Writable follows a refusal. It may be spurious.
	Writable()

	// Fail reports, once and after the last frame, that the link is broken.
	Fail(err error)
}

// Caps holds a link's limits and costs. Links with equal Caps share their
// protocol tables.
type Caps struct {
	Name string // "shm", "tcp", "rc" or "mlx5"; for people, never for choosing

	MaxShort  int  // largest payload that travels in one write with its header
	MaxFrame  int  // largest payload of Send and Reserve; at least MinFrame
	MaxGather int  // largest payload of Gather
	MaxParts  int  // most parts of Gather
	Batches   bool // frames wait for Flush, or until enough have gathered

	PeerRead  bool // PeerMemory.Read worked when probed
	PeerWrite bool // the peer's PeerMemory.Write worked when probed, and can be revoked
	PeerMap   bool // PeerMemory.Share and Take work

	MaxBounce   int  // largest RDMA put or get that needs no local registration
	MaxTransfer int  // largest RDMA put or get; zero without RDMA
	GetAlign    int  // alignment that an RDMA get needs of its source; at least 1 with RDMA
	Atomics     bool // RDMA.Atomic works
	Paging      bool // the device finds this side's pages on demand, so only peers need them pinned

	// Failover is how long a sound link may stand still while it changes paths.
	// Whoever limits the time for the peer's answer adds it.
	Failover time.Duration

	Costs Costs
}

// MinFrame is the least Caps.MaxFrame: an active message's header with room to spare.
const MinFrame = 8 << 10

// Costs are a link's built-in estimates, in nanoseconds.
type Costs struct {
	Latency float64 // an empty frame, from Send to Receive
	Frame   float64 // processor time for each further frame
	Byte    float64 // each byte sent by Send or Reserve, both sides' copies included

	GatherByte float64 // each byte sent by Gather

	Direct     float64 // starting one PeerMemory or RDMA transfer
	DirectByte float64 // each byte of it

	Register     float64 // registering memory for RDMA and releasing it
	RegisterByte float64 // each byte of it
}
