package bond

import (
	"log/slog"
	"net"
	"testing"

	"github.com/weft-hpc/weft/internal/base/throttle"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/tcp"
	"github.com/weft-hpc/weft/internal/transport/transporttest"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// options are those of a bond that never gets another lane.
func options(caps transport.Caps, roles ...Role) Options {
	return Options{
		Caps: caps, Slots: roles, Beat: DefaultBeat, Seek: func(int, bool) {}, Closed: func() {},
		Log: slog.New(slog.DiscardHandler), Lines: new(throttle.Log), Totals: new(Counts),
	}
}

// joinTCP gives two bonds a connection over loopback.
func joinTCP(t testing.TB, slot int, generation uint64, a, b *Bond) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	near, err := net.Dial("tcp", listener.Addr().String())
	must(t, err)
	far, err := listener.Accept()
	must(t, err)
	for bond, conn := range map[*Bond]net.Conn{a: near, b: far} {
		link, err := tcp.New(conn)
		must(t, err)
		if !bond.Join(Lane{Link: link, Slot: slot, Generation: generation}) {
			link.Close()
		}
	}
}

func TestConformance(t *testing.T) {
	rig.CheckLeaks(t)
	for name, lanes := range map[string]int{"one": 1, "three": 3} {
		t.Run(name, func(t *testing.T) {
			transporttest.Run(t, func(t *testing.T) (_, _ transporttest.End) {
				opt := options(tcp.Caps(), make([]Role, lanes)...)
				a, b := New(opt), New(opt)
				for slot := range lanes {
					joinTCP(t, slot, 1, a, b)
				}
				return transporttest.End{Link: a, Set: transporttest.NewSet(t)}, transporttest.End{Link: b, Set: transporttest.NewSet(t)}
			})
		})
	}
}
