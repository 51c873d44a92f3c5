package mlx5

import (
	"bytes"
	"errors"
	"strings"
	"testing"

	"github.com/weft-hpc/weft/internal/transport/rc"
)

const testQueue = 0x123456

// plainMemory is an adapter whose rings are ordinary memory that no NIC reads.
// Its queue pairs share one ring, which suits tests that use one at a time.
type plainMemory struct {
	Adapter
	limits      rc.Limits
	send        SendMemory
	completions CompletionMemory
	receives    ReceiveMemory
	notices     int
	produced    int
	closed      bool
}

type plainConnection struct{ Connection }

func (plainConnection) Number() uint32 { return testQueue }
func (plainConnection) Close()         {}

func (m *plainMemory) Limits() rc.Limits { return m.limits }
func (m *plainMemory) Notices() int      { return m.notices }
func (m *plainMemory) Close()            { m.closed = true }

func (m *plainMemory) Rings() (CompletionMemory, ReceiveMemory, error) {
	return m.completions, m.receives, nil
}

func (m *plainMemory) NewConnection() (Connection, SendMemory, error) {
	return plainConnection{}, m.send, nil
}

// newMemory has 8 send blocks, 8 completion entries and 4 receive entries.
func newMemory(entrySize int) *plainMemory {
	m := &plainMemory{
		limits: rc.Limits{Completions: 4, Receives: 4, Inline: 4096},
		send:   SendMemory{Ring: make([]byte, 8*64), Record: new([2]uint32), Register: make([]byte, 512), BlueFlame: 256},
		completions: CompletionMemory{
			Ring: bytes.Repeat([]byte{0xf0}, 8*entrySize), EntrySize: entrySize,
			Record: new([2]uint32), Page: make([]byte, 64), Number: 0x00c0ffee,
		},
		receives: ReceiveMemory{Ring: make([]byte, 4*32), Record: new(uint32), Stride: 32, Tail: 3},
	}
	for i := range 3 {
		m.receives.Ring[i*32+3] = byte(i + 1)
	}
	return m
}

func (m *plainMemory) open(tb testing.TB) (rc.Device, rc.QueuePair) {
	tb.Helper()
	if !haveFences {
		tb.Skip("no device barriers for this processor")
	}
	d, err := New(m)
	if err != nil {
		tb.Fatal(err)
	}
	q, err := d.NewQueuePair()
	if err != nil {
		tb.Fatal(err)
	}
	return d, q
}

// complete writes the next completion and returns its whole entry.
func (m *plainMemory) complete(kindAndFormat byte, counter uint16, length uint32) []byte {
	size := m.completions.EntrySize
	entry := m.completions.Ring[m.produced%8*size:][:size]
	c := entry[size-64:]
	be.PutUint32(c[44:], length)
	be.PutUint32(c[56:], 0x0a<<24|testQueue)
	be.PutUint16(c[60:], counter)
	c[63] = kindAndFormat | byte(m.produced/8%2)
	m.produced++
	return entry
}

func TestLimitsFollowTheRings(t *testing.T) {
	d, _ := newMemory(64).open(t)
	want := rc.Limits{Name: "mlx5", SendSlots: 8, Completions: 4, Receives: 3, Inline: 256 - 36, Post: postCost}
	if got := d.Limits(); got != want {
		t.Errorf("limits %+v, want %+v", got, want)
	}
	m := newMemory(64)
	m.send.Ring = make([]byte, 64<<15)
	d, _ = m.open(t)
	if got := d.Limits(); got.SendSlots != rc.MaxSendSlots || got.Inline != 63*16-36 {
		t.Errorf("with a huge ring: %+v", got)
	}
}

func TestNewRefusesRingsItDoesNotUnderstand(t *testing.T) {
	newMemory(64).open(t)
	for reason, spoil := range map[string]func(*plainMemory){
		"send ring of 192":          func(m *plainMemory) { m.send.Ring = m.send.Ring[:192] },
		"register of 256":           func(m *plainMemory) { m.send.Register = m.send.Register[:256] },
		"completion entries of 32":  func(m *plainMemory) { m.completions.EntrySize = 32 },
		"completion ring of 192":    func(m *plainMemory) { m.completions.Ring = m.completions.Ring[:192] },
		"register page of 0":        func(m *plainMemory) { m.completions.Page = nil },
		"8 completion entries for":  func(m *plainMemory) { m.limits.Completions = 6 },
		"receive entries of 16":     func(m *plainMemory) { m.receives.Stride = 16 },
		"receive list from 0 to 4":  func(m *plainMemory) { m.receives.Tail = 4 },
		"receive list leaves out":   func(m *plainMemory) { m.receives.Ring[3] = 3 },
		"receive list does not end": func(m *plainMemory) { m.receives.Ring[32+3] = 0 },
	} {
		m := newMemory(64)
		spoil(m)
		_, err := New(m)
		var unusable *rc.Unusable
		if !errors.As(err, &unusable) || !strings.Contains(unusable.Reason, reason) || !m.closed {
			t.Errorf("want %q and the adapter closed; got %v, closed %v", reason, err, m.closed)
		}
	}
}

func TestFastPathDoesNotAllocate(t *testing.T) {
	m := newMemory(64)
	d, q := m.open(t)
	buf := make([]byte, 128)
	requests := []rc.Request{
		{Op: rc.Send, Flags: rc.Inline, Local: buf}, {Op: rc.Send, Local: buf}, {Op: rc.Write},
		{Op: rc.Read, Local: buf}, {Op: rc.FetchAdd, Local: buf[:8]}, {Op: rc.CompareSwap, Local: buf[:8]},
	}
	receives := []rc.Receive{{Buf: buf}}
	into := make([]rc.Completion, 4)
	var entry uint16
	allocations := testing.AllocsPerRun(100, func() {
		for i := range requests {
			q.Post(&requests[i])
			_ = q.Ring()
		}
		_ = d.PostReceives(receives)
		m.complete(0x04, 0, 8)
		m.complete(0x24, entry%4, 8)
		entry++
		if n, err := d.Poll(into); n != 2 || err != nil {
			t.Fatalf("polled %d, %v", n, err)
		}
		d.Arm()
	})
	if allocations != 0 {
		t.Errorf("%v allocations a round", allocations)
	}
}
