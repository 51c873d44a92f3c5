package shm

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"slices"
	"testing"
	"unsafe" // to see a segment as bytes

	"golang.org/x/sys/unix"

	"github.com/weft-hpc/weft/internal/base/cpu"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/transporttest"
)

// A side is a started link and its inside.
type side struct {
	*transporttest.Side
	link *link
}

func sides(t testing.TB) (a, b side) {
	t.Helper()
	left, right, err := Pair()
	must(t, err)
	return side{transporttest.Begin(t, left), left.(*link)}, side{transporttest.Begin(t, right), right.(*link)}
}

func (s *segment) bytes() []byte { return unsafe.Slice((*byte)(unsafe.Pointer(s)), segmentSize) }

func ignore(transport.Header, []byte) bool { return true }

// TestGoldenSegment pins layout version 2, as a little-endian host with 8-byte addresses has it.
func TestGoldenSegment(t *testing.T) {
	if binary.NativeEndian.Uint16([]byte{1, 0}) != 1 || unsafe.Sizeof(uintptr(0)) != 8 {
		t.Skip("the bytes are those of amd64 and arm64")
	}
	a, b := sides(t)
	b.OnFrame = ignore
	must(t, a.Send(transport.Header{Op: 0x81, Aux: 0x0302, A: 0x1122334455667788, B: 9}, []byte("weft")))
	must(t, a.Send(transport.Header{Op: 2}, bytes.Repeat([]byte{0xaa}, 41)))
	must(t, a.Send(transport.Header{Op: 3}, bytes.Repeat([]byte{0xbb}, 65)))
	a.link.memory.Issue()
	ticket := a.link.memory.Issue()
	b.Poll()
	b.link.tell()
	b.link.Arm()
	a.link.refused = true
	a.link.Arm()
	b.link.memory.writingAddr = 0xbeef
	b.link.memory.announce(ticket, 0xcafe, 0x100)

	want := make([]byte, 65536+1<<20)
	for offset, text := range map[int]string{
		0:          "03000000 c0000000",
		128:        "01",
		256:        "01",
		384:        "0108000000000000 feca000000000000 0001000000000000 efbe000000000000 08",
		4096:       "0004000000000000 0108000000000000",
		32768:      "81 01 0203 04000000 8877665544332211 0900000000000000 77656674",
		32768 + 64: "02 01 0000 29000080",
		32896:      "03 01 0000 41000080",
		65536:      hex.EncodeToString(bytes.Repeat([]byte{0xaa}, 41)),
		65536 + 64: hex.EncodeToString(bytes.Repeat([]byte{0xbb}, 65)),
	} {
		copy(want[offset:], unhex(t, text))
	}
	got := a.link.out.bytes()
	if len(got) != len(want) {
		t.Fatalf("a segment has %d bytes, want %d", len(got), len(want))
	}
	for i := range got {
		if got[i] != want[i] {
			t.Fatalf("byte %d is %#x, want %#x", i, got[i], want[i])
		}
	}
	a.link.out.writing = 0 // Close would wait for that write
}

func unhex(t testing.TB, text string) []byte {
	t.Helper()
	b, err := hex.DecodeString(string(bytes.ReplaceAll([]byte(text), []byte(" "), nil)))
	must(t, err)
	return b
}

func TestCountersWrap(t *testing.T) {
	a, b := sides(t)
	const frames, data = 1<<32 - 2*slotCount, uint32(1<<32 - 2*ringSize)
	for _, l := range []*link{a.link, b.link} {
		l.sent, l.limit, l.dataSent, l.dataFreed = frames, frames, data, data
		l.read, l.dataRead = frames, data
		l.tell()
	}
	done := make(chan error)
	go func() { done <- b.Exchange(2, 1, 4000) }()
	must(t, errors.Join(a.Exchange(1, 2, 4000), <-done))
	if a.link.sent >= frames || a.link.dataSent >= data {
		t.Errorf("%d frames and %d bytes did not wrap", a.link.sent, a.link.dataSent)
	}
}

func TestPlacesInTheRing(t *testing.T) {
	const narrowEnd, wideEnd = narrowSize, ringSize
	for _, c := range []struct {
		lap    lap
		last   uint32
		length int
		start  uint32
	}{
		{narrow, narrowEnd - 128, 100, narrowEnd - 128},
		{narrow, narrowEnd - 64, 100, wideEnd},
		{narrow, narrowEnd - 64, longFrom, wideEnd},
		{narrow, narrowEnd + 64, longFrom, narrowEnd + 64},
		{wide, narrowEnd - 128, 100, narrowEnd - 128},
		{wide, narrowEnd - 64, 100, wideEnd},
		{wide, narrowEnd, longFrom - 1, wideEnd},
		{wide, narrowEnd - 64, longFrom, narrowEnd - 64},
		{wide, narrowEnd + 64, 100, narrowEnd + 64},
		{wide, wideEnd - 64, 100, wideEnd},
		{wide, wideEnd - 64, longFrom, wideEnd},
		{wide, 64, alignedFrom - 1, 64},
		{wide, 64, alignedFrom, alignment},
		{narrow, narrowEnd - alignedFrom - 64, alignedFrom + 64, wideEnd},
	} {
		if start, _ := c.lap.place(c.last, c.length); start != c.start {
			t.Errorf("%+v: it starts at %d", c, start)
		}
	}
}

// Frames stay whole while a link changes between wide and narrow laps.
func TestCrowdedLinksKeepToNarrowLaps(t *testing.T) {
	a, b := sides(t)
	a.link.narrowLaps = 2
	payload, received := make([]byte, maxFrame-100), 0
	b.OnFrame = func(h transport.Header, got []byte) bool {
		if received++; !bytes.Equal(got, bytes.Repeat([]byte{byte(h.A)}, len(payload))) {
			t.Fatalf("frame %d is not whole", h.A)
		}
		return true
	}
	const frames = 600
	var laps []lap
	for i := range uint64(frames) {
		if i == 50 {
			lapsBegun.Add(100)
		}
		copy(payload, bytes.Repeat([]byte{byte(i)}, len(payload)))
		for !a.link.Send(transport.Header{Op: 1, A: i}, payload) {
			b.Poll()
		}
		laps = append(laps, a.link.lap)
	}
	for received < frames {
		b.Poll()
	}
	if laps = slices.Compact(laps); !slices.Equal(laps, []lap{narrow, wide, narrow, wide}) {
		t.Errorf("the laps were %v", laps)
	}
}

func TestOnlyALongMessageKeepsToNarrowLaps(t *testing.T) {
	for framesInMessage, want := range map[int]lap{16: wide, 256: narrow} {
		a, b := sides(t)
		b.OnFrame = func(transport.Header, []byte) bool { return true }
		a.link.narrowLaps = 0
		full := make([]byte, maxFrame)
		for i := range 256 {
			if i%framesInMessage == 0 {
				must(t, a.Send(transport.Header{}, nil))
			}
			for !a.link.Send(transport.Header{}, full) {
				b.Poll()
			}
			b.Poll()
		}
		if a.link.lap != want {
			t.Errorf("messages of %d frames end on lap %d", framesInMessage, a.link.lap)
		}
	}
}

func TestProducerThatSleepsForRoomWidensItsLap(t *testing.T) {
	a, b := sides(t)
	b.OnFrame = func(transport.Header, []byte) bool { return true }
	payload := make([]byte, alignedFrom)
	for a.link.Send(transport.Header{}, payload) {
		continue
	}
	a.link.Arm()
	for !a.link.Send(transport.Header{}, payload) {
		b.Poll()
	}
	for range narrowSize / alignedFrom {
		b.Poll()
		must(t, a.Send(transport.Header{}, payload))
	}
	if a.link.lap != wide {
		t.Error("the lap is still narrow")
	}
}

func TestNoAllocations(t *testing.T) {
	a, b := sides(t)
	b.OnFrame = ignore
	for _, size := range []int{0, 8, maxInline, 1000, maxFrame} {
		payload := make([]byte, size)
		if n := testing.AllocsPerRun(200, func() {
			b.link.Arm()
			if !a.Link.Send(transport.Header{}, payload) || !b.Poll() {
				t.Fatal("a frame did not arrive")
			}
			b.Set.Check()
		}); n > 0 {
			t.Errorf("%v allocations for a frame of %d bytes and its doorbell", n, size)
		}
	}
}

func TestIdleRingGivesPagesBack(t *testing.T) {
	a, b := sides(t)
	b.OnFrame = ignore
	resident := func() int {
		data := a.link.out.data[:]
		pages := make([]byte, len(data)/unix.Getpagesize())
		_, _, errno := unix.Syscall(unix.SYS_MINCORE,
			uintptr(unsafe.Pointer(&data[0])), uintptr(len(data)), uintptr(unsafe.Pointer(&pages[0])))
		if errno != 0 {
			t.Fatal(errno)
		}
		return len(pages) - bytes.Count(pages, []byte{0})
	}
	for range 20 {
		must(t, a.Send(transport.Header{}, make([]byte, maxFrame-100)))
		b.Poll()
	}
	used := resident()
	for range 3 {
		a.Link.Tick()
		b.Link.Tick()
	}
	if left := resident(); used == 0 || left != 0 {
		t.Errorf("%d pages in use and %d when idle", used, left)
	}
}

func TestFiller(t *testing.T) {
	var f filler
	f.current = 1
	for i, trial := range []struct {
		other     float64
		streaming bool
	}{{0.5, false}, {2, false}, {0.5, false}, {0.5, true}, {0.5, true}, {2, true}, {0.5, true}, {0.5, false}} {
		if f.judge(trial.other); f.streaming != trial.streaming {
			t.Fatalf("after trial %d: streaming is %v", i, f.streaming)
		}
	}
	a, _ := sides(t)
	for i := range 3 * minBetween / streamFrom {
		src := transporttest.Pattern(uint64(i), streamFrom+i)
		dst := a.link.out.data[cpu.CacheLine:][:len(src)]
		if f.fill(dst, src); !bytes.Equal(dst, src) {
			t.Fatalf("payload %d is wrong", i)
		}
	}
}

func TestBrokenRing(t *testing.T) {
	for name, spoil := range map[string]func(in, out *segment){
		"long frame":       func(in, _ *segment) { in.slots[0].word = 1<<8 | (maxFrame+1)<<32 },
		"frames not sent":  func(_, out *segment) { out.consumed = 1 << 20 },
		"payload not sent": func(_, out *segment) { out.consumed = 1 << 60 },
	} {
		a, _ := sides(t)
		spoil(a.link.in, a.link.out)
		for a.Link.Send(transport.Header{}, nil) && a.link.sent <= slotCount {
			a.Poll()
		}
		if a.Poll(); !errors.Is(a.Err, transport.ErrProtocol) {
			t.Errorf("%s: %v, want ErrProtocol", name, a.Err)
		}
	}
}

// FuzzRing lets the peer store anything in either segment between a link's steps.
// Each step is ten bytes: what to do, where, and a word.
func FuzzRing(f *testing.F) {
	step := func(what, where byte, word uint64) []byte {
		return binary.LittleEndian.AppendUint64([]byte{what, where}, word)
	}
	f.Add(step(0, 0, 1<<8|40<<32))
	f.Add(step(0, 0, 1<<8|1<<63))
	f.Add(bytes.Join([][]byte{step(7, 0, 200<<8), step(7, 27, 255<<8), step(8, 0, 500)}, nil))
	f.Add(step(8, 0, 1<<60))
	f.Add(bytes.Repeat(step(0, 0, 1<<8|maxFrame<<32), 20))
	f.Add(append(bytes.Repeat(step(3, 0, maxFrame), 10), step(2, 0, 5|1<<50)...))
	f.Add(bytes.Join([][]byte{step(4, 0, 0), step(2, 48, ticketCount), step(5, 0, ticketCount), step(6, 0, 0)}, nil))
	f.Fuzz(func(t *testing.T, steps []byte) {
		a, _ := sides(t)
		l, scratch := a.link, make([]byte, maxFrame)
		l.memory.peerWrites = false // or Close would wait a second for a made-up write
		a.OnFrame = func(_ transport.Header, payload []byte) bool {
			offset := uintptr(unsafe.Pointer(unsafe.SliceData(payload))) - uintptr(unsafe.Pointer(l.in))
			if cap(payload) > maxFrame || len(payload) > 0 && offset > uintptr(segmentSize-cap(payload)) {
				t.Fatalf("a payload of %d bytes at offset %d", len(payload), offset)
			}
			copy(scratch, payload)
			return true
		}
		for steps = steps[:min(len(steps), 1000)]; len(steps) >= 10; steps = steps[10:] {
			where, word := int(steps[1]), binary.LittleEndian.Uint64(steps[2:])
			switch steps[0] % 9 {
			case 0:
				l.in.slots[(l.read+uint32(where))%slotCount].word = word
			case 1:
				binary.NativeEndian.PutUint64(l.in.bytes()[8*where:], word)
			case 2:
				binary.NativeEndian.PutUint64(l.out.bytes()[8*where:], word)
			case 3:
				for range where + 1 {
					l.Send(transport.Header{}, scratch[:word%(maxFrame+1)])
				}
			case 4:
				l.memory.Issue()
			case 5:
				l.memory.Valid(transport.Ticket(word))
				l.memory.Revoke(transport.Ticket(word))
			case 6:
				l.Tick()
				l.Arm()
			case 7:
				binary.NativeEndian.PutUint64(l.in.data[offset(l.dataRead)%narrowSize+8*uint32(where):], word)
			case 8:
				l.in.slots[l.read%slotCount] = slot{word: uint64(stamp(l.read))<<8 | bundleMark<<32, a: word}
			}
			a.Poll()
		}
		if err := a.Await(func() bool { return true }); err != nil || a.Err != nil && !errors.Is(a.Err, transport.ErrProtocol) {
			t.Fatal(err, a.Err)
		}
	})
}

// Deferred frames keep their place among the others, over several laps, though the receiver stops at any of them.
func TestBundlesKeepTheOrder(t *testing.T) {
	const frames = 40_000
	a, b := sides(t)
	header := func(i int) transport.Header {
		return transport.Header{Op: transport.Op(i % 100), Aux: uint16(i), A: uint64(i) << 40, B: uint64(i%4000) << 13}
	}
	payload := func(i int) []byte {
		return bytes.Repeat([]byte{byte(i)}, i*7%250+i/5000%2*(i%transport.MaxDeferred)+i%997/996*5000)
	}
	got, deferred := 0, 0
	b.OnFrame = func(h transport.Header, p []byte) bool {
		if h != header(got) || !bytes.Equal(p, payload(got)) {
			t.Fatalf("frame %d is %+v with %d bytes", got, h, len(p))
		}
		got++
		return got%13 != 0
	}
	for i := 0; i < frames; {
		switch {
		case i%101 != 0 && a.link.Defer(header(i), payload(i)):
			i, deferred = i+1, deferred+1
		case a.link.Send(header(i), payload(i)):
			i++
		default:
			b.Poll()
		}
		// A ring that is nearly full has no room for a bundle, so it is emptied now and then.
		for more := i%1000 == 0; more; {
			more = b.Poll()
		}
	}
	a.link.Flush()
	must(t, b.Await(func() bool { return got == frames }))
	if deferred < frames/4 {
		t.Errorf("only %d frames were deferred", deferred)
	}
}
