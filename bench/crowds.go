package main

// Rows in which one worker has many endpoints, or many callers that send much.

import (
	"context"
	"fmt"
	"time"

	"github.com/weft-hpc/weft"
)

func init() {
	protocols["conns"] = protocol{acceptConns(serveConn), inTurn(dialConns(fetchOverConn))}
	protocols["endpoints"] = protocol{listenHandling(handlings["quick"]), inTurn(dialEach(calls))}
	for name, take := range takers {
		protocols[name] = protocol{acceptAll(take), inTurn(dialEach(pings))}
	}
	protocols["after-many"] = protocol{listenHandling(handlings["quick"]), afterMany}
	protocols["actives"] = protocol{acceptEndpoint(takeActives), dialEndpoint(actives)}
	protocols["claims"] = protocol{acceptEndpoint(takeClaims), dialEndpoint(sends)}
}

type dialer = func(context.Context, end) (func() (caller, error), error)

// inTurn gives each caller its share of the load's connections, which it uses one after another.
func inTurn(dial dialer) dialer {
	return func(ctx context.Context, e end) (func() (caller, error), error) {
		one, err := dial(ctx, e)
		return func() (_ caller, err error) {
			all, next := make([]caller, e.Connections/e.Callers), 0
			for i := 0; i < len(all) && err == nil; i++ {
				all[i], err = one()
			}
			return func(value []byte, last bool) error {
				next++
				return all[(next-1)%len(all)](value, last)
			}, err
		}, err
	}
}

// dialEach gives each caller an endpoint of its own.
func dialEach(over func(context.Context, *weft.Endpoint) (caller, error)) dialer {
	return func(ctx context.Context, e end) (func() (caller, error), error) {
		return func() (caller, error) {
			ep, err := e.worker.Dial(ctx, e.Address)
			if err != nil {
				return nil, err
			}
			return over(ctx, ep)
		}, nil
	}
}

// afterMany calls on all of the load's connections at the start of each run, and then on one.
func afterMany(ctx context.Context, e end) (func() (caller, error), error) {
	newCaller, err := inTurn(dialEach(calls))(ctx, e)
	return func() (caller, error) {
		each, err := newCaller()
		if err != nil {
			return nil, err
		}
		ep, err := e.worker.Dial(ctx, e.Address)
		if err != nil {
			return nil, err
		}
		one, err := calls(ctx, ep)
		done := 0
		return func(value []byte, last bool) error {
			call := one
			if done < e.Connections {
				call = each
			}
			if done++; last {
				done = 0
			}
			return call(value, last)
		}, err
	}, err
}

func actives(ctx context.Context, ep *weft.Endpoint) (caller, error) {
	return func(value []byte, last bool) error {
		if last {
			return errOf(ep.Call(ctx, 1, nil, nil, nil))
		}
		return ep.SendActive(ctx, 0, nil, value)
	}, nil
}

func takeActives(ctx context.Context, e end, _ *weft.Endpoint) error {
	value := written(e.Size)
	e.worker.HandleInline(0, func(m *weft.Message) { _, _ = m.Recv(ctx, value) }) // A whole message that fits cannot fail.
	e.worker.HandleInline(1, func(m *weft.Message) { m.StartReply(weft.Buffer{}) })
	return nil
}

func pings(ctx context.Context, ep *weft.Endpoint) (caller, error) {
	return func(value []byte, _ bool) error {
		if err := ep.Send(ctx, 0, value); err != nil {
			return err
		}
		return errOf(ep.Recv(ctx, 0, nil))
	}, nil
}

// A taker receives one message, which is due from that endpoint.
type taker func(ctx context.Context, w *weft.Worker, due *weft.Endpoint, value []byte) (weft.Status, error)

var takers = map[string]taker{
	"named": func(ctx context.Context, w *weft.Worker, due *weft.Endpoint, value []byte) (weft.Status, error) {
		return w.Recv(ctx, weft.Match{From: due}, value)
	},
	"Recv": func(ctx context.Context, w *weft.Worker, _ *weft.Endpoint, value []byte) (weft.Status, error) {
		return w.Recv(ctx, weft.Match{}, value)
	},
	"StartRecv": func(ctx context.Context, w *weft.Worker, _ *weft.Endpoint, value []byte) (weft.Status, error) {
		return w.StartRecv(weft.Match{}, weft.Bytes(value)).Wait(ctx)
	},
}

// acceptAll serves the load's connections from one goroutine, and answers each message.
func acceptAll(take taker) func(context.Context, end) (string, error) {
	return func(ctx context.Context, e end) (string, error) {
		ln, err := e.worker.Listen(e.Address)
		if err != nil {
			return "", err
		}
		go func() {
			var err error
			all, value := make([]*weft.Endpoint, e.Connections), written(e.Size)
			for i := 0; i < len(all) && err == nil; i++ {
				all[i], err = ln.Accept(ctx)
			}
			for i := 0; err == nil; i++ {
				var st weft.Status
				if st, err = take(ctx, e.worker, all[i%len(all)], value); err == nil {
					err = st.From.Send(ctx, 0, nil)
				}
			}
		}()
		return ln.Addr().String(), nil
	}
}

// takeClaims is takeSends with a claim before each read.
func takeClaims(ctx context.Context, e end, ep *weft.Endpoint) error {
	for value := written(e.Size); ; {
		m, err := e.worker.Claim(ctx, weft.Match{From: ep})
		if err == nil {
			_, err = m.Recv(ctx, value)
		}
		if err == nil && value[0] != 0 {
			err = ep.Send(ctx, 0, nil)
		}
		if err != nil {
			return err
		}
	}
}

func crowdRows() (rows []row) {
	add := func(name string, ours service, v view, peer string, theirs service, target float64) {
		rows = append(rows, row{
			name: ours.Transport + "/" + name, unit: v.unit, target: target,
			weft: ours.as("", v, loopback{}), peers: []contender{theirs.as(peer, v, loopback{})},
		})
	}
	for _, transport := range transports {
		with := func(protocol string, shards int, l load) service {
			return service{Protocol: protocol, Transport: transport, Shards: shards, load: l}
		}
		for _, shards := range []int{2, 8} {
			inTurn := load{Callers: 1, Connections: 1000, Size: 100}
			atOnce := load{Callers: 1000, Connections: 1000, Size: 100, Duration: 60 * time.Millisecond}
			name := func(how string) string { return fmt.Sprintf("calls/1000-endpoints/%s/%d-shards", how, shards) }
			add(name("in-turn"), with("endpoints", shards, inTurn), byRate, "plain", service{Protocol: "conns", load: inTurn}, 1)
			add(name("at-once"), with("endpoints", shards, atOnce), byRate, "plain", service{Protocol: "conns", load: atOnce}, 1)
		}
		few := load{Callers: 1, Connections: 8, Size: 100}
		for _, way := range []string{"Recv", "StartRecv"} {
			add("any-of-8-endpoints/"+way+"/8-shards", with(way, 8, few), byRate, "a named receive", with("named", 8, few), 0.8)
		}
		stream := load{Callers: 1, Size: 8}
		add("claims/8B", with("claims", 0, stream), byRate, "Recv", with("sends", 0, stream), 0.6)
		add("active-rate/8B", with("actives", 0, stream), byRate, "Send and Recv", with("sends", 0, stream), 0)
		used, fresh := load{Callers: 1, Connections: 200, Size: 100, Timed: true}, load{Callers: 1, Connections: 1, Size: 100, Timed: true}
		add("calls/100B/1-caller/beside-200-used", with("after-many", 1, used), byP50, "beside 1", with("after-many", 1, fresh), 0)
		lone, many := load{Callers: 1, Size: 256 * kib}, load{Callers: 64, Size: 256 * kib}
		add("calls/sending-256KiB/1-caller", with("op Call-sending", 0, lone), byBandwidth, "a message", with("op Send", 0, lone), 0.8)
		add("calls/sending-256KiB/64-callers", with("op Call-sending", 0, many), byBandwidth, "plain", service{Protocol: "push", load: many}, 1)
	}
	return grouped("Many endpoints and callers", rows)
}
