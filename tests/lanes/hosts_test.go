package lanes

import (
	"cmp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

const messageSize = 4 << 20

// sink receives large messages until an empty one comes.
var sink = testbed.NewBareRole("sink", func(p *testbed.Peer) {
	l, err := p.W.Listen(p.Args[0])
	testbed.Check(p.T, err)
	p.Say(l.DialString())
	p.E, err = l.Accept(p.Ctx)
	testbed.Check(p.T, err)
	var (
		buffers [4][]byte
		pending [4]weft.Request
	)
	for n := 0; ; n++ {
		i := n % len(pending)
		if n < len(pending) {
			buffers[i] = make([]byte, messageSize)
		} else if p.Wait(pending[i]).Len == 0 {
			return
		} else {
			testbed.CheckPattern(p.T, buffers[i], 1)
		}
		pending[i] = p.W.StartRecv(weft.Match{Tag: 1}, weft.Bytes(buffers[i]))
	}
})

// source sends as many messages as each line says, and answers with the
// nanoseconds that took and the bytes on each lane, negative if it is down.
var source = testbed.NewRole("source", func(p *testbed.Peer) {
	data := weft.Bytes(testbed.Pattern(messageSize, 1))
	for count := 0; p.Scan(&count) == nil && count > 0; {
		before, start, sends := p.E.Lanes(), time.Now(), make([]weft.Request, count)
		for i := range sends {
			sends[i] = p.E.StartSend(1, data)
		}
		testbed.Check(p.T, weft.WaitAll(p.Ctx, sends...))
		p.Flush()
		took, bytes := time.Since(start), [2]int64{}
		for i, l := range p.E.Lanes() {
			if bytes[i] = int64(l.Sent); i < len(before) {
				bytes[i] -= int64(before[i].Sent)
			}
			if !l.Up {
				bytes[i] = -1
			}
		}
		p.Say(took.Nanoseconds(), bytes[0], bytes[1])
	}
	p.Send(1, nil)
})

// hosts are two namespaces with two cables between them.
type hosts struct {
	a, b         *rig.Netns
	source, sink *rig.Child
	listen, dial string // in place of every address and of the dial string, unless empty
}

func newHosts(t testing.TB) *hosts {
	h := &hosts{a: rig.NewNetns(t), b: rig.NewNetns(t)}
	h.a.Join(h.b, "eth0", "10.9.0.1/24", "10.9.0.2/24")
	h.a.Join(h.b, "eth1", "10.9.1.1/24", "10.9.1.2/24")
	return h
}

func (h *hosts) start(t testing.TB, interfaces ...string) {
	tr, env := testbed.TCP, []string{"WEFT_INTERFACES=" + strings.Join(interfaces, ",")}
	tr.Secret = "known to both hosts"
	h.sink = sink.Launch(t, tr, "", rig.Options{Net: h.b, Env: env, Args: []string{cmp.Or(h.listen, ":7000")}})
	h.source = source.Launch(t, tr, cmp.Or(h.dial, h.sink.Hear()), rig.Options{Net: h.a, Env: env})
	t.Cleanup(func() {
		h.source.Say(0)
		h.source.Wait()
		h.sink.Wait()
	})
}

func (h *hosts) send(count int) (took time.Duration, bytes [2]int64) {
	h.source.Say(count)
	h.source.Scan(&took, &bytes[0], &bytes[1])
	return took, bytes
}

// awaitBoth waits until data crosses on both lanes, and neither needs the other's help.
func (h *hosts) awaitBoth(t testing.TB) {
	t.Helper()
	inARow := 0
	eventually(t, "both lanes carried data", func() bool {
		if _, bytes := h.send(1); slices.Min(bytes[:]) >= 64<<10 {
			inARow++
		} else {
			inARow = 0
			time.Sleep(100 * time.Millisecond)
		}
		return inARow == 2
	})
}

func TestTwoCables(t *testing.T) {
	t.Parallel()
	h := newHosts(t)
	h.start(t, "eth0", "eth1")
	h.awaitBoth(t)
	for _, device := range []string{"eth0", "eth1"} {
		h.b.IP("link set " + device + " down")
		if took, bytes := h.send(2); took > promptly {
			t.Errorf("without %s, two messages took %v, with %v bytes on the lanes", device, took, bytes)
		}
		eventually(t, "the lane was given up", func() bool { _, bytes := h.send(1); return slices.Contains(bytes[:], -1) })
		h.b.IP("link set " + device + " up")
		h.awaitBoth(t)
	}
}

func TestCableThatWorksOnlyLater(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ before, after string }{
		"it was down":       {"link set eth1 down", "link set eth1 up"},
		"it had no address": {"addr flush dev eth1", "addr add 10.9.1.2/24 dev eth1"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := newHosts(t)
			h.b.IP(c.before)
			h.start(t, "eth0", "eth1")
			if _, bytes := h.send(1); bytes[0] < messageSize || bytes[1] != 0 {
				t.Errorf("the lanes carried %v bytes", bytes)
			}
			h.b.IP(c.after)
			h.awaitBoth(t)
			if log := h.source.Log(); !strings.Contains(log, "some lanes do not work yet") {
				t.Errorf("the log is\n%s", log)
			}
		})
	}
}
