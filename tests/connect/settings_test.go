package connect

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

func TestVariablesAsTyped(t *testing.T) {
	for _, c := range []struct{ name, typed, want string }{
		{"WEFT_TRANSPORTS", "TCP , Shm,", "tcp,shm"},
		{"WEFT_MAX_BUFFERED", "64k", "64KiB"},
		{"WEFT_MAX_BUFFERED", "64KiB", "64KiB"},
		{"WEFT_MAX_BUFFERED", "32 MB", "32MiB"},
		{"WEFT_PEER_TIMEOUT", "1.5s", "1.5s"},
		{"WEFT_PEER_TIMEOUT", "NEVER", "never"},
		{"WEFT_LOG", "Error", "error"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Setenv(c.name, c.typed)
			if got := testbed.NewSide(t, weft.Config{}).W.Info().Settings[c.name]; got != c.want {
				t.Errorf("%q gives %q, want %q", c.typed, got, c.want)
			}
		})
	}
}

func TestBadVariables(t *testing.T) {
	for _, c := range []struct{ name, typed, accepted string }{
		{"WEFT_TRANSPORTS", "udp", "shm, tcp, rc, mlx5"},
		{"WEFT_INTERFACES", "nosuch0", "this host has"},
		{"WEFT_SECRET_FILE", "no-such-file", "readable file"},
		{"WEFT_PEER_TIMEOUT", "30", "1.5s"},
		{"WEFT_MAX_BUFFERED", "plenty", "64KiB"},
		{"WEFT_LOG", "loud", "debug"},
		{"WEFT_PROTOCOL", "pigeon", "short"},
	} {
		t.Run(c.name, func(t *testing.T) {
			rig.CheckLeaks(t)
			t.Setenv(c.name, c.typed)
			_, err := weft.NewWorker(weft.Config{})
			wantError(t, err, nil, c.name, c.typed, c.accepted)
		})
	}
}

func TestFieldsBeatVariables(t *testing.T) {
	t.Setenv("WEFT_PEER_TIMEOUT", "1s")
	t.Setenv("WEFT_TRANSPORTS", "tcp")
	client, server := newNode(t, weft.Config{PeerTimeout: time.Hour}), newServer(t, weft.Config{})
	a, _ := client.connect(server, server.addr())
	if timeout := client.W.Info().Settings["WEFT_PEER_TIMEOUT"]; timeout != "1h0m0s" || a.E.Transport() != "tcp" {
		t.Errorf("the timeout is %s and the transport %s", timeout, a.E.Transport())
	}
}

func TestSecretFile(t *testing.T) {
	server := newServer(t, weft.Config{Secret: []byte(secret)})
	path := filepath.Join(t.TempDir(), "secret")
	t.Setenv("WEFT_SECRET_FILE", path)
	for _, ending := range []string{"", "\n", "\r\n"} {
		testbed.Check(t, os.WriteFile(path, []byte(secret+ending), 0o600))
		newNode(t, weft.Config{}).connect(server, server.addr())
	}
}

var twoWorkers = rig.NewRole("two workers", func(*rig.Parent) error {
	for range 2 {
		w, err := weft.NewWorker(weft.Config{})
		if err != nil {
			return err
		}
		defer w.Close()
	}
	return nil
})

func TestUnknownVariableGetsOneWarning(t *testing.T) {
	c := twoWorkers.Start(t, rig.Options{Env: []string{"WEFT_LOG=", "WEFT_SECERT=" + secret}})
	c.Wait()
	if log := c.Log(); strings.Contains(log, "\n") || strings.Contains(log, secret) || !hasLine(log, "WARN", "WEFT_SECERT", "WEFT_SECRET") {
		t.Errorf("logged:\n%s", log)
	}
}
