package main

// The operations of messages, calls and streams.

import (
	"context"
	"net"
	"slices"

	"github.com/weft-hpc/weft"
)

// A step moves one value at one end.
type step func(ctx context.Context, w *weft.Worker, ep *weft.Endpoint, value []byte) error

func errOf[T any](_ T, err error) error { return err }

// receiving serves by taking each value with a step, and answering with an empty message.
func receiving(take step) func(context.Context, end, *weft.Endpoint) error {
	return func(ctx context.Context, e end, ep *weft.Endpoint) error {
		for value := written(e.Size); ; {
			if err := take(ctx, e.worker, ep, value); err != nil {
				return err
			}
			if err := ep.Send(ctx, 0, nil); err != nil {
				return err
			}
		}
	}
}

// doing is a client whose step needs no answer beside its own.
func doing(do step) func(context.Context, end, *weft.Endpoint) (caller, error) {
	return func(ctx context.Context, e end, ep *weft.Endpoint) (caller, error) {
		return func(value []byte, _ bool) error { return do(ctx, e.worker, ep, value) }, nil
	}
}

// sending is a client that waits for an empty message after each step.
func sending(send step) func(context.Context, end, *weft.Endpoint) (caller, error) {
	return doing(func(ctx context.Context, w *weft.Worker, ep *weft.Endpoint, value []byte) error {
		if err := send(ctx, w, ep, value); err != nil {
			return err
		}
		return errOf(ep.Recv(ctx, 0, nil))
	})
}

// handling serves with a handler, which gets a buffer of the row's size.
func handling(set func(*weft.Worker, uint16, func(*weft.Message)), h func(context.Context, *weft.Message, []byte)) func(context.Context, end, *weft.Endpoint) error {
	return func(ctx context.Context, e end, _ *weft.Endpoint) error {
		value := written(e.Size)
		set(e.worker, 0, func(m *weft.Message) { h(ctx, m, value) })
		return nil
	}
}

func messageOperations() []operation {
	return slices.Concat(taggedOperations(), layoutOperations(), callOperations(), streamOperations())
}

func plainSend(ctx context.Context, _ *weft.Worker, ep *weft.Endpoint, value []byte) error {
	return ep.Send(ctx, 0, value)
}

func plainRecv(ctx context.Context, _ *weft.Worker, ep *weft.Endpoint, value []byte) error {
	return errOf(ep.Recv(ctx, 0, value))
}

func taggedOperations() []operation {
	startSend := func(flags ...weft.Flag) step {
		return func(ctx context.Context, _ *weft.Worker, ep *weft.Endpoint, value []byte) error {
			return errOf(ep.StartSend(0, weft.Bytes(value), flags...).Wait(ctx))
		}
	}
	// waiting starts a receive, and ends it with wait.
	waiting := func(wait func(context.Context, weft.Request) error) step {
		return func(ctx context.Context, w *weft.Worker, ep *weft.Endpoint, value []byte) error {
			return wait(ctx, w.StartRecv(weft.Match{From: ep}, weft.Bytes(value)))
		}
	}
	var queue *weft.Queue
	var completions [1]weft.Completion
	recvAny := func(ctx context.Context, w *weft.Worker, _ *weft.Endpoint, value []byte) error {
		return errOf(w.Recv(ctx, weft.Match{}, value))
	}
	startRecvAny := func(ctx context.Context, w *weft.Worker, _ *weft.Endpoint, value []byte) error {
		return errOf(w.StartRecv(weft.Match{}, weft.Bytes(value)).Wait(ctx))
	}
	claimAny := func(ctx context.Context, w *weft.Worker, _ *weft.Endpoint, value []byte) error {
		m, err := w.Claim(ctx, weft.Match{})
		if err != nil {
			return err
		}
		return errOf(m.Recv(ctx, value))
	}
	sent := func(name string, send step) operation {
		return operation{name: name, beside: "Send", serve: receiving(plainRecv), use: sending(send)}
	}
	received := func(name string, shards int, take step) operation {
		return operation{name: name, beside: "Send", shards: shards, serve: receiving(take), use: sending(plainSend)}
	}
	return []operation{
		{name: "Send", beside: "push", serve: receiving(plainRecv), use: sending(plainSend)},
		sent("StartSend", startSend()),
		sent("StartSend-More", startSend(weft.More)),
		{name: "StartSend-Sync", beside: "Send", use: doing(startSend(weft.Sync)), serve: func(ctx context.Context, e end, ep *weft.Endpoint) (err error) {
			for value := written(e.Size); err == nil; {
				_, err = ep.Recv(ctx, 0, value)
			}
			return err
		}},
		received("Worker.Recv", 1, recvAny),
		received("Worker.Recv-8-shards", 8, recvAny),
		received("StartRecv-any-8-shards", 8, startRecvAny),
		received("Claim", 1, claimAny),
		received("Claim-8-shards", 8, claimAny),
		received("TryClaim", 0, func(ctx context.Context, w *weft.Worker, ep *weft.Endpoint, value []byte) error {
			for ep.Err() == nil {
				for range 100 {
					if m, ok := w.TryClaim(weft.Match{From: ep}); ok {
						return errOf(m.Recv(ctx, value))
					}
				}
			}
			return ep.Err()
		}),
		received("StartRecv", 0, waiting(func(ctx context.Context, r weft.Request) error { return errOf(r.Wait(ctx)) })),
		received("WaitAll", 0, waiting(func(ctx context.Context, r weft.Request) error { return weft.WaitAll(ctx, r) })),
		received("WaitAny", 0, waiting(func(ctx context.Context, r weft.Request) error {
			_, _, err := weft.WaitAny(ctx, r)
			return err
		})),
		received("Ready", 0, waiting(func(ctx context.Context, r weft.Request) error {
			for !r.Ready() {
				continue
			}
			return errOf(r.Wait(ctx))
		})),
		received("Done", 0, waiting(func(ctx context.Context, r weft.Request) error {
			<-r.Done()
			return errOf(r.Wait(ctx))
		})),
		received("Queue", 0, func(ctx context.Context, w *weft.Worker, ep *weft.Endpoint, value []byte) error {
			if queue == nil {
				queue = w.NewQueue()
			}
			queue.Add(w.StartRecv(weft.Match{From: ep}, weft.Bytes(value)), 0)
			if _, err := queue.Wait(ctx, completions[:]); err != nil {
				return err
			}
			return completions[0].Err
		}),
	}
}

// layoutOperations send every other block of a buffer, beside a loop that packs them.
func layoutOperations() []operation {
	const block = 24
	scattered := func(send func(ctx context.Context, ep *weft.Endpoint, wide []byte, parts [][]byte, packed []byte) error) func(context.Context, end, *weft.Endpoint) (caller, error) {
		return func(ctx context.Context, e end, ep *weft.Endpoint) (caller, error) {
			wide, parts := written(2*e.Size), make([][]byte, e.Size/block)
			for i := range parts {
				parts[i] = wide[2*block*i:][:block]
			}
			return sending(func(ctx context.Context, _ *weft.Worker, ep *weft.Endpoint, value []byte) error {
				return send(ctx, ep, wide, parts, value)
			})(ctx, e, ep)
		}
	}
	return []operation{
		{name: "Send-packed", beside: "push", serve: receiving(plainRecv), use: scattered(func(ctx context.Context, ep *weft.Endpoint, _ []byte, parts [][]byte, packed []byte) error {
			packed = packed[:0]
			for _, part := range parts {
				packed = append(packed, part...)
			}
			return ep.Send(ctx, 0, packed)
		})},
		{name: "Vector", beside: "Send-packed", serve: receiving(plainRecv), use: scattered(func(ctx context.Context, ep *weft.Endpoint, _ []byte, parts [][]byte, _ []byte) error {
			return errOf(ep.StartSend(0, weft.Vector(parts...)).Wait(ctx))
		})},
		{name: "Strided", beside: "Send-packed", serve: receiving(plainRecv), use: scattered(func(ctx context.Context, ep *weft.Endpoint, wide []byte, parts [][]byte, _ []byte) error {
			return errOf(ep.StartSend(0, weft.Strided(wide, block, 2*block, len(parts))).Wait(ctx))
		})},
	}
}

func callOperations() []operation {
	ordered, inline := (*weft.Worker).Handle, (*weft.Worker).HandleInline
	concurrent := func(w *weft.Worker, id uint16, h func(*weft.Message)) { w.HandleCalls(id, 64, h) }
	// A failure at the server shows at the client, as a wrong length or no answer.
	acknowledge := func(ctx context.Context, m *weft.Message, value []byte) {
		if _, err := m.Recv(ctx, value); err == nil {
			m.From.StartSend(0, weft.Buffer{})
		}
	}
	store := func(ctx context.Context, m *weft.Message, value []byte) {
		if _, err := m.Recv(ctx, value); err == nil {
			m.StartReply(weft.Buffer{})
		}
	}
	fetch := func(_ context.Context, m *weft.Message, value []byte) { m.StartReply(weft.Bytes(value)) }
	fetchLater := func(_ context.Context, m *weft.Message, value []byte) {
		kept := m.Keep()
		go kept.StartReply(weft.Bytes(value))
	}
	active := sending(func(ctx context.Context, _ *weft.Worker, ep *weft.Endpoint, value []byte) error {
		return ep.SendActive(ctx, 0, nil, value)
	})
	callWith := doing(func(ctx context.Context, _ *weft.Worker, ep *weft.Endpoint, value []byte) error {
		return errOf(ep.Call(ctx, 0, nil, value, nil))
	})
	callFor := doing(func(ctx context.Context, _ *weft.Worker, ep *weft.Endpoint, value []byte) error {
		answer, err := ep.Call(ctx, 0, nil, nil, value)
		if err != nil {
			return err
		}
		return wantLength(answer, value)
	})
	startCall := doing(func(ctx context.Context, _ *weft.Worker, ep *weft.Endpoint, value []byte) error {
		return errOf(ep.StartCall(0, nil, weft.Buffer{}, weft.Bytes(value)).Wait(ctx))
	})
	callMessage := doing(func(ctx context.Context, _ *weft.Worker, ep *weft.Endpoint, value []byte) error {
		m, err := ep.CallMessage(ctx, 0, nil, weft.Buffer{})
		if err != nil {
			return err
		}
		return errOf(m.Recv(ctx, value))
	})
	return []operation{
		{name: "SendActive", beside: "Send", serve: handling(ordered, acknowledge), use: active},
		{name: "Call-sending", beside: "Send", serve: handling(ordered, store), use: callWith},
		{name: "Call", beside: "Send", serve: handling(ordered, fetch), use: callFor},
		{name: "StartCall", beside: "Call", serve: handling(ordered, fetch), use: startCall},
		{name: "CallMessage", beside: "Call", serve: handling(ordered, fetch), use: callMessage},
		{name: "HandleInline", beside: "Call", serve: handling(inline, fetch), use: callFor},
		{name: "HandleCalls", beside: "Call", serve: handling(concurrent, fetch), use: callFor},
		{name: "Keep", beside: "conn", serve: handling(ordered, fetchLater), use: callFor},
	}
}

func streamOperations() []operation {
	over := func(name, plain string, serve func(net.Conn, []byte), use func(net.Conn) caller) operation {
		return operation{
			name: name, beside: plain,
			serve: func(_ context.Context, _ end, ep *weft.Endpoint) error {
				serve(ep.Conn(), written(maxValue))
				return nil
			},
			use: func(_ context.Context, _ end, ep *weft.Endpoint) (caller, error) { return use(ep.Conn()), nil },
		}
	}
	return []operation{over("Conn.Write", "push", acknowledgeValues, pushOverConn), over("Conn.Read", "conn", serveConn, fetchOverConn)}
}
