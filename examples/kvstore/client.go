package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/weft-hpc/weft"
)

var errNotFound = errors.New("not found")

// restartTime is how long a client waits for a server that is restarting or overloaded.
const restartTime = 2 * time.Second

// A client is safe for concurrent use, and finds its server again after a restart.
type client struct {
	worker *weft.Worker
	addr   string
}

// put stores a value. If ctx ends first, the value is stored whole or not at all.
func (c client) put(ctx context.Context, name string, value []byte) error {
	answer, err := c.call(ctx, opPut, name, value)
	if err == nil {
		answer.Discard()
	}
	return err
}

func (c client) get(ctx context.Context, name string) ([]byte, error) {
	answer, err := c.call(ctx, opGet, name, nil)
	if err != nil {
		return nil, err
	}
	defer answer.Discard()
	if len(answer.Header) == 0 {
		return nil, fmt.Errorf("%q: %w", name, errNotFound)
	}
	if answer.Len > maxValue {
		return nil, fmt.Errorf("the server offers a value of %d bytes", answer.Len)
	}
	value := make([]byte, answer.Len)
	_, err = answer.Recv(ctx, value)
	return value, err
}

func (c client) delete(ctx context.Context, name string) error {
	answer, err := c.call(ctx, opDelete, name, nil)
	if err == nil {
		answer.Discard()
	}
	return err
}

// call repeats only what is known not to have run: a call that was refused, or never made.
func (c client) call(ctx context.Context, op uint16, name string, value []byte) (*weft.Message, error) {
	for start := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		server, err := c.worker.Peer(ctx, c.addr)
		if err == nil {
			var answer *weft.Message
			answer, err = server.CallMessage(ctx, op, []byte(name), weft.Bytes(value))
			if !errors.Is(err, weft.ErrNotRun) {
				return answer, err
			}
		}
		if ctx.Err() != nil || time.Since(start) > restartTime {
			return nil, err
		}
	}
}
