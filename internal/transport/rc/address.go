package rc

import (
	"encoding/binary"
	"fmt"

	"github.com/weft-hpc/weft/internal/transport"
)

// An address tells the peer how to reach a queue pair. Numbers are little-endian.
//
//	| abilities | largest transfer (4) | probe address (8) | probe key (4) | mark (4) | receives (2) | the device's address |
type address struct {
	atomics, ordered, visible bool // as in Limits

	largest  uint32
	probe    transport.Target
	mark     uint32
	receives int // buffers that the link can count on
	device   []byte
}

const addressHeader = 23

// abilities lists the flags of the first byte, from its lowest bit on.
func (a *address) abilities() []*bool { return []*bool{&a.atomics, &a.ordered, &a.visible} }

func (a *address) encode() []byte {
	le, b := binary.LittleEndian, []byte{0}
	for bit, has := range a.abilities() {
		if *has {
			b[0] |= 1 << bit
		}
	}
	b = le.AppendUint32(b, a.largest)
	b = le.AppendUint32(le.AppendUint64(b, a.probe.Addr), a.probe.Key)
	b = le.AppendUint16(le.AppendUint32(b, a.mark), uint16(a.receives))
	return append(b, a.device...)
}

func parseAddress(b []byte) (address, error) {
	le := binary.LittleEndian
	if len(b) < addressHeader {
		return address{}, fmt.Errorf("%w: an RDMA address of %d bytes", transport.ErrProtocol, len(b))
	}
	a := address{
		largest: le.Uint32(b[1:]), probe: transport.Target{Addr: le.Uint64(b[5:]), Key: le.Uint32(b[13:])},
		mark: le.Uint32(b[17:]), receives: int(le.Uint16(b[21:])), device: b[addressHeader:],
	}
	for bit, has := range a.abilities() {
		*has = b[0]&(1<<bit) != 0
	}
	if a.largest < maxMessage {
		return address{}, fmt.Errorf("%w: its RDMA device carries only %d bytes", transport.ErrProtocol, a.largest)
	}
	return a, nil
}
