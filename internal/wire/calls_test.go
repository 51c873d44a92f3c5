package wire

import (
	"bytes"
	"encoding/hex"
	"testing"
	"time"

	"github.com/weft-hpc/weft/internal/transport"
)

func TestGoldenCalls(t *testing.T) {
	checkNumbers(t, map[transport.Op]uint64{Call: 0x05, Answer: 0x06, AnswerData: 0x87, CancelCall: 0x08, Leaving: 0x09})
	checkNumbers(t, map[uint16]uint64{OfferCall: 0x80, OfferAnswer: 0x100, AnswerAux(NotRun, MaxHeader): 0x4002})
	checkNumbers(t, map[Outcome]uint64{Answered: 0, Failed: 1, NotRun: 2, Withdrawn: 3})
	checkNumbers(t, map[int]uint64{MaxCalls: 65536, MaxFailure: 4096, int(CallExpired): 1})
	b := make([]byte, CallHeaderSize)
	CallHeader{ID: 0x0102030405060708, Timeout: time.Second}.Put(b)
	if got, want := hex.EncodeToString(b), "080706050403020100ca9a3b00000000"; got != want {
		t.Errorf("a call's header is %s, want %s", got, want)
	}
}

func FuzzCallHeader(f *testing.F) {
	f.Add([]byte("short"))
	f.Add([]byte("an id...timeout."))
	f.Add(bytes.Repeat([]byte{0xff}, 20))
	f.Fuzz(func(t *testing.T, b []byte) {
		h, ok := ParseCallHeader(b)
		if ok != (len(b) >= CallHeaderSize) || h.Timeout < 0 {
			t.Fatalf("%x gave %+v, %v", b, h, ok)
		}
		again := make([]byte, CallHeaderSize)
		if h.Put(again); ok && b[CallHeaderSize-1] < 0x80 && !bytes.HasPrefix(b, again) {
			t.Fatalf("%x came back as %x", b, again)
		}
	})
}
