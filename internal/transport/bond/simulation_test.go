package bond

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/weft-hpc/weft/internal/sched/poll"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/transporttest"
)

// A party sends numbered frames over a bond, and checks those that it gets.
type party struct {
	*Bond
	t    testing.TB
	set  *poll.Set
	rand *rand.Rand

	clock   manualClock
	stopped bool // its process does not run

	sent, whole int
	got         int // bytes of the next frame
	waiting     bool
	room        []byte
	failure     error
}

func newParty(t testing.TB, opt Options, r *rand.Rand) *party {
	p := &party{Bond: New(opt), t: t, set: transporttest.NewSet(t), rand: r, room: make([]byte, maxGather)}
	t.Cleanup(p.Close)
	return p
}

// A manualClock has one timer, and moves only when a test says so.
type manualClock struct {
	now, at time.Duration // at is zero while the timer is stopped
	fire    func()
}

func (c *manualClock) Now() time.Duration { return c.now }

func (c *manualClock) AfterFunc(d time.Duration, f func()) Timer {
	c.at, c.fire = c.now+d, f
	return c
}

func (c *manualClock) Reset(d time.Duration) bool {
	c.at = max(c.now+d, 1)
	return true
}

func (c *manualClock) Stop() bool {
	c.at = 0
	return true
}

// start leaves the time to the test.
func (p *party) start() {
	p.opt.Clock, p.now = &p.clock, p.clock.Now
	must(p.t, p.Start(p.set, p))
}

func (p *party) poll() {
	for range 64 {
		if p.set.Check(); p.stopped || !p.set.Poll() {
			return
		}
	}
}

// tick lets a beat pass.
func (p *party) tick() { p.pass(p.opt.Beat) }

// pass lets time pass, and calls Tick as the engine would.
func (p *party) pass(d time.Duration) {
	c := &p.clock
	c.now += d
	if c.at != 0 && c.at <= c.now {
		c.at = 0
		c.fire()
	}
	if !p.stopped && c.now%tickPeriod < d {
		p.Tick()
	}
}

func numbered(i int) (transport.Header, []byte) {
	r := rand.NewPCG(uint64(i), 0).Uint64()
	h, limit := transport.Header{Op: transport.Op(r), A: uint64(i)}, []int{1, 100, 5000, maxFrame}[r>>8%4]
	if h.Op&transport.Bulk != 0 && limit == maxFrame {
		limit = maxGather
	}
	return h, transporttest.Pattern(uint64(i), int(r>>16%uint64(limit)))
}

// send sends until there are total frames or the bond refuses.
func (p *party) send(total int) {
	for !p.waiting && p.sent < total {
		h, payload := numbered(p.sent)
		switch n := len(payload); {
		case n > maxFrame:
			p.waiting = !p.Gather(h, [][]byte{payload[:n/3], payload[n/3:]})
		case n%2 == 0:
			p.waiting = !p.Send(h, payload)
		default:
			room := p.Reserve(n)
			if p.waiting = room == nil; !p.waiting {
				copy(room, payload)
				p.Commit(h)
			}
		}
		if !p.waiting {
			p.sent++
		}
	}
	p.Flush()
}

func (p *party) Receive(h transport.Header, payload []byte) bool {
	want, all := numbered(p.whole)
	want.B = uint64(p.got)
	if h != want || !bytes.HasPrefix(all[p.got:], payload) || h.Op&transport.Bulk == 0 && len(payload) != len(all) {
		p.t.Fatalf("got %+v with %d bytes, want %+v with %d, or the bytes differ", h, len(payload), want, len(all)-p.got)
	}
	if p.got += len(payload); p.got == len(all) {
		p.whole, p.got = p.whole+1, 0
	}
	return p.rand.IntN(4) > 0
}

func (p *party) Place(_ transport.Header, n int) []byte { return p.room[:p.rand.IntN(n+1)] }
func (p *party) Writable()                              { p.waiting = false }
func (p *party) Fail(err error)                         { p.failure = err }

// attempts are what a dialler has asked for.
type attempts []attempt

type attempt struct {
	slot  int
	probe bool
}

func (all *attempts) add(slot int, probe bool) { *all = append(*all, attempt{slot, probe}) }

// answer ends the attempts. Those at the slots in stalled fail.
func (all *attempts) answer(b *Bond, connect func(slot int), stalled []bool) {
	for _, a := range *all {
		switch {
		case a.slot < len(stalled) && stalled[a.slot]:
			b.Miss(a.slot, nil)
		case a.probe:
			b.Reach(a.slot)
		default:
			connect(a.slot)
		}
	}
	*all = nil
}

// A network joins two parties by wires, and redials for them.
type network struct {
	a, b       *party
	wires      [][2]*wire // every pair ever made, so that abandoned ones go on delivering
	slotOf     []int
	sought     attempts
	generation uint64
}

func newNetwork(t testing.TB, r *rand.Rand, reconnect bool, rest time.Duration, roles ...Role) *network {
	n := new(network)
	opt := options(wireCaps, roles...)
	opt.Reconnect, opt.Rest, opt.Keepalive = reconnect, rest, 0x7f
	n.b = newParty(t, opt, r)
	opt.Dialler, opt.Seek = true, n.sought.add
	n.a = newParty(t, opt, r)
	for slot := range roles {
		n.connect(slot)
	}
	n.a.start()
	n.b.start()
	return n
}

func (n *network) connect(slot int) {
	a, b := newWires()
	n.generation++
	n.wires, n.slotOf = append(n.wires, [2]*wire{a, b}), append(n.slotOf, slot)
	n.a.Join(Lane{Link: a, Slot: slot, Generation: n.generation})
	n.b.Join(Lane{Link: b, Slot: slot, Generation: n.generation})
}

// step lets each slot carry so many bytes each way.
func (n *network) step(budget func(slot int) int) {
	for i, pair := range n.wires {
		for _, w := range pair {
			if !w.ended {
				w.allow(budget(n.slotOf[i]))
			}
		}
	}
	n.a.poll()
	n.b.poll()
}

// beats runs for so many beats, during which the slots in stalled carry nothing.
func (n *network) beats(count int, stalled ...bool) {
	for range count {
		n.a.tick()
		n.b.tick()
		for range 4 {
			n.step(func(slot int) int {
				if slot < len(stalled) && stalled[slot] {
					return 0
				}
				return 1 << 20
			})
		}
	}
}

// TestSimulation cuts, stalls and restores lanes at random, from one goroutine.
func TestSimulation(t *testing.T) {
	seeds := 24
	if rig.Race {
		seeds = 3
	}
	var failures, resent uint64
	for seed := range seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			r := rand.New(rand.NewPCG(uint64(seed), 19))
			roles := [][]Role{{Carrier}, {Carrier, Carrier}, {Standby, Carrier, Carrier, Carrier}}[seed%3]
			n := newNetwork(t, r, true, time.Duration(seed%2)*DefaultRest, roles...)
			simulate(t, r, n)
			failures += n.a.counts.Failures.Load()
			resent += n.a.counts.ResentBytes.Load()
		})
	}
	if failures == 0 || resent == 0 {
		t.Errorf("%d lanes failed and %d bytes were sent again, so nothing was tested", failures, resent)
	}
}

func simulate(t *testing.T, r *rand.Rand, n *network) {
	const frames = 600
	stalled := make([]bool, len(n.a.slots))
	for step := 0; n.a.whole < frames || n.b.whole < frames; step++ {
		if err := errors.Join(n.a.failure, n.b.failure); err != nil || step > 200000 {
			t.Fatalf("%d and %d frames arrived in %d steps: %v", n.a.whole, n.b.whole, step, err)
		}
		p := []*party{n.a, n.b}[r.IntN(2)]
		switch slot, pair := r.IntN(len(stalled)), n.wires[len(n.wires)-1-r.IntN(min(len(n.wires), 4))]; r.IntN(60) {
		case 0:
			pair[r.IntN(2)].reset()
		case 1:
			stalled[slot] = r.IntN(2) == 0
		case 2:
			p.Tick()
		case 3, 4, 5, 6, 7, 8:
			n.a.tick()
			n.b.tick()
		case 9, 10, 11:
			n.sought.answer(n.a.Bond, n.connect, stalled)
		default:
			p.send(min(frames, p.sent+r.IntN(20)))
		}
		n.step(func(slot int) int {
			if stalled[slot] {
				return 0
			}
			return 1 << r.IntN(19)
		})
		if len(p.outbox.bytes) > Window || len(p.inbox.bytes) > Window {
			t.Fatalf("it keeps %d bytes to send and %d to deliver", len(p.outbox.bytes), len(p.inbox.bytes))
		}
	}
}

func quietNetwork(t *testing.T, reconnect bool, roles ...Role) *network {
	return newNetwork(t, rand.New(rand.NewPCG(1, 1)), reconnect, 0, roles...)
}

func TestSilentLaneIsReplacedWithinTwoSeconds(t *testing.T) {
	n := quietNetwork(t, false, Carrier, Carrier)
	n.beats(2)
	n.a.send(3)
	if n.beats(silentBeats-2, true); n.b.whole != 3 || !n.a.Lanes()[0].Up {
		t.Fatalf("%d frames passed a stalled lane before it was given up, lanes %+v", n.b.whole, n.a.Lanes())
	}
	if n.beats(4, true); n.b.whole != 3 || n.a.Lanes()[0].Up || n.b.Lanes()[0].Up || len(n.sought) != 1 {
		t.Fatalf("%d frames arrived, lanes %+v, sought %v", n.b.whole, n.a.Lanes(), n.sought)
	}
	// The stalled lane now lets its copy go, which must not be delivered again.
	n.connect(0)
	n.a.send(4)
	if n.beats(1); n.b.whole != 4 || !n.a.Lanes()[0].Up || n.a.counts.Restored.Load() != 1 {
		t.Fatalf("%d frames arrived, lanes %+v", n.b.whole, n.a.Lanes())
	}
}

func TestStoppedPeerLosesNoLane(t *testing.T) {
	for _, reconnect := range []bool{false, true} {
		n := quietNetwork(t, reconnect, Carrier, Carrier)
		n.beats(100, true, true)
		n.sought.answer(n.a.Bond, n.connect, nil)
		n.beats(1, true, true)
		n.beats(1, true)
		n.beats(10)
		if lost := n.a.opt.Totals.Failures.Load(); lost != 0 || n.a.failure != nil || len(n.sought) > 0 {
			t.Fatalf("%d lanes failed, and the bond with %v; it seeks %v", lost, n.a.failure, n.sought)
		}
	}
}

// After an outage, TCP may wait for many seconds before it tries an old connection again.
func TestSilentLastLaneIsReplacedOnceThePeerAnswers(t *testing.T) {
	n := quietNetwork(t, true, Carrier)
	n.a.send(3)
	n.wires[0][0].stuck, n.wires[0][1].stuck = true, true
	for range silentBeats + doubtBeats + 3 {
		n.beats(1)
		n.sought.answer(n.a.Bond, n.connect, nil)
	}
	if n.b.whole != 3 || len(n.wires) != 2 {
		t.Fatalf("%d frames arrived, over %d connections", n.b.whole, len(n.wires))
	}
}

func TestPathThatKeepsStallingRests(t *testing.T) {
	n := quietNetwork(t, false, Carrier, Carrier)
	for range 2 * time.Minute / DefaultBeat {
		n.beats(1, true)
		n.sought.answer(n.a.Bond, n.connect, nil)
	}
	if tries := n.a.counts.Restored.Load(); tries < 4 || tries > 10 {
		t.Errorf("it was tried %d times in two minutes", tries)
	}
	for n.a.Lanes()[0].Up {
		n.beats(1, true)
	}
	n.a.send(3)
	for range silentBeats + doubtBeats + 3 {
		n.beats(1, false, true)
		n.sought.answer(n.a.Bond, n.connect, nil)
	}
	if n.b.whole != 3 {
		t.Errorf("it went on resting when the other lane fell silent: %+v", n.a.Lanes())
	}
}

func TestLastLane(t *testing.T) {
	gone := fmt.Errorf("%w: refused", ErrGone)
	for name, c := range map[string]struct {
		reconnect bool
		answer    error
		want      error
	}{
		"ends the bond":            {want: errCut},
		"is waited for":            {reconnect: true},
		"unless the peer has died": {reconnect: true, answer: gone, want: gone},
	} {
		t.Run(name, func(t *testing.T) {
			n := quietNetwork(t, c.reconnect, Carrier)
			n.wires[0][0].reset()
			for range 6 {
				n.beats(1)
				for _, a := range n.sought {
					n.a.Miss(a.slot, c.answer)
				}
				n.sought = nil
			}
			if !errors.Is(n.a.failure, c.want) || c.want != nil && !errors.Is(n.a.failure, transport.ErrPeerLost) {
				t.Fatalf("the bond failed with %v, want %v", n.a.failure, c.want)
			}
		})
	}
}

// A device notices a dead process much later than a socket does.
func TestBrokenLaneAndSilenceMeanDeath(t *testing.T) {
	n := quietNetwork(t, false, Watch, Carrier)
	n.a.health.slots[1].socket = false
	n.wires[0][0].reset()
	if n.beats(8, false, true); !errors.Is(n.a.failure, errCut) {
		t.Fatalf("the bond failed with %v", n.a.failure)
	}
}

func TestStandbyCarriesOnlyAlone(t *testing.T) {
	n := quietNetwork(t, false, Standby, Carrier)
	n.a.send(20)
	if n.beats(2); n.b.whole != n.a.sent || n.a.Lanes()[0].Sent != 0 {
		t.Fatalf("%d of %d frames arrived, lanes %+v", n.b.whole, n.a.sent, n.a.Lanes())
	}
	n.wires[1][0].reset()
	n.a.send(40)
	if n.beats(4); n.b.whole != n.a.sent || n.a.Lanes()[0].Sent == 0 {
		t.Fatalf("%d of %d frames arrived, lanes %+v", n.b.whole, n.a.sent, n.a.Lanes())
	}
}

func TestIdleBondGivesItsMemoryBack(t *testing.T) {
	n := quietNetwork(t, false, Carrier, Carrier)
	for n.b.whole < 100 {
		n.a.send(100)
		n.beats(1)
	}
	for range 3 {
		n.beats(1)
		n.a.Tick()
		n.b.Tick()
	}
	if out, in := len(n.a.outbox.bytes), len(n.b.inbox.bytes); out > smallRing || in > smallRing {
		t.Errorf("it keeps %d bytes to send and %d to deliver", out, in)
	}
}

// discard takes any frame.
type discard struct{ failure error }

func (*discard) Receive(transport.Header, []byte) bool { return true }
func (*discard) Place(transport.Header, int) []byte    { return nil }
func (*discard) Writable()                             {}
func (d *discard) Fail(err error)                      { d.failure = err }

// FuzzLane gives a bond any frames. Each is an op, a lane, A, B and a length, and then its payload.
func FuzzLane(f *testing.F) {
	frame := make([]byte, headerSize+3)
	record{length: 3}.put(frame)
	f.Add(append([]byte{byte(opData), 0, 0, 0, byte(len(frame))}, frame...))
	f.Add([]byte{byte(opData), 1, 0, 200, 1, 7, byte(opAck), 0, 9, 9, 0, byte(opDrop), 1, 0, 1, 0, byte(opClose), 0, 0, 0, 0})
	f.Fuzz(func(t *testing.T, data []byte) {
		n := quietNetwork(t, true, Carrier, Carrier)
		to := new(discard)
		n.b.to = to
		for len(data) >= 5 {
			h := transport.Header{Op: transport.Op(data[0]), Aux: uint16(data[1] >> 1), A: uint64(data[2]), B: uint64(int8(data[3]))}
			payload := data[5:min(5+int(data[4]), len(data))]
			if len(payload) > 0 || h.Op != opData {
				n.wires[data[1]%2][0].Send(h, payload)
			}
			data = data[5+len(payload):]
		}
		n.beats(2)
		if err := to.failure; err != nil && !errors.Is(err, transport.ErrProtocol) && !errors.Is(err, transport.ErrPeerLost) {
			t.Errorf("it failed with %v", err)
		}
	})
}
