package transporttest

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/weft-hpc/weft/internal/base/cpu"
	"github.com/weft-hpc/weft/internal/transport"
)

// patience is how long anything that must happen may take on a crowded machine.
const patience = 20 * time.Second

// A Side is a started End and its Receiver. It notes the promises that any link
// can break at any time. One goroutine uses it, and holds the set's lock except
// while it sleeps.
type Side struct {
	End
	Caps transport.Caps

	OnFrame func(h transport.Header, payload []byte) (more bool) // nil: no frame is expected
	OnPlace func(h transport.Header, n int) []byte               // nil: there is no place

	Spins     int   // idle polls before Await sleeps
	Writables int   // calls of Writable
	Err       error // what Fail reported

	polling bool
	broken  error // the first broken promise
}

// Start locks the end's set and starts its link.
func Start(e End) (*Side, error) {
	s := newSide(e)
	return s, s.start()
}

// Begin starts a link that is closed when the test ends.
func Begin(t testing.TB, link transport.Link) *Side {
	t.Helper()
	s, err := Start(End{link, NewSet(t)})
	t.Cleanup(s.Close)
	must(t, err)
	return s
}

func newSide(e End) *Side {
	e.Set.Mu.Lock()
	return &Side{End: e, Caps: e.Link.Caps()}
}

func (s *Side) start() error { return s.Link.Start(s.Set, (*receiver)(s)) }

// Close closes the link and gives up the lock.
func (s *Side) Close() {
	s.closeLink()
	s.Set.Mu.Unlock()
}

func (s *Side) closeLink() {
	s.polling = true // Close may complete RDMA operations
	s.Link.Close()
	s.polling = false
}

// Errorf notes a broken promise, which Await then returns.
func (s *Side) Errorf(format string, args ...any) {
	if s.broken == nil {
		s.broken = fmt.Errorf(format, args...)
	}
}

// Poll makes one round of the set, and reports whether there was work.
func (s *Side) Poll() bool {
	s.polling = true
	worked := s.Set.Poll()
	s.polling = false
	return worked
}

// Sleep arms the set and waits for work. It reports false if d passed without.
func (s *Side) Sleep(d time.Duration) bool {
	s.polling = true
	armed := s.Set.Arm()
	s.polling = false
	return !armed || s.wait(d)
}

func (s *Side) wait(d time.Duration) bool {
	s.Set.Mu.Unlock()
	woken := s.Set.Wait(d)
	s.Set.Mu.Lock()
	s.Set.Woke()
	return woken
}

// Await polls until done, and sleeps whenever there is no work, so that a lost
// wake-up is an error. So is a link that fails first.
func (s *Side) Await(done func() bool) error {
	var deadline time.Time
	for idle := 0; s.broken == nil && !done(); {
		switch {
		case s.Err != nil:
			return s.Err
		case s.Poll():
			idle = 0
		case idle < s.Spins:
			idle++
			cpu.Pause()
		case !s.Sleep(patience):
			s.Set.Check()
			return fmt.Errorf("asleep for %v; work found on looking: %v", patience, s.Poll())
		case deadline.IsZero():
			deadline = time.Now().Add(3 * patience)
		case time.Now().After(deadline):
			return errors.New("woken again and again, but never done")
		}
	}
	return s.broken
}

// Retry calls try, and again after each Writable, until it succeeds.
func (s *Side) Retry(try func() bool) error {
	for !try() {
		s.Link.Flush()
		seen := s.Writables
		if err := s.Await(func() bool { return s.Writables > seen }); err != nil {
			return fmt.Errorf("waiting for Writable: %w", err)
		}
	}
	return nil
}

// Send sends and flushes one frame, and waits for room if it must.
func (s *Side) Send(h transport.Header, payload []byte) error {
	err := s.Retry(func() bool { return s.Link.Send(h, payload) })
	s.Link.Flush()
	return err
}

// receiver is a Side as its link sees it.
type receiver Side

func (r *receiver) called(method string) *Side {
	s := (*Side)(r)
	if !s.polling {
		s.Errorf("%s was called outside a poll", method)
	}
	if s.Err != nil {
		s.Errorf("%s was called after Fail(%v)", method, s.Err)
	}
	return s
}

func (r *receiver) Receive(h transport.Header, payload []byte) bool {
	s := r.called("Receive")
	if s.OnFrame == nil {
		s.Errorf("unexpected frame %+v of %d bytes", h, len(payload))
		return true
	}
	return s.OnFrame(h, payload)
}

func (r *receiver) Place(h transport.Header, n int) []byte {
	s := r.called("Place")
	if h.Op&transport.Bulk == 0 || n <= 0 {
		s.Errorf("Place(%+v, %d) is not for bytes of a Bulk frame", h, n)
	}
	if s.OnPlace == nil {
		return nil
	}
	return s.OnPlace(h, n)
}

func (r *receiver) Writable() { r.called("Writable").Writables++ }

func (r *receiver) Fail(err error) {
	s := r.called("Fail")
	if s.Err = err; err == nil {
		s.Errorf("Fail was given no error")
	}
}
