package shm

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/transporttest"
)

// copierRole obeys lines of the form "verb ticket address size".
var copierRole = linkedRole("copier", func(parent *rig.Parent, l transport.Link) error {
	m := &l.(*link).memory
	ones := bytes.Repeat([]byte{1}, transport.MaxPeerCopy)
	for {
		var (
			verb   string
			ticket transport.Ticket
			addr   uint64
			size   int
		)
		err := parent.Scan(&verb, &ticket, &addr, &size)
		if err != nil {
			return err
		}
		switch verb {
		case "deny":
			err = rig.Deny("process_vm_readv", "process_vm_writev")
		case "write":
			err = m.Write(ticket, addr, ones[:size])
		case "read":
			_, err = m.Read(ticket, addr, make([]byte, size))
		case "keep-writing":
			for err == nil {
				err = m.Write(ticket, addr, ones[:size])
			}
		case "keep-reading": // every read that succeeds must have seen zeros alone
			parent.Say("ok")
			for got := make([]byte, size); err == nil; {
				if _, err = m.Read(ticket, addr, got); err == nil && !isZero(got) {
					return errors.New("a read succeeded with bytes from after the revocation")
				}
			}
		case "stall": // as Write, held up between its last look at the ticket and its call
			m.announce(ticket, addr, size)
			parent.Say(m.Valid(ticket))
			parent.Hear()
			m.peer.copy(unix.SYS_PROCESS_VM_WRITEV, ones[:size], cleared[:], m.link.in.vectors[:])
			m.link.in.writing = 0
		case "stall-list":
			var c listCall
			m.announceList(&c, ticket, []transport.Piece{
				{Local: ones[:8], Remote: transport.Target{Addr: addr}}, {Local: ones[8:size], Remote: transport.Target{Addr: addr + 8}},
			}, true)
			parent.Say(m.Valid(ticket))
			parent.Hear()
			m.callList(&c)
			m.link.in.writing = 0
		}
		parent.Say(outcome(err))
	}
})

func outcome(err error) string {
	switch {
	case err == nil:
		return "ok"
	case errors.Is(err, transport.ErrRevoked):
		return "revoked"
	case errors.Is(err, transport.ErrDenied):
		return "denied"
	}
	return err.Error()
}

func isZero(b []byte) bool { return bytes.Count(b, []byte{0}) == len(b) }

// An exposure is a buffer of this process, and a child that copies to and from it.
type exposure struct {
	*rig.Child
	t      *testing.T
	link   transport.Link
	buffer []byte
	addr   uint64
	ticket transport.Ticket
}

func expose(t *testing.T, o rig.Options) *exposure {
	e := &exposure{t: t, buffer: make([]byte, transport.MaxPeerCopy)}
	e.link, e.Child = spawn(t, copierRole, o)
	var pin runtime.Pinner
	e.addr = transporttest.Address(e.buffer, &pin)
	t.Cleanup(pin.Unpin)
	t.Cleanup(e.link.Close)
	return e
}

func exposeToWrites(t *testing.T) *exposure {
	e := expose(t, rig.Options{})
	if !e.link.Caps().PeerWrite {
		rig.Unavailable(t, "a child may not write to its parent here")
	}
	return e
}

func (e *exposure) order(verb string, size int) {
	e.ticket = e.link.PeerMemory().Issue()
	e.Say(verb, e.ticket, e.addr, size)
}

func (e *exposure) awaitWrites() {
	e.t.Helper()
	if !rig.Eventually(time.Minute, func() bool { return e.buffer[0] != 0 }) {
		e.t.Fatal("the child does not write")
	}
}

// revoke takes the buffer back and clears it.
func (e *exposure) revoke() {
	e.t.Helper()
	for start := time.Now(); !e.link.PeerMemory().Revoke(e.ticket); {
		if time.Since(start) > 20*time.Second {
			e.t.Fatal("Revoke does not come true")
		}
	}
	e.clear()
}

// clear starts at the end, where a running write has yet to come.
func (e *exposure) clear() {
	clear(e.buffer[len(e.buffer)-8:])
	clear(e.buffer)
}

func (e *exposure) checkUntouched(when any) {
	e.t.Helper()
	if !isZero(e.buffer) {
		e.t.Fatalf("%v: the buffer was written after it was taken back", when)
	}
}

func TestRevokeRunningAndFrozenWriter(t *testing.T) {
	e := exposeToWrites(t)
	r := rand.New(rand.NewPCG(1, 2))
	for round := range 200 {
		freeze := round%4 == 0
		e.order("keep-writing", len(e.buffer)>>(r.IntN(2)*r.IntN(18)))
		e.awaitWrites()
		if freeze {
			e.Freeze()
		}
		e.revoke()
		if freeze {
			e.Resume()
		}
		e.Expect("revoked")
		e.checkUntouched(fmt.Sprint("round ", round))
	}
}

func TestRevokeWriterFrozenBeforeItsCall(t *testing.T) { revokeStalled(t, "stall") }
func TestRevokeListFrozenBeforeItsCall(t *testing.T)   { revokeStalled(t, "stall-list") }

func revokeStalled(t *testing.T, verb string) {
	e := exposeToWrites(t)
	e.order(verb, len(e.buffer))
	e.Expect("true")
	for range 3 {
		if e.link.PeerMemory().Revoke(e.ticket) {
			t.Fatal("Revoke came true while the writer could be in its call")
		}
		time.Sleep(2 * lookEvery)
	}
	e.Freeze()
	e.revoke()
	e.Resume()
	e.Say("go on")
	e.Expect("ok")
	e.checkUntouched("resumed")

	e.order("write", 8)
	e.Expect("ok")
	if isZero(e.buffer) {
		t.Error("the next write had no effect")
	}
}

func TestRevokeDeadWriter(t *testing.T) {
	e := exposeToWrites(t)
	e.order("stall", len(e.buffer))
	e.Expect("true")
	e.Kill()
	e.revoke()
}

func TestCloseStopsWriter(t *testing.T) {
	for round := range 5 {
		e := exposeToWrites(t)
		e.order("keep-writing", len(e.buffer))
		e.awaitWrites()
		e.link.Close()
		e.clear()
		e.Hear() // it has met an error
		e.checkUntouched(fmt.Sprint("round ", round))
	}
}

func TestRevokeReader(t *testing.T) {
	e := exposeToWrites(t)
	for range 100 {
		e.order("keep-reading", len(e.buffer))
		e.Expect("ok")
		e.revoke()
		e.buffer[len(e.buffer)-1] = 1
		e.Expect("revoked")
		e.clear()
	}
}

func TestCopiesDenied(t *testing.T) {
	check := func(e *exposure) {
		e.order("write", 8)
		e.Expect("denied")
		e.revoke()
		e.order("read", 8)
		e.Expect("denied")
	}
	t.Run("from the start", func(t *testing.T) {
		e := expose(t, rig.Options{Deny: []string{"process_vm_readv", "process_vm_writev"}})
		if check(e); e.link.Caps().PeerWrite {
			t.Error("Caps says that the peer can write")
		}
	})
	t.Run("later", func(t *testing.T) {
		e := exposeToWrites(t)
		e.order("deny", 0)
		e.Expect("ok")
		check(e)
	})
	t.Run("in a container", func(t *testing.T) { check(expose(t, rig.Options{Container: true})) })
}

// BenchmarkPeerRead gives the costs of a direct copy. Both ends are in this process.
func BenchmarkPeerRead(b *testing.B) {
	owner, reader := sides(b)
	var pin runtime.Pinner
	defer pin.Unpin()
	for _, size := range []int{8, 64 << 10, transport.MaxPeerCopy} {
		addr, dst := transporttest.Address(transporttest.Pattern(0, size), &pin), make([]byte, size)
		ticket := owner.link.memory.Issue()
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			for b.Loop() {
				if _, err := reader.link.memory.Read(ticket, addr, dst); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
