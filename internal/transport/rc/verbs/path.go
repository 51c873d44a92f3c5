package verbs

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"

	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/rc"
)

// An end is what the peer of a queue pair must know. Numbers are little-endian.
//
//	| kind | MTU | reads | LID (2) | queue pair (4) | first packet (4) | GID (16) | LID bits | partition (2) |
type end struct {
	kind   linkKind
	mtu    uint8 // an enum ibv_mtu
	reads  uint8 // reads and atomics that it serves at once
	lid    uint16
	number uint32
	packet uint32
	gid    netip.Addr

	lidBits   uint8
	partition uint16 // zero on RoCE
}

const (
	endSize = 32
	max24   = 1<<24 - 1 // queue pair and packet numbers have 24 bits
	maxMTU  = 5         // IBV_MTU_4096
)

// A linkKind is a packet format. Two ends must have the same.
type linkKind uint8

const (
	infiniBand linkKind = iota
	roceV1
	roceV2IPv4
	roceV2IPv6
)

var linkKinds = [...]string{"InfiniBand", "RoCE v1", "RoCE v2 over IPv4", "RoCE v2 over IPv6"}

// end describes the port by its first GID.
func (p Port) end(reads uint8) end {
	g := p.GIDs[0]
	e := end{mtu: p.mtu, reads: reads, lid: p.lid, gid: g.Addr, lidBits: p.lidBits, partition: p.partitionKey()}
	switch {
	case !p.Ethernet:
	case !g.Routable:
		e.kind = roceV1
	case g.Addr.Is4In6():
		e.kind = roceV2IPv4
	default:
		e.kind = roceV2IPv6
	}
	return e
}

func (e end) encode() []byte {
	b := binary.LittleEndian.AppendUint16([]byte{byte(e.kind), e.mtu, e.reads}, e.lid)
	b = binary.LittleEndian.AppendUint32(b, e.number)
	b = binary.LittleEndian.AppendUint32(b, e.packet)
	gid := e.gid.As16()
	return binary.LittleEndian.AppendUint16(append(append(b, gid[:]...), e.lidBits), e.partition)
}

// peer decodes the other end, and checks that e can reach one like it.
func (e end) peer(b []byte) (end, error) {
	if len(b) != endSize {
		return end{}, fmt.Errorf("%w: a verbs address of %d bytes", transport.ErrProtocol, len(b))
	}
	p := end{
		kind: linkKind(b[0]), mtu: b[1], reads: b[2],
		lid:    binary.LittleEndian.Uint16(b[3:]),
		number: binary.LittleEndian.Uint32(b[5:]),
		packet: binary.LittleEndian.Uint32(b[9:]),
		gid:    netip.AddrFrom16([16]byte(b[13:])),

		lidBits:   b[29],
		partition: binary.LittleEndian.Uint16(b[30:]),
	}
	switch {
	case int(p.kind) >= len(linkKinds), p.mtu < 1, p.mtu > maxMTU, p.reads == 0,
		p.number < 2, p.number > max24, p.packet > max24, p.gid.Unmap().IsMulticast():
		return end{}, fmt.Errorf("%w: a malformed verbs address %x", transport.ErrProtocol, b)
	case p.kind != e.kind:
		return end{}, errors.New("this side uses " + linkKinds[e.kind] + " and the peer " + linkKinds[p.kind])
	case e.partition != 0 && p.partition != 0 && !rc.PartitionsMeet(e.partition, p.partition):
		return end{}, fmt.Errorf("partition key %#04x on this side does not reach %#04x at the peer; set partition in WEFT_RDMA", e.partition, p.partition)
	}
	return p, nil
}

// routed reports whether packets to p need a global route header.
func (e end) routed(p end) bool {
	mine, theirs := e.gid.As16(), p.gid.As16()
	return e.kind != infiniBand || [8]byte(mine[:]) != [8]byte(theirs[:])
}

// route returns what makes a path differ from the others to p. On InfiniBand that is
// the low bits of both LIDs. On RoCE v2 it is the flow label, from which the UDP
// source port is made. That depends on both queue pairs too, so that the
// connections between two adapters spread over the network's routes.
func (e end) route(p end, path int) (lidBits uint8, flowLabel uint32) {
	const portBits, mostLIDBits, golden = 14, 7, 0x9e3779b97f4a7c15
	if e.kind == infiniBand {
		return uint8(path & (1<<min(e.lidBits, p.lidBits, mostLIDBits) - 1)), 0
	}
	pair := uint64(min(e.number, p.number))<<24 | uint64(max(e.number, p.number))
	return 0, (uint32(pair*golden>>(64-portBits)) + uint32(path)) & (1<<portBits - 1)
}
