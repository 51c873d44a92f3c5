package transport

// A Ticket lets the peer use one buffer until it is revoked. Zero is no ticket.
type Ticket uint64

// PeerMemory copies between two processes of one host without the link's buffers.
type PeerMemory interface {
	// Issue returns a new ticket, or zero if too many are out.
	Issue() Ticket

	// Revoke ends a ticket of this side, and reports whether the peer's writes
	// under it have stopped for good. If not, a write is under way: call it
	// again later. It comes true even if the peer is frozen or dead.
	Revoke(t Ticket) bool

	// Valid reports whether a ticket of the peer still stands. Asked after a
	// copy from a mapping, it orders that copy's loads before its own.
	Valid(t Ticket) bool

	// Read fills dst from addr in the peer, and Write copies src to there. They
	// take at most MaxPeerCopy bytes. A nil result means that the ticket stood
	// throughout. Otherwise the error is ErrRevoked, ErrDenied (use frames from
	// now on), or says why the peer is lost. With ErrRevoked, Read also reports
	// whether it wrote to dst.
	Read(t Ticket, addr uint64, dst []byte) (touched bool, err error)
	Write(t Ticket, addr uint64, src []byte) error

	// CopyList is Write, or else Read, for 1 to MaxPeerPieces pieces that are not
	// empty. The peer's Revoke waits for it in both directions.
	CopyList(t Ticket, list []Piece, write bool) error

	// Share passes a copy of a descriptor to the peer under a name, and reports
	// whether it went. The peer can Take it, once, as soon as it has received
	// any frame sent afterwards. It then owns the descriptor.
	Share(name uint64, fd int) bool
	Take(name uint64) (fd int, ok bool)
}

// MaxPeerCopy bounds one raw system call, which the garbage collector cannot interrupt.
const MaxPeerCopy = 512 << 10

// MaxPeerPieces bounds the pieces of one such call.
const MaxPeerPieces = 128
