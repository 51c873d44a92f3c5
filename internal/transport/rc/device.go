package rc

import (
	"errors"

	"github.com/weft-hpc/weft/internal/transport"
)

// A Device is one port of an RDMA adapter, opened with the [Sizes] of one
// fabric: a completion queue, which sends and receives share, and if it can a
// shared receive queue. It checks nothing: the engine never overruns a queue or a limit.
//
// The slow calls may run beside any other: those that register memory, Memory.Close,
// NewQueuePair, and those of a queue pair until it has been connected.
type Device interface {
	// Limits does not change.
	Limits() Limits

	// Slots returns how many send queue slots a request takes, given its bytes
	// of inline data. It is at least 1, and depends on its arguments alone.
	Slots(op Opcode, inline int) int

	// Register pins b, which is not empty, under its virtual addresses.
	Register(b []byte, rights transport.Rights) (Memory, error)

	// RegisterDMABuf is as in [transport.Fabric].
	RegisterDMABuf(b []byte, fd int, offset uint64, rights transport.Rights) (Memory, error)

	// NewQueuePair makes a queue pair that receives from the shared queue, or with
	// Limits.PairReceives from its own.
	NewQueuePair() (QueuePair, error)

	// PostReceives adds buffers to the shared receive queue. It keeps the
	// buffers but not the slice.
	PostReceives(bufs []Receive) error

	// Poll takes completions, oldest first, and returns how many. It returns
	// fewer than len(into) only if there are no more. An error ends the fabric.
	Poll(into []Completion) (int, error)

	// Watch is called once. It returns the descriptor that becomes readable
	// after Arm, or poll.NoFD if the device calls wake instead.
	Watch(wake func()) (fd int)

	// Report is called once. Until Close returns, the device passes each event to
	// report, from any goroutine.
	Report(report func(Event))

	// Arm asks for one notice when the next completion arrives.
	Arm()

	// Notify consumes the notices that made the descriptor readable.
	Notify()

	// Close frees the device, after its queue pairs and memory.
	Close()
}

// Sizes are what a fabric asks of a device that is being opened.
type Sizes struct {
	SendQueue   int // requests, of any kind, in each queue pair
	Completions int // entries of the completion queue for sends; it must hold Receives more
	Receives    int // most receive buffers, of all queue pairs
	Inline      int // bytes of inline data
}

// Limits are what an open device gives, which may be less than was asked.
type Limits struct {
	Name string // of the transport: "rc" or "mlx5"

	SendSlots   int // in each queue pair, in the unit of Slots; at most MaxSendSlots
	Completions int // as in Sizes
	Receives    int // as in Sizes
	Inline      int // most inline data in a Send or Write
	MaxMessage  int // most bytes of one request
	MaxMore     int // most further pieces of a Write or Read
	GetAlign    int // what the remote address of a Read must be a multiple of, if anything

	PairReceives int // buffers of each queue pair, if they cannot be shared; otherwise zero

	Atomics bool // 8-byte atomics; the engine finds out the byte order of their replies
	Ordered bool // a write takes effect before any later request of its queue pair
	Visible bool // a write that this device has acknowledged is in memory

	ClosesAside bool // closing a broken queue pair is one of the slow calls

	// With Paging, PagingKey is a local key for all of this process's memory.
	Paging    bool
	PagingKey uint32

	// Nanoseconds: a small message one way, posting a request, and a byte on the wire.
	Latency, Post, Byte float64
}

// MaxSendSlots keeps 16-bit sequence numbers comparable in a circle.
const MaxSendSlots = 1 << 14

// Memory is a registration.
type Memory interface {
	Keys() (local, remote uint32)
	Close()
}

// A QueuePair is one end of a reliable connection.
type QueuePair interface {
	// Number names it in completions.
	Number() uint32

	// Address is what the peer passes to Connect: at most 192 bytes.
	Address() []byte

	// Connect makes it ready to receive and send. The address comes from the
	// peer and must be checked. A send waits for ever for a receive buffer.
	// The path is as in [transport.Fabric.PreparePath].
	Connect(peer []byte, path int) error

	// PostReceives is that of a Device, for one with Limits.PairReceives.
	PostReceives(bufs []Receive) error

	// Post adds a request to the send queue. It keeps neither r, nor the list More, nor inline data.
	Post(r *Request)

	// Ring starts what was posted since the last Ring, which is at least one
	// request. The engine calls it before it uses another queue pair or polls.
	// After an error, some of those requests may never complete.
	Ring() error

	// Break moves it to the error state, in which it takes no more receives, and serves the peer no more.
	// The engine then waits a short time for [LastRequest], empties the completion
	// queue, and calls Close.
	Break()

	// Close destroys it. It then touches no memory and adds no completion.
	// Those it added may still be polled, and the engine does so at once. A receive
	// that it had begun to fill and did not complete is posted again.
	Close()
}

// Opcode is the kind of a request.
type Opcode uint8

// The requests of a reliable connection.
const (
	Send Opcode = iota
	Write
	Read
	FetchAdd
	CompareSwap
)

// Flags modify a request.
type Flags uint8

const (
	// Signaled asks for a completion. A request that fails has one regardless.
	Signaled Flags = 1 << iota
	// Fenced holds the request until earlier reads and atomics have completed.
	Fenced
	// Inline has Post copy Local, which is not empty and need not be registered.
	Inline
)

// A Request is one entry of a send queue.
type Request struct {
	Op    Opcode
	Flags Flags

	// Seq is the index of its first slot, modulo 65,536: the sum of the Slots of
	// all that the queue pair was given before.
	Seq uint16

	// Local is the source of a Send or Write, the destination of a Read, or 8
	// aligned bytes for an atomic's reply. A Write may leave it empty, and then
	// has no keys either.
	LocalKey uint32
	Local    []byte

	// More continues the Local of a Write or Read that is not inline, under the same key.
	More [][]byte

	Remote           transport.Target // for all but Send
	Operand, Compare uint64           // what to add or swap in; what to expect
}

// Len returns the bytes of Local and More.
func (r *Request) Len() int { return length(r.Local, r.More) }

func length(first []byte, more [][]byte) int {
	n := len(first)
	for _, b := range more {
		n += len(b)
	}
	return n
}

// A Receive is a buffer for one message.
type Receive struct {
	Buf []byte
	Key uint32
	ID  uint16 // below Limits.Receives, and unique among those posted to its queue
}

// A Completion reports a received message, or a request and all before it.
type Completion struct {
	QueuePair uint32
	Len       uint32 // of a received message, which is in its buffer by now
	ID        uint16 // Request.Seq or Receive.ID
	Received  bool   // ID names a receive buffer, even if Status is not Success
	Status    Status
}

// Status says how a request or receive ended. Any but Success breaks the queue pair.
type Status uint8

// What devices report, reduced to what tells causes apart.
const (
	Success       Status = iota
	Flushed              // the queue pair was broken already
	RetryExceeded        // the peer's device does not answer
	RemoteAccess         // it refused a key, an address or a right
	RemoteFault          // it refused or failed the request for another reason
	LocalFault           // a bad length, key or request here, or a failed device
)

var statusErrors = [...]error{
	Flushed:       errors.New("the RDMA connection broke"),
	RetryExceeded: errors.New("the peer's RDMA device does not answer"),
	RemoteAccess:  errors.New("the peer's RDMA device refused an access to memory"),
	RemoteFault:   errors.New("the peer's RDMA device refused a request"),
	LocalFault:    errors.New("the RDMA device failed a request"),
}

func (s Status) err() error { return statusErrors[min(s, LocalFault)] }

// An Unusable says why a device cannot be opened, and what a person can do about it.
type Unusable struct {
	Reason, Fix string
}

func (u *Unusable) Error() string { return u.Reason + "; " + u.Fix }
