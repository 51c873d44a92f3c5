package move

// A long put or get reaches a region on this host that cannot be mapped by system
// calls that copy many pieces each. They are slower than a mapping, so the owner
// makes some too: it is kept supplied with shares, and takes as many as it has time for.

import (
	"errors"

	"github.com/weft-hpc/weft/internal/base/cpu"
	"github.com/weft-hpc/weft/internal/mem/layout"
	"github.com/weft-hpc/weft/internal/mem/memory"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

const (
	// processStep keeps a step about as long as one through a mapping.
	processStep = 256 << 10
	// minShare is the least that repays a question.
	minShare = 32 << 10
)

// ErrNoCopy is what Moved gets if copying between the processes has failed. The
// transfer is back at its start, and frames will find out whose fault it was.
var ErrNoCopy = errors.New("the region cannot be reached by copying")

// A Loan is what the owner of a region has said about where it lies.
type Loan struct {
	Ticket transport.Ticket
	Addr   uint64
	Lease  *layout.List // or nil
}

// A Helper is a sink that can pass shares to the region's owner.
type Helper interface {
	// CanShare reports whether the owner is short of work.
	CanShare() bool
	// Share sends the payload of a CopySpans, and reports whether it went. Helped must then follow.
	Share(payload []byte) bool
}

type process struct {
	loan      *Loan
	leaseHint int
	helper    Helper
	shares    int  // that the owner has not answered
	shared    int  // about how many bytes those have
	spoilt    bool // a copy has failed
}

// CanCopy reports whether the system may allow a put or get by Process.
func (p *Path) CanCopy(put bool) bool {
	if put {
		return !p.cannotWrite
	}
	return !p.cannotRead && p.Conn.Route.Caps.PeerRead
}

// issueTicket reports whether the transfer has a ticket under which the peer can reach its buffer.
func (t *Transfer) issueTicket() bool {
	if t.ticket == 0 {
		t.ticket = t.path.Shared.Issue()
	}
	return t.ticket != 0
}

// noteDenial reports whether err says that the system forbids such copies, which are not tried again.
func (t *Transfer) noteDenial(err error) bool {
	p, denied := t.path, errors.Is(err, transport.ErrDenied)
	if denied {
		p.cannotWrite, p.cannotRead = p.cannotWrite || t.writes, p.cannotRead || !t.writes
		p.Conn.Debug("large messages now go through the ring", err)
	}
	return denied
}

// leaveToFrames stops the copying of a message, and reports whether frames should carry the rest.
// With those, each side finds out whether it is its memory that faults. After a revoked
// ticket, a frame follows that says why.
func (t *Transfer) leaveToFrames(err error) bool {
	t.Work.Leave()
	if t.noteDenial(err) || errors.Is(err, transport.ErrProtocol) {
		return true
	}
	if !errors.Is(err, transport.ErrRevoked) {
		t.path.Conn.Owner.Fail(err)
	}
	return false
}

// Process readies the transfer to copy to or from a region that has been lent.
// The caller queues its Work.
func (t *Transfer) Process(loan *Loan, put bool, helper Helper) {
	t.step, t.writes, t.process = (*Transfer).stepProcess, put, process{loan: loan, helper: helper}
}

// nextCopies calls add for each piece that one system call can take, with its
// offset in the region and its address in the owner. It returns their length and their cost.
func (t *Transfer) nextCopies(limit int, add func(local []byte, offset, addr uint64)) (n, cost int) {
	const pinCost = 4 << 10
	for count := 0; count < transport.MaxPeerPieces && t.off+n < t.end && n < limit; count++ {
		local, offset := t.pieceAt(t.off+n, limit-n)
		at, length := t.loan.Lease.Find(&t.leaseHint, int(offset), len(local))
		add(local[:length], offset, t.loan.Addr+uint64(at))
		n, cost = n+length, cost+length+pinCost
	}
	return n, cost
}

func (t *Transfer) stepProcess(budget int) int {
	p, limit := t.path, min(budget, processStep)
	cpu.RaceRelease()
	for t.share(limit) { // The condition is the work.
	}
	pieces := p.Shard.pieces[:0]
	n, cost := t.nextCopies(limit, func(local []byte, _, addr uint64) {
		pieces = append(pieces, transport.Piece{Local: local, Remote: transport.Target{Addr: addr}})
	})
	err := p.Shared.CopyList(t.loan.Ticket, pieces, t.writes)
	clear(pieces)
	p.Shard.pieces = pieces
	t.noteDenial(err)
	if t.spoilt = err != nil; t.spoilt || t.advance(n) {
		t.endProcess()
	}
	// Its bytes take longer than those of other steps.
	return 2 * cost
}

// share gives the owner the next pieces, unless it would then have more left to do
// than this side, and reports whether it did.
func (t *Transfer) share(limit int) bool {
	p := t.path
	limit = min(limit, (t.end-t.off-t.shared)/2)
	if limit < minShare || p.sharesDenied || !p.Conn.Route.Caps.PeerWrite || !t.helper.CanShare() || !t.issueTicket() {
		return false
	}
	copies := p.Shard.copies[:0]
	n, _ := t.nextCopies(limit, func(local []byte, offset, _ uint64) {
		copies = append(copies, wire.Copy{Offset: offset, Length: uint64(len(local)), Addr: memory.Address(local)})
	})
	env := p.Conn.Env
	p.Shard.copies = copies
	if !t.helper.Share(wire.AppendCopies(env.Scratch(), t.ticket, copies)) {
		return false
	}
	t.shares, t.shared = t.shares+1, t.shared+n
	t.advance(n)
	return true
}

// Helped handles the owner's answer to a share.
func (t *Transfer) Helped(result wire.Result) {
	t.shares, t.shared = t.shares-1, t.shared-t.shared/t.shares
	t.path.sharesDenied = t.path.sharesDenied || result == wire.NoDevice
	if t.spoilt = t.spoilt || result != wire.OK; t.spoilt || t.off == t.end {
		t.endProcess()
	}
}

func (t *Transfer) endProcess() {
	t.path.Conn.Withdraw(&t.Work)
	cpu.RaceAcquire()
	switch {
	case t.shares > 0:
	case t.spoilt:
		t.off = 0
		t.sink.Moved(ErrNoCopy)
	default:
		t.sink.Moved(nil)
	}
}

// ServeCopies makes the copies of a CopySpans, to or from a region's bytes.
func (p *Path) ServeCopies(buf layout.Buffer, payload []byte, out bool) wire.Result {
	var region layout.Cursor
	region.Reset(buf)
	copies, ticket, ok := wire.ParseCopies(p.Shard.copies[:0], payload)
	if p.Shard.copies = copies; !ok || p.Shared == nil || buf.OnGPU() {
		p.Conn.Broke("it asked for a copy that is malformed, or over a link that cannot")
		return wire.Canceled
	}
	pieces := p.Shard.pieces[:0]
	defer func() {
		clear(pieces)
		p.Shard.pieces = pieces
	}()
	for _, c := range copies {
		if !wire.Within(c.Offset, c.Length, buf.Len()) {
			return wire.OutOfBounds
		}
		local := region.Piece(int(c.Offset), int(c.Length))
		if len(local) != int(c.Length) {
			return wire.OutOfBounds
		}
		pieces = append(pieces, transport.Piece{Local: local, Remote: transport.Target{Addr: c.Addr}})
	}
	p.Conn.Loop.Moved(processStep)
	switch err := p.Shared.CopyList(ticket, pieces, out); {
	case errors.Is(err, transport.ErrDenied):
		return wire.NoDevice
	case err != nil:
		return wire.Canceled
	}
	return wire.OK
}
