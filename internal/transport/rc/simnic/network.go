// Package simnic is an RDMA network in memory, for tests. It is stricter than
// hardware: it records any overrun queue, bad key or oversized message, and it
// takes every liberty that a reliable connection allows. Requests wait, their
// completions wait longer, and a read or atomic takes effect as late as it can.
package simnic

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/weft-hpc/weft/internal/transport/rc"
)

// Mode says what moves a network.
type Mode uint8

const (
	// Stepped moves only in Step, so one goroutine can replay a seed.
	Stepped Mode = iota
	// Instant does all that it can within each call.
	Instant
	// Delayed does a little within each call, and the rest when a device is armed.
	Delayed
)

// Options describe a network and its devices.
type Options struct {
	Mode Mode
	Rand *rand.Rand // chooses what happens next; nil for a fixed seed

	MaxMessage       int  // zero for 1 GiB
	NoAtomics        bool // the devices have none
	BigEndianReplies bool // of atomics
	ErasesOnClose    bool // the completions of a queue pair vanish when it is closed
	LosesOnClose     bool // so does the buffer of a message that it is receiving, as on Soft-RoCE

	Reorders       bool // writes and reads pass earlier writes, as with adaptive routing
	LateVisibility bool // a write is acknowledged before it is in memory
	RelaxedOnly    bool // and then passes earlier ones on its way there
	Overpromises   bool // the devices claim to do none of these three
	Corrupts       bool // a bit changes in each write or read of a page or more

	PairReceives int  // if not zero there is no shared queue, and each queue pair has so many
	NoDMABuf     bool // the devices cannot register one
	Paging       bool // they have a local key for all memory, and fail a request whose pages fault

	// LockedMemory is how much of the host's memory all devices may have registered; zero for any amount.
	LockedMemory int

	// PeerMemory, if not nil, finds a device's memory by its address, as nvidia-peermem does.
	PeerMemory func(addr uint64, n int) []byte

	// TooFar, if not nil, says that a port cannot register the device's memory at an address.
	TooFar func(port int, addr uint64) bool

	// LastRequestAfter is how long a broken queue pair goes on holding a shared
	// receive, which is lost if it is closed sooner. If negative, it holds none and
	// never says so.
	LastRequestAfter time.Duration

	// Partitions is each port's table of keys; nil for one full membership.
	Partitions []uint16

	// A request takes SlotScale slots, or twice as many with over 32 bytes
	// inline. A large scale makes sequence numbers wrap soon. With zero, it takes one.
	SlotScale int

	// AllowBadAccess makes a bad remote key, address or right only break the
	// connection, as on hardware.
	AllowBadAccess bool

	// OnViolation, if not nil, is told of each violation, with the network locked.
	OnViolation func(error)
}

// A Network joins devices. It is safe for concurrent use.
type Network struct {
	opt Options
	id  uint64 // tells its addresses from those of another network or process

	mu        sync.Mutex
	pairs     map[uint32]*queuePair
	busy      []*queuePair // those with requests that were rung and may be able to move
	devices   []*device    // those that are open
	hiding    []*device    // those with writes that are not yet visible
	ports     map[int]portState
	slow      func(bytes int)
	readOnly  []byte
	locked    int    // bytes
	lastID    uint32 // of queue pairs and keys
	violation error
	cut, held bool
}

// New returns a network without devices.
func New(opt Options) *Network {
	if opt.Rand == nil {
		opt.Rand = rand.New(rand.NewPCG(1, 1))
	}
	if opt.MaxMessage == 0 {
		opt.MaxMessage = 1 << 30
	}
	if opt.Partitions == nil {
		opt.Partitions = []uint16{0xffff}
	}
	opt.LateVisibility = opt.LateVisibility || opt.RelaxedOnly
	return &Network{opt: opt, id: rand.Uint64(), pairs: make(map[uint32]*queuePair), ports: make(map[int]portState)}
}

// Violation returns the first rule that was broken, or nil.
func (n *Network) Violation() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.violation
}

func (n *Network) violate(format string, args ...any) {
	err := fmt.Errorf("simnic: "+format, args...)
	if n.violation == nil {
		n.violation = err
	}
	if n.opt.OnViolation != nil {
		n.opt.OnViolation(err)
	}
}

// Step carries out or completes one request, and reports false if none can move.
func (n *Network) Step() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.step()
}

func (n *Network) step() bool {
	if n.held {
		return false
	}
	// Writes stay hidden while anything else can happen, or nearly.
	if len(n.hiding) > 0 && n.opt.Rand.IntN(16) == 0 {
		return n.revealOne()
	}
	for len(n.busy) > 0 {
		q := n.busy[n.opt.Rand.IntN(len(n.busy))]
		eager := n.opt.Rand.IntN(3) > 0
		if !q.stalled() && (eager && q.begin() || q.complete() || q.begin()) {
			n.track(q, q.rung > 0)
			return true
		}
		// It waits for a receive buffer or a port, and costs the others nothing meanwhile.
		n.track(q, false)
		to := q.dev
		if peer := n.pairs[q.peer]; peer != nil {
			to = peer.dev
		}
		if !q.parked {
			q.parked, to.parked = true, append(to.parked, q)
		}
	}
	return n.revealOne()
}

func (n *Network) track(q *queuePair, busy bool) {
	switch {
	case busy && !q.busy:
		n.busy = append(n.busy, q)
	case !busy && q.busy:
		i := slices.Index(n.busy, q)
		n.busy = slices.Delete(n.busy, i, i+1)
	}
	q.busy = busy
}

// unpark has the queue pairs that wait for d try again.
func (n *Network) unpark(d *device) {
	for _, q := range d.parked {
		q.parked = false
		n.track(q, q.rung > 0)
	}
	d.parked = d.parked[:0]
}

func (n *Network) unparkAll() {
	for _, d := range n.devices {
		n.unpark(d)
	}
}

// advance moves the network after a call on d, all the way if d may not call again.
func (n *Network) advance(d *device, all bool) {
	if n.opt.Mode == Stepped {
		return
	}
	if all || n.opt.Mode == Instant {
		for more := true; more; {
			more = n.step()
		}
		return
	}
	for range n.opt.Rand.IntN(8) {
		if !n.step() {
			return
		}
	}
	if len(n.busy)+len(n.hiding) > 0 && d.armed {
		d.notice()
	}
}

// Cut says whether every request is lost on the way, as if a cable were pulled.
func (n *Network) Cut(cut bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.cut = cut
	n.unparkAll()
}

// Hold says whether every request waits, as on a congested network.
func (n *Network) Hold(held bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.held = held
	n.advance(nil, true)
}

// Destroying is what Slow's function gets when a queue pair is closed.
const Destroying = -1

// Slow has each later registration call wait with its size, each connection with
// zero and each close of one with Destroying, as the kernel's work for them.
func (n *Network) Slow(wait func(bytes int)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.slow = wait
}

func (n *Network) enterKernel(bytes int) {
	n.mu.Lock()
	wait := n.slow
	n.mu.Unlock()
	if wait != nil {
		wait(bytes)
	}
}

// Open is NewDevice in the form that other devices are opened.
func (n *Network) Open(s rc.Sizes) (rc.Device, error) { return n.OpenPort(0, s) }
