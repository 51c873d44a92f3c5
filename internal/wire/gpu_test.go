package wire

import (
	"bytes"
	"testing"

	"github.com/weft-hpc/weft/internal/mem/gpu"
	"github.com/weft-hpc/weft/internal/mem/layout"
)

func FuzzLending(f *testing.F) {
	f.Add(Lending{1, 2, []layout.Span{{Off: 3, Len: 4}, {Off: 0, Len: MaxLent - 4}}}.Append(nil))
	f.Add(Lending{1, 2, []layout.Span{{Off: -1, Len: 4}}}.Append(nil))
	f.Add(Lending{1, 2, []layout.Span{{Len: MaxLent}, {Len: 1}}}.Append(nil))
	f.Fuzz(func(t *testing.T, b []byte) {
		l, ok := ParseLending(nil, b)
		if !ok {
			return
		}
		total := 0
		for _, s := range l.Pieces {
			if total += s.Len; s.Off < 0 || s.Len <= 0 || s.Off+s.Len < 0 || total > MaxLent {
				t.Fatalf("accepted %+v", l)
			}
		}
		if !bytes.Equal(l.Append(nil), b) {
			t.Fatalf("%+v encodes differently", l)
		}
	})
}

func FuzzHandle(f *testing.F) {
	f.Add(AppendHandle(nil, &gpu.Handle{Opaque: [64]byte{1, 63: 2}, Buffer: 3, Offset: 4, Len: 5}))
	f.Add(make([]byte, 87))
	f.Fuzz(func(t *testing.T, b []byte) {
		if h, ok := ParseHandle(b); ok && !bytes.HasPrefix(b, AppendHandle(nil, &h)) {
			t.Fatalf("%+v encodes differently", h)
		}
	})
}
