// Package nicmodel is the ring interface of a ConnectX NIC, in software, for
// tests. It decodes what package mlx5 writes to its rings, has another
// [rc.Device] carry the requests out, and writes the completions back.
//
// It shares no constant or helper with the code that encodes: every structure is
// declared here, field by field. It is stricter than hardware, and reports what
// a NIC would ignore or misread. It cannot show that barriers are sufficient.
package nicmodel

import (
	"encoding/binary"
	"fmt"
	"math/bits"
	"sync"
	"sync/atomic"

	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/rc"
	"github.com/weft-hpc/weft/internal/transport/rc/mlx5"
)

// Options choose among the ways in which NICs and their set-up differ.
type Options struct {
	EntrySize     int  // of a completion: 64 or 128
	BlueFlame     int  // bytes in each half of the register; zero for doorbells only
	ReceiveStride int  // of a receive entry: 32 or more
	Scatter       bool // small payloads arrive in their completions

	// Violation learns of the first thing that a NIC would not have accepted.
	// From then on the device's Ring and Poll fail.
	Violation func(error)
}

// Wrap returns the mlx5 device, running on a model whose wire is the given
// device. That must take one slot for a request, and wake by function.
func Wrap(wire rc.Device, o Options) (rc.Device, error) {
	n := newNIC(wire, o)
	driver, err := mlx5.New(n)
	if err != nil {
		return nil, err
	}
	return &bus{Device: driver, nic: n}, nil
}

// A bus gives the model its turn around the driver's calls, as a store to a
// register or a write by the NIC would. The driver has no hook for it.
type bus struct {
	rc.Device
	nic *nic
}

type busQueuePair struct {
	rc.QueuePair
	queue *queue
}

func (b *bus) NewQueuePair() (rc.QueuePair, error) {
	q, err := b.Device.NewQueuePair()
	if err != nil {
		return nil, err
	}
	return busQueuePair{q, b.nic.queue(q.Number())}, nil
}

func (q busQueuePair) Ring() error {
	if err := q.QueuePair.Ring(); err != nil {
		return err
	}
	return q.queue.nic.step(q.queue.doorbell)
}

func (b *bus) PostReceives(bufs []rc.Receive) error {
	if err := b.Device.PostReceives(bufs); err != nil {
		return err
	}
	return b.nic.step(b.nic.fetchReceives)
}

func (b *bus) Poll(into []rc.Completion) (int, error) {
	if b.nic.unread.Load() > 0 {
		b.Notify() // as a poll set does when a real NIC's descriptor is readable
	}
	if err := b.nic.step(b.nic.writeCompletions); err != nil {
		return 0, err
	}
	return b.Device.Poll(into)
}

func (b *bus) Arm() {
	b.Device.Arm()
	_ = b.nic.step(b.nic.arm) // the next Poll returns it
}

// A nic is the [mlx5.Adapter] of the model.
type nic struct {
	Options
	wire   rc.Device
	limits rc.Limits
	broken error

	register register
	receives receiveQueue
	completionQueue

	wake   func()
	unread atomic.Int32 // notices that the driver has not consumed

	mu      sync.Mutex // guards the maps
	queues  map[uint32]*queue
	regions map[uint32]region
}

func newNIC(wire rc.Device, o Options) *nic {
	n := &nic{
		Options: o, wire: wire, limits: wire.Limits(),
		queues:  make(map[uint32]*queue),
		regions: make(map[uint32]region),
	}
	n.register.init(o.BlueFlame)
	n.receives.init(n.limits.Receives, o.ReceiveStride)
	n.initCompletions(n.limits.Completions+n.limits.Receives, o.EntrySize)
	return n
}

// step runs a part of the NIC, unless an earlier one met a violation.
func (n *nic) step(part func() error) error {
	if n.broken != nil {
		return n.broken
	}
	if err := part(); err != nil {
		n.broken = fmt.Errorf("NIC model: %w", err)
		n.Violation(n.broken)
	}
	return n.broken
}

func (n *nic) Limits() rc.Limits { return n.limits }
func (n *nic) Close()            { n.wire.Close() }

func (n *nic) Report(report func(rc.Event)) { n.wire.Report(report) }

func (n *nic) queue(number uint32) *queue {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.queues[number]
}

func (n *nic) Rings() (mlx5.CompletionMemory, mlx5.ReceiveMemory, error) {
	return n.memory, n.receives.memory, nil
}

func (n *nic) Watch(wake func()) int {
	n.wake = wake
	return n.wire.Watch(n.notice)
}

func (n *nic) notice() {
	n.unread.Store(1) // until it is consumed, arming repeats its number and brings no other
	n.wake()
}

func (n *nic) Notices() int {
	count := n.unread.Swap(0)
	n.noticed += uint32(count)
	return int(count)
}

type region struct {
	rc.Memory
	nic     *nic
	b       []byte
	foreign bool // b only names addresses
}

func (n *nic) Register(b []byte, rights transport.Rights) (rc.Memory, error) {
	m, err := n.wire.Register(b, rights)
	return n.remember(region{Memory: m, nic: n, b: b}, err)
}

func (n *nic) RegisterDMABuf(b []byte, fd int, offset uint64, rights transport.Rights) (rc.Memory, error) {
	m, err := n.wire.RegisterDMABuf(b, fd, offset, rights)
	return n.remember(region{Memory: m, nic: n, b: b, foreign: true}, err)
}

func (n *nic) remember(r region, err error) (rc.Memory, error) {
	if err != nil {
		return nil, err
	}
	key, _ := r.Keys()
	n.mu.Lock()
	defer n.mu.Unlock()
	n.regions[key] = r
	return r, nil
}

func (n *nic) region(key uint32) region {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.regions[key]
}

func (r region) Close() {
	key, _ := r.Keys()
	r.nic.mu.Lock()
	delete(r.nic.regions, key)
	r.nic.mu.Unlock()
	r.Memory.Close()
}

// dataSegment is a pointer to registered memory.
type dataSegment struct {
	Length, Key uint32
	Address     uint64
}

func (n *nic) resolve(s dataSegment) ([]byte, error) {
	b := n.region(s.Key).b
	length := uint64(s.Length)
	if length == 0 {
		length = 1 << 31
	}
	offset := s.Address - rc.Address(b)
	if offset > uint64(len(b)) || length > uint64(len(b))-offset {
		return nil, fmt.Errorf("%d bytes at %#x are not registered under key %#x", length, s.Address, s.Key)
	}
	return b[offset:][:length], nil
}

// decode reads a structure from the front of b, which is long enough, and returns the rest.
func decode[T any](b []byte) (v T, rest []byte) {
	n, err := binary.Decode(b, binary.BigEndian, &v)
	if err != nil {
		panic(err)
	}
	return v, b[n:]
}

// bigEndian reads a word of a doorbell record.
func bigEndian(word uint32) uint32 {
	var b [4]byte
	binary.NativeEndian.PutUint32(b[:], word)
	return binary.BigEndian.Uint32(b[:])
}

// unwritten fills memory in which the driver must leave nothing to chance.
const unwritten = 0xa5

func scribble(b []byte) []byte {
	for i := range b {
		b[i] = unwritten
	}
	return b
}

func untouched(b []byte) bool {
	for _, v := range b {
		if v != unwritten {
			return false
		}
	}
	return true
}

func roundDown(n int) int { return 1 << (bits.Len(uint(n)) - 1) }
func roundUp(n int) int   { return 1 << bits.Len(uint(n-1)) }
