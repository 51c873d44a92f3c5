package model

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// One direction of a link's byte stream carries the same bytes however it is cut,
// and however often a deadline passes.
var _ = addOperation("stream", 2, func(d *draft) {
	l, from, to := d.direction()
	if !d.take(fmt.Sprint("stream", l, from)) {
		return
	}
	size := pick(d.Rand, d.size(), d.upTo(3<<20))
	d.on(from, func(a *actor) {
		conn, data := a.endpoints[l].Conn(), testbed.Pattern(size, a.part.op)
		for len(data) > 0 {
			piece := data[:a.pieceOf(len(data))]
			n := a.streamStep(l, conn.SetWriteDeadline, conn.Write, piece)
			testbed.Poison(piece[:n])
			data = data[n:]
		}
		a.promise(l, "the stream")
	})
	d.on(to, func(a *actor) {
		conn, want := a.endpoints[l].Conn(), testbed.Pattern(size, a.part.op)
		for got := make([]byte, size); len(want) > 0; {
			n := a.streamStep(l, conn.SetReadDeadline, conn.Read, got[:a.pieceOf(len(want))])
			if !bytes.Equal(got[:n], want[:n]) {
				a.Fatalf("the %d bytes at %d of the stream are wrong", n, size-len(want))
			}
			want = want[n:]
		}
		a.deliver(l, "the stream")
	})
})

func (a *actor) pieceOf(left int) int { return min(left, 1+testbed.Spread(a.Rand, 2<<20)) }

// streamStep reads or writes once, sometimes with a deadline that is about to pass.
func (a *actor) streamStep(l link, setDeadline func(time.Time) error, move func([]byte) (int, error), b []byte) int {
	deadline, _ := a.ctx.Deadline()
	hasty := oneIn(a.Rand, 4)
	if hasty {
		deadline = time.Now().Add(testbed.Spread(a.Rand, time.Millisecond))
	}
	a.must(l, setDeadline(deadline))
	n, err := move(b)
	if !hasty || !errors.Is(err, os.ErrDeadlineExceeded) {
		a.must(l, err)
	}
	return n
}
