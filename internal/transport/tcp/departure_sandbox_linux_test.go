package tcp

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/weft-hpc/weft/internal/transport"
)

func TestCountsThatWereNeverFilledProveNoDeparture(t *testing.T) {
	info := unix.TCPInfo{State: unix.BPF_TCP_ESTABLISHED, Rto: 200_000, Snd_cwnd: 10} // as gVisor fills it
	if got := departureFrom(-1, &info); got != transport.InSystem {
		t.Errorf("without a segment size, the stage is %d", got)
	}
	info.Snd_mss = 1448
	if got := departureFrom(-1, &info); got != transport.Departed {
		t.Errorf("with nothing under way, the stage is %d", got)
	}
}
