package wire

import (
	"encoding/hex"
	"math"
	"slices"
	"testing"

	"github.com/weft-hpc/weft/internal/mem/layout"
	"github.com/weft-hpc/weft/internal/transport"
)

func TestGoldenLists(t *testing.T) {
	checkNumbers(t, map[transport.Op]uint64{PutSpans: 0x60, SpanData: 0xe1, GetSpans: 0x62, CopySpans: 0x63})
	checkNumbers(t, map[int]uint64{int(CopyOut): 1, MaxWindow: 400, MaxWindowGets: 128})
	var l layout.List
	if err := l.Set([]layout.Span{{Off: 300, Len: 5}, {Off: 1, Len: 200}}, 1000); err != nil {
		t.Fatal(err)
	}
	window, _ := AppendWindow(nil, &l, new(int), 0, math.MaxInt)
	for want, got := range map[string][]byte{
		"d80405df04c801": window,
		"0100000000000000020000000000000003000000000000000400000000000000": AppendCopies(nil, 1, []Copy{{2, 3, 4}}),
		"0500000000000000060000000000000007000000000000000800000000000000": Loan{5, 6, 7, 8}.Append(nil),
	} {
		if hex.EncodeToString(got) != want {
			t.Errorf("got %x, want %s", got, want)
		}
	}
}

func TestWidestWindowFitsAFrame(t *testing.T) {
	spans := make([]layout.Span, 2*MaxWindow)
	for i := range spans {
		spans[i] = layout.Span{Off: i % 2 * (math.MaxInt / 2), Len: math.MaxInt / len(spans)}
	}
	var l layout.List
	if err := l.Set(spans, math.MaxInt); err != nil {
		t.Fatal(err)
	}
	window, _ := AppendWindow(nil, &l, new(int), 0, math.MaxInt)
	if got, ok := ParseWindow(nil, window); !ok || !slices.Equal(got, spans[:MaxWindow]) || len(window) > transport.MinFrame {
		t.Errorf("%d bytes came back as %d spans, %v", len(window), len(got), ok)
	}
}

func FuzzLists(f *testing.F) {
	f.Add([]byte{0xd8, 4, 5, 0xdf, 4, 0xc8, 1})
	f.Add(make([]byte, 2*MaxWindow+2))
	f.Add(AppendCopies(nil, 1, []Copy{{2, 3, 4}, {5, transport.MaxPeerCopy - 3, 6}}))
	f.Add(AppendCopies(nil, 1, []Copy{{2, 3, 4}, {5, math.MaxUint64, 6}}))
	f.Add(Loan{1, 2, 3, -1}.Append(make([]byte, 32)))
	f.Fuzz(func(t *testing.T, b []byte) {
		var l layout.List
		if spans, ok := ParseWindow(nil, b); len(spans) > MaxWindow {
			t.Errorf("accepted %d spans", len(spans))
		} else if ok && l.Set(spans, math.MaxInt) == nil {
			window, end := AppendWindow(nil, &l, new(int), 0, math.MaxInt)
			var again layout.List
			if spans, ok = ParseWindow(nil, window); !ok || end != l.Len() || again.Set(spans, math.MaxInt) != nil || !slices.Equal(again.Runs(), l.Runs()) {
				t.Errorf("%v came back as %v", l.Runs(), spans)
			}
		}
		if copies, ticket, ok := ParseCopies(nil, b); ok {
			total := 0.0
			for _, c := range copies {
				total += float64(c.Length)
			}
			if total > transport.MaxPeerCopy || len(copies) > transport.MaxPeerPieces || !slices.Equal(AppendCopies(nil, ticket, copies), b) {
				t.Errorf("accepted %v", copies)
			}
		}
		if loan := ParseLoan(b); loan.Runs < 0 || loan.Runs > layout.MaxSpans {
			t.Errorf("accepted %+v", loan)
		}
	})
}
