package shmem

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft-hpc/weft"
)

// The tree connects all PEs from Init to Close. When one dies, each part that is
// left has a neighbour of it, which notices and tells the rest. A PE passes the
// news on before its own calls fail: it may exit soon after, and must not be
// taken for the cause.
type tree struct {
	parent   *weft.Endpoint // nil on rank 0
	children []*weft.Endpoint

	heard   chan struct{} // a token for each noteFinished and noteBye
	watched atomic.Bool   // the loss of any PE will end the job here
	over    atomic.Bool   // every PE has finished, so neighbours may go
	failing sync.Once
}

const (
	fanOut = 4

	// newsTime bounds the wait for a neighbour to confirm bad news.
	newsTime = 250 * time.Millisecond

	// verdictTime is how long a PE that cannot reach another waits for the tree
	// to say whose fault that is.
	verdictTime = time.Second
)

// A note is a message on the tree: its kind, and for noteLost a rank of four bytes and a text.
const (
	noteHello    byte = iota // to the parent, which learns the endpoint from it
	noteFinished             // to the parent: nobody at or below the sender needs another PE
	noteBye                  // to the children: nobody at all does
	noteLost

	lostHeader = 5
	maxNote    = 512
)

func parentOf(rank int) int { return (rank - 1) / fanOut }

func (pe *PE) tell(ctx context.Context, ep *weft.Endpoint, note ...byte) error {
	return ep.Send(ctx, tag(worldID, channelTree, pe.rank), note)
}

// greetParent returns once the parent has the greeting, so that it never waits for one.
func (pe *PE) greetParent() error {
	if pe.rank == 0 {
		return nil
	}
	parent := parentOf(pe.rank)
	address, err := pe.launcher.Get(pe.ctx, parent, keyAddress+strconv.Itoa(parent))
	if err != nil || string(address) == nothing {
		return err // A parent without an address says why.
	}
	pe.peers[parent].contact.Address = string(address)
	ep, err := pe.dial(parent)
	if err == nil {
		err = pe.tell(pe.ctx, ep, noteHello)
	}
	if err == nil {
		err = ep.Flush(pe.ctx)
	}
	if err != nil {
		return fmt.Errorf("reaching rank %d: %w", parent, err)
	}
	pe.tree.parent = ep
	return nil
}

func (pe *PE) watchTree() error {
	t := &pe.tree
	t.heard = make(chan struct{}, fanOut+1)
	first := pe.rank*fanOut + 1
	for child := first; child < min(first+fanOut, pe.size); child++ {
		hello, err := pe.worker.Recv(pe.ctx, weft.Match{Tag: tag(worldID, channelTree, child)}, make([]byte, 1))
		if err != nil {
			return err
		}
		t.children = append(t.children, hello.From)
	}
	for i, ep := range t.children {
		pe.background.Go(func() { pe.watch(first+i, ep) })
	}
	if t.parent != nil {
		pe.background.Go(func() { pe.watch(parentOf(pe.rank), t.parent) })
	}
	t.watched.Store(true)
	pe.background.Go(func() {
		<-pe.ctx.Done()
		pe.fail(pe.rank, pe.err().Error()) // It has done so already, unless Init's context ended.
	})
	return nil
}

// poolOverTree returns what all PEs have passed, joined in no particular order. It
// needs nothing but the tree's connections, so it works before the teams and after a failure.
func (pe *PE) poolOverTree(ctx context.Context, data []byte) ([]byte, error) {
	pooling := tag(worldID, channelPool, 0)
	appendFrom := func(data []byte, ep *weft.Endpoint) ([]byte, error) {
		m, err := pe.worker.Claim(ctx, weft.Match{Tag: pooling, From: ep})
		if err != nil {
			return nil, err
		}
		more := make([]byte, m.Len)
		_, err = m.Recv(ctx, more)
		return append(data, more...), err
	}
	var err error
	for _, child := range pe.tree.children {
		if data, err = appendFrom(data, child); err != nil {
			return nil, err
		}
	}
	if parent := pe.tree.parent; parent != nil {
		if err := parent.Send(ctx, pooling, data); err != nil {
			return nil, err
		}
		if data, err = appendFrom(nil, parent); err != nil {
			return nil, err
		}
	}
	for _, child := range pe.tree.children {
		if err := child.Send(ctx, pooling, data); err != nil {
			return nil, err
		}
	}
	return data, nil
}

// watch hears one neighbour until the job is over.
func (pe *PE) watch(rank int, ep *weft.Endpoint) {
	note := make([]byte, maxNote)
	for {
		r := pe.worker.StartRecv(weft.Match{Tag: tag(worldID, channelTree, rank), From: ep}, weft.Bytes(note))
		// Wait would poll the transports, in competition with the application.
		select {
		case <-r.Done():
		case <-pe.ctx.Done():
		}
		status, err := r.Wait(pe.ctx)
		switch {
		case pe.ctx.Err() != nil:
		case err != nil:
			pe.fail(rank, err.Error())
		case status.Len >= lostHeader && note[0] == noteLost:
			pe.fail(int(binary.LittleEndian.Uint32(note[1:])), string(note[lostHeader:status.Len]))
		default:
			if note[0] == noteBye {
				pe.tree.over.Store(true)
			}
			select {
			case pe.tree.heard <- struct{}{}:
				continue
			case <-pe.ctx.Done():
			}
		}
		return
	}
}

// fail ends the job for the loss of a rank, unless it has ended already.
func (pe *PE) fail(rank int, why string) {
	t := &pe.tree
	if t.over.Load() {
		return
	}
	t.failing.Do(func() {
		note := append(binary.LittleEndian.AppendUint32([]byte{noteLost}, uint32(rank)), why...)
		note = note[:min(len(note), maxNote)]
		ctx, cancel := context.WithTimeout(context.Background(), newsTime)
		defer cancel()
		var told sync.WaitGroup
		for _, ep := range append([]*weft.Endpoint{t.parent}, t.children...) {
			// A neighbour that cannot be told finds this PE lost instead.
			told.Go(func() {
				if ep != nil && pe.tell(ctx, ep, note...) == nil {
					_ = ep.Flush(ctx)
				}
			})
		}
		pe.launcher.Blame(rank)
		told.Wait()
		// PEs that share a context hear of its end in turn, and the first one's news can come sooner.
		pe.cancel(cmp.Or(context.Cause(pe.given), lost(rank, why)))
	})
}

// blame turns the error of an operation on a rank into that of the job. The rank
// may only have left because it heard of another's loss, so the tree speaks first.
func (pe *PE) blame(rank int, err error) error {
	if err == nil {
		return nil
	}
	select {
	case <-pe.ctx.Done():
	case <-time.After(verdictTime):
		pe.fail(rank, fmt.Sprintf("rank %d cannot reach it: %v", pe.rank, err))
		<-pe.ctx.Done()
	}
	return pe.err()
}

// leaveTree returns when no PE needs this one any more. Leaving a barrier does
// not show that: others may still be reading its memory to leave theirs.
func (pe *PE) leaveTree() error {
	t := &pe.tree
	for range t.children {
		if err := pe.hear(); err != nil {
			return err
		}
	}
	if t.parent != nil {
		if err := pe.tell(pe.ctx, t.parent, noteFinished); err != nil {
			return pe.blame(parentOf(pe.rank), err)
		}
		if err := pe.hear(); err != nil {
			return err
		}
	}
	t.over.Store(true)
	for _, ep := range t.children {
		_ = pe.tell(pe.ctx, ep, noteBye) // A child that is gone had finished.
	}
	return nil
}

func (pe *PE) hear() error {
	select {
	case <-pe.tree.heard:
		return nil
	case <-pe.ctx.Done():
		return pe.err()
	}
}
