package memory

import (
	"bytes"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft-hpc/weft/internal/testing/rig"
)

func committed(t *testing.T, s *Segment) int {
	t.Helper()
	var st unix.Stat_t
	if err := unix.Fstat(s.FD, &st); err != nil {
		t.Fatal(err)
	}
	return int(st.Blocks) * 512
}

// looked returns once the watcher could do no more for the segment as it is.
func looked(s *Segment) {
	for s.filling.advance() {
		continue
	}
}

func TestSegmentThatIsHardlyTouchedStaysCheap(t *testing.T) {
	s := newSegment(t, 32*block)
	defer s.Release()
	for i := 0; i < len(s.Data); i += block / 8 {
		s.Data[i] = 1
	}
	before := committed(t, s)
	looked(s)
	if after := committed(t, s); after != before {
		t.Errorf("%d bytes were committed, and are now %d", before, after)
	}
}

func TestHugePagesKeepTheBytesAndStayNearTheFiller(t *testing.T) {
	rig.CheckLeaks(t)
	s := newSegment(t, 32*block)
	defer s.Release()
	peer, want := view(t, s, true), bytes.Repeat([]byte{1, 2, 3}, block)
	defer peer.Release()
	for i := 0; i < len(want); i += block / 2 {
		copy(s.Data[i:], want[i:i+block/2])
		time.Sleep(firstLook) // The watcher's work overlaps with some of the stores.
	}
	looked(s)
	peer.Data[4*block] = 4
	if !bytes.Equal(peer.Data[:len(want)], want) || s.Data[4*block] != 4 || !peer.Live() {
		t.Error("the view and the segment differ")
	}
	if n := committed(t, s); n > (aheadFactor+2)*len(want) {
		t.Errorf("%d bytes are committed for %d that were written", n, len(want))
	}
}
