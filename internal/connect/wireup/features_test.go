package wireup

import (
	"bytes"
	"testing"
)

func TestFeaturesAreThoseOfBothSides(t *testing.T) {
	for _, c := range []struct{ dialler, listener, want uint64 }{
		{0b0111, 0b1101, 0b0101}, {1 << 63, 1<<63 | 1, 1 << 63}, {0, 0b11, 0}, {0b11, 0, 0},
	} {
		a, b := newNode(t, only("tcp")), newNode(t, only("tcp"))
		a.Features, b.Features = c.dialler, c.listener
		s := b.serve(t, nil)
		dialler, listener := a.connect(t, s, s.Addr().String())
		for _, p := range []Peer{dialler.peer, listener.peer} {
			if p.Features != c.want || p.Version != 1 {
				t.Errorf("%+v: features %b and version %d", c, p.Features, p.Version)
			}
		}
	}
}

func TestGoldenFeatures(t *testing.T) {
	got := hello{features: 0x0102}.message(kindDiallerHello).encode()
	if !bytes.HasSuffix(got, unhex("08 0800 0201000000000000")) {
		t.Fatalf("got %x", got)
	}
}
