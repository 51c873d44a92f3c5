//go:build amd64 || arm64

package faults

import (
	"cmp"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

const (
	beyond32Bits = 4<<30 + 1

	// The short form shows that the data arrives. Only the long one can show a stall.
	hugeShort = 64<<20 + 1
)

// A pulse repeats something beside a transfer.
type pulse struct {
	beats   int
	longest time.Duration
}

// beside repeats beat until stop is called.
func beside(t testbed.T, beat func() error) (stop func() pulse) {
	var p pulse
	quit := make(chan struct{})
	result := begin(func() error {
		for {
			start := time.Now()
			if err := beat(); err != nil {
				return err
			}
			p.longest = max(p.longest, time.Since(start))
			select {
			case <-quit:
				return nil
			case <-time.After(time.Millisecond):
				p.beats++
			}
		}
	})
	return func() pulse {
		close(quit)
		testbed.Check(t, <-result)
		return p
	}
}

func collect() error {
	runtime.GC()
	return nil
}

// A giant sends a huge message, collects garbage meanwhile, and answers small
// messages. It then lets the test put to and get from the same memory.
var giant = testbed.NewRole("giant", func(p *testbed.Peer) {
	region := p.Region(testbed.Memory(p.Args[0]), p.Int(1), weft.RemoteAll)
	data := testbed.Fill(region.Bytes(), 1)
	p.W.Handle(0, func(m *weft.Message) { m.From.StartSend(tagRound, weft.Bytes(nil)) })
	send := p.E.StartSend(tagData, weft.Bytes(data))
	p.Hear()
	stop := beside(p.T, collect)
	p.Wait(send)
	collections := stop()
	p.Say(collections.beats, int64(collections.longest))
	p.Send(tagKey, region.Key())
	p.Hear()
})

func TestHugeTransfers(t *testing.T) {
	testbed.ForEachAcross(t, func(t *testing.T, tr testbed.Transport) {
		size := form(tr.Scale(hugeShort), beyond32Bits)
		buf := make([]byte, size)
		testbed.ForEachMemory(t, func(t *testing.T, memory testbed.Memory) {
			if memory == testbed.Allocated && tr.Name != testbed.Shm.Name {
				t.Skip("only shm treats it differently")
			}
			s, peer := giant.Start(t, tr, memory, size)
			m := s.Claim(weft.Match{Tag: tagData})
			if m.Len != size {
				t.Fatalf("a message of %d bytes, want %d", m.Len, size)
			}
			peer.Say("begin")
			took := holdsNothingUp(t, s, "message", func() error { _, err := m.Recv(s.Ctx, buf); return err })
			testbed.CheckPattern(t, buf, 1)
			var theirs pulse
			peer.Scan(&theirs.beats, &theirs.longest)
			theirs.check(t, "message: the sender's collections", took)

			r := s.Open(s.Recv(tagKey))
			testbed.Fill(buf, 2)
			holdsNothingUp(t, s, "put", func() error { return cmp.Or(r.Put(s.Ctx, 0, buf), s.E.Flush(s.Ctx)) })
			testbed.Poison(buf)
			holdsNothingUp(t, s, "get", func() error { return r.Get(s.Ctx, 0, buf) })
			testbed.CheckPattern(t, buf, 2)
		})
	})
}

// holdsNothingUp runs a transfer beside collections and small round trips.
func holdsNothingUp(t *testing.T, s testbed.Side, name string, transfer func() error) time.Duration {
	t.Helper()
	stopCollecting := beside(t, collect)
	stopPinging := beside(t, func() error {
		err := s.E.SendActive(s.Ctx, 0, nil, nil)
		_, recvErr := s.E.Recv(s.Ctx, tagRound, nil)
		return cmp.Or(err, recvErr)
	})
	start := time.Now()
	err := transfer()
	took := time.Since(start)
	stopPinging().check(t, name+": round trips", took)
	stopCollecting().check(t, name+": collections", took)
	testbed.Check(t, err)
	return took
}

// check allows a stall that a busy machine would explain, or that is a small part of the transfer.
func (p pulse) check(t *testing.T, what string, transfer time.Duration) {
	t.Helper()
	t.Logf("%s: %d in %v, the longest of %v", what, p.beats, transfer, p.longest)
	if p.longest > max(transfer/4, form(promptly, 250*time.Millisecond)) {
		t.Error("that is held up")
	}
}

// This needs no memory: the message is one block over and over, and is not read to its end.
func TestLengthBeyond32Bits(t *testing.T) {
	testbed.ForEachLink(t, func(t *testing.T, tr testbed.Transport) {
		a, b := testbed.Pair(t, tr)
		block := testbed.Pattern(1<<20, 1)
		send := a.E.StartSend(tagData, weft.Vector(append(slices.Repeat([][]byte{block}, 4<<10), block[:1])...))
		buf := make([]byte, len(block))
		status, err := b.W.Recv(b.Ctx, weft.Match{Tag: tagData}, buf)
		testbed.Want(t, err, weft.ErrTruncated)
		testbed.CheckPattern(t, buf, 1)
		if a.Wait(send); status.Len != beyond32Bits {
			t.Errorf("a message of %d bytes, want %d", status.Len, beyond32Bits)
		}
	})
}
