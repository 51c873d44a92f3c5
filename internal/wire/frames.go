// Package wire defines the engine's frames. Every frame has a
// [transport.Header]; the comment on each op says what its fields hold.
// Integers in payloads are little-endian. A decoder ignores bytes after the
// fields that it knows, unless it says that they are data.
package wire

import "github.com/weft-hpc/weft/internal/transport"

// Messages. An eager message whose first frame holds less than its length goes
// on in More frames, with no other message of that endpoint in between.
const (
	Tag     transport.Op = 0x01                  // A tag, B length; payload data
	Active  transport.Op = 0x02                  // Aux id, A header length, B data length; payload header, data
	More                 = 0x03 | transport.Bulk // B offset; payload data
	Abandon transport.Op = 0x04                  // the unfinished eager message is withdrawn
)

// Rendezvous. Each offer is answered by exactly one Finish.
const (
	Offer    transport.Op = 0x10                  // Aux OfferFlags, A tag or active id, B offer id; payload Source, active header
	Pull     transport.Op = 0x11                  // A offer id; payload Range
	Data                  = 0x12 | transport.Bulk // A offer id, B offset; payload data
	Pushed   transport.Op = 0x13                  // A offer id, B bytes written to the receiver's memory
	Finish   transport.Op = 0x14                  // Aux Result, A offer id, B the offer's Weight
	Withdraw transport.Op = 0x15                  // A offer id
	Segment  transport.Op = 0x16                  // A region, B size; its descriptor was shared as SegmentName(A)
)

// Credit for eager messages.
const (
	Grant  transport.Op = 0x20 // Aux GrantFlags, A bytes, B the need that was refused or 0
	Want   transport.Op = 0x21 // A bytes needed; answered by a Grant with Wanted
	Recall transport.Op = 0x22 // answered by Return
	Return transport.Op = 0x23 // A bytes
)

// One-sided access. Open, Get, Probe, Side and an Atomic with an id are
// questions, each answered by exactly one Reply. For a get to host memory, a GetData
// frame with its last byte stands for that.
const (
	Open    transport.Op = 0x30                  // A id; payload key. A mappable region's descriptor is shared as the id
	Put                  = 0x31 | transport.Bulk // Aux PutQuiet or 0, A region, B offset; payload data
	Get     transport.Op = 0x32                  // A id, B region; payload Range
	GetData              = 0x33 | transport.Bulk // A id, B offset in the range; payload data
	Atomic  transport.Op = 0x34                  // Aux operation<<8 | width, A id or 0, B region; payload Operands
	Probe   transport.Op = 0x35                  // A id, B region that must still be open, or 0
	Reply   transport.Op = 0x36                  // Aux Result, A id, B old value; payload RegionInfo, data or address
	Fault   transport.Op = 0x37                  // Aux Result of an operation that has no reply; A region and B offset of a quiet Put, or 0
	Cancel  transport.Op = 0x38                  // A id of a Get whose data is no longer wanted
	Forget  transport.Op = 0x39                  // A region; undoes one Open
	Revoke  transport.Op = 0x3a                  // A region, which is closed; B 0, or the id of a Reply that says that no device uses it
	Side    transport.Op = 0x3c                  // A id; payload RDMA address, for a second link that carries device atomics
)

// The byte stream.
const (
	Stream       transport.Op = 0x40 // payload data
	StreamWindow transport.Op = 0x41 // A bytes read
	StreamEnd    transport.Op = 0x42
)

// The endpoint itself. Arrivals count one for each whole eager message and each
// Atomic, and one for each byte of Put and Stream frames; they tell the peer of a
// side that closes whether all that it sent got there first.
const (
	Keepalive transport.Op = 0x50
	Bye       transport.Op = 0x51 // Aux ByeDrained or 0, A arrivals; only ByeAck follows
	ByeAck    transport.Op = 0x52 // everything before the peer's Bye has arrived
)

// Version is the version of these frames and of the handshake.
const Version = 2

// Limits that both sides know.
const (
	MaxHeader    = 4 << 10 // an active message's header
	MaxEager     = 1 << 20 // an eager message's data
	MaxOffers    = 1 << 17 // the Weight of a sender's unfinished offers
	MaxQuestions = 1 << 12 // a sender's unanswered questions
	StreamSpan   = 1 << 20 // stream bytes sent and not yet read, until the reader allows more
)

// Weight is what an offer counts towards MaxOffers, given its active header's length.
func Weight(header int) int { return 1 + (header+255)/256 }

// SegmentName is the name under which a region is shared for tagged sends.
// Questions' ids never have the top bit.
func SegmentName(region uint64) uint64 { return region | 1<<63 }

// OfferFlags say what is offered and how the receiver may fetch it. It may always Pull.
const (
	OfferActive uint16 = 1 << iota // an active message
	OfferEarly                     // fetch it before it is matched, if there is room
	OfferRead                      // Source.Addr can be read under Source.Key, a ticket
	OfferSplit                     // the sender will write a part if Pull gives it a ticket
	OfferMapped                    // it lies at Source.Offset of Source.Region, under the ticket
	OfferDevice                    // Source.Addr can be read by RDMA under Source.Key
	OfferSync                      // never fetch it before it is matched
)

// GrantFlags qualify a Grant.
const (
	Wanted  uint16 = 1 << iota // it answers a Want
	Crowded                    // large messages should be offered rather than sent
)

// PutQuiet marks a Put that a Probe of its region follows, and so needs a Fault
// only if the memory faults, which the Probe cannot tell.
const PutQuiet uint16 = 1

// A Result says how a transfer or a question ended.
type Result uint16

// Results. One that is not known is a refusal.
const (
	OK Result = iota
	Canceled
	NoRegion
	NoRight
	OutOfBounds
	Misaligned
	NoDevice
	Faulted
	NoCopy
)
