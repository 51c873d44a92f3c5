package rdma

import (
	"log/slog"
	"strings"
	"sync"
	"testing"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/testbed"
	"github.com/weft-hpc/weft/internal/transport/rc/simnic"
)

type sharedText struct {
	sync.Mutex
	text strings.Builder
}

func (s *sharedText) Write(b []byte) (int, error) {
	s.Lock()
	defer s.Unlock()
	return s.text.Write(b)
}

func TestFallbackFromAnActivePortIsCountedAndLogged(t *testing.T) {
	testbed.SimulateDevices(t, simnic.Options{Mode: simnic.Instant, Partitions: []uint16{0x7fff}})
	var log sharedText
	cfg := weft.Config{Transports: []string{"rc", "tcp"}}
	server := testbed.ListenWith(t, testbed.TCP, cfg)
	cfg.Logger = slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelWarn}))
	s := testbed.NewSide(t, cfg)
	for range 8 {
		_, err := s.W.Dial(s.Ctx, server.L.Addr().String())
		testbed.Check(t, err)
	}
	n := counter(s.W, "transport_fallbacks")
	log.Lock()
	defer log.Unlock()
	// The log takes a few warnings of a kind, not one for each connection.
	if text := log.text.String(); n != 8 || strings.Count(text, "slower transport") > 3 || !strings.Contains(text, "does not reach") {
		t.Errorf("%d fallbacks were counted, and this logged:\n%s", n, text)
	}
}

func TestFailedDeviceIsOpenedAgain(t *testing.T) {
	network := testbed.SimulateDevices(t, simnic.Options{Mode: simnic.Delayed})
	server := testbed.Listen(t, testbed.SimNIC)
	key := server.Alloc(regionSize, weft.RemoteAll|weft.DeviceAtomics).Key()
	for round := range uint64(2) {
		a, b := server.Connect()
		r := a.Open(key)
		if old, err := weft.Fetch(a.Ctx, r, regionSize-8, weft.Add, uint64(1)); old != round || err != nil {
			t.Fatalf("addition %d gave %d, %v", round, old, err)
		}
		roundTrip(a, r, regionSize-8, int(round))
		network.FailPort(0)
		a.Await(a.E.Done())
		b.Await(b.E.Done())
		testbed.Want(t, b.E.Err(), weft.ErrPeerLost)
	}
}
