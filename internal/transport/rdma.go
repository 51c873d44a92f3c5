package transport

import "net"

// A Port is one port of an RDMA adapter.
type Port struct {
	Name        string  // as Interfaces names it, such as "mlx5_0:1"
	Description string  // the name with its addresses, for people
	PCI         string  // the adapter's address, such as "0000:3b:00.0"; empty if it has none
	Gbits       float64 // signalling rate
}

// A Fabric is one port as one [poll.Set] uses it. Keys and registrations mean
// nothing to another fabric, even one on the same port.
type Fabric interface {
	// Port needs no lock.
	Port() Port

	// Err returns why the device has failed for good, or nil. It needs no lock.
	Err() error

	// Register pins b, which must not be empty. It needs no lock, and can take
	// a third of a second for each GiB. With Paging and no remote right it
	// pins nothing, and it and Close return at once.
	Register(b []byte, rights Rights) (Registration, error)

	// RegisterDMABuf is Register for another device's memory, which starts at
	// offset in the dma-buf fd. The caller keeps fd. Here and in transfers, b only
	// names addresses, and is never read or written; it starts as far into its
	// page as offset does. If the system cannot do it, the error matches
	// [errors.ErrUnsupported]. With a negative fd, the adapter's driver must find the
	// memory by its addresses, as it can with nvidia-peermem.
	RegisterDMABuf(b []byte, fd int, offset uint64, rights Rights) (Registration, error)

	// PreparePath makes one end of a connection. It and the methods of its result
	// are called without the lock. Connections with different paths take different
	// routes where the network has several. Both ends give the same path.
	PreparePath(path int) (Pending, error)

	// Atomics reports whether the device has 8-byte atomics.
	Atomics() bool

	// Paging is as in Caps.
	Paging() bool

	// Close frees the device, after every link and registration.
	Close()
}

// A Bundle is several ports as one Fabric.
type Bundle interface {
	Fabric

	// Combine makes one registration of those that onPort returns. Until that is
	// closed, it also calls onPort, without any lock, for each port that is
	// added or opened again. It fails only if onPort does for every port.
	Combine(m Exposure, onPort func(Fabric) (Registration, error)) (Registration, error)
}

// An Exposure describes memory that a [Bundle] registers.
type Exposure struct {
	Bytes      []byte
	Rights     Rights
	AtomicPort string // the name of the one port that serves its atomics
	Borrowed   bool   // the ports' registrations are the caller's to close
	OnDevice   bool   // Bytes only names addresses
	PCI        string // the address of that device, if it is known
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

	// OnDevice says that a put goes to a device's memory, which the key must also
	// allow to be read: only a read of that memory shows that a write has reached it.
	OnDevice bool
}

// AtomicOp is one of the two atomics that devices have.
type AtomicOp uint8

// Both work on an aligned 8-byte word in the byte order of its host.
const (
	FetchAdd AtomicOp = iota
	CompareSwap
)

// A Completion learns how an RDMA operation ended, exactly once, during a poll
// or Link.Close. An error means that the link is broken, unless it is ErrInterrupted
// or ErrUnreachable.
type Completion interface {
	Complete(old uint64, err error)
}

// A Piece is one contiguous part of a list, on both sides.
type Piece struct {
	Local  []byte
	Remote Target
}

// RDMA is one-sided access by the device. Operations and frames leave and
// complete in the order given, and a frame arrives after earlier puts have taken
// effect. Otherwise only Fence orders their effects. A put that has completed has
// reached the peer's device, but only Drain shows that its processor can see it.
//
// Like Send, an operation may be refused for lack of room.
type RDMA interface {
	Fabric() Fabric

	// Width returns how many times the work of one plain connection must be under way to keep the link busy: at least one.
	Width() int

	// Put writes 1 to Caps.MaxTransfer bytes. With a nil registration it copies
	// src, of at most Caps.MaxBounce bytes, before it returns, and done may be nil
	// unless the target is on a device.
	Put(src []byte, local Registration, to Target, done Completion) bool

	// Get reads 1 to Caps.MaxTransfer bytes, or to Caps.MaxBounce with a nil
	// registration. The link may write dst until it calls done.
	Get(dst []byte, local Registration, from Target, done Completion) bool

	// PutList and GetList start the first pieces of a list with one doorbell, and
	// return how many. Each is limited as for Put or Get. If they take any, they
	// call done once, when all of those have completed. Taking fewer than all is
	// a refusal of the rest. They do not keep the list.
	PutList(list []Piece, local Registration, done Completion) (taken int)
	GetList(list []Piece, local Registration, done Completion) (taken int)

	// Atomic adds operand, or stores it if the word equals compare.
	Atomic(op AtomicOp, at Target, operand, compare uint64, done Completion) bool

	// Fence makes earlier operations take effect before later ones and frames.
	Fence()

	// Drain calls done once every earlier operation has completed and taken
	// effect. It is never refused.
	Drain(done Completion)

	// Push is Drain for the puts that have completed, and holds up none that are under way. It covers
	// the peer's host memory, or the device's memory that at lies in if that is OnDevice.
	Push(at Target, done Completion)
}
