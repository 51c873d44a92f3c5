package connect

import (
	"errors"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

func TestAdmit(t *testing.T) {
	testbed.ForEachLink(t, func(t *testing.T, tr testbed.Transport) {
		var calls atomic.Int32
		vetted := make(chan *weft.Endpoint, 2)
		cfg := tr.Config()
		cfg.Admit = func(e *weft.Endpoint) (any, error) {
			if vetted <- e; calls.Add(1) == 1 {
				return nil, errors.New("not on the list of guests")
			}
			return e.Transport() + " " + e.RemoteAddr().String(), nil
		}
		server, client := newServer(t, cfg), newNode(t, cfg)

		err := client.dialError(server.addr())
		if wantError(t, err, weft.ErrAuth, "did not admit"); strings.Contains(err.Error(), "the list ") {
			t.Errorf("the dialler learned the reason: %v", err)
		}
		wantLog(t, server.log.String, "not on the list of guests")
		server.wantNobody()
		server.Await((<-vetted).Done())

		a, b := client.connect(server, server.addr())
		if want := tr.Link + " " + b.E.RemoteAddr().String(); <-vetted != b.E || b.E.Value() != want {
			t.Errorf("accepted an endpoint with value %v, want the vetted one with %q", b.E.Value(), want)
		}
		if a.E.Value() != nil || calls.Load() != 2 {
			t.Errorf("the dialled endpoint has value %v, after %d calls of Admit", a.E.Value(), calls.Load())
		}
	})
}

func TestSlowAdmitHoldsUpOnlyItsOwnPeer(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr testbed.Transport) {
		var calls atomic.Int32
		entered, release := make(chan struct{}), make(chan struct{})
		cfg := tr.Config()
		cfg.Admit = func(*weft.Endpoint) (any, error) {
			if calls.Add(1) == 1 {
				close(entered)
				<-release
			}
			return "admitted", nil
		}
		server, slow := newServer(t, cfg), newNode(t, tr.Config())
		values := make(chan any, 1)
		server.W.Handle(1, func(m *weft.Message) { values <- m.From.Value() })
		sent := make(chan error, 1)
		go func() {
			e, err := slow.W.Dial(slow.Ctx, server.addr())
			if err == nil {
				err = e.SendActive(slow.Ctx, 1, nil, nil)
			}
			sent <- err
		}()
		server.Await(entered)
		newNode(t, tr.Config()).connect(server, server.addr())
		if len(sent) > 0 || len(values) > 0 {
			t.Error("a peer got in before Admit returned")
		}
		close(release)
		testbed.Check(t, <-sent)
		// Nobody has called Accept for it: an admitted peer is served at once.
		if value := <-values; value != "admitted" {
			t.Errorf("the handler saw value %v", value)
		}
	})
}

func TestAdmitMayMisuseItsEndpoint(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr testbed.Transport) {
		for _, misuse := range []func(*weft.Endpoint){(*weft.Endpoint).Abort, func(e *weft.Endpoint) { e.Close() }} {
			cfg := tr.Config()
			cfg.Admit = func(e *weft.Endpoint) (any, error) {
				misuse(e)
				return nil, nil
			}
			server, client := newServer(t, cfg), newNode(t, tr.Config())
			if e, err := client.W.Dial(client.Ctx, server.addr()); err != nil {
				testbed.Want(t, err, weft.ErrPeerLost, weft.ErrAuth)
			} else {
				client.Await(e.Done())
			}
		}
	})
}
