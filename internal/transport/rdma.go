package transport

import "net"

// A Fabric is an RDMA device as one worker uses it.
type Fabric interface {
	// Register pins b, which must not be empty. It needs no lock.
	Register(b []byte, rights Rights) (Registration, error)

	// Prepare makes one end of a connection.
	Prepare() (Pending, error)

	// Atomics reports whether the device has 8-byte atomics.
	Atomics() bool

	// Close frees the device, after every link and registration.
	Close()
}

// Pending is an end that waits for the address of the other.
type Pending interface {
	// Address is what the peer passes to Connect: at most 256 bytes.
	Address() []byte

	// Connect uses up the Pending, whatever it returns. Neither side may send
	// until both have connected. Unless control is nil, a link that is returned
	// owns it from Start on, never writes to it, and fails when it ends.
	Connect(peer []byte, control net.Conn) (Link, error)

	Close()
}

// Rights say what a device may do to registered memory besides reading it locally.
type Rights uint8

// The rights of a registration. RemoteWrite and RemoteAtomic imply LocalWrite.
const (
	LocalWrite Rights = 1 << iota
	RemoteRead
	RemoteWrite
	RemoteAtomic
)

// A Registration is memory that a device may use.
type Registration interface {
	// Target returns how a peer names b, which lies in the registered memory.
	Target(b []byte) Target

	// Close needs no lock. A peer that uses the memory afterwards breaks its link.
	Close()
}

// A Target is an address in a peer's registered memory.
type Target struct {
	Addr uint64
	Key  uint32
}

// AtomicOp is one of the two atomics that devices have.
type AtomicOp uint8

// Both work on an aligned 8-byte word in the byte order of its host.
const (
	FetchAdd AtomicOp = iota
	CompareSwap
)

// A Completion learns how an RDMA operation ended, exactly once, during a poll
// or Link.Close. An error means that the link is broken.
type Completion interface {
	Complete(old uint64, err error)
}

// RDMA is one-sided access by the device. Operations and frames leave in the
// order given. Like Send, an operation may be refused for lack of room.
type RDMA interface {
	Fabric() Fabric

	// Put writes 1 to Caps.MaxTransfer bytes. With a nil registration it copies
	// src, of at most Caps.MaxBounce bytes, before it returns, and done may be nil.
	Put(src []byte, local Registration, to Target, done Completion) bool

	// Get reads 1 to Caps.MaxTransfer bytes, or to Caps.MaxBounce with a nil
	// registration. The link may write dst until it calls done.
	Get(dst []byte, local Registration, from Target, done Completion) bool

	// Atomic adds operand, or stores it if the word equals compare.
	Atomic(op AtomicOp, at Target, operand, compare uint64, done Completion) bool

	// Fence makes earlier operations take effect before later ones and frames.
	Fence()

	// Drain calls done once every earlier operation has completed. It is never refused.
	Drain(done Completion)
}
