package rma

// A region on this host that cannot be mapped is lent: its owner says where it
// lies, and gives a ticket under which the peer copies by system calls. Unlike a
// mapping, a ticket can be revoked while the memory stays in use.

import (
	"context"
	"time"

	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/engine/move"
	"github.com/weft-hpc/weft/internal/engine/region"
	"github.com/weft-hpc/weft/internal/mem/layout"
	"github.com/weft-hpc/weft/internal/mem/memory"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

const (
	// maxLoans leaves most of a link's tickets to messages.
	maxLoans = 256
	// Less than minLent is better copied through the link, and so are pieces
	// shorter than minLentPiece, since the kernel pins the pages of each.
	minLent      = 64 << 10
	minLentPiece = 4 << 10
	// A device is given any few pieces, but many only if they have minDevicePiece bytes.
	fewPieces      = 64
	minDevicePiece = 256
)

// lend appends a loan to the answer to an Open, if one is possible and of use.
func (g *grant) lend(answer []byte) []byte {
	e := g.e
	data, lease := g.region.Memory()
	if e.path.Shared == nil || !e.conn.Route.Caps.PeerWrite ||
		len(data) == 0 || g.region.GPU != nil || g.size < minLent || g.region.Access&(region.Read|region.Write) == 0 {
		return answer
	}
	loan := wire.Loan{Addr: memory.Address(data)}
	if lease != nil {
		if loan.Table, loan.Runs = memory.Address(layout.RunBytes(lease.Runs())), lease.Count(); g.size/loan.Runs < minLentPiece {
			return answer
		}
	}
	if g.ticket == 0 && e.loans < maxLoans {
		if g.ticket = e.path.Shared.Issue(); g.ticket != 0 {
			e.loans++
		}
	}
	loan.Ticket = g.ticket
	return loan.Append(answer)
}

// recall ends the grant's loan, and reports whether no copy is under way.
func (g *grant) recall() bool { return g.ticket == 0 || g.e.path.Shared.Revoke(g.ticket) }

// awaitRecall needs no deadline: a copy is one short system call, and a peer that
// is stopped or dead is in none.
func (g *grant) awaitRecall(context.Context) {
	const retry = 50 * time.Microsecond
	for done := false; !done; {
		time.Sleep(retry)
		g.e.loop.Lock()
		done = g.recall()
		g.e.loop.Unlock()
	}
}

// borrow takes up the loan that came with the Open, if any. It lets go of the
// lock between the steps in which it reads where a lease's bytes lie.
func (r *Remote) borrow(answer []byte) {
	e, offered := r.e, wire.ParseLoan(answer)
	if offered.Ticket == 0 || e.path.Shared == nil || offered.Runs > r.info.Size/minLentPiece {
		return
	}
	var lease *layout.List
	if offered.Runs > 0 {
		e.loop.Unlock()
		lease = e.readLease(offered)
		e.loop.Lock()
		if lease == nil || lease.Len() != r.info.Size {
			return
		}
	}
	r.loan = &move.Loan{Ticket: offered.Ticket, Addr: offered.Addr, Lease: lease}
}

// readLease runs without the lock, and returns nil if it fails.
func (e *OneSided) readLease(loan wire.Loan) *layout.List {
	runs := make([]layout.Run, loan.Runs)
	for rest, at := layout.RunBytes(runs), loan.Table; len(rest) > 0; {
		n := min(len(rest), transport.MaxPeerCopy)
		e.loop.Lock()
		_, err := e.path.Shared.Read(loan.Ticket, at, rest[:n])
		if e.loop.Unlock(); err != nil {
			return nil
		}
		rest, at = rest[n:], at+uint64(n)
	}
	lease, _ := layout.ListOf(runs)
	return lease
}

// remoteKind says what the region counts as when a protocol is chosen: as heap,
// if the access's pieces are too small for anything but frames.
func (a *access) remoteKind(buf layout.Buffer) choose.Memory {
	r, route, pieces := a.remote, a.e.conn.Route, buf.Pieces()
	if a.far != nil {
		pieces = max(pieces, a.far.Count())
	}
	switch kind, forced := r.memoryKind(), route.Prefer.Direct(); {
	case a.writes && r.gpu&wire.StagesPuts != 0:
		return choose.GPU
	case kind == choose.Registered && pieces > 1 && !a.writes && route.Caps.GetAlign > 1:
		return choose.Heap
	case kind == choose.Registered && pieces > fewPieces && a.Len/pieces < minDevicePiece && !forced:
		return choose.Heap
	case kind == choose.Heap && r.loan != nil && a.e.path.CanCopy(a.writes) && (forced || a.Len >= minLent && a.Len/pieces >= minLentPiece):
		return choose.Registered
	default:
		return kind
	}
}
