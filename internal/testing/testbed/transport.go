// Package testbed connects workers for tests: on each transport, within one
// process or across several. Package rig has the parts that need no worker.
//
// WEFTTEST_TRANSPORTS, a list such as "shm,rc", narrows the transports that are
// tested, and makes it an error that one of them is missing. With "mlx5" in it,
// the tests of rc run over that transport. WEFTTEST_SEED replaces the seed of
// every random choice.
package testbed

import (
	"log/slog"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
)

// A Transport is one way to connect, with the settings of the workers that use it.
type Transport struct {
	Name string // in test names and WEFTTEST_TRANSPORTS
	Link string // what Endpoint.Transport reports

	PeerTimeout time.Duration
	MaxBuffered int64
	Secret      string
	Fallback    bool // leave the choice of transport to weft, and expect Link
	Debug       bool // log every choice to standard error
}

// The transports under test.
var (
	Shm    = Transport{Name: "shm", Link: "shm"}
	TCP    = Transport{Name: "tcp", Link: "tcp"}
	TLS    = Transport{Name: "tls", Link: "tcp"}   // tcp under TLS
	SimNIC = Transport{Name: "simnic", Link: "rc"} // a model of a device, within one process
	RC     = Transport{Name: "rc", Link: "rc"}     // a real device; needs -tags rdma
)

// Config returns the configuration of a worker that uses tr.
func (tr Transport) Config() weft.Config {
	cfg := weft.Config{PeerTimeout: tr.PeerTimeout, MaxBuffered: tr.MaxBuffered, Secret: []byte(tr.Secret)}
	if !tr.Fallback {
		cfg.Transports = []string{tr.Link}
	}
	if tr.Name == TLS.Name {
		cfg.TLS = tlsConfig()
	}
	if tr.Debug {
		cfg.Logger = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelDebug}))
	}
	return cfg
}

// Scale shrinks a size or a number of rounds to what tr affords: a real device
// may be emulated, and the race detector slows everything.
func (tr Transport) Scale(n int) int {
	switch {
	case tr.Name == RC.Name:
		n /= 16
	case rig.Race:
		n /= 4
	}
	return max(n, 1)
}

// ForEachTransport runs f in a subtest on shm, tcp, simnic and rc, where they exist.
func ForEachTransport(t *testing.T, f func(*testing.T, Transport)) {
	ForEach(t, []Transport{Shm, TCP, SimNIC, RC}, f)
}

// ForEachLink is ForEachTransport with tcp under TLS as well.
func ForEachLink(t *testing.T, f func(*testing.T, Transport)) {
	ForEach(t, []Transport{Shm, TCP, TLS, SimNIC, RC}, f)
}

// ForEachAcross runs f on the transports whose peers are real processes, which
// a test can kill or freeze.
func ForEachAcross(t *testing.T, f func(*testing.T, Transport)) {
	ForEach(t, []Transport{Shm, TCP, TLS, RC}, f)
}

// ForEach runs f in a subtest on each of these transports that exists and is
// selected. A subtest fails if it leaks.
func ForEach(t *testing.T, transports []Transport, f func(*testing.T, Transport)) {
	for _, tr := range Selected(transports...) {
		t.Run(tr.Name, func(t *testing.T) {
			rig.CheckLeaks(t)
			if tr.Name == SimNIC.Name {
				simulateDevices(t)
			}
			f(t, tr)
		})
	}
}

// Selected returns those of the transports that exist and are selected.
func Selected(transports ...Transport) []Transport {
	list := os.Getenv("WEFTTEST_TRANSPORTS")
	names := strings.Split(list, ",")
	var selected []Transport
	for _, tr := range transports {
		if list == "" && tr.exists() || slices.Contains(names, tr.Name) {
			selected = append(selected, tr)
		}
		if tr.Name == RC.Name && slices.Contains(names, "mlx5") {
			tr.Link = "mlx5"
			selected = append(selected, tr)
		}
	}
	return selected
}

func (tr Transport) exists() bool {
	if tr.Name == RC.Name {
		return haveDevice()
	}
	return tr.Link == "tcp" || runtime.GOOS == "linux"
}

var haveDevice = sync.OnceValue(func() bool {
	w, err := weft.NewWorker(RC.Config())
	if err != nil {
		return false
	}
	defer w.Close()
	return usable(w, RC.Link)
})
