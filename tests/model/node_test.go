package model

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// A node is one of the three processes.
type node struct {
	briefing
	config    weft.Config
	failed    func(text string) // hears of each fault at once
	w         *weft.Worker
	listener  *weft.Listener
	endpoints [links]*weft.Endpoint
	round     *round

	mu       sync.Mutex
	report   report
	cleanups []func()
}

type briefing struct {
	Index  int
	Listen string
	Script script
}

// A report is what a node has found since its last.
type report struct {
	Faults              []string
	Promised, Delivered []string
	CutShort, Cancelled int
}

var nodeRole = rig.NewRole("node", func(p *rig.Parent) error {
	// Other parts may now wait for the one that failed, until their patience ends.
	n := &node{failed: func(text string) { fmt.Fprintln(os.Stderr, text) }}
	if err := json.Unmarshal([]byte(p.Args[0]), &n.briefing); err != nil {
		return err
	}
	for {
		ctx, cancel := context.WithTimeout(context.Background(), testbed.Patience)
		var err error
		switch words := strings.Fields(p.Hear()); words[0] {
		case "listen":
			if err = n.listen(); err == nil {
				p.Say(n.listener.DialString())
			}
		case "connect":
			if err = n.prepare(ctx, words[1], words[2:]); err == nil {
				p.Say("connected")
			}
		case "play":
			n.play(ctx)
			p.Say(n.takeReport())
		case "tidy":
			n.tidy(ctx)
			p.Say(n.takeReport())
		case "count":
			n.count()
			p.Say(n.takeReport())
		case "quit":
			cancel()
			return nil
		}
		if cancel(); err != nil {
			return err
		}
	}
})

func (n *node) listen() (err error) {
	if n.w != nil {
		return nil
	}
	if n.w, err = weft.NewWorker(n.config); err != nil {
		return err
	}
	n.listener, err = n.w.Listen(cmp.Or(n.Listen, "127.0.0.1:0"))
	return err
}

// prepare draws a round, and connects the links that the last one ended.
func (n *node) prepare(ctx context.Context, round string, addrs []string) error {
	number, err := strconv.Atoi(round)
	if err != nil {
		return err
	}
	n.round = n.Script.draw(number)
	expected := 0
	for _, l := range linksOf(n.Index) {
		switch _, acceptor := l.ends(); {
		case n.endpoints[l] != nil:
		case acceptor == n.Index:
			expected++
		default:
			if n.endpoints[l], err = n.w.Dial(ctx, addrs[acceptor]); err != nil {
				return err
			}
			if err := n.endpoints[l].Send(ctx, 0, []byte{byte(l)}); err != nil {
				return err
			}
		}
	}
	for range expected {
		e, err := n.listener.Accept(ctx)
		if err != nil {
			return err
		}
		var l [1]byte
		if _, err := e.Recv(ctx, 0, l[:]); err != nil {
			return err
		}
		n.endpoints[l[0]] = e
	}
	return nil
}

func (n *node) play(ctx context.Context) {
	// The stacks are of use only while the calls are still stuck.
	deadline, _ := ctx.Deadline()
	stuck, cancel := context.WithDeadline(ctx, deadline.Add(-testbed.Patience/10))
	defer cancel()
	defer context.AfterFunc(stuck, func() { os.Stderr.Write(rig.Stacks()) })()

	var running sync.WaitGroup
	for i, p := range n.round.parts {
		if p.node == n.Index {
			running.Go(func() { p.run(&actor{node: n, Rand: testbed.Rand(p.op<<8 + i), ctx: ctx, part: p}) })
		}
	}
	if disturb := n.round.disturbance.inside; disturb != nil {
		testbed.Pause(n.round.delay)
		disturb(n)
	}
	running.Wait()
}

// tidy runs once every node has played. Just the endpoints that the disturbance
// names must have ended, and for the right reason.
func (n *node) tidy(ctx context.Context) {
	for _, l := range linksOf(n.Index) {
		e, want := n.endpoints[l], n.round.disturbance.ends[end{n.Index, l}]
		if want != nil {
			select {
			case <-e.Done():
			case <-ctx.Done():
			}
		}
		// Only an orderly close may look like one.
		if !errors.Is(e.Err(), want) || errors.Is(e.Err(), io.EOF) != errors.Is(want, io.EOF) {
			n.fault("node %d: Err of link %d is %v, want %v", n.Index, l, e.Err(), want)
		}
		if want != nil {
			e.Close()
			n.endpoints[l] = nil
		}
	}
	for _, f := range slices.Backward(n.cleanups) {
		f()
	}
	n.cleanups = nil
	if n.round.disturbance.closes[n.Index] {
		n.w = nil
	}
}

// count runs once every node has tidied. The round must have left nothing behind.
func (n *node) count() {
	if n.w == nil {
		return
	}
	var left string
	nothingLeft := func() bool {
		gauges := n.w.Stats().Gauges
		for _, name := range []string{"posted_receives", "regions", "buffered_bytes", "fragments"} {
			if gauges[name] != 0 {
				left = fmt.Sprint(name, " is ", gauges[name])
				return false
			}
		}
		return true
	}
	if !rig.Eventually(testbed.Patience/4, nothingLeft) {
		n.fault("node %d: %s after the round", n.Index, left)
	}
	if m, ok := n.w.TryClaim(weft.Match{Ignore: weft.AnyTag}); ok {
		n.fault("node %d: message %#x of %d bytes is left over", n.Index, m.Tag, m.Len)
	}
}

func (n *node) note(change func(*report)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	change(&n.report)
}

func (n *node) fault(format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	n.failed(text)
	n.note(func(r *report) { r.Faults = append(r.Faults, text) })
}

func (n *node) takeReport() (line string) {
	n.note(func(r *report) {
		text, _ := json.Marshal(r) // Strings and numbers always encode.
		line, *r = string(text), report{}
	})
	return line
}

// afterRound has f called when every node has played, such as to close a region
// or to see that a buffer was left alone.
func (n *node) afterRound(f func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.cleanups = append(n.cleanups, f)
}
