// Package move moves the data of one operation in steps: in frames, by a copy
// between processes, through a mapping or by a device. It owns the rule that a
// buffer is released only when nothing can touch it any more. Everything here
// runs under the lock of its conn's loop.
package move

import (
	"github.com/weft-hpc/weft/internal/base/list"
	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/engine/conn"
	"github.com/weft-hpc/weft/internal/engine/region"
	"github.com/weft-hpc/weft/internal/mem/layout"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// A Shard is what the paths of one shard share.
type Shard struct {
	Regions *region.Table
	// Registrations counts those that last for one transfer.
	Registrations int64

	transfers list.Spares[Transfer]
	fragments fragmentPool
	parts     [][]byte // for gathering one frame
	packed    []byte   // see PackAside

	// For one step of a list.
	pieces   []transport.Piece
	copies   []wire.Copy
	requests list.Spares[request]
}

// Fragments returns how many are in use.
func (s *Shard) Fragments() int { return s.fragments.out }

// Trim lets go of idle memory.
func (s *Shard) Trim(env *conn.Env) {
	s.transfers.Trim()
	s.fragments.trim(&env.Loop)
}

// Init needs no lock.
func (s *Shard) Init(regions *region.Table) { s.Regions = regions }

// Grants knows which of this side's regions the peer has opened.
type Grants interface{ Granted(*region.Region) bool }

// A Path is the ways in which data can reach one peer.
type Path struct {
	Conn   *conn.Conn
	Shard  *Shard
	Shared transport.PeerMemory // nil unless the peer is on this host
	RDMA   transport.RDMA       // nil without a device
	grants Grants

	// DeviceWrites counts the puts that the device has been given.
	DeviceWrites uint64

	deviceBytes  int  // the sum of its transfers'
	cannotRead   bool // the system has refused to read from the peer
	cannotWrite  bool
	sharesDenied bool      // or has refused the peer a share of the copies
	aiming       *Transfer // the put whose window the peer has
	linkClosed   bool
	choices      choose.Cache
	contests     choose.Contests
	releasing    list.List[*Transfer]
	segments
	files filePath
	gpu   *gpuPath // nil until either side uses a GPU
}

// Init needs no lock.
func (p *Path) Init(c *conn.Conn, shard *Shard, grants Grants) {
	p.Conn, p.Shard, p.grants = c, shard, grants
}

// Start follows the start of the conn.
func (p *Path) Start() { p.Shared, p.RDMA = p.Conn.Link.PeerMemory(), p.Conn.Link.RDMA() }

// LinkClosed follows the close of the conn, after which nothing reaches a buffer through it.
func (p *Path) LinkClosed() {
	p.linkClosed = true
	if p.dropSegments(); p.gpu != nil {
		p.gpu.linkClosed()
	}
	for !p.releasing.Empty() {
		p.releasing.Pop().settle()
	}
}

// offload calls work without the lock, and then done with it.
func (p *Path) offload(work, done func()) {
	p.Conn.Loop.Offload(work, done)
	p.Conn.Loop.Offloaded()
}

// Choose returns the cheapest protocol for moving buf.
func (p *Path) Choose(op choose.Operation, flags choose.Flags, buf layout.Buffer, local, remote choose.Memory) (choose.Protocol, error) {
	protocol, err := p.choices.Pick(p.Conn.Route.Tables, p.key(op, flags, buf, local, remote), buf.Len())
	return choose.Protocol(protocol), err
}

// ChooseForMessage is Choose, corrected by how fast earlier messages went.
func (p *Path) ChooseForMessage(op choose.Operation, flags choose.Flags, buf layout.Buffer, local choose.Memory) (choose.Protocol, choose.Entry, error) {
	key := p.key(op, flags, buf, local, choose.Heap)
	picked, err := p.choices.Pick(p.Conn.Route.Tables, key, buf.Len())
	protocol, entry := p.contests.Enter(p.Conn.Route, key, buf.Len(), choose.Protocol(picked))
	return protocol, entry, err
}

func (p *Path) key(op choose.Operation, flags choose.Flags, buf layout.Buffer, local, remote choose.Memory) choose.Key {
	if local == choose.GPU {
		return p.keyOnGPU(op, flags, buf, remote)
	}
	return choose.NewKey(op, flags, buf.Class(), buf.Pieces(), local, remote, local != choose.Heap && p.RDMA != nil)
}

// RegionOf returns the region that holds buf, or the first part of a vector, or nil.
func (p *Path) RegionOf(buf layout.Buffer) *region.Region {
	if buf.OnGPU() {
		return region.OfGPU(buf)
	}
	return p.Shard.Regions.Holding(buf.Extent())
}
