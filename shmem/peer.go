package shmem

import (
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/weft-hpc/weft"
)

// A peer is another PE. This one dials it on first use and starts its operations
// on that endpoint, so two PEs never have to settle whose connection counts.
type peer struct {
	mu sync.Mutex // held while dialling
	ep atomic.Pointer[weft.Endpoint]

	fenced atomic.Uint64 // the value of outstanding.fences that ep has caught up with
}

// dial returns the endpoint to a rank.
func (pe *PE) dial(rank int) (*weft.Endpoint, error) {
	p := &pe.peers[rank]
	if ep := p.ep.Load(); ep != nil {
		return ep, nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if ep := p.ep.Load(); ep != nil {
		return ep, nil
	}
	address, err := pe.launcher.Get(pe.ctx, keyAddress+strconv.Itoa(rank))
	if err != nil {
		return nil, err
	}
	ep, err := pe.worker.Dial(pe.ctx, string(address))
	if err == nil {
		p.ep.Store(ep)
	}
	return ep, err
}

// A channel keeps apart messages that may travel on different endpoints.
type channel uint8

const (
	channelTree  channel = iota // news of the job
	channelArea                 // between an exchange area's leader and its other members
	channelGroup                // the steps of collectives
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
