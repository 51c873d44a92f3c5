package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft-hpc/weft"
)

var errNotFound = errors.New("not found")

// A client is one connection to a server. It is safe for concurrent use.
type client struct {
	worker  *weft.Worker
	server  *weft.Endpoint
	serial  atomic.Uint64
	waiting sync.Map // serial number to chan reply
}

func dial(ctx context.Context, cfg weft.Config, addr string) (*client, error) {
	w, err := weft.NewWorker(cfg)
	if err != nil {
		return nil, err
	}
	c := &client{worker: w}
	w.Handle(replyID, c.handle)
	if c.server, err = w.Dial(ctx, addr); err != nil {
		w.Close()
		return nil, err
	}
	return c, nil
}

func (c *client) close() error { return c.worker.Close() }

// put stores a value. If ctx ends first, the value is stored whole or not at all.
func (c *client) put(ctx context.Context, name string, value []byte) error {
	if len(value) == 0 || len(value) > maxValue {
		return fmt.Errorf("a value must have 1 to %d bytes", maxValue)
	}
	_, err := c.lend(ctx, request{requestHead: requestHead{Op: opPut}, name: name}, value, weft.RemoteRead)
	return err
}

// get offers room for a small value, and asks again if the value needs more.
func (c *client) get(ctx context.Context, name string) ([]byte, error) {
	for room := make([]byte, 4<<10); ; {
		rep, err := c.lend(ctx, request{requestHead: requestHead{Op: opGet}, name: name}, room, weft.RemoteWrite)
		switch {
		case err != nil:
			return nil, err
		case rep.Outcome == notFound:
			return nil, fmt.Errorf("%q: %w", name, errNotFound)
		case rep.Outcome == done && int(rep.Size) <= len(room):
			return room[:rep.Size], nil
		}
		room = make([]byte, rep.Size)
	}
}

func (c *client) delete(ctx context.Context, name string) error {
	_, err := c.call(ctx, request{requestHead: requestHead{Op: opDelete}, name: name})
	return err
}

// lend lets the server use memory for one call. Closing the region takes it
// back, even if ctx ended while the server was still at work.
func (c *client) lend(ctx context.Context, req request, memory []byte, access weft.Access) (reply, error) {
	region, err := c.worker.Register(memory, access)
	if err != nil {
		return reply{}, err
	}
	defer region.Close()
	req.key = region.Key()
	return c.call(ctx, req)
}

func (c *client) call(ctx context.Context, req request) (reply, error) {
	if len(req.name) > maxName {
		return reply{}, fmt.Errorf("a name must have at most %d bytes", maxName)
	}
	req.Serial, req.Timeout = c.serial.Add(1), maxTimeout
	if deadline, ok := ctx.Deadline(); ok {
		req.Timeout = time.Until(deadline)
	}
	replies := make(chan reply, 1)
	c.waiting.Store(req.Serial, replies)
	defer c.waiting.Delete(req.Serial)
	if err := c.server.SendActive(ctx, requestID, req.encode(), nil); err != nil {
		return reply{}, err
	}
	select {
	case rep := <-replies:
		if rep.Outcome == failed {
			return rep, fmt.Errorf("the server failed: %s", rep.reason)
		}
		return rep, nil
	case <-c.server.Done():
		return reply{}, fmt.Errorf("the connection ended: %w", c.server.Err())
	case <-ctx.Done():
		return reply{}, ctx.Err()
	}
}

// handle passes a reply to its call, or drops it if the call has given up.
func (c *client) handle(m *weft.Message) {
	rep, err := parseReply(m.Header)
	if err != nil {
		m.From.Abort()
	} else if replies, ok := c.waiting.LoadAndDelete(rep.Serial); ok {
		replies.(chan reply) <- rep
	}
}
