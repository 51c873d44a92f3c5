package rc

import (
	"bytes"
	"testing"

	"github.com/weft-hpc/weft/internal/transport"
)

func FuzzAddress(f *testing.F) {
	b := (&address{
		largest: 1 << 20, probe: transport.Target{Addr: 64, Key: 3}, atomics: true, mark: 7,
		device: []byte("device"), ordered: true, receives: 256,
	}).encode()
	for n := range len(b) + 1 {
		f.Add(b[:n])
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		a, err := parseAddress(b)
		if err != nil {
			return
		}
		if again := a.encode(); again[0] != b[0]&7 || !bytes.Equal(again[1:], b[1:]) {
			t.Errorf("%x came back as %x", b, again)
		}
	})
}
