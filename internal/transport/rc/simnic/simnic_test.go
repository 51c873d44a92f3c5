package simnic_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/rc"
	"github.com/weft-hpc/weft/internal/transport/rc/simnic"
)

// A loop is two queue pairs of one device, and a correct write from one to the other.
type loop struct {
	*simnic.Network
	dev   rc.Device
	pairs [2]rc.QueuePair
	write rc.Request
	seq   uint16
}

func newLoop(t *testing.T) *loop {
	l := &loop{Network: simnic.New(simnic.Options{MaxMessage: 64})}
	l.dev = l.NewDevice(rc.Sizes{SendQueue: 4, Completions: 6, Receives: 1, Inline: 16})
	b := make([]byte, 128)
	m, err := l.dev.Register(b, transport.LocalWrite|transport.RemoteWrite)
	for i := 0; i < 2 && err == nil; i++ {
		l.pairs[i], err = l.dev.NewQueuePair()
	}
	if err := errors.Join(err, l.pairs[0].Connect(l.pairs[1].Address(), 0), l.pairs[1].Connect(l.pairs[0].Address(), 0)); err != nil {
		t.Fatal(err)
	}
	local, remote := m.Keys()
	l.write = rc.Request{Op: rc.Write, Local: b[:32], LocalKey: local, Remote: transport.Target{Addr: rc.Address(b[64:]), Key: remote}}
	return l
}

func (l *loop) post(pair, n int) {
	for range n {
		l.write.Seq = l.seq
		l.seq++
		l.pairs[pair].Post(&l.write)
	}
	_ = l.pairs[pair].Ring() // never fails
	for moved := true; moved; {
		moved = l.Step()
	}
}

// The simulations are worth what this strictness is.
func TestViolations(t *testing.T) {
	once := func(spoil func(*rc.Request)) func(*loop) {
		return func(l *loop) {
			spoil(&l.write)
			l.post(0, 1)
		}
	}
	for want, misuse := range map[string]func(*loop){
		"":                      func(l *loop) { l.post(0, 4) },
		"send queue overflowed": func(l *loop) { l.post(0, 4); l.post(0, 1) },
		"could fail at once":    func(l *loop) { l.post(0, 4); l.seq = 0; l.post(1, 3) },
		"claims to be":          func(l *loop) { l.seq++; l.post(0, 1) },
		"over the limit":        once(func(r *rc.Request) { r.Local = r.Local[:65] }),
		"bytes inline":          once(func(r *rc.Request) { r.Flags = rc.Inline }),
		"local key":             once(func(r *rc.Request) { r.LocalKey += 2 }),
		"does not allow":        once(func(r *rc.Request) { r.Remote.Addr += 33 }),
		"allow opcode 2":        once(func(r *rc.Request) { r.Op = rc.Read }),
		"no aligned word":       once(func(r *rc.Request) { r.Op = rc.FetchAdd }),
		"met a buffer of 8": func(l *loop) {
			_ = l.dev.PostReceives([]rc.Receive{{Buf: l.write.Local[:8], Key: l.write.LocalKey}}) // never fails
			l.write.Op = rc.Send
			l.post(0, 1)
		},
		"closed with 2 queue pairs": func(l *loop) { l.dev.Close() },
	} {
		l := newLoop(t)
		misuse(l)
		if err := l.Violation(); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
