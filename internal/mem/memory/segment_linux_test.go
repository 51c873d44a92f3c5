package memory

import (
	"errors"
	"runtime"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft-hpc/weft/internal/testing/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

// shared returns what a peer would receive of s.
func shared(t *testing.T, s *Segment) int {
	t.Helper()
	fd, err := unix.Dup(s.FD)
	if err != nil {
		t.Fatal(err)
	}
	return fd
}

func view(t *testing.T, s *Segment, writable bool) *View {
	t.Helper()
	v, err := Map(shared(t, s), len(s.Data), writable, ForAccess)
	if err != nil {
		t.Fatal(err)
	}
	return v
}

func TestViews(t *testing.T) {
	rig.CheckLeaks(t)
	s := newSegment(t, 5000)
	writer, reader := view(t, s, true), view(t, s, false)
	defer reader.Release()
	s.Data[0], writer.Data[4999] = 1, 2
	if !writer.Live() || !reader.Live() || writer.Data[0] != 1 || reader.Data[0] != 1 || s.Data[4999] != 2 || reader.Data[4999] != 2 {
		t.Fatal("the views and the segment are not one memory")
	}
	if reader.Data[1] = 3; s.Data[1] != 0 {
		t.Error("a store went through a view that is not writable")
	}
	writer.Release()
	if writer.Data[2] = 4; writer.Live() || s.Data[2] != 0 || !reader.Live() {
		t.Error("a released view is live or still shared, or took another with it")
	}
	if s.Release(); reader.Live() {
		t.Error("a view outlives its segment")
	}
}

func TestKeepPostponesFreeing(t *testing.T) {
	rig.CheckLeaks(t)
	s := newSegment(t, 100)
	v, letGo := view(t, s, true), Keep(s.Data)
	defer v.Release()
	s.Data[0] = 1
	if s.Release(); s.Data[0] != 1 || v.Live() {
		t.Error("a kept segment has lost its bytes, or is still live")
	}
	if letGo(); s.Data[0] != 0 {
		t.Error("it was not freed")
	}
}

func TestReleaseFreesWhatPeersMap(t *testing.T) {
	const size = 4 << 20
	s := newSegment(t, size)
	v, fd := view(t, s, true), shared(t, s)
	defer v.Release()
	defer CloseFD(fd)
	used := func() int64 {
		var stat unix.Stat_t
		if err := unix.Fstat(fd, &stat); err != nil {
			t.Fatal(err)
		}
		return stat.Blocks * 512
	}
	for i := 0; i < size; i += page {
		v.Data[i] = 1
	}
	before := used()
	s.Release()
	if after := used(); before < size || after != 0 {
		t.Errorf("%d bytes in use before Release and %d after", before, after)
	}
	if v.Data[0] = 5; v.Live() || s.Data[0] != 0 {
		t.Error("a late store reached the owner, or the view is live")
	}
}

func TestMapRefusesWhatCouldFault(t *testing.T) {
	rig.CheckLeaks(t)
	s := newSegment(t, page)
	defer s.Release()
	for _, size := range []int{page + 1, 1 << 30, int(^uint(0) >> 1)} {
		if _, err := Map(shared(t, s), size, true, ForAccess); err == nil {
			t.Errorf("mapped %d bytes of %d", size, page)
		}
	}
	unsealed, err := unix.MemfdCreate("test", unix.MFD_CLOEXEC)
	if err := errors.Join(err, unix.Ftruncate(unsealed, int64(fileSize(page)))); err != nil {
		t.Fatal(err)
	}
	if _, err := Map(unsealed, page, true, ForAccess); err == nil {
		t.Error("mapped a file that can shrink")
	}
}

func TestAddressesAreNewAndCostFewMappings(t *testing.T) {
	rig.CheckLeaks(t)
	before, seen := rig.Measure().Mappings, map[uint64]bool{}
	for round := range 2000 {
		s := newSegment(t, 1+round%5*200_000)
		v := view(t, s, true)
		if seen[Address(s.Data)] || seen[Address(v.Data)] {
			t.Fatalf("round %d got the addresses of an earlier one", round)
		}
		seen[Address(s.Data)], seen[Address(v.Data)] = true, true
		v.Release()
		s.Release()
		s.Data[0], v.Data[0] = 1, 1
	}
	awaitViews(t, 1<<20)
	if grown := rig.Measure().Mappings - before; grown > 500 {
		t.Errorf("they have left %d mappings", grown)
	}
}

// awaitViews collects garbage until released views hold less than so many bytes.
func awaitViews(t *testing.T, limit int64) {
	t.Helper()
	if !rig.Eventually(20*time.Second, func() bool {
		runtime.GC()
		space.mu.Lock()
		defer space.mu.Unlock()
		return space.lingering < limit
	}) {
		t.Fatal("released views are not collected")
	}
}

func TestReachableViewKeepsItsAddresses(t *testing.T) {
	s := newSegment(t, 3*page)
	v := view(t, s, true)
	v.Release()
	s.Release()
	runtime.GC()
	for range 256 {
		next := newSegment(t, 3*page)
		if v.Data[0] = 1; next.Data[0] != 0 || v.Live() {
			t.Fatal("a released view reaches a new segment")
		}
		next.Release()
	}
}

var privateRole = rig.NewRole("private", func(*rig.Parent) error {
	s, err := NewSegment(100, false)
	if err != nil {
		return err
	}
	defer s.Release()
	if s.FD != -1 || len(s.Data) != 100 || !isZero(s.Data) {
		return errors.New("the segment is not private and zero")
	}
	return nil
})

func TestSegmentWithoutMemfd(t *testing.T) {
	privateRole.Start(t, rig.Options{Deny: []string{"memfd_create"}}).Wait()
}
