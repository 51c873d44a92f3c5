// Package pages_test checks lists of spans, their notices and leases, on every
// transport and through the public API alone.
package pages_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

func TestMain(m *testing.M) { rig.Main(m) }

type (
	side      = testbed.Side
	transport = testbed.Transport
)

var (
	check = testbed.Check
	want  = testbed.Want
)

const (
	kib  = 1 << 10
	mib  = 1 << 20
	page = 16 * kib

	tagControl weft.Tag = 1
	noticeID            = 7
	readWrite           = weft.RemoteRead | weft.RemoteWrite
)

// ended is a context that has been cancelled.
var ended = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

func forEachRegion(t *testing.T, f func(*testing.T, transport, testbed.Memory)) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		testbed.ForEachMemory(t, func(t *testing.T, m testbed.Memory) { f(t, tr, m) })
	})
}

// A starter is StartPutSpans or StartGetSpans.
type starter func(*weft.Remote, []weft.Span, weft.Buffer, *weft.Notice) weft.Request

var (
	put starter = (*weft.Remote).StartPutSpans
	get starter = (*weft.Remote).StartGetSpans
)

func result(s side, r weft.Request) error {
	_, err := r.Wait(s.Ctx)
	return err
}

func lease(s side, r *weft.Region, spans []weft.Span, access weft.Access) *weft.Region {
	s.T.Helper()
	l, err := r.Lease(spans, access)
	check(s.T, err)
	return l
}

// spaced returns count spans of size bytes, the first at off and the others stride apart.
func spaced(count, size, off, stride int) []weft.Span {
	spans := make([]weft.Span, count)
	for i := range spans {
		spans[i] = weft.Span{Off: off + i*stride, Len: size}
	}
	return spans
}

func total(spans []weft.Span) (n int) {
	for _, s := range spans {
		n += s.Len
	}
	return n
}

// gather and scatter are the model of a list.
func gather(memory []byte, spans []weft.Span) []byte {
	data := make([]byte, 0, total(spans))
	for _, s := range spans {
		data = append(data, memory[s.Off:][:s.Len]...)
	}
	return data
}

func scatter(memory []byte, spans []weft.Span, data []byte) {
	for _, s := range spans {
		data = data[copy(memory[s.Off:][:s.Len], data):]
	}
}

// notices collects the headers of those that a worker gets.
type notices struct {
	side
	headers chan string
}

func collectNotices(s side) notices {
	n := notices{s, make(chan string, 1<<12)}
	s.W.Handle(noticeID, func(m *weft.Message) { n.headers <- string(m.Header) + strings.Repeat("+", m.Len) })
	return n
}

func notice(header string) *weft.Notice { return &weft.Notice{ID: noticeID, Header: []byte(header)} }

func (n notices) next() string {
	select {
	case header := <-n.headers:
		return header
	case <-n.Ctx.Done():
		n.T.Helper()
		n.T.Fatalf("no notice came")
		return ""
	}
}

func (n notices) expect(header string) {
	n.T.Helper()
	if got := n.next(); got != header {
		n.T.Fatalf("got the notice %q, want %q", got, header)
	}
}

// expectNone relies on the order of an endpoint's handlers.
func (n notices) expectNone(from side) {
	n.T.Helper()
	check(n.T, from.E.SendActive(from.Ctx, noticeID, []byte("nothing before this"), nil))
	n.expect("nothing before this")
}

func wantMention(t testbed.T, err error, words string) {
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Helper()
		t.Fatalf("error %q does not mention %q", err, words)
	}
}

func uses(s side, protocol string) uint64 {
	return s.W.Stats().Counters[fmt.Sprintf("protocol_uses{protocol=%q}", protocol)]
}
