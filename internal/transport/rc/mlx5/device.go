// Package mlx5 is a device for the rc engine that writes the rings of a ConnectX
// NIC itself. An [Adapter] sets the queues up and hands over their memory; after
// that, posting and polling call no C and allocate nothing.
//
// It is experimental: it has run against package nicmodel, never on hardware.
package mlx5

import (
	"errors"
	"fmt"
	"runtime"
	"sync"

	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/rc"
)

// An Adapter is the part of a NIC that is not on the fast path. Its methods mean
// what those of [rc.Device] do.
type Adapter interface {
	Limits() rc.Limits
	Register(b []byte, rights transport.Rights) (rc.Memory, error)
	RegisterDMABuf(b []byte, fd int, offset uint64, rights transport.Rights) (rc.Memory, error)
	Report(report func(rc.Event))
	Watch(wake func()) (fd int)
	Close()

	// Rings is called once, before anything has used either ring.
	Rings() (CompletionMemory, ReceiveMemory, error)

	// NewConnection makes a queue pair. All have send rings of one size.
	NewConnection() (Connection, SendMemory, error)

	// Notices consumes the notices that followed arming, and returns how many.
	Notices() int
}

// A Connection is the part of an [rc.QueuePair] that is not on the fast path.
type Connection interface {
	Number() uint32
	Address() []byte
	Connect(peer []byte, path int) error
	PostReceives(bufs []rc.Receive) error
	Break()
	Close()
}

// postCost estimates a post, in nanoseconds, for choosing protocols.
const postCost = 40

type device struct {
	Adapter
	limits      rc.Limits
	completions completionRing
	receives    receiveRing

	mu        sync.Mutex // guards the maps, since queue pairs are made beside the data path
	queues    map[uint32]*queuePair
	registers map[*byte]*register
}

// New drives the rings of a. The device owns a, which is closed if New fails.
func New(a Adapter) (rc.Device, error) {
	d := &device{
		Adapter:   a,
		queues:    make(map[uint32]*queuePair),
		registers: make(map[*byte]*register),
	}
	if err := d.open(); err != nil {
		a.Close()
		return nil, &rc.Unusable{Reason: "cannot drive the mlx5 rings: " + err.Error(), Fix: useRC}
	}
	return d, nil
}

const useRC = "use the rc transport instead"

func (d *device) open() error {
	if !haveFences {
		return errors.New("no device barriers for " + runtime.GOARCH)
	}
	completions, receives, err := d.Rings()
	if err != nil {
		return err
	}
	if err := errors.Join(d.completions.open(completions), d.receives.open(receives)); err != nil {
		return err
	}
	// The adapter rounds a send ring up by rules of its own, so ask for one.
	probe, send, err := d.NewConnection()
	if err != nil {
		return err
	}
	probe.Close()
	if err := send.check(2); err != nil {
		return err
	}

	l := d.Adapter.Limits()
	l.Name, l.Post = "mlx5", postCost
	l.SendSlots = min(len(send.Ring)/blockSize, rc.MaxSendSlots)
	// The engine needs room for two of the largest request.
	largest := min(l.SendSlots/2*blockSize, maxSegments*segmentSize)
	l.Inline = min(l.Inline, largest-inlineWriteHeader)
	l.Receives = min(l.Receives, d.receives.capacity())
	if entries := int(d.completions.count); l.Completions+l.Receives > entries {
		return fmt.Errorf("%d completion entries for %d sends and %d receives", entries, l.Completions, l.Receives)
	}
	l.MaxMore = 0         // A request here has one data segment.
	l.ClosesAside = false // The library edits the completion ring as it closes a queue pair, and polling here takes no lock.
	d.limits = l
	return nil
}

func (d *device) Limits() rc.Limits { return d.limits }

func (d *device) Slots(op rc.Opcode, inline int) int {
	if inline == 0 {
		return 1 // an atomic, the largest of these, fills one block exactly
	}
	header := inlineWriteHeader
	if op == rc.Send {
		header -= segmentSize
	}
	return (header + inline + blockSize - 1) / blockSize
}

type queuePair struct {
	Connection
	sendRing
	device *device
}

func (d *device) NewQueuePair() (rc.QueuePair, error) {
	c, m, err := d.NewConnection()
	if err != nil {
		return nil, err
	}
	if err := m.check(d.limits.SendSlots); err != nil {
		c.Close()
		return nil, fmt.Errorf("mlx5: %w", err)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	// The queue pairs of a thread domain share a register, and take turns at its halves.
	reg := d.registers[&m.Register[0]]
	if reg == nil {
		reg = &register{memory: m.Register, half: m.BlueFlame}
		d.registers[&m.Register[0]] = reg
	}
	q := &queuePair{Connection: c, device: d}
	q.sendRing = sendRing{ring: m.Ring, record: &m.Record[recordSend], register: reg, number: c.Number()}
	d.queues[q.number] = q
	return q, nil
}

func (q *queuePair) Close() {
	q.device.mu.Lock()
	delete(q.device.queues, q.number)
	q.device.mu.Unlock()
	q.Connection.Close()
}

func (d *device) PostReceives(bufs []rc.Receive) error { return d.receives.post(bufs) }
func (d *device) Arm()                                 { d.completions.arm() }
func (d *device) Notify()                              { d.completions.notices += uint32(d.Notices()) }

func isPowerOfTwo(n int) bool { return n > 0 && n&(n-1) == 0 }
