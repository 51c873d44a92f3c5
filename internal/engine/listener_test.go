package engine

import (
	"context"
	"testing"
	"time"

	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/internal/testing/rig"
)

// A dialler that has been waiting for the port to open may be through its handshake before Listen returns.
func TestDiallerThatComesBeforeListenReturnsIsKept(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var workers [2]*Worker
	for i := range workers {
		w, err := NewWorker(config.Settings{Transports: []string{"tcp"}, Shards: 1}, testHooks)
		check(err)
		t.Cleanup(func() { w.Close() })
		workers[i] = w
	}
	l := workers[0].newListener(false)
	inner, err := workers[0].node.Listen("127.0.0.1:0", l.admit, l.prompt)
	check(err)
	dialled, err := workers[1].Dial(ctx, inner.Addr().String())
	check(err)
	rig.Eventually(time.Minute, func() bool { return len(l.arrived) > 0 || dialled.Err() != nil })
	check(l.begin(inner))
	check(dialled.Err())
	_, err = l.Accept(ctx)
	check(err)
}
