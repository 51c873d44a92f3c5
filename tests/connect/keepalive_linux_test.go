package connect

import (
	"fmt"
	"net"
	"os"
	"regexp"
	"testing"

	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

func TestConnectionBesideRDMAHasKeepalives(t *testing.T) {
	testbed.ForEach(t, []testbed.Transport{testbed.SimNIC, testbed.RC}, func(t *testing.T, tr testbed.Transport) {
		a, b := testbed.Pair(t, tr)
		ports := []int{a.E.RemoteAddr().(*net.TCPAddr).Port, b.E.RemoteAddr().(*net.TCPAddr).Port}
		for i := range ports {
			// The kernel lists an established socket's timer after its queues, and 2 is that of keepalives.
			line := regexp.MustCompile(fmt.Sprintf(`:%04X \w+:%04X 01 \w+:\w+ 02:`, ports[i], ports[1-i]))
			if !rig.Eventually(testbed.Patience/6, func() bool {
				sockets, err := os.ReadFile("/proc/net/tcp")
				testbed.Check(t, err)
				return line.Match(sockets)
			}) {
				t.Errorf("the socket of port %d sends no keepalives", ports[i])
			}
		}
	})
}
