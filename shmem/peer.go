package shmem

import (
	"encoding/binary"
	"errors"
	"io"
	"sync"
	"sync/atomic"

	"github.com/weft-hpc/weft"
)

// A peer is another PE. Two PEs share one endpoint, which is made on first use, since
// a queue pair takes scarce locked memory. Whoever dials says its rank in a hello.
// If both dial at once, the endpoint of the lower rank counts:
//
//   - The lower rank uses its own at once, and closes the one that it is offered.
//   - The higher rank uses the one on which the lower's hello arrives. That is the
//     lower's own, or else the answer to its offer.
type peer struct {
	contact contact // set while the PE joins

	ep     atomic.Pointer[weft.Endpoint]
	fenced atomic.Uint64 // the value of outstanding.fences that ep has caught up with
	urgent atomic.Bool   // the next write follows a fence, so the peer is likely to be waiting for it

	dialling sync.Mutex    // held for the length of a dial
	mu       sync.Mutex    // guards the rest, and the setting of ep
	claimed  bool          // this PE has the lower rank, and has begun to dial
	greeted  chan struct{} // if not nil, it is closed when ep is set
}

// The ids of the active messages between PEs.
const (
	activeWake    = iota // wakes its receiver, and does nothing else
	activeRecheck        // wakes those who sleep on a bell, too
	activeHello          // its header is the sender's rank
	activeInquiry        // see spreader
)

// dial returns the endpoint to a rank.
func (pe *PE) dial(rank int) (*weft.Endpoint, error) {
	p := &pe.peers[rank]
	if ep := p.ep.Load(); ep != nil {
		return ep, nil
	}
	p.dialling.Lock()
	defer p.dialling.Unlock()
	greeted := make(chan struct{})
	p.mu.Lock()
	ep := p.ep.Load()
	if ep == nil {
		p.claimed, p.greeted = pe.rank <= rank, greeted
	}
	p.mu.Unlock()
	if ep != nil {
		return ep, nil
	}
	ep, err := pe.worker.Dial(pe.ctx, p.contact.Address)
	if err != nil {
		return nil, err
	}
	if rank != pe.rank {
		err = pe.sendHello(ep)
	}
	if pe.rank > rank {
		return pe.awaitHello(p, ep, greeted) // which also sees why the hello could not be sent
	}
	if err != nil {
		return nil, err
	}
	p.ep.Store(ep)
	return ep, nil
}

func (pe *PE) sendHello(ep *weft.Endpoint) error {
	return ep.SendActive(pe.ctx, activeHello, binary.LittleEndian.AppendUint32(nil, uint32(pe.rank)), nil)
}

// awaitHello returns the endpoint that the lower rank has settled on.
func (pe *PE) awaitHello(p *peer, offered *weft.Endpoint, greeted <-chan struct{}) (*weft.Endpoint, error) {
	select {
	case <-greeted:
	case <-pe.ctx.Done():
		return nil, pe.err()
	case <-offered.Done():
		// A PE that closes the offer is dialling. If it is closing down instead,
		// the tree ends the job, unless this is the dial that was to form the tree.
		if err := offered.Err(); !errors.Is(err, io.EOF) || !pe.tree.watched.Load() {
			return nil, err
		}
		select {
		case <-greeted:
		case <-pe.ctx.Done():
			return nil, pe.err()
		}
	}
	ep := p.ep.Load()
	if ep != offered {
		_ = offered.Close() // Nothing but the hello was sent on it.
	}
	return ep, nil
}

// onHello is the handler of activeHello.
func (pe *PE) onHello(m *weft.Message) {
	if len(m.Header) != 4 || binary.LittleEndian.Uint32(m.Header) >= uint32(pe.size) {
		m.From.Abort()
		return
	}
	rank := int(binary.LittleEndian.Uint32(m.Header))
	p := &pe.peers[rank]
	p.mu.Lock()
	taken := !p.claimed && p.ep.CompareAndSwap(nil, m.From)
	if taken && p.greeted != nil {
		close(p.greeted)
	}
	p.mu.Unlock()
	// Whoever uses an endpoint that has failed finds out for itself.
	switch {
	case !taken:
		_ = m.From.Close()
	case rank > pe.rank:
		_ = pe.sendHello(m.From)
	}
}

// A channel keeps apart the messages of different parts of the package.
type channel uint8

const (
	channelTree   channel = iota // news of the job
	channelPool                  // what all PEs pool over the tree
	channelArea                  // between an exchange area's leader and its other members
	channelGroup                 // the steps of collectives
	channelSpread                // the pieces of broadcasts
	channelUnused                // nothing is ever sent on it
)

// A teamID is what one PE calls a team. Each picks its own, so that teams formed
// at the same time cannot be given the same.
type teamID uint32

const (
	worldID = iota
	hostID
)

// tag names a stream of messages, which arrive in order:
//
//	63       32 31     24 23          0
//	| team     | channel | from (rank) |
func tag(team teamID, c channel, from int) weft.Tag {
	return weft.Tag(team)<<32 | weft.Tag(c)<<24 | weft.Tag(from)
}
