package rc

import (
	"encoding/binary"
	"fmt"

	"github.com/weft-hpc/weft/internal/transport"
)

// An address tells the peer how to reach a queue pair. Numbers are little-endian.
//
//	| version | largest transfer (4) | probe address (8) | probe key (4) | mark (4) | the device's address | trailer |
//
//	trailer  | promises | receives (2) | probe address (8) | mark (4) |
//
// The first probe address is zero on a device without atomics. The first release
// sends no trailer, and takes one for a part of the device's address that it may
// ignore. The second copy of the mark, which is random, shows that there is one.
type address struct {
	largest uint32
	probe   transport.Target
	atomics bool
	mark    uint32
	device  []byte

	trailer          bool // the rest is known, and the probe can be read
	ordered, visible bool // as in Limits
	receives         int  // buffers that the link can count on
}

const (
	addressVersion = 1
	addressHeader  = 21
	addressTrailer = 15

	promisesOrdered = 1 << 0
	promisesVisible = 1 << 1
)

func (a address) encode() []byte {
	le := binary.LittleEndian
	var (
		forAtomics uint64
		promises   byte
	)
	if a.atomics {
		forAtomics = a.probe.Addr
	}
	if a.ordered {
		promises |= promisesOrdered
	}
	if a.visible {
		promises |= promisesVisible
	}
	b := le.AppendUint32([]byte{addressVersion}, a.largest)
	b = le.AppendUint32(le.AppendUint64(b, forAtomics), a.probe.Key)
	b = append(le.AppendUint32(b, a.mark), a.device...)
	b = le.AppendUint16(append(b, promises), uint16(a.receives))
	return le.AppendUint32(le.AppendUint64(b, a.probe.Addr), a.mark)
}

func parseAddress(b []byte) (address, error) {
	le := binary.LittleEndian
	if len(b) < addressHeader {
		return address{}, fmt.Errorf("%w: an RDMA address of %d bytes", transport.ErrProtocol, len(b))
	}
	if b[0] != addressVersion {
		return address{}, fmt.Errorf("%w: an RDMA address of version %d", transport.ErrVersion, b[0])
	}
	a := address{
		largest: le.Uint32(b[1:]), probe: transport.Target{Addr: le.Uint64(b[5:]), Key: le.Uint32(b[13:])},
		mark: le.Uint32(b[17:]), device: b[addressHeader:],
	}
	a.atomics = a.probe.Addr != 0
	if a.largest < maxMessage {
		return address{}, fmt.Errorf("%w: its RDMA device carries only %d bytes", transport.ErrProtocol, a.largest)
	}
	if n := len(a.device) - addressTrailer; n >= 0 && le.Uint32(b[len(b)-4:]) == a.mark {
		t := a.device[n:]
		a.device, a.trailer = a.device[:n], true
		a.ordered, a.visible = t[0]&promisesOrdered != 0, t[0]&promisesVisible != 0
		a.receives, a.probe.Addr = int(le.Uint16(t[1:])), le.Uint64(t[3:])
	}
	return a, nil
}
