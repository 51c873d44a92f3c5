package choose

// The built-in cost of each protocol, from what a link declares.

import (
	"math"

	"github.com/weft-hpc/weft/internal/mem/layout"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

const (
	// SmallSend is the longest message that must not wait for its receive.
	SmallSend = 4 << 10
	// MaxEagerGet is the longest eager get, which may have to be packed into one fragment.
	MaxEagerGet = 256 << 10
	// SplitAlign keeps the two parts of a split copy on different cache lines, given an aligned buffer.
	SplitAlign = 64

	// memoryByte is the cost of copying a byte that is in another processor's cache.
	memoryByte = 0.04
	// ownByte is that of a byte in its own.
	ownByte = 0.01
	// splitSpeedUp is what two processors gain by sharing the kernel's copy.
	splitSpeedUp = 1.8
	// A copy between a GPU and the host takes about a driver's call and the bus.
	stagingCall, stagingByte = 10_000, 0.04
)

// costing is what a protocol's cost depends on.
type costing struct {
	transport.Costs
	caps *transport.Caps
	key  Key
}

func (c costing) unsynced() bool { return c.key.Flags()&Sync == 0 }

// trip is the cost of a frame that something waits for. In a stream, trips overlap.
func (c costing) trip() float64 {
	if c.key.Flags()&More != 0 {
		return 2 * c.Frame
	}
	return c.Latency
}

// trips is trip for a put, which goes one way, or a get, which comes back.
func (c costing) trips() float64 {
	if c.key.Operation() == Get {
		return 2 * c.trip()
	}
	return c.trip()
}

func (c costing) packing() float64 {
	const perPiece = 2
	return perPiece * float64(c.key.Pieces()-1)
}

// gathering costs a system call that is shared with no other message, and more
// for each further group of parts.
func (c costing) gathering() float64 {
	const perPiece = 30
	return c.Latency/4 + (perPiece+c.Latency/float64(max(1, c.caps.MaxParts)))*float64(c.key.Pieces()-1)
}

func (c costing) canGet() bool { return c.caps.PeerRead || c.caps.MaxTransfer > 0 }

// direct is the cost of moving the caller's memory without frames, if a device
// needs so many buffers like it pinned.
func (c costing) direct(pins float64) Line {
	if c.key.Device() {
		pins = 0
	}
	return Line{Overhead: c.Direct + pins*c.Register, PerByte: c.DirectByte + pins*c.RegisterByte}
}

// localPins counts a buffer that only its own side's device uses.
func (c costing) localPins() float64 {
	if c.caps.Paging {
		return 0
	}
	return 1
}

// bounceByte is the cost of taking a byte through the link's registered buffers.
func (c costing) bounceByte() float64 {
	return 2*memoryByte + c.Frame/float64(max(c.caps.MaxBounce, 1))
}

// mappedByte is the cost of one copy through a mapping, where the link's buffers take two.
func (c costing) mappedByte() float64 { return min(memoryByte, c.Byte/2) }

func costEmpty(c costing) (Line, bool) {
	return Line{Overhead: c.trip()}, c.unsynced()
}

func costShort(c costing) (Line, bool) {
	line := Line{Min: 1, Max: min(c.caps.MaxShort, SmallSend), Overhead: c.trip() + c.packing(), PerByte: c.Byte}
	return line, c.unsynced()
}

func costEagerBuffered(c costing) (Line, bool) {
	line := Line{Min: 1, Max: wire.MaxEager, Overhead: c.trip() + c.Frame + c.packing(), PerByte: c.Byte}
	if c.caps.PeerMap && c.key.Operation() == Active {
		line.PerByte += ownByte // It is put together before its handler says where it belongs.
	}
	return line, c.unsynced()
}

func costEagerInPlace(c costing) (Line, bool) {
	line := Line{Min: 1, Max: wire.MaxEager, Overhead: c.trip() + c.Frame + c.gathering(), PerByte: c.GatherByte}
	return line, c.unsynced() && c.caps.MaxGather > 0
}

func costEagerGet(c costing) (Line, bool) {
	line := c.direct(1)
	if c.key.Class() != layout.Contiguous {
		line = Line{Overhead: c.Direct + c.packing(), PerByte: c.DirectByte + memoryByte}
	}
	if c.caps.MaxTransfer > 0 && !c.key.Device() {
		line.PerByte += c.localPins() * c.bounceByte() // the receiver pins nothing so small
	}
	line.Min, line.Max = 1, MaxEagerGet
	line.Overhead += 2 * c.trip()
	// It costs a second copy if it is not matched, and then spares the sender the wait.
	if c.key.Flags()&FreeSoon == 0 {
		line.Overhead += c.Frame
	} else {
		line.Overhead -= c.Frame
	}
	return line, c.unsynced() && c.canGet()
}

func costPipeline(c costing) (Line, bool) {
	line := Line{Max: math.MaxInt, Overhead: 4*c.trip() + 2*c.Frame + c.packing(), PerByte: c.Byte}
	if c.caps.MaxGather > 0 {
		line.Overhead += c.gathering()
		line.PerByte = min(c.Byte, c.GatherByte)
	}
	return line, true
}

// costGet covers reading by an RDMA device too. The receiver's memory is taken to
// be of the sender's kind.
func costGet(c costing) (Line, bool) {
	line := c.direct(1 + c.localPins())
	line.Min, line.Max = 1, math.MaxInt
	line.Overhead += 2 * c.trip()
	return line, c.canGet() && c.key.Class() == layout.Contiguous
}

func costSplit(c costing) (Line, bool) {
	// Two processors share the memory's bandwidth, most of which one uses through a mapping.
	const mappedSpeedUp = 1.07
	line := Line{Min: 2 * SplitAlign, Max: math.MaxInt, Overhead: 4*c.trip() + 1.5*c.Direct, PerByte: c.DirectByte / splitSpeedUp}
	if c.key.Local() == Shared {
		line.PerByte = c.mappedByte() / mappedSpeedUp
	}
	return line, c.caps.PeerRead && c.key.Class() == layout.Contiguous
}

func costMapped(c costing) (Line, bool) {
	line := Line{Min: 1, Max: math.MaxInt, Overhead: 2*c.trip() + 4*c.Frame, PerByte: c.mappedByte()}
	return line, c.caps.PeerMap && c.key.Local() == Shared && c.key.Class() == layout.Contiguous
}

func costMappedAccess(c costing) (Line, bool) {
	line := Line{Min: 1, Max: math.MaxInt, Overhead: c.packing(), PerByte: c.mappedByte()}
	return line, c.caps.PeerMap && c.key.Remote() == Shared
}

// served is the cost of involving the owner's processor where a device would do.
func (c costing) served() float64 {
	if c.caps.MaxTransfer > 0 {
		return c.Latency
	}
	return c.Frame
}

func costPutBuffered(c costing) (Line, bool) {
	line := Line{Min: 1, Max: math.MaxInt, Overhead: c.trip() + c.served() + c.packing(), PerByte: c.Byte}
	return line, c.key.Operation() == Put
}

func costPutInPlace(c costing) (Line, bool) {
	line := Line{Min: 1, Max: math.MaxInt, Overhead: c.trip() + c.served() + c.gathering(), PerByte: c.GatherByte}
	return line, c.key.Operation() == Put && c.caps.MaxGather > 0
}

func costGetServed(c costing) (Line, bool) {
	line := Line{Min: 1, Max: math.MaxInt, Overhead: c.trips() + c.served() + c.packing(), PerByte: c.Byte}
	if c.caps.MaxGather > 0 {
		line.PerByte = min(c.Byte, c.GatherByte)
	}
	return line, c.key.Operation() == Get
}

func (c costing) reachesDevice() bool {
	return c.caps.MaxTransfer > 0 && c.key.Remote() == Registered
}

func costRDMACopy(c costing) (Line, bool) {
	line := Line{Min: 1, Max: math.MaxInt, Overhead: c.trips(), PerByte: c.DirectByte + c.bounceByte()}
	return line, c.reachesDevice() && c.caps.MaxBounce > 0
}

func costRDMADirect(c costing) (Line, bool) {
	line := c.direct(c.localPins())
	line.Min, line.Max = 1, math.MaxInt
	// A get waits for the device either way. A put does only if it is not copied.
	if line.Overhead += c.trips() + c.Frame - c.Direct; c.key.Operation() == Put {
		line.Overhead += c.trip()
	}
	return line, c.reachesDevice() && (c.key.Class() == layout.Contiguous || c.key.Device())
}

// costProcessCopy is that of two processors, since the owner takes a share.
func costProcessCopy(c costing) (Line, bool) {
	line := Line{Min: 1, Max: math.MaxInt, Overhead: c.Direct + 2*c.trip(), PerByte: c.DirectByte / 2}
	return line, c.caps.PeerMap && c.key.Remote() == Registered
}

// estimates returns the built-in cost of each protocol that can serve k.
func estimates(caps *transport.Caps, k Key, prefer Protocol) (lines []Line) {
	message := k.Operation() == Send || k.Operation() == Active
	for p := Empty; p < ProtocolCount; p++ {
		if p.carriesMessages() != message || k.Local() == GPU && !p.takesGPU(k) {
			continue
		}
		c := costing{caps.Costs, caps, k}
		if line, able := protocols[p].cost(c); able {
			if p != prefer && k.Local() != GPU {
				line.Min = max(line.Min, c.contestFrom(p))
			}
			if k.Local() == GPU && p != RndvGet && p != RDMADirect {
				line.Overhead, line.PerByte = line.Overhead+stagingCall, line.PerByte+stagingByte
			}
			line.Protocol = uint8(p)
			lines = append(lines, line)
		}
	}
	return lines
}

// contestFrom returns the least size at which p may compete. Shorter data takes
// the short path, which looks at no table, so the tables must agree with it
// whatever a profile says.
func (c costing) contestFrom(p Protocol) int {
	switch {
	case !c.unsynced(), p == Empty, p == Short:
		return 0
	case p == EagerBuffered:
		return min(c.caps.MaxShort, SmallSend) + 1
	case p.carriesMessages(), p == PutInPlace:
		return SmallSend + 1
	}
	return 0
}
