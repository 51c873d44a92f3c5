package shm

import (
	"fmt"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/weft-hpc/weft/internal/base/cpu"
	"github.com/weft-hpc/weft/internal/sched/poll"
	"github.com/weft-hpc/weft/internal/transport"
)

var errGone = fmt.Errorf("%w: shm: the peer closed the link or died", transport.ErrPeerLost)

type link struct {
	consumer
	producer
	to     transport.Receiver
	chores bool // a poll has more to do than look at the ring: refused or err is set
	armed  bool // asleep may still be set

	err    error // why the link is broken
	closed bool
	handle *poll.Handle
	socket socket
	memory peerMemory
}

func (l *link) Caps() transport.Caps {
	return transport.Caps{
		Name:      "shm",
		MaxShort:  maxInline,
		MaxFrame:  maxFrame,
		PeerRead:  l.memory.canRead,
		PeerWrite: l.memory.peerWrites,
		PeerMap:   true,
		Costs:     costs(),
	}
}

// costs lie between what the benchmarks give for cores that share a cache and for cores that do not.
var costs = sync.OnceValue(func() transport.Costs {
	return transport.Costs{Latency: 180, Frame: 30, Byte: cpu.CrossingByte(), Direct: 1500, DirectByte: 0.1}
})

func (l *link) PeerMemory() transport.PeerMemory       { return &l.memory }
func (l *link) RDMA() transport.RDMA                   { return nil }
func (l *link) Gather(transport.Header, [][]byte) bool { return false }

func (l *link) Start(set *poll.Set, r transport.Receiver) (err error) {
	if l.closed {
		return transport.ErrClosed
	}
	l.to = r
	l.startNarrow()
	l.handle, err = set.Add(l, l.socket.fd, poll.Memory)
	return err
}

// Poll implements [poll.Source].
func (l *link) Poll() bool {
	// Pairs with the store in publish: whoever sees the stamp sees the frame.
	if word := atomic.LoadUint64(&l.in.slots[l.read%slotCount].word); uint8(word>>8) == stamp(l.read) {
		l.deliver(word)
		if l.refused {
			l.offerRoom()
		}
		return true
	}
	if l.read != l.readAtEmpty {
		l.caughtUp()
	}
	if l.watched > 0 {
		l.watchData()
	}
	return l.chores && l.doChores()
}

// doChores runs when the ring is empty. An error was recorded before that was
// seen, so no frame that the peer sent before it went is left behind.
func (l *link) doChores() bool {
	if l.err != nil {
		l.fail(l.err)
		return true
	}
	return l.offerRoom()
}

// Arm implements [poll.Source]. Each side stores, fences and then loads what
// the other stores, so either the next Poll sees the work or the peer sees the flag.
func (l *link) Arm() {
	l.armed = true
	atomic.StoreUint32(&l.in.asleep, 1)
	if l.refused {
		atomic.StoreUint32(&l.out.wantRoom, 1)
		l.narrowLaps = 0 // Sleeping for lack of room costs more than the pages of a wide lap.
	}
	cpu.Fence() // which Go's atomics imply, but QEMU 7 leaves out of arm64's
}

// Notify implements [poll.Source]. One packet is the usual case, and any others
// keep the socket ready.
func (l *link) Notify() {
	if l.socket.receive() == packetEnd {
		l.breakWith(errGone)
	}
}

// wake rings the doorbell unless the peer has withdrawn its flag.
func (l *link) wake(flag *uint32) {
	if atomic.SwapUint32(flag, 0) != 0 {
		l.socket.ring()
	}
}

func (l *link) heat() {
	if l.handle != nil {
		l.handle.Heat()
	}
}

func (l *link) Tick() {
	if l.err != nil {
		return
	}
	if l.socket.owed {
		l.socket.ring()
	}
	if l.read != l.toldRead {
		l.tell() // lets the peer see that its ring is drained
	}
	idle := l.dataSent == l.dataAtTick
	l.dataAtTick = l.dataSent
	if !idle {
		l.dirty = true
	} else if l.dirty && l.refresh() && l.dataFreed == l.dataSent {
		l.dirty = false
		l.startNarrow()
		_ = unix.Madvise(l.out.data[:], unix.MADV_REMOVE) // on failure the pages stay
	}
}

// breakWith refuses all frames from now on, and has a poll report err.
func (l *link) breakWith(err error) {
	if l.err == nil {
		l.err, l.chores, l.refused, l.limit = err, true, false, l.sent
		l.heat()
	}
}

func (l *link) fail(err error) {
	l.breakWith(err)
	l.handle.Remove()
	l.to.Fail(err)
}

func (l *link) Close() {
	if l.closed {
		return
	}
	if l.handle != nil {
		l.handle.Remove()
	}
	l.breakWith(transport.ErrClosed)
	// A write that is still running ends with a store to out, so its addresses
	// must not be used for anything else.
	if l.out != nil && !l.memory.revokeAll() {
		l.out = nil
	}
	unmapLater(l.in, l.out)
	l.in, l.out, l.closed = nil, nil, true
	l.socket.close()
}
