package rc

import (
	"bytes"
	"testing"

	"github.com/weft-hpc/weft/internal/transport"
)

func FuzzAddress(f *testing.F) {
	b := address{
		largest: 1 << 20, probe: transport.Target{Addr: 64, Key: 3}, atomics: true, mark: 7,
		device: []byte("device"), ordered: true, receives: 256,
	}.encode()
	for n := range len(b) + 1 {
		f.Add(b[:n])
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		a, err := parseAddress(b)
		if err != nil || !a.trailer {
			return
		}
		again, err := parseAddress(a.encode())
		if err != nil || !bytes.Equal(again.device, a.device) || again.probe != a.probe || again.ordered != a.ordered || again.receives != a.receives {
			t.Errorf("%+v came back as %+v, %v", a, again, err)
		}
	})
}
