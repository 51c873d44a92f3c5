package mlx5

import (
	"bytes"
	"strings"
	"testing"

	"github.com/weft-hpc/weft/internal/transport/rc"
)

func pollOne(t *testing.T, d rc.Device, want rc.Completion) {
	t.Helper()
	want.QueuePair = testQueue
	var into [2]rc.Completion
	if n, err := d.Poll(into[:]); n != 1 || err != nil || into[0] != want {
		t.Fatalf("polled %+v, %v; want %+v", into[:n], err, want)
	}
}

func postOne(t *testing.T, d rc.Device, id uint16, size int) []byte {
	t.Helper()
	buf := make([]byte, size)
	if err := d.PostReceives([]rc.Receive{{Buf: buf, ID: id, Key: 7}}); err != nil {
		t.Fatal(err)
	}
	return buf
}

func TestOwnerBitAcrossLaps(t *testing.T) {
	for _, size := range []int{64, 128} {
		m := newMemory(size)
		d, _ := m.open(t)
		for i := range uint16(40) {
			if n, err := d.Poll(make([]rc.Completion, 1)); n != 0 || err != nil {
				t.Fatalf("entry %d of %d bytes was taken before it was written: %v", i, size, err)
			}
			m.complete(0x00, 0xfff0+i, 0)
			pollOne(t, d, rc.Completion{ID: 0xfff0 + i})
			sameBytes(t, "record", recordBytes(m.completions.Record[0]), []byte{0, 0, 0, byte(i + 1)})
		}
	}
}

func TestSmallPayloads(t *testing.T) {
	for _, c := range []struct {
		entrySize, at, length int
		format                byte
	}{{64, 0, 32, 0x04}, {128, 64, 9, 0x04}, {128, 0, 64, 0x08}} {
		m := newMemory(c.entrySize)
		d, q := m.open(t)
		want := append(counting(c.length), make([]byte, 100-c.length)...)

		buf := postOne(t, d, 2, 100)
		copy(m.complete(0x20|c.format, 0, uint32(c.length))[c.at:], counting(c.length))
		pollOne(t, d, rc.Completion{ID: 2, Received: true, Len: uint32(c.length)})
		sameBytes(t, "message", buf, want)

		clear(buf)
		q.Post(&rc.Request{Op: rc.Read, Seq: 13, Local: buf[:c.length]})
		copy(m.complete(c.format, 13, uint32(c.length))[c.at:], counting(c.length))
		pollOne(t, d, rc.Completion{ID: 13})
		sameBytes(t, "read", buf, want)

		clear(buf)
		q.Post(&rc.Request{Op: rc.CompareSwap, Seq: 14, Local: buf[:8]})
		copy(m.complete(c.format, 14, 0)[c.at:], counting(c.length))
		pollOne(t, d, rc.Completion{ID: 14})
		sameBytes(t, "atomic", buf[:9], append(counting(8), 0))

		clear(buf)
		q.Close()
		copy(m.complete(c.format, 14, 0)[c.at:], counting(c.length))
		pollOne(t, d, rc.Completion{ID: 14, Status: rc.Flushed})
		sameBytes(t, "reply to a closed queue pair", buf, make([]byte, 100))
	}
}

func TestSyndromes(t *testing.T) {
	for syndrome, want := range map[byte]rc.Status{
		0x01: rc.LocalFault, 0x02: rc.LocalFault, 0x04: rc.LocalFault, 0x05: rc.Flushed, 0x06: rc.LocalFault,
		0x10: rc.RemoteFault, 0x11: rc.LocalFault, 0x12: rc.RemoteFault, 0x13: rc.RemoteAccess, 0x14: rc.RemoteFault,
		0x15: rc.RetryExceeded, 0x16: rc.RetryExceeded, 0x22: rc.RemoteFault, 0x00: rc.LocalFault, 0xff: rc.LocalFault,
	} {
		m := newMemory(64)
		d, _ := m.open(t)
		m.complete(0xd0, 5, 0)[55] = syndrome
		pollOne(t, d, rc.Completion{ID: 5, Status: want})
		postOne(t, d, 1, 8)
		m.complete(0xe0, 0, 99)[55] = syndrome
		pollOne(t, d, rc.Completion{ID: 1, Received: true, Status: want})
	}
}

func TestMessageLongerThanItsBuffer(t *testing.T) {
	m := newMemory(64)
	d, _ := m.open(t)
	postOne(t, d, 1, 8)
	m.complete(0x24, 0, 9)
	pollOne(t, d, rc.Completion{ID: 1, Received: true, Status: rc.LocalFault})
}

func TestImpossibleCompletionsAreErrors(t *testing.T) {
	for reason, write := range map[string]func(*plainMemory){
		"unknown kind 5":   func(m *plainMemory) { m.complete(0x50, 0, 0) },
		"receive entry 1,": func(m *plainMemory) { m.complete(0x20, 1, 0) },
		"receive entry 9,": func(m *plainMemory) { m.complete(0xe0, 9, 0) },
		"room for 32":      func(m *plainMemory) { m.complete(0x24, 0, 33) },
		"room for 0":       func(m *plainMemory) { m.complete(0x28, 0, 33) },
	} {
		m := newMemory(64)
		d, _ := m.open(t)
		postOne(t, d, 0, 100)
		m.complete(0x00, 0, 0)
		write(m)
		if n, err := d.Poll(make([]rc.Completion, 4)); n != 1 || err == nil || !strings.Contains(err.Error(), reason) {
			t.Errorf("want one completion and %q; got %d and %v", reason, n, err)
		}
	}
}

func TestReceivesCompleteOutOfOrder(t *testing.T) {
	m := newMemory(64)
	d, _ := m.open(t)
	for id := range uint16(3) {
		postOne(t, d, id, 8)
	}
	if err := d.PostReceives([]rc.Receive{{Buf: make([]byte, 8)}}); err == nil {
		t.Fatal("posted the tail of the list")
	}
	for _, entry := range []uint16{2, 0} {
		m.complete(0x20, entry, 1)
		pollOne(t, d, rc.Completion{ID: entry, Received: true, Len: 1})
	}
	postOne(t, d, 0, 30)
	postOne(t, d, 2, 20)
	// The list now runs 1, 3, 2, 0.
	ring := m.receives.Ring
	sameBytes(t, "links", []byte{ring[3*32+3], ring[2*32+3]}, []byte{2, 0})
	sameBytes(t, "entry 3", ring[3*32+16:][:8], []byte{0, 0, 0, 30, 0, 0, 0, 7})
	sameBytes(t, "entry 2", ring[2*32+16:][:8], []byte{0, 0, 0, 20, 0, 0, 0, 7})
	sameBytes(t, "record", recordBytes(*m.receives.Record), []byte{0, 0, 0, 5})
}

func TestArm(t *testing.T) {
	m := newMemory(64)
	d, _ := m.open(t)
	m.notices = 1
	for i := range byte(6) {
		m.complete(0x00, 0, 0)
		pollOne(t, d, rc.Completion{})
		d.Arm()
		request := []byte{i % 4 << 4, 0, 0, i + 1}
		sameBytes(t, "record", recordBytes(m.completions.Record[1]), request)
		sameBytes(t, "page", m.completions.Page, bytes.Join([][]byte{make([]byte, 32), request, {0, 0xc0, 0xff, 0xee}, make([]byte, 24)}, nil))
		d.Notify()
	}
}
