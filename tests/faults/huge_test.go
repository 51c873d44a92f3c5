//go:build amd64 || arm64

package faults

import (
	"cmp"
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testbed"
)

const (
	beyond32Bits = 4<<30 + 1

	// In the short form the transfer lasts for tens of milliseconds, which is
	// time for a few collections and many small messages.
	hugeShort = 128<<20 + 1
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
// messages. It then lets the test put the same bytes back under another pattern.
var giant = testbed.NewRole("giant", func(p *testbed.Peer) {
	data := testbed.Pattern(p.Int(0), 1)
	p.W.Handle(0, func(m *weft.Message) { m.From.StartSend(tagRound, weft.Bytes(nil)) })
	send := p.E.StartSend(tagData, weft.Bytes(data))
	p.Hear()
	stop := beside(p.T, collect)
	p.Wait(send)
	collections := stop()
	p.Say(collections.beats, int64(collections.longest))
	if p.Hear() == "expose" {
		p.Send(tagKey, p.Register(data, weft.RemoteAll).Key())
		p.Hear()
	}
})

func TestHugeMessage(t *testing.T) {
	testbed.ForEachAcross(t, func(t *testing.T, tr testbed.Transport) {
		size := form(tr.Scale(hugeShort), beyond32Bits)
		s, peer := giant.Start(t, tr, size)
		buf := make([]byte, size)
		m := s.Claim(weft.Match{Tag: tagData})
		if m.Len != size {
			t.Fatalf("a message of %d bytes, want %d", m.Len, size)
		}

		peer.Say("begin")
		start := time.Now()
		stopCollecting := beside(t, collect)
		stopPinging := beside(t, func() error {
			err := s.E.SendActive(s.Ctx, 0, nil, nil)
			_, recvErr := s.E.Recv(s.Ctx, tagRound, nil)
			return cmp.Or(err, recvErr)
		})
		_, err := m.Recv(s.Ctx, buf)
		took := time.Since(start)
		var theirs pulse
		pulses := map[string]pulse{"round trips": stopPinging(), "collections here": stopCollecting()}
		testbed.Check(t, intact(err, buf, 1))
		peer.Scan(&theirs.beats, &theirs.longest)
		pulses["collections in the sender"] = theirs

		for what, p := range pulses {
			summary := fmt.Sprintf("%d %s in %v, the longest of %v", p.beats, what, took, p.longest)
			// The short form is too brief to tell a stall from a busy machine, unless it is long too.
			if t.Log(summary); p.longest > max(took/4, form(promptly, 250*time.Millisecond)) {
				t.Errorf("held up: %s", summary)
			}
		}

		if *long {
			peer.Say("expose")
			r := s.Open(s.Recv(tagKey))
			testbed.Check(t, r.Put(s.Ctx, 0, testbed.Fill(buf, 2)))
			s.Flush()
			testbed.Check(t, intact(r.Get(s.Ctx, 0, testbed.Poison(buf)), buf, 2))
		}
	})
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
