package memory

import (
	"testing"

	"github.com/weft-hpc/weft/internal/testing/rig"
)

func TestLocatorFindsItsSegmentAndNoOther(t *testing.T) {
	rig.CheckLeaks(t)
	s := newSegment(t, 5000)
	data, l := s.Data, Locate(s.Data)
	v, err := l.Map(len(data))
	if err != nil {
		t.Fatal(err)
	}
	defer v.Release()
	if v.Data[7] = 1; data[7] != 1 {
		t.Error("the view is other memory")
	}
	s.Release()
	next := newSegment(t, 5000) // takes over the descriptor's number
	defer next.Release()
	for _, l := range []Locator{l, {}, Locate(make([]byte, 8))} {
		if _, err := l.Map(len(data)); err == nil {
			t.Errorf("mapped %+v", l)
		}
	}
}
