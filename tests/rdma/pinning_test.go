package rdma

import (
	"errors"
	"sync"
	"testing"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/connect/wireup"
	"github.com/weft-hpc/weft/internal/testing/testbed"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/rc"
	"github.com/weft-hpc/weft/internal/transport/rc/simnic"
)

// A ledger records what simulated devices are asked to register.
type ledger struct {
	*simnic.Network
	mu      sync.Mutex
	asked   map[*byte][]transport.Rights
	refused *byte
}

type ledgerDevice struct {
	rc.Device
	*ledger
}

func newLedger(t *testing.T, opt simnic.Options) *ledger {
	opt.Mode = simnic.Delayed
	t.Setenv("WEFT_RDMA", "paging=1")
	l := &ledger{Network: testbed.SimulateDevices(t, opt), asked: make(map[*byte][]transport.Rights)}
	t.Cleanup(wireup.ReplaceDevices(func(s rc.Sizes) (rc.Device, error) { return ledgerDevice{l.NewDevice(s), l}, nil }))
	return l
}

func (d ledgerDevice) Register(b []byte, rights transport.Rights) (rc.Memory, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	at := &b[0]
	if d.asked[at] = append(d.asked[at], rights); at == d.refused {
		return nil, errors.New("no more memory can be locked")
	}
	return d.Device.Register(b, rights)
}

func (l *ledger) of(b []byte) []transport.Rights {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.asked[&b[0]]
}

func uses(s testbed.Side, protocol string) uint64 {
	return s.W.Stats().Counters[`protocol_uses{protocol="`+protocol+`"}`]
}

func deliver(from, to testbed.Side, src, dst []byte) {
	from.T.Helper()
	received := to.W.StartRecv(weft.Match{Tag: tagData}, weft.Bytes(testbed.Poison(dst)))
	from.Send(tagData, testbed.Fill(src, 1))
	to.Wait(received)
	testbed.CheckPattern(from.T, dst, 1)
}

// useLocally has b receive, get, put and send, in that order.
func useLocally(a, peer testbed.Side, b []byte) {
	theirs := peer.Alloc(len(b), weft.RemoteAll)
	deliver(peer, a, theirs.Bytes(), b)
	r := a.Open(theirs.Key())
	testbed.Check(a.T, r.Get(a.Ctx, 0, testbed.Poison(b)))
	testbed.Check(a.T, r.Put(a.Ctx, 0, b))
	a.Flush()
	testbed.CheckPattern(a.T, theirs.Bytes(), 1)
	deliver(a, peer, b, theirs.Bytes())
}

func TestRegionIsRegisteredOnce(t *testing.T) {
	for access, want := range map[weft.Access]int{0: 1, weft.RemoteRead: 1, weft.RemoteAll: 2} {
		l := newLedger(t, simnic.Options{})
		a, b := testbed.Pair(t, testbed.SimNIC)
		region := a.Region(testbed.Registered, regionSize, access)
		for range 2 {
			if useLocally(a, b, region.Bytes()); access != 0 {
				b.Open(region.Key())
			}
		}
		// The receiver of a message must not get a key that lets it write.
		if got := l.of(region.Bytes()); len(got) != want || got[want-1] != transport.LocalWrite|transport.RemoteRead {
			t.Errorf("with access %v it was registered with %v", access, got)
		}
	}
}

func TestFailedRegistrationIsNotRepeated(t *testing.T) {
	l, memory := newLedger(t, simnic.Options{}), make([]byte, regionSize)
	l.refused = &memory[0]
	a, b := testbed.Pair(t, testbed.SimNIC)
	a.Register(memory, 0)
	useLocally(a, b, memory)
	first := len(l.of(memory))
	if useLocally(a, b, memory); first == 0 || len(l.of(memory)) != first {
		t.Errorf("%d attempts became %d", first, len(l.of(memory)))
	}
}

func TestDeviceServesAReadOnlyMapping(t *testing.T) {
	l, memory := newLedger(t, simnic.Options{}), testbed.Pattern(regionSize, 1)
	l.ReadOnly(memory)
	a, b := testbed.Pair(t, testbed.SimNIC)
	checkReadOnly(a, b, memory)
	// Memory that only the device cannot write, such as a file's, is received into by copying.
	deliver(b, a, b.Alloc(regionSize, 0).Bytes(), memory)
}

// checkReadOnly wants the device to serve gets, puts and messages from memory, which holds pattern 1.
func checkReadOnly(a, b testbed.Side, memory []byte) {
	got, theirs := make([]byte, len(memory)), b.Alloc(len(memory), weft.RemoteAll)
	testbed.Check(b.T, b.Open(a.Register(memory, weft.RemoteRead).Key()).Get(b.Ctx, 0, got))
	testbed.CheckPattern(b.T, got, 1)
	testbed.Check(a.T, a.Open(theirs.Key()).Put(a.Ctx, 0, memory))
	sent := a.E.StartSend(tagData, weft.Bytes(memory))
	b.Expect(tagData, len(memory), 1)
	a.Wait(sent)
	if n := counter(a.W, "registration_failures"); n != 0 || uses(b, "get-served") != 0 || uses(a, "rdma-direct") != 1 || uses(a, "rndv-get")+uses(a, "eager-get") != 1 {
		a.T.Fatalf("it was not used in place: %v", a.W.Stats().Counters)
	}
}

func TestHeapIsPinnedOnlyWhereThatPays(t *testing.T) {
	for _, c := range []struct {
		size                    int
		paging, fromRegion      bool
		sourcePins, landingPins int
	}{
		{size: 384 << 10},
		{size: 384 << 10, fromRegion: true, sourcePins: 1},
		{size: 4 << 20, sourcePins: 1, landingPins: 1},
		{size: 4 << 20, paging: true, sourcePins: 1},
	} {
		l := newLedger(t, simnic.Options{Paging: c.paging})
		a, b := testbed.Pair(t, testbed.SimNIC)
		src, dst := make([]byte, c.size), make([]byte, c.size)
		if c.fromRegion {
			a.Register(src, 0)
		}
		if deliver(a, b, src, dst); len(l.of(src)) != c.sourcePins || len(l.of(dst)) != c.landingPins {
			t.Errorf("%+v: the source was pinned %d times and the destination %d", c, len(l.of(src)), len(l.of(dst)))
		}
	}
}

func TestPagingPutsAndGetsInPlace(t *testing.T) {
	l := newLedger(t, simnic.Options{Paging: true})
	a, b := testbed.Pair(t, testbed.SimNIC)
	r, heap := a.Open(b.Alloc(regionSize, weft.RemoteAll).Key()), testbed.Pattern(regionSize, 1)
	testbed.Check(t, r.Put(a.Ctx, 0, heap))
	a.Flush()
	testbed.Check(t, r.Get(a.Ctx, 0, testbed.Poison(heap)))
	if testbed.CheckPattern(t, heap, 1); uses(a, "rdma-direct") != 2 || l.of(heap) != nil {
		t.Errorf("%d went in place, with registrations %v", uses(a, "rdma-direct"), l.of(heap))
	}
}
