package wire

import (
	"bytes"
	"encoding/hex"
	"math"
	"math/big"
	"strings"
	"testing"

	"github.com/weft-hpc/weft/internal/transport"
)

// The numbers and bytes in this file are wire version 1. Changing one breaks
// connections to earlier releases.

func TestGoldenNumbers(t *testing.T) {
	// A map literal also makes two equal ops an error.
	checkNumbers(t, map[transport.Op]uint64{
		Tag: 0x01, Active: 0x02, More: 0x83, Abandon: 0x04,
		Offer: 0x10, Pull: 0x11, Data: 0x92, Pushed: 0x13, Finish: 0x14, Withdraw: 0x15, Segment: 0x16,
		Grant: 0x20, Want: 0x21, Recall: 0x22, Return: 0x23,
		Open: 0x30, Put: 0xb1, Get: 0x32, GetData: 0xb3, Atomic: 0x34, Probe: 0x35, Reply: 0x36,
		Fault: 0x37, Cancel: 0x38, Forget: 0x39, Revoke: 0x3a, Side: 0x3c,
		Stream: 0x40, StreamWindow: 0x41, StreamEnd: 0x42,
		Keepalive: 0x50, Bye: 0x51, ByeAck: 0x52,
	})
	checkNumbers(t, map[uint16]uint64{
		OfferActive: 1, OfferEarly: 2, OfferRead: 4, OfferSplit: 8, OfferMapped: 16, OfferDevice: 32, OfferSync: 64,
	})
	checkNumbers(t, map[uint16]uint64{Wanted: 1, Crowded: 2})
	checkNumbers(t, map[uint16]uint64{PutQuiet: 1})
	checkNumbers(t, map[Result]uint64{OK: 0, Canceled: 1, NoRegion: 2, NoRight: 3, OutOfBounds: 4, Misaligned: 5, NoDevice: 6})
	checkNumbers(t, map[int]uint64{MaxHeader: 4096, MaxEager: 1048576, MaxOffers: 131072})
	checkNumbers(t, map[int]uint64{Version: 2, MaxQuestions: 4096, StreamSpan: 1048576})
	checkNumbers(t, map[int]uint64{Weight(0): 1, Weight(256): 2, Weight(257): 3, Weight(MaxHeader): 17})
	checkNumbers(t, map[uint64]uint64{SegmentName(5): 0x8000000000000005})
}

func checkNumbers[T ~uint8 | ~uint16 | ~uint64 | ~int](t *testing.T, numbers map[T]uint64) {
	t.Helper()
	for got, want := range numbers {
		if uint64(got) != want {
			t.Errorf("%T %#x has become %#x", got, want, got)
		}
	}
}

type payload interface {
	comparable
	Append(b []byte) []byte
}

// A codec is a payload's golden bytes and its checks.
type codec struct {
	golden []byte
	test   func(t *testing.T)
	fuzz   func(t *testing.T, b []byte)
}

func newCodec[T payload](value T, text string, parse func([]byte) (T, bool), extensible bool) codec {
	golden, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	if err != nil {
		panic(err)
	}
	test := func(t *testing.T) {
		if got := value.Append([]byte{0xee}); got[0] != 0xee || !bytes.Equal(got[1:], golden) {
			t.Errorf("%T encodes as %x, want %x", value, got[1:], golden)
		}
		if got, ok := parse(golden); !ok || got != value {
			t.Errorf("%T decodes as %+v, %v", value, got, ok)
		}
		if got, ok := parse(append(bytes.Clone(golden), 1, 2, 3)); ok != extensible || ok && got != value {
			t.Errorf("%T with more bytes decodes as %+v, %v", value, got, ok)
		}
		for n := range len(golden) {
			if _, ok := parse(golden[:n:n]); ok {
				t.Errorf("%T decodes from %d bytes", value, n)
			}
		}
	}
	fuzz := func(t *testing.T, b []byte) {
		if got, ok := parse(b); ok {
			if again, ok := parse(got.Append(nil)); !ok || again != got {
				t.Errorf("%+v came back as %+v, %v", got, again, ok)
			}
		}
	}
	return codec{golden, test, fuzz}
}

var codecs = []codec{
	newCodec(Source{Size: 0x0102, Addr: 0x1122334455667788, Key: 3, Region: 4, Offset: 5},
		"0201000000000000 8877665544332211 0300000000000000 0400000000000000 0500000000000000",
		func(b []byte) (Source, bool) { s, _, ok := ParseSource(b); return s, ok }, true),
	newCodec(Range{Offset: 1, Length: 2, Addr: 3, Ticket: 4},
		"0100000000000000 0200000000000000 0300000000000000 0400000000000000", ParseRange, true),
	newCodec(Operands{Offset: 1, Value: 2, Compare: 3},
		"0100000000000000 0200000000000000 0300000000000000", ParseOperands, true),
	newCodec(RegionInfo{Region: 1, Size: 2, Addr: 3, Key: 0x0a0b0c0d, Access: 5, Skew: 6, Mapped: true},
		"0100000000000000 0200000000000000 0300000000000000 0d0c0b0a 05 06 01 00", ParseRegionInfo, true),
	newCodec(Key{Region: 2, Secret: [16]byte([]byte("0123456789abcdef"))},
		"01 0200000000000000 30313233343536373839616263646566", ParseKey, false),
}

func TestGoldenPayloads(t *testing.T) {
	for _, c := range codecs {
		c.test(t)
	}
}

func FuzzPayloads(f *testing.F) {
	for _, c := range codecs {
		f.Add(c.golden)
	}
	f.Add(bytes.Repeat([]byte{0xff}, SourceSize))
	f.Add(append(make([]byte, 29), 0xff, 2, 2))
	f.Add(make([]byte, SourceSize+CallHeaderSize+MaxHeader+1))
	f.Fuzz(func(t *testing.T, b []byte) {
		for _, c := range codecs {
			c.fuzz(t, b[:len(b):len(b)])
		}
		if s, header, ok := ParseSource(b); ok && (s.Size < 0 || len(header) > CallHeaderSize+MaxHeader || !bytes.Equal(header, b[SourceSize:])) {
			t.Errorf("accepted %+v with a header of %d bytes", s, len(header))
		}
		if r, ok := ParseRegionInfo(b); ok && (r.Size < 0 || r.Skew > 7) {
			t.Errorf("accepted %+v", r)
		}
	})
}

func FuzzWithin(f *testing.F) {
	f.Add(uint64(4), uint64(4), uint32(8))
	f.Add(uint64(8), uint64(0), uint32(8))
	f.Add(uint64(8), uint64(1), uint32(8))
	f.Add(uint64(1), uint64(math.MaxUint64), uint32(8))
	f.Add(uint64(math.MaxUint64), uint64(2), uint32(8))
	f.Fuzz(func(t *testing.T, offset, length uint64, size uint32) {
		size &= math.MaxInt32
		end := new(big.Int).Add(new(big.Int).SetUint64(offset), new(big.Int).SetUint64(length))
		if got := Within(offset, length, int(size)); got != (end.Cmp(big.NewInt(int64(size))) <= 0) {
			t.Errorf("Within(%d, %d, %d) = %v", offset, length, size, got)
		}
	})
}
