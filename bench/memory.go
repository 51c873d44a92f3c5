package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/weft-hpc/weft"
)

func init() {
	protocols["opens"] = protocol{acceptEndpoint(takePuts), dialEndpoint(opens)}
	protocols["allocs"] = protocol{acceptEndpoint(takePuts), dialAlone(allocs)}
	for _, part := range vectorParts {
		protocols[fmt.Sprint("vector", part)] = protocol{acceptEndpoint(takeSends), dialEndpoint(sendsParts(part, false))}
		protocols[fmt.Sprint("packed", part)] = protocol{acceptEndpoint(takeSends), dialEndpoint(sendsParts(part, true))}
	}
}

var vectorParts = []int{16, 24, 40}

// memoryRows set one way of using weft beside another.
func memoryRows() []row {
	beside := func(name, transport, ours, theirs, theirName string, work load, v view, target float64) row {
		return row{
			name: transport + "/" + name, unit: v.unit, target: target,
			weft:  service{Protocol: ours, Transport: transport, load: work}.as("", v, loopback{}),
			peers: []contender{service{Protocol: theirs, Transport: transport, load: work}.as(theirName, v, loopback{})},
		}
	}
	rows := []row{beside("open-and-close", "tcp", "opens", "calls", "a call", load{Callers: 1, Size: 32}, byRate, 0.9)}
	for _, part := range vectorParts {
		for _, size := range []int{2400, 240_000} {
			rows = append(rows, beside(fmt.Sprintf("vector/%dB-parts/%dB", part, size), "shm", fmt.Sprint("vector", part),
				fmt.Sprint("packed", part), "a pack loop", load{Callers: 1, Size: size}, byBandwidth, 1))
		}
	}
	large := service{Protocol: "allocs", Transport: "shm", load: load{Callers: 1, Size: 16 * mib, Timed: true, Duration: 60 * time.Millisecond}}
	rows = append(rows, row{name: "shm/alloc-touch-close/16MiB", unit: nanos, weft: large.as("", byP50, loopback{})})
	return grouped("Regions and layouts", rows)
}

func opens(ctx context.Context, ep *weft.Endpoint) (caller, error) {
	key := make([]byte, kib)
	n, err := ep.Recv(ctx, 0, key)
	return func([]byte, bool) error {
		remote, err := ep.Open(ctx, key[:n])
		if err != nil {
			return err
		}
		return remote.Close()
	}, err
}

// dialAlone is for work that needs no peer.
func dialAlone(work func(*weft.Worker) caller) func(context.Context, end) (func() (caller, error), error) {
	return func(_ context.Context, e end) (func() (caller, error), error) {
		return func() (caller, error) { return work(e.worker), nil }, nil
	}
}

func allocs(w *weft.Worker) caller {
	return func(value []byte, _ bool) error {
		region, err := w.Alloc(len(value), weft.RemoteAll)
		if err != nil {
			return err
		}
		for b, i := region.Bytes(), 0; i < len(b); i += os.Getpagesize() {
			b[i] = 1
		}
		return region.Close()
	}
}

// sendsParts sends the value as parts of one length, which a loop of its own may pack first.
func sendsParts(length int, packs bool) func(context.Context, *weft.Endpoint) (caller, error) {
	return func(ctx context.Context, ep *weft.Endpoint) (caller, error) {
		var parts [][]byte
		var packed []byte
		return func(value []byte, last bool) (err error) {
			for len(parts) < len(value)/length {
				parts = append(parts, value[len(parts)*length:][:length])
			}
			if markLast(value, last); packs {
				packed = packed[:0]
				for _, part := range parts {
					packed = append(packed, part...)
				}
				err = ep.Send(ctx, 0, packed)
			} else {
				_, err = ep.StartSend(0, weft.Vector(parts...)).Wait(ctx)
			}
			if last {
				_, answerErr := ep.Recv(ctx, 0, nil)
				err = errors.Join(err, answerErr)
			}
			return err
		}, nil
	}
}
