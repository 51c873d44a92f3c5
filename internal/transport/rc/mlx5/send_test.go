package mlx5

import (
	"bytes"
	_ "embed"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"strings"
	"testing"
	"unsafe" // the vectors name an address that is never read

	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/rc"
)

//go:embed testdata/vectors.txt
var vectors string

func counting(n int) []byte {
	b := make([]byte, n)
	for i := range b {
		b[i] = byte(i)
	}
	return b
}

func recordBytes(words ...uint32) (b []byte) {
	for _, w := range words {
		b = binary.NativeEndian.AppendUint32(b, w)
	}
	return b
}

// nowhere returns n bytes at the local address of the vectors.
func nowhere(n int) []byte {
	header := struct{ data, len, cap uint64 }{0x1122334455667788, uint64(n), uint64(n)}
	return *(*[]byte)(unsafe.Pointer(&header))
}

func TestRequestsMatchRDMACore(t *testing.T) {
	m := newMemory(64)
	d, q := m.open(t)
	ops := map[string]rc.Opcode{"send": rc.Send, "inline": rc.Send, "write": rc.Write, "read": rc.Read, "fadd": rc.FetchAdd}
	seq := uint16(0xfffb)
	for line := range strings.Lines(vectors) {
		if strings.HasPrefix(line, "#") {
			continue
		}
		var name string
		var length, half int
		var record, copied, ring []byte
		if _, err := fmt.Sscanf(line, "%s %d rc=0 bfoff=%d db=%x bf=%x sq=%x", &name, &length, &half, &record, &copied, &ring); err != nil {
			t.Fatal(err)
		}
		r := rc.Request{
			Op: ops[name], Flags: rc.Signaled, Seq: seq, Local: nowhere(length), LocalKey: 0xaabbccdd,
			Remote: transport.Target{Addr: 0x0102030405060708, Key: 0x99887766}, Operand: 7,
		}
		delete(ops, name)
		inline := 0
		if name == "inline" {
			r.Flags, r.Local, inline = r.Flags|rc.Inline, counting(length), length
		}
		seq += uint16(d.Slots(r.Op, inline))
		clear(m.send.Register)
		q.Post(&r)
		if err := q.Ring(); err != nil {
			t.Fatal(err)
		}

		register := make([]byte, len(m.send.Register))
		copy(register[half:], copied)
		sameBytes(t, name+": ring", m.send.Ring, ring)
		sameBytes(t, name+": record", recordBytes(m.send.Record[:]...), record)
		sameBytes(t, name+": register", m.send.Register, register)
	}
	if len(ops) != 0 {
		t.Errorf("no vectors for %v", ops)
	}
}

func sameBytes(t *testing.T, what string, got, want []byte) {
	t.Helper()
	if !bytes.Equal(got, want) {
		t.Errorf("%s:\n got %x\nwant %x", what, got, want)
	}
}

// These have no vectors. The ring starts dirty, as it is after a lap.
func TestOtherRequests(t *testing.T) {
	at := transport.Target{Addr: 0x0102030405060708, Key: 0x99887766}
	const remote, reply = "0102030405060708 99887766 00000000", "00000008 aabbccdd 1122334455667788"
	for _, c := range []struct {
		name string
		r    rc.Request
		want string
	}{
		{
			"fenced compare-and-swap",
			rc.Request{Op: rc.CompareSwap, Flags: rc.Fenced, Operand: 5, Compare: 9, Local: nowhere(8)},
			"00000011 12345604 00000080 00000000" + remote + "0000000000000005 0000000000000009" + reply,
		},
		{
			"fetch-add ignores Compare",
			rc.Request{Op: rc.FetchAdd, Operand: 5, Compare: 9, Local: nowhere(8)},
			"00000012 12345604 00000000 00000000" + remote + "0000000000000005 0000000000000000" + reply,
		},
		{"empty write", rc.Request{Op: rc.Write, Flags: rc.Signaled}, "00000008 12345602 00000008 00000000" + remote},
		{
			"inline write",
			rc.Request{Op: rc.Write, Flags: rc.Inline, Local: counting(3)},
			"00000008 12345603 00000000 00000000" + remote + "80000003 000102",
		},
	} {
		m := newMemory(64)
		copy(m.send.Ring, bytes.Repeat([]byte{0xa5}, 512))
		_, q := m.open(t)
		c.r.Remote, c.r.LocalKey = at, 0xaabbccdd
		q.Post(&c.r)
		want, _ := hex.DecodeString(strings.ReplaceAll(c.want, " ", ""))
		sameBytes(t, c.name, m.send.Ring[:len(want)+1], append(want, 0xa5))
	}
}

func TestInlineOfEverySizeAtEveryBlock(t *testing.T) {
	m := newMemory(64)
	d, q := m.open(t)
	for op, header := range map[rc.Opcode]int{rc.Send: 20, rc.Write: 36} {
		for n := 1; n <= 512-36; n++ {
			for seq := uint16(0xfffc); seq != 4; seq++ {
				clear(m.send.Register)
				q.Post(&rc.Request{Op: op, Flags: rc.Inline, Seq: seq, Local: counting(n)})
				_ = q.Ring()
				blocks := d.Slots(op, n)
				request := bytes.Repeat(m.send.Ring, 2)[seq%8*64:][:blocks*64]
				sameBytes(t, "data", request[header:header+n], counting(n))
				sameBytes(t, "record", recordBytes(m.send.Record[1]), be.AppendUint32(nil, uint32(seq+uint16(blocks))))
				if blocks > 4 {
					request = request[:8]
				}
				register := make([]byte, 512)
				copy(register[seq%2*256:], request)
				sameBytes(t, "register", m.send.Register, register)
				if t.Failed() {
					t.Fatalf("opcode %d, %d bytes at block %#x", op, n, seq)
				}
			}
		}
	}
}

func TestPlainDoorbell(t *testing.T) {
	r := rc.Request{Op: rc.Send, Flags: rc.Inline, Local: counting(8)}
	t.Run("without BlueFlame", func(t *testing.T) {
		m := newMemory(64)
		m.send.BlueFlame = 0
		_, q := m.open(t)
		for seq := range uint16(2) {
			r.Seq = seq
			q.Post(&r)
			_ = q.Ring()
			sameBytes(t, "register", m.send.Register, append(bytes.Clone(m.send.Ring[seq*64:][:8]), make([]byte, 504)...))
		}
	})
	t.Run("for a batch", func(t *testing.T) {
		m := newMemory(64)
		_, q := m.open(t)
		for seq := range uint16(3) {
			r.Seq = seq
			q.Post(&r)
		}
		sameBytes(t, "record before Ring", recordBytes(m.send.Record[:]...), make([]byte, 8))
		_ = q.Ring()
		sameBytes(t, "record", recordBytes(m.send.Record[1]), []byte{0, 0, 0, 3})
		sameBytes(t, "register", m.send.Register, append(bytes.Clone(m.send.Ring[128:136]), make([]byte, 504)...))
	})
}

// BenchmarkPostInline8 is Post and Ring through the engine's interface, with the
// doorbell record, both fences and the BlueFlame copy. The register is ordinary
// memory, so it leaves out what a bus would add.
func BenchmarkPostInline8(b *testing.B) {
	m := newMemory(64)
	m.send.Ring = make([]byte, 2048*64)
	_, q := m.open(b)
	r := rc.Request{Op: rc.Send, Flags: rc.Inline, Local: counting(8)}
	b.ReportAllocs()
	for b.Loop() {
		q.Post(&r)
		_ = q.Ring()
		r.Seq++
	}
}
