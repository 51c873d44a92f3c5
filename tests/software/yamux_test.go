package software

import (
	"bytes"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

var yamuxServer = newServer("yamux", func(l net.Listener) error {
	conn, err := l.Accept()
	if err != nil {
		return err
	}
	session, err := yamux.Server(conn, nil)
	for err == nil {
		var s net.Conn
		if s, err = session.Accept(); err == nil {
			go func() {
				defer s.Close()
				_, _ = io.Copy(s, s) // The client checks what comes back.
			}()
		}
	}
	return err
})

func TestYamuxMultiplexesAndSeesTheEnd(t *testing.T) {
	forEachEnd(t, func(t *testing.T, network string, end func(*rig.Child)) {
		child, addr := yamuxServer.start(t, network, "127.0.0.1:0")
		conn, err := newHost(t, network).dial(t.Context(), addr)
		check(t, err)
		var log rig.Log
		cfg := yamux.DefaultConfig()
		cfg.LogOutput = &log
		session, err := yamux.Client(conn, cfg)
		check(t, err)
		defer session.Close()
		var all sync.WaitGroup
		for i := range 32 {
			s, err := session.Open()
			check(t, err)
			data := testbed.Pattern(i*20_000, i)
			all.Go(func() {
				defer s.Close()
				_, _ = s.Write(data) // The reader tells.
			})
			all.Go(func() {
				if got, err := io.ReadAll(s); err != nil || !bytes.Equal(got, data) {
					t.Errorf("stream %d: %d of %d bytes, %v", i, len(got), len(data), err)
				}
			})
		}
		all.Wait()
		end(child)
		select {
		case <-session.CloseChan():
		case <-time.After(patience):
			t.Error("the session outlives its server")
		}
		// It logs the errors whose words it does not know from package net.
		if log.String() != "" {
			t.Errorf("yamux logged: %s", log.String())
		}
	})
}
