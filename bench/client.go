package main

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/tools/perf"
	"github.com/weft-hpc/weft/internal/tools/perf/child"
)

// The two processes of a service.
const (
	clientRole = "client"
	serverRole = "server"
)

func init() {
	child.Register(clientRole, playClient)
	child.Register(serverRole, playServer)
}

// A protocol is both ends of one way to move values.
type protocol struct {
	// listen serves in the background until the process ends, and returns its address.
	listen func(ctx context.Context, e end) (string, error)
	// dial returns a source of callers, which share whatever the protocol lets them.
	dial func(ctx context.Context, e end) (func() (caller, error), error)
}

// A caller moves one value, for one goroutine. The last call of a run returns only
// once all values have arrived.
type caller func(value []byte, last bool) error

// An end is what either process starts from. Its worker is nil on plain TCP.
type end struct {
	service
	worker *weft.Worker
}

func takeEnd(ctx context.Context, parent *child.Link) (e end, err error) {
	if err = parent.Recv(ctx, &e.service); err == nil && e.Transport != "" {
		e.worker, err = weft.NewWorker(weft.Config{Transports: []string{e.Transport}, Secret: e.Secret, Shards: e.Shards, Encrypt: e.TLS})
	}
	return e, err
}

// close spares the other process a warning about a lost peer.
func (e end) close() {
	if e.worker != nil {
		e.worker.Close()
	}
}

func (e end) listenConn() (net.Listener, error) {
	switch {
	case e.worker != nil:
		return e.worker.ListenConn(e.Address)
	case e.TLS:
		return listenTLS(e.Address)
	}
	return net.Listen("tcp", e.Address)
}

func (e end) dialConn(ctx context.Context, address string) (net.Conn, error) {
	switch {
	case e.worker != nil:
		return e.worker.DialConn(ctx, address)
	case e.TLS:
		return dialTLS(ctx, address)
	}
	return new(net.Dialer).DialContext(ctx, "tcp", address)
}

// written returns a buffer with pages of its own. Memory that was never written would all be one page of zeros.
func written(size int) []byte { return bytes.Repeat([]byte{1}, size) }

// answerParent sends first, and then a result of f for each request, until the parent hangs up.
func answerParent[T any](ctx context.Context, parent *child.Link, first string, f func() (T, error)) error {
	for err := parent.Send(first); ; {
		if err == nil {
			err = parent.Recv(ctx, new(struct{}))
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		var result T
		if result, err = f(); err == nil {
			err = parent.Send(result)
		}
	}
}

func playServer(ctx context.Context, parent *child.Link) error {
	e, err := takeEnd(ctx, parent)
	if err != nil {
		return err
	}
	defer e.close()
	address, err := protocols[e.Protocol].listen(ctx, e)
	if err != nil {
		return err
	}
	return answerParent(ctx, parent, address, perf.CPUNanos)
}

// A user is one goroutine of the client.
type user struct {
	call  caller
	value []byte
	bulk  bool
	calls int
	times []float64
	err   error
}

func playClient(ctx context.Context, parent *child.Link) error {
	e, err := takeEnd(ctx, parent)
	if err != nil {
		return err
	}
	defer e.close()
	newCaller, err := protocols[e.Protocol].dial(ctx, e)
	if err != nil {
		return err
	}
	var users []*user
	for i := range e.Callers + e.BulkCallers {
		u := &user{value: written(e.Size), bulk: i >= e.Callers}
		if u.bulk {
			u.value = written(maxValue)
		}
		if u.call, err = newCaller(); err != nil {
			return err
		}
		users = append(users, u)
	}
	return answerParent(ctx, parent, e.Address, func() (outcome, error) { return e.run(users) })
}

func (l load) run(users []*user) (o outcome, err error) {
	var stop atomic.Bool
	var wg sync.WaitGroup
	start := time.Now()
	time.AfterFunc(l.Duration, func() { stop.Store(true) })
	for _, u := range users {
		wg.Go(func() { u.run(l, &stop) })
	}
	for range l.Hogs {
		wg.Go(func() {
			for !stop.Load() {
				continue
			}
		})
	}
	wg.Wait()
	elapsed := time.Since(start)
	var times []float64
	for _, u := range users {
		if err = errors.Join(err, u.err); !u.bulk {
			o.PerSecond += float64(u.calls) / elapsed.Seconds()
			times = append(times, u.times...)
		}
	}
	if slices.Sort(times); len(times) > 0 {
		o.P50Nanos, o.P99Nanos = times[len(times)/2], times[len(times)*99/100]
	}
	return o, err
}

func (u *user) run(l load, stop *atomic.Bool) {
	calls, times, last := 0, u.times[:0], false
	var err error
	for start := time.Now(); !last && err == nil; calls++ {
		if last = stop.Load(); u.bulk || !l.Timed {
			err = u.call(u.value, last)
			continue
		}
		if l.PerSecond > 0 {
			// A sleep this short would last a millisecond, and turn the calls into bursts.
			for time.Since(start) < time.Second*time.Duration(calls)/time.Duration(l.PerSecond) {
				continue
			}
		}
		before := time.Now()
		err = u.call(u.value, last)
		times = append(times, float64(time.Since(before)))
	}
	u.calls, u.times, u.err = calls, times, err
}
