package software

import (
	"bytes"
	"crypto/ed25519"
	"io"
	"net"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// serveSSH serves one client, which must come from loopback, and echoes its channels.
func serveSSH(l net.Listener, key ssh.Signer) error {
	cfg := &ssh.ServerConfig{PublicKeyCallback: func(ssh.ConnMetadata, ssh.PublicKey) (*ssh.Permissions, error) {
		return &ssh.Permissions{CriticalOptions: map[string]string{"source-address": "127.0.0.0/8"}}, nil
	}}
	cfg.AddHostKey(key)
	conn, err := l.Accept()
	if err != nil {
		return err
	}
	defer conn.Close()
	_, channels, requests, err := ssh.NewServerConn(conn, cfg)
	if err != nil {
		return err
	}
	go ssh.DiscardRequests(requests)
	for offer := range channels {
		channel, requests, err := offer.Accept()
		if err != nil {
			return err
		}
		go ssh.DiscardRequests(requests)
		if _, err := io.Copy(channel, channel); err != nil {
			return err
		}
		channel.Close()
	}
	return nil
}

func TestSSHChecksAddressesAndCarriesData(t *testing.T) {
	key, err := ssh.NewSignerFromKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)))
	check(t, err)
	forEachNetwork(t, func(t *testing.T, network string) {
		l := newHost(t, network).listener(t)
		served, addr := make(chan error, 1), l.Addr().String()
		go func() { served <- serveSSH(l, key) }()

		file := filepath.Join(t.TempDir(), "known_hosts")
		check(t, os.WriteFile(file, []byte(knownhosts.Line([]string{addr}, key.PublicKey())), 0o600))
		known, err := knownhosts.New(file)
		check(t, err)
		conn, err := newHost(t, network).dial(t.Context(), addr)
		check(t, err)
		client, _, _, err := ssh.NewClientConn(conn, addr, &ssh.ClientConfig{Auth: []ssh.AuthMethod{ssh.PublicKeys(key)}, HostKeyCallback: known})
		check(t, err)
		channel, requests, err := client.OpenChannel("echo", nil)
		check(t, err)
		go ssh.DiscardRequests(requests)
		data := testbed.Pattern(8<<20, 1)
		go func() {
			_, _ = channel.Write(data) // The reader tells.
			_ = channel.CloseWrite()
		}()
		if got, err := io.ReadAll(channel); err != nil || !bytes.Equal(got, data) {
			t.Errorf("%d of %d bytes came back, %v", len(got), len(data), err)
		}
		check(t, client.Close())
		check(t, <-served)
	})
}
