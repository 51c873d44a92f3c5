package weftgrpc

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/weft-hpc/weft"
)

// A frame is an active message with this header, in little-endian order:
//
//	byte  0     1        2 to 9  10 to 13
//	      kind  stalled  stream  credit
const frameHeaderSize = 14

const (
	frameCredit  byte = iota // The server's first one also says that it has taken the stream.
	frameMessage             // Stalled is 1 if the sender had to wait for credit.
	frameHeader              // The data is a head with the server's header. It comes before any message.
	frameLast                // The client sends no more messages.
)

// A message may be sent while its stream has any credit, and costs its length and
// messageCost. It is read as it arrives, so that an unread stream holds nothing that
// other RPCs need. Only a long one that overdraws the credit is left unread, and so
// stays at its sender, until the application asks for it.
const (
	messageCost = 256
	longMessage = 256 << 10 // An inline handler gets shorter ones only once they are here.
	firstWindow = 64 << 10
	maxWindow   = 8 << 20

	// maxWidened bounds what all streams of the process have beyond firstWindow.
	maxWidened = 64 << 20

	// maxStreams leaves half of the calls that an endpoint may have unanswered to unary RPCs.
	maxStreams = 1 << 15
)

// cost is capped so that credit fits in a frame.
func cost(size int) int { return min(size, 1<<30) + messageCost }

var widened atomic.Int64

// A pipe is one end of a stream's messages, in both directions.
//
// No function of weft's is called under mu, since one that polls may run [onFrame].
type pipe struct {
	pipeKey
	ctx        context.Context
	maxRecv    int
	worker     *weft.Worker
	answerDone chan struct{} // A client closes this once it has passed on how its call ended.

	mu      sync.Mutex
	err     error // This is why the pipe is broken.
	closed  bool
	arrived uint64 // This counts headers and messages.
	ended   bool   // The peer sends no more than total of them.
	total   uint64
	header  *frame

	spare      weft.Request // This is a receive for the next wait, unless it is zero.
	sentLately bool         // A message has been sent since the last wait.

	queue            []frame // Those before next have been received.
	next             int
	window           int
	room             int  // The peer has this much credit, as far as this side knows.
	owed             int  // This much has been received and not yet given back.
	starved, stalled bool // Since credit was last given, the reader has waited, or the sender has.
	readers          waiters

	accepted bool
	credit   int
	writers  waiters

	sendMu  sync.Mutex
	sent    uint64 // This counts headers and messages.
	drained bool
	leaving []frame
}

// A frame is data on its way into or out of a buffer, or else a message that weft still holds.
type frame struct {
	size    int
	buf     *buffer
	request weft.Request
	kept    *keptMessage
}

// A keptMessage is read or discarded by whichever goroutine comes first.
type keptMessage struct {
	m     *weft.Message
	once  sync.Once
	frame frame
}

func (k *keptMessage) read() frame {
	k.once.Do(func() { k.frame = readFrame(k.m) })
	return k.frame
}

func readFrame(m *weft.Message) frame {
	buf := newBuffer(m.Len)
	return frame{size: m.Len, buf: buf, request: m.StartRecv(weft.Bytes(buf.b))}
}

type pipeKey struct {
	ep     *weft.Endpoint
	inbox  uint16 // This is idToServer or idToClient.
	stream uint64
}

// pipes holds the open pipes of the process, since any number of clients share a worker's one handler.
var pipes = struct {
	sync.RWMutex
	byKey map[pipeKey]*pipe
	count map[pipeKey]int // These keys have no stream.
}{byKey: make(map[pipeKey]*pipe), count: make(map[pipeKey]int)}

var errBrokenStream = status.Error(codes.Internal, "weftgrpc: the peer broke the stream's protocol")

func openPipe(ctx context.Context, w *weft.Worker, ep *weft.Endpoint, inbox uint16, stream uint64, maxRecv int) (*pipe, error) {
	p := &pipe{pipeKey: pipeKey{ep, inbox, stream}, ctx: ctx, worker: w, maxRecv: maxRecv, window: firstWindow, room: firstWindow, credit: firstWindow}
	if inbox == idToClient {
		p.answerDone = make(chan struct{})
	}
	all := pipeKey{ep: ep, inbox: inbox}
	pipes.Lock()
	defer pipes.Unlock()
	switch {
	case pipes.byKey[p.pipeKey] != nil:
		return nil, errBrokenStream
	case pipes.count[all] >= maxStreams:
		return nil, status.Errorf(codes.ResourceExhausted, "weftgrpc: %d streams are open on this connection already", maxStreams)
	}
	pipes.byKey[p.pipeKey] = p
	pipes.count[all]++
	return p, nil
}

// close drops what has arrived or will. Buffers that weft may still use are left to the collector.
func (p *pipe) close() {
	p.mu.Lock()
	unread, was := p.queue[p.next:], p.closed
	p.closed, p.queue, p.next = true, nil, 0
	widened.Add(int64(firstWindow - p.window))
	p.window, p.readers, p.spare = firstWindow, append(p.readers, p.spare), weft.Request{}
	p.unlockAndWake(&p.readers)
	if was {
		return
	}
	all := pipeKey{ep: p.ep, inbox: p.inbox}
	pipes.Lock()
	delete(pipes.byKey, p.pipeKey)
	pipes.count[all]--
	if pipes.count[all] == 0 {
		delete(pipes.count, all)
	}
	pipes.Unlock()
	for _, f := range unread {
		f.discard()
	}
}

func (f frame) discard() {
	if f.kept != nil {
		f.kept.once.Do(f.kept.m.Discard)
	}
}

// fail breaks the pipe, unless it is broken already.
func (p *pipe) fail(err error) {
	p.mu.Lock()
	if p.err == nil {
		p.err = err
	}
	p.unlockAndWake(&p.readers, &p.writers)
}

func (p *pipe) failure() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.err
}

// waiters are the receives in which goroutines wait for a pipe.
type waiters []weft.Request

func (p *pipe) unlockAndWake(groups ...*waiters) {
	all := make(waiters, 0, 4)
	for _, group := range groups {
		all, *group = append(all, *group...), (*group)[:0]
	}
	p.mu.Unlock()
	for _, r := range all {
		r.Cancel()
	}
}

// await waits until ready holds, with mu locked before and after.
//
// It waits in a receive that nothing matches, until unlockAndWake cancels that. A goroutine
// that waits in weft polls the links and sends what is batched, so a frame reaches it
// without passing through another goroutine, as it would on a channel.
func (p *pipe) await(group *waiters, ready func() bool) error {
	over := func() bool { return p.err != nil || p.ctx.Err() != nil || ready() }
	for !over() {
		r, oneWay := p.spare, !p.sentLately && group == &p.readers
		p.spare, p.sentLately = weft.Request{}, false
		p.mu.Unlock()
		if r == (weft.Request{}) {
			r = p.worker.StartRecv(weft.Match{From: p.ep, Tag: idleTag}, weft.Buffer{})
		}
		if oneWay {
			r.Ready() // This poll takes all that has arrived, where a wait would stop at the first frame.
		}
		p.mu.Lock()
		switch {
		case !over():
			*group = append(*group, r)
			p.mu.Unlock()
		case p.spare == (weft.Request{}) && !p.closed:
			p.spare = r
			continue
		default:
			p.mu.Unlock()
			r.Cancel()
		}
		if _, err := r.Wait(p.ctx); err != nil && !errors.Is(err, context.Canceled) && p.ep.Err() != nil {
			return p.awaitAfterLoss(over)
		}
		p.mu.Lock()
	}
	return p.broken()
}

func (p *pipe) broken() error {
	if p.err == nil && p.ctx.Err() != nil {
		return transportError(p.ctx.Err())
	}
	return p.err
}

// awaitAfterLoss locks mu, and is the rest of await once the endpoint has ended. The answer and
// the last frames of a server that has shut down may still be on their way to the pipe.
func (p *pipe) awaitAfterLoss(over func() bool) error {
	const patience = 10 * time.Second // Frames may wait behind one of the application's handlers.
	select {
	case <-p.answerDone:
	case <-p.ctx.Done():
	}
	lost := p.ep.Err()
	for start := time.Now(); ; time.Sleep(time.Millisecond) {
		p.mu.Lock()
		if over() {
			return p.broken()
		}
		if !errors.Is(lost, io.EOF) || time.Since(start) > patience {
			return transportError(lost)
		}
		p.mu.Unlock()
	}
}
