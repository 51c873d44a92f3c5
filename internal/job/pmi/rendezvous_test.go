package pmi

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
)

// unusedPort keeps its number from other tests, since it stays bound on another address.
func unusedPort(t *testing.T) string {
	l, err := net.Listen("tcp", "127.0.0.2:0")
	if err != nil {
		t.Skip("loopback has one address only:", err)
	}
	t.Cleanup(func() { l.Close() })
	_, port, _ := net.SplitHostPort(l.Addr().String())
	return port
}

func rankAt(port string, rank int, secret string) rendezvous {
	cfg := weft.Config{Secret: []byte(secret), Transports: []string{"tcp"}, Logger: slog.New(slog.DiscardHandler)}
	return rendezvous{rank: rank, size: 2, host: "127.0.0.3", bind: "127.0.0.3", port: port, cfg: cfg}
}

func TestRendezvousRefusesAnotherSecretAndNamesWhoIsMissing(t *testing.T) {
	port := unusedPort(t)
	ctx, cancel := context.WithCancel(t.Context())
	hosted := make(chan error)
	go func() {
		_, err := rankAt(port, 0, "ours").join(ctx)
		hosted <- err
	}()
	if _, err := rankAt(port, 1, "theirs").join(t.Context()); !errors.Is(err, weft.ErrAuth) {
		t.Errorf("with another secret: %v", err)
	}
	cancel()
	wantError(t, <-hosted, "1 of 2 ranks have not come, such as rank 1")
}

func TestRendezvousWithoutRankZeroEndsWithTheContext(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err := rankAt(unusedPort(t), 1, "ours").join(ctx)
	if wantError(t, err, "rank 0 does not answer"); !errors.Is(err, context.DeadlineExceeded) {
		t.Error(err)
	}
}
