package rc

import (
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// An Event is what a device reports outside its completion queue.
type Event struct {
	Kind      EventKind
	QueuePair uint32 // for PairFailed and LastRequest
	Err       error  // for PairFailed and DeviceFailed
}

// EventKind says what has happened.
type EventKind uint8

const (
	// PortDown refuses new connections until PortUp. Those that exist outlive a
	// short outage by their retries.
	PortDown EventKind = iota
	// PortUp ends a PortDown.
	PortUp
	// DeviceFailed ends the fabric. A port that has lost its address reports it too.
	DeviceFailed
	// PairFailed ends a link that may have no request under way to fail.
	PairFailed
	// LastRequest says that a broken queue pair has completed all that it took from
	// the shared receive queue.
	LastRequest
)

// lastRequestWait bounds the wait for an event that takes a fraction of a
// millisecond, and that Soft-RoCE on Linux 6.1 never sends.
const lastRequestWait = 20 * time.Millisecond

// An inbox is how other goroutines reach a fabric without its lock.
type inbox struct {
	mu       sync.Mutex
	lost     []*link // whose control connections ended
	tornDown []*link // whose teardown can go on
	events   []Event
	any      atomic.Bool // one of those is not empty

	last     map[uint32]chan struct{} // by queue pair; is closed by its LastRequest
	ever     bool                     // the device has sent one
	hopeless bool                     // it has not, though one was awaited
}

// report is how the device tells of an event, from any goroutine.
func (f *Fabric) report(ev Event) {
	in := &f.inbox
	in.mu.Lock()
	defer in.mu.Unlock()
	if ev.Kind != LastRequest {
		in.events = append(in.events, ev)
		f.alert()
		return
	}
	in.ever = true
	last := in.lastOf(ev.QueuePair)
	select {
	case <-last:
	default:
		close(last)
	}
}

func (f *Fabric) alert() {
	f.inbox.any.Store(true) // pairs with the Load in Poll, which Wake brings about
	f.handle.Wake()
}

// watch runs in its own goroutine until the control connection ends, which is
// how the system says that the peer's process has.
func (l *link) watch(control net.Conn) {
	var unused [1]byte
	_, _ = io.ReadFull(control, unused[:])
	l.f.tell(&l.f.inbox.lost, l)
}

// tell adds a link to one of the inbox's lists, from any goroutine.
func (f *Fabric) tell(list *[]*link, l *link) {
	f.inbox.mu.Lock()
	defer f.inbox.mu.Unlock()
	*list = append(*list, l)
	f.alert()
}

var errControlEnded = lost(errors.New("its control connection ended"))

func (f *Fabric) readInbox() {
	in := &f.inbox
	in.mu.Lock()
	links, tornDown, events := in.lost, in.tornDown, in.events
	in.lost, in.tornDown, in.events = nil, nil, nil
	in.any.Store(false)
	in.mu.Unlock()
	for _, ev := range events {
		switch ev.Kind {
		case PortDown, PortUp:
			f.setDown(ev.Kind == PortDown)
		case DeviceFailed:
			f.fail(lost(ev.Err))
		case PairFailed:
			if l := f.links[ev.QueuePair]; l != nil {
				l.doom(lost(ev.Err))
			}
		}
	}
	for _, l := range links {
		l.doom(errControlEnded)
	}
	for _, l := range tornDown {
		l.continueTeardown()
	}
}

func (f *Fabric) setDown(down bool) {
	f.setup.mu.Lock()
	changed := f.setup.down != down
	f.setup.down = down
	f.setup.mu.Unlock()
	if changed && down {
		f.counters[portDowns]++
		f.cfg.Log.Warn("RDMA port is down", "port", f.cfg.Port.Name)
	} else if changed {
		f.cfg.Log.Info("RDMA port is up again", "port", f.cfg.Port.Name)
	}
}

// lastRequestOf returns what is closed once a queue pair has had its LastRequest, or nil if this device never says so.
func (in *inbox) lastRequestOf(number uint32) <-chan struct{} {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.hopeless && !in.ever {
		return nil
	}
	return in.lastOf(number)
}

func (in *inbox) lastOf(number uint32) chan struct{} {
	if in.last[number] == nil {
		in.last[number] = make(chan struct{})
	}
	return in.last[number]
}

// await keeps a broken queue pair from taking shared receives with it.
func (in *inbox) await(last <-chan struct{}) {
	if last == nil {
		return
	}
	select {
	case <-last:
	case <-time.After(lastRequestWait):
		in.mu.Lock()
		defer in.mu.Unlock()
		in.hopeless = true
	}
}

// forget drops what concerns a destroyed queue pair, whose number may be used again.
func (in *inbox) forget(number uint32) {
	in.mu.Lock()
	defer in.mu.Unlock()
	delete(in.last, number)
	in.events = slices.DeleteFunc(in.events, func(ev Event) bool { return ev.Kind == PairFailed && ev.QueuePair == number })
}
