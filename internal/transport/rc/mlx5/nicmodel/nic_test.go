//go:build amd64 || arm64

package nicmodel

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/rc"
	"github.com/weft-hpc/weft/internal/transport/rc/simnic"
)

// A loop is one device with a queue pair connected to another of its own.
type loop struct {
	*bus
	t             *testing.T
	pair          busQueuePair
	seq           uint16
	memory        []byte
	local, remote uint32
	violation     error
	wakes         int
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func newLoop(t *testing.T, o Options) *loop {
	l := &loop{t: t, memory: make([]byte, 4096)}
	o.Violation = func(err error) { l.violation = err }
	network := simnic.New(simnic.Options{Mode: simnic.Instant, OnViolation: o.Violation})
	l.bus = must(Wrap(network.NewDevice(rc.Sizes{SendQueue: 16, Completions: 16, Receives: 3, Inline: 400}), o)).(*bus)
	l.Watch(func() { l.wakes++ })
	l.local, l.remote = must(l.Register(l.memory, 0xf)).Keys()
	l.pair = must(l.NewQueuePair()).(busQueuePair)
	other := must(l.NewQueuePair())
	l.check(l.pair.Connect(other.Address(), 0))
	l.check(other.Connect(l.pair.Address(), 0))
	return l
}

func (l *loop) check(err error) {
	if err != nil || l.violation != nil {
		l.t.Helper()
		l.t.Fatal(err, l.violation)
	}
}

// post posts a signalled request, whose remote address is the start of l.memory.
func (l *loop) post(r rc.Request) {
	r.Flags, r.Seq, r.LocalKey = r.Flags|rc.Signaled, l.seq, l.local
	r.Remote = transport.Target{Addr: rc.Address(l.memory), Key: l.remote}
	inline := 0
	if r.Flags&rc.Inline != 0 {
		inline = len(r.Local)
	}
	l.seq += uint16(l.Slots(r.Op, inline))
	l.pair.Post(&r)
}

// run returns the completions that r brings.
func (l *loop) run(r rc.Request) []rc.Completion {
	seq := l.seq
	l.post(r)
	l.check(l.pair.Ring())
	into := make([]rc.Completion, 3)
	n, err := l.Poll(into)
	l.check(err)
	if want := (rc.Completion{QueuePair: l.pair.Number(), ID: seq}); n == 0 || into[n-1] != want {
		l.t.Fatalf("completions %+v do not end in %+v", into[:n], want)
	}
	return into[:n]
}

func (l *loop) receive() []byte {
	buf := l.memory[2048:]
	l.check(l.PostReceives([]rc.Receive{{Buf: buf, Key: l.local, ID: 2}}))
	return buf
}

var full = Options{EntrySize: 128, BlueFlame: 256, ReceiveStride: 64, Scatter: true}

func TestEveryRequestIsCarriedOut(t *testing.T) {
	for _, o := range []Options{full, {EntrySize: 64, ReceiveStride: 32}, {EntrySize: 64, BlueFlame: 64, ReceiveStride: 32, Scatter: true}} {
		l := newLoop(t, o)
		random := rand.NewChaCha8([32]byte{})
		for n := 1; n <= 400; n++ {
			src, dst := l.memory[512:][:n], l.memory[1024:][:n]
			for _, flags := range []rc.Flags{0, rc.Inline | rc.Fenced} {
				_, _ = random.Read(src)
				buf := l.receive()
				message := l.run(rc.Request{Op: rc.Send, Flags: flags, Local: src})[0]
				l.run(rc.Request{Op: rc.Write, Flags: flags, Local: src})
				l.run(rc.Request{Op: rc.Read, Local: dst})
				if !message.Received || message.ID != 2 || !bytes.Equal(buf[:message.Len], src) || !bytes.Equal(dst, src) {
					t.Fatalf("%+v, flags %d: sent %x; %+v brought %x, and a read %x", o, flags, src, message, buf[:n], dst)
				}
			}
		}
		binary.NativeEndian.PutUint64(l.memory, 5)
		for _, step := range []struct {
			rc.Request
			old uint64
		}{
			{rc.Request{Op: rc.FetchAdd, Operand: 2}, 5},
			{rc.Request{Op: rc.CompareSwap, Compare: 5, Operand: 1}, 7},
			{rc.Request{Op: rc.CompareSwap, Compare: 7, Operand: 9}, 7},
			{rc.Request{Op: rc.FetchAdd}, 9},
		} {
			step.Local = l.memory[8:16]
			l.run(step.Request)
			if old := binary.NativeEndian.Uint64(step.Local); old != step.old {
				t.Fatalf("%+v: %+v found %d", o, step, old)
			}
		}
	}
}

func TestSixteenBitCountersWrap(t *testing.T) {
	l := newLoop(t, full)
	src := make([]byte, 120) // three blocks, so that a request straddles the wrap
	for i := range uint32(1<<16 + 100) {
		binary.NativeEndian.PutUint32(src[116:], i)
		buf := l.receive()
		if l.run(rc.Request{Op: rc.Send, Flags: rc.Inline, Local: src}); !bytes.Equal(buf[:120], src) {
			t.Fatalf("message %d is %x", i, buf[:120])
		}
	}
}

func TestEachArmingBringsOneWake(t *testing.T) {
	l := newLoop(t, full)
	for i := range 10 {
		l.Arm()
		l.Arm()
		before := l.wakes
		l.run(rc.Request{Op: rc.Write})
		l.run(rc.Request{Op: rc.Write})
		if before != i || l.wakes != i+1 {
			t.Fatalf("round %d: %d wakes before the completions, %d after", i, before, l.wakes)
		}
	}
}

func TestNothingPastTheDoorbellIsRead(t *testing.T) {
	l := newLoop(t, full)
	l.post(rc.Request{Op: rc.Write, Flags: rc.Inline, Local: []byte{1}})
	l.check(l.pair.QueuePair.Ring())
	l.post(rc.Request{Op: rc.Write, Flags: rc.Inline, Local: []byte{2}})
	l.check(l.nic.step(l.pair.queue.doorbell))
	if n := must(l.Poll(make([]rc.Completion, 2))); n != 1 || l.memory[0] != 1 {
		t.Fatalf("%d completions, and memory holds %d", n, l.memory[0])
	}
}

// The model is evidence only if it notices a driver's mistakes.
func TestMistakesInRequestsAreViolations(t *testing.T) {
	type memory struct {
		ring, register []byte
		record         *[2]uint32
	}
	for _, c := range []struct {
		reason string
		spoil  func(memory)
	}{
		{"doorbell record", func(m memory) { m.record[1] = bigEndian(m.record[1]) }},
		{"doorbell record", func(m memory) { m.record[0] = m.record[1] }},
		{"without a new request", func(m memory) { m.record[1] = 0 }},
		{"17 blocks in use", func(m memory) { m.record[1] = bigEndian(17) }},
		{"stops at 0x1", func(m memory) { m.ring[7] = 5 }},
		{"too few segments", func(m memory) { m.ring[7] = 1 }},
		{"after the data segment", func(m memory) { m.ring[7] = 4 }},
		{"names block 0x1", func(m memory) { m.ring[2] = 1 }},
		{"of queue 0x1", func(m memory) { m.ring[4] = 0x10 }},
		{"unknown opcode", func(m memory) { m.ring[3] = 0x09 }},
		{"stray bits in control", func(m memory) { m.ring[11] |= 0x20 }},
		{"stray bits in remote", func(m memory) { m.ring[31] = 1 }},
		{"2147483648 bytes at", func(m memory) { m.ring[35] = 0 }},
		{"not registered", func(m memory) { m.ring[36] = 1 }},
		{"inline data in room for 12", func(m memory) { m.ring[32] = 0x80 }},
		{"but the ring has", func(m memory) { m.register[40]++ }},
		{"but the ring has", func(m memory) { copy(m.register[256:], m.register[:64]); scribble(m.register[:64]) }},
		{"written beyond", func(m memory) { m.register[64] = 0 }},
	} {
		l := newLoop(t, full)
		l.post(rc.Request{Op: rc.Write, Local: l.memory[100:120]})
		l.check(l.pair.QueuePair.Ring())
		m := l.pair.queue.memory
		c.spoil(memory{m.Ring, m.Register, m.Record})
		_ = l.nic.step(l.pair.queue.doorbell)
		l.wantViolation(c.reason)
	}
}

func (l *loop) wantViolation(reason string) {
	l.t.Helper()
	if _, err := l.Poll(nil); err == nil || l.violation == nil || !strings.Contains(err.Error(), reason) {
		l.t.Errorf("want a violation with %q, got %v", reason, err)
	}
}

func TestMistakesInOtherRingsAreViolations(t *testing.T) {
	arm := func(spoil func(*nic)) func(*loop) {
		return func(l *loop) {
			l.Device.Arm()
			spoil(l.nic)
			_ = l.nic.step(l.nic.arm)
		}
	}
	receive := func(spoil func(ring []byte)) func(*loop) {
		return func(l *loop) {
			l.check(l.Device.PostReceives([]rc.Receive{{Buf: l.memory, Key: l.local}, {Buf: l.memory, Key: l.local, ID: 1}}))
			spoil(l.nic.receives.memory.Ring)
			_ = l.nic.step(l.nic.fetchReceives)
		}
	}
	for reason, mistake := range map[string]func(*loop){
		"no arming doorbell":      arm(func(n *nic) { n.memory.Page[0x27]++ }),
		"differs from the record": arm(func(n *nic) { n.memory.Record[1] = 1 }),
		"after 1 notices":         arm(func(n *nic) { n.noticed++ }),
		"armed at completion 0":   arm(func(n *nic) { n.memory.Record[0] = bigEndian(1) }),
		"which is not free":       receive(func(ring []byte) { ring[3] = 0 }),
		"does not end":            receive(func(ring []byte) { ring[38] = 0 }),
		"not registered":          receive(func(ring []byte) { ring[17]++ }),
		"overruns a queue of 19": func(l *loop) {
			for range 20 {
				l.post(rc.Request{Op: rc.Write})
				_ = l.pair.Ring()
				_ = l.nic.step(l.nic.writeCompletions)
			}
		},
	} {
		l := newLoop(t, full)
		mistake(l)
		l.wantViolation(reason)
	}
}
