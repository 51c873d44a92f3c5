package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/weft-hpc/weft"
)

var errNotFound = errors.New("not found")

// A client is safe for concurrent use, and finds its server again after a restart.
type client struct {
	worker *weft.Worker
	addr   string
}

// put stores a value. If ctx ends first, the value is stored whole or not at all.
func (c client) put(ctx context.Context, name string, value []byte) error {
	_, err := c.call(ctx, opPut, name, value)
	return err
}

func (c client) get(ctx context.Context, name string) ([]byte, error) {
	value, err := c.call(ctx, opGet, name, nil)
	if err == nil && len(value) == 0 {
		return nil, fmt.Errorf("%q: %w", name, errNotFound)
	}
	return value, err
}

func (c client) delete(ctx context.Context, name string) error {
	_, err := c.call(ctx, opDelete, name, nil)
	return err
}

func (c client) call(ctx context.Context, op uint16, name string, value []byte) ([]byte, error) {
	server, err := c.worker.Peer(ctx, c.addr)
	if err != nil {
		return nil, err
	}
	return server.Call(ctx, op, []byte(name), value, nil)
}
