package perf

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/weft-hpc/weft"
)

// A workload is the two halves of a test. Each half does n operations on a lane.
type workload struct {
	test      Test
	summary   string
	size      int  // the default
	fixedSize bool // size is the only one
	timed     bool // the driver calls lane.clock.tick once an operation
	roundTrip bool // an operation is a message and its answer
	streams   bool // it keeps a window of operations unfinished
	oneSided  bool // it needs a region of the responder's, and nothing else of it
	drive     half
	respond   half
	handle    func(s *side, m *weft.Message, driver bool) error
}

type half func(l *lane, ctx context.Context, n int) error

// workloads follow ucx_perftest: the comments name its tests. Like those, the
// streams reuse one buffer a side and tell the library that more will follow.
var workloads = []workload{
	{ // tag_lat
		test: Latency, summary: "tagged ping-pong; half a round trip",
		size: 8, timed: true, roundTrip: true, drive: (*lane).ping, respond: (*lane).pong,
	},
	{ // ucp_am_lat
		test: ActiveLatency, summary: "active-message ping-pong between handlers; half a round trip",
		size: 8, timed: true, roundTrip: true, drive: (*lane).driveActive, respond: (*lane).awaitActive,
		handle: (*side).returnActive,
	},
	{ // tag_bw
		test: Rate, summary: "a stream of small tagged messages",
		size: 8, streams: true, drive: (*lane).sendStream, respond: (*lane).recvStream,
	},
	{ // tag_bw
		test: Bandwidth, summary: "a stream of large tagged messages",
		size: 1 << 20, streams: true, drive: (*lane).sendStream, respond: (*lane).recvStream,
	},
	{ // ucp_put_bw
		test: PutRate, summary: "a stream of small puts, then a flush",
		size: 8, streams: true, oneSided: true, drive: (*lane).putStream,
	},
	{ // ucp_put_bw
		test: PutBandwidth, summary: "a stream of large puts, then a flush",
		size: 1 << 20, streams: true, oneSided: true, drive: (*lane).putStream,
	},
	{ // ucp_get
		test: GetBandwidth, summary: "large gets, one at a time",
		size: 1 << 20, oneSided: true, drive: (*lane).get,
	},
	{
		test: Pages, summary: "scattered pages of this size, in one request with a notice; for each page",
		size: defaultPageSize, drive: (*lane).movePages,
	},
	{ // ucp_fadd
		test: FetchAdd, summary: "8-byte fetch-and-add, one at a time; the whole operation",
		size: 8, fixedSize: true, timed: true, oneSided: true, drive: (*lane).fetchAdd,
	},
	{
		test: Call, summary: "calls that each fetch a value, one at a time for each caller; the whole call",
		size: 100, timed: true, drive: (*lane).call, handle: (*side).answerCall,
	},
	{test: Idle, summary: "processor time and memory that idle endpoints cost", fixedSize: true},
}

func (l *lane) ping(ctx context.Context, n int) error {
	for range n {
		if err := l.ep.Send(ctx, l.tag, l.produce(0)); err != nil {
			return err
		}
		l.clock.tick() // Here the read hides behind the message's flight.
		if err := l.recv(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (l *lane) pong(ctx context.Context, n int) error {
	for range n {
		if err := l.recv(ctx); err != nil {
			return err
		}
		if err := l.ep.Send(ctx, l.tag, l.produce(0)); err != nil {
			return err
		}
	}
	return nil
}

func (l *lane) recv(ctx context.Context) error {
	got, err := l.ep.Recv(ctx, l.tag, l.dst[0])
	if err != nil || !l.verify {
		return err
	}
	return l.consume(0, got)
}

// driveActive serves the first message of a rally that the handlers keep up.
func (l *lane) driveActive(ctx context.Context, n int) error {
	// The answer's handler may run before this send returns, so it has another buffer.
	first := l.produce(1)
	goal := l.goal.Add(int64(n))
	if err := l.ep.SendActive(ctx, activeID, nil, first); err != nil {
		return err
	}
	return l.waitRegion.Wait(ctx, func() bool { return l.handled.Load() >= goal })
}

func (l *lane) awaitActive(ctx context.Context, n int) error {
	goal := l.goal.Add(int64(n))
	return l.waitRegion.Wait(ctx, func() bool { return l.handled.Load() >= goal })
}

// returnActive reads a message and answers it, unless it ends the driver's rally.
func (s *side) returnActive(m *weft.Message, driver bool) error {
	l, ctx := s.lanes[0], s.ctx
	goal := l.goal.Load() // Pairs with the Add in driveActive, which hands over the lane.
	got, err := m.Recv(ctx, l.dst[0])
	if err == nil && l.verify {
		err = l.consume(0, got)
	}
	if err == nil && (!driver || l.handled.Load()+1 < goal) {
		if s.spec.Inline {
			l.ep.StartActive(activeID, nil, weft.Bytes(l.produce(0))) // If it fails, so does the endpoint.
		} else {
			err = l.ep.SendActive(ctx, activeID, nil, l.produce(0))
		}
		l.clock.tick()
	}
	if err == nil {
		l.handled.Add(1) // Pairs with the Load in Region.Wait's condition, which takes the lane back.
	}
	return err
}

// call names its lane in the header, so that each caller's answers have an order of their own.
func (l *lane) call(ctx context.Context, n int) error {
	header := binary.LittleEndian.AppendUint16(nil, uint16(l.tag-tagFirstLane))
	for range n {
		answer, err := l.ep.Call(ctx, activeID, header, nil, l.dst[0])
		if err == nil && l.read {
			err = l.consume(0, len(answer))
		}
		if err != nil {
			return err
		}
		l.clock.tick()
	}
	return nil
}

// answerCall does not wait for a long answer to leave, which would hold up the other callers.
// Its buffer is free again by the time that its caller calls next.
func (s *side) answerCall(m *weft.Message, _ bool) error {
	if len(m.Header) != 2 || int(binary.LittleEndian.Uint16(m.Header)) >= len(s.lanes) {
		return errors.New("a call names no caller of this run")
	}
	m.StartReply(weft.Bytes(s.lanes[binary.LittleEndian.Uint16(m.Header)].produce(0)))
	return nil
}

// The streams keep a window of requests, and reuse the slot of the oldest. Each is
// a loop of its own, since a call through a function value would show in the rate.

// inWindows is the stream of Spec.WaitAll.
func (l *lane) inWindows(ctx context.Context, n int, sends bool) error {
	for ; n > 0; n -= len(l.requests) {
		window := l.requests[:min(n, len(l.requests))]
		for slot := range window {
			if sends {
				window[slot] = l.ep.StartSend(l.tag, weft.Bytes(l.produce(slot)), l.flags...)
			} else {
				window[slot] = l.worker.StartRecv(weft.Match{Tag: l.tag, From: l.ep}, weft.Bytes(l.dst[slot]))
			}
		}
		err := weft.WaitAll(ctx, window...)
		for slot := 0; l.read && !sends && err == nil && slot < len(window); slot++ {
			err = l.consume(slot, len(l.dst[slot]))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *lane) sendStream(ctx context.Context, n int) error {
	if l.waitAll {
		return l.inWindows(ctx, n, true)
	}
	for i, slot := 0, 0; i < n; i, slot = i+1, l.after(slot) {
		if i >= len(l.requests) {
			if _, err := l.requests[slot].Wait(ctx); err != nil {
				return l.abandon(err)
			}
		}
		l.requests[slot] = l.ep.StartSend(l.tag, weft.Bytes(l.produce(slot)), l.flags...)
	}
	return l.drain(ctx, n, nil)
}

func (l *lane) recvStream(ctx context.Context, n int) error {
	if l.waitAll {
		return l.inWindows(ctx, n, false)
	}
	for i, slot := 0, 0; i < n; i, slot = i+1, l.after(slot) {
		if i >= len(l.requests) {
			status, err := l.requests[slot].Wait(ctx)
			if err == nil && l.read {
				err = l.consume(slot, status.Len)
			}
			if err != nil {
				return l.abandon(err)
			}
		}
		l.requests[slot] = l.worker.StartRecv(weft.Match{Tag: l.tag, From: l.ep}, weft.Bytes(l.dst[slot]))
	}
	return l.drain(ctx, n, l.consume)
}

func (l *lane) putStream(ctx context.Context, n int) error {
	readBack := func(slot, _ int) error {
		if err := l.ep.Flush(ctx); err != nil {
			return err
		}
		if err := l.remote.Get(ctx, l.offsets[slot], l.dst[slot]); err != nil {
			return err
		}
		return l.consume(slot, len(l.dst[slot]))
	}
	for i, slot := 0, 0; i < n; i, slot = i+1, l.after(slot) {
		if i >= len(l.requests) {
			_, err := l.requests[slot].Wait(ctx)
			if err == nil && l.verify {
				err = readBack(slot, 0)
			}
			if err != nil {
				return l.abandon(err)
			}
		}
		l.requests[slot] = l.remote.StartPut(l.offsets[slot], weft.Bytes(l.produce(slot)), l.flags...)
	}
	if err := l.drain(ctx, n, readBack); err != nil {
		return err
	}
	return l.ep.Flush(ctx)
}

func (l *lane) after(slot int) int {
	if slot++; slot == len(l.requests) {
		return 0
	}
	return slot
}

// drain waits for what is left of a stream of n operations. When reading, it
// passes each one's slot and length to check, if there is one.
func (l *lane) drain(ctx context.Context, n int, check func(slot, length int) error) error {
	for i := max(0, n-len(l.requests)); i < n; i++ {
		slot := i % len(l.requests)
		status, err := l.requests[slot].Wait(ctx)
		if err == nil && l.read && check != nil {
			err = check(slot, status.Len)
		}
		if err != nil {
			return l.abandon(err)
		}
	}
	return nil
}

// abandon ends the requests without waiting for the peer, so that their buffers can go.
func (l *lane) abandon(cause error) error {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	_ = weft.WaitAll(ctx, l.requests...) // The cause is the error to report.
	return cause
}

func (l *lane) get(ctx context.Context, n int) error {
	off, dst := l.offsets[0], l.dst[0]
	for range n {
		if l.verify {
			clear(dst)
		}
		if err := l.remote.Get(ctx, off, dst); err != nil {
			return err
		}
		if l.verify {
			if err := checkPattern(dst, l.seed(0)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (l *lane) fetchAdd(ctx context.Context, n int) error {
	remote, off := l.remote, l.offsets[0]
	for i := range uint64(n) {
		old, err := weft.Fetch(ctx, remote, off, weft.Add, uint64(1))
		if err != nil {
			return err
		}
		if old != l.produced+i {
			return fmt.Errorf("%w: fetched %d, want %d", errCorrupt, old, l.produced+i)
		}
		l.clock.tick()
	}
	l.produced += uint64(n)
	return nil
}
