// Package poll finds the sources that have work. Those that had some lately are
// hot and are asked directly; the rest are cold and cost nothing until their
// descriptor says otherwise.
package poll

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft-hpc/weft/internal/base/cpu"
	"github.com/weft-hpc/weft/internal/sched/tuning"
)

// A Source is a link, or a device that serves several.
type Source interface {
	// Poll does a bounded amount of work and reports whether there was any. It
	// reports false only if nothing is left over.
	Poll() bool

	// Arm asks that any further work make the descriptor ready, or call
	// [Handle.Wake]. The set polls once more before it relies on that.
	Arm()

	// Notify says that the descriptor is ready, and must clear the cause unless
	// the Poll that follows does.
	Notify()
}

// Cost says what an idle Poll costs, and so how long a source stays hot.
type Cost uint8

// The costs of a poll.
const (
	Memory  Cost = iota // a few loads
	Syscall             // as much as asking the system about all sources at once
	Never               // pointless unless the descriptor is ready
)

// NoFD stands for the descriptor of a source that only calls [Handle.Wake].
const NoFD = -1

// One Poll or Arm deals with at most this many sources, however many are hot.
const maxRound = 64

// A Set is the sources of one shard of a worker. Mu guards it, and everything that its
// sources reach; only Wait, Interrupt and Handle.Wake are called without.
type Set struct {
	Mu Mutex
	// Paused says that a poll has let go of Mu, from within a source. Nobody else
	// may poll meanwhile, or close a source.
	Paused bool

	hot      []*Handle
	latest   int32  // It is the id of the last source that had work.
	next     int    // where in hot the next round starts
	round    uint64 // rounds so far
	due      int    // rounds until cold sources are checked
	interval int    // what due was after the last check
	syscalls int    // hot sources that cost a system call
	stop     bool
	armed    bool
	holdOff  holdOff

	sys     system
	handles map[int32]*Handle
	lastID  int32

	wokenMu  sync.Mutex
	woken    []*Handle
	anyWoken atomic.Bool
}

// A Handle is a source's place in a set.
type Handle struct {
	src     Source
	set     *Set
	worked  uint64 // the last round in which it had work
	place   int    // in set.hot
	streak  int    // It counts its polls with work while no other source had any, up to UnwatchAfter.
	id      int32
	fd      int
	cost    Cost
	hot     bool
	write   bool
	removed bool
	woken   bool // guarded by set.wokenMu

	_ [2 * cpu.CacheLine]byte // Each poll writes worked, and the next handle in memory may be another core's.
}

// Open readies a zero Set.
func (s *Set) Open() error {
	s.handles = make(map[int32]*Handle)
	if err := s.sys.open(); err != nil {
		return err
	}
	neighbours.add(s)
	return nil
}

// Pause sets Paused.
func (s *Set) Pause(on bool) { s.Paused = on }

// LockBetweenPolls takes Mu at a time when no poll is paused.
func (s *Set) LockBetweenPolls() {
	for s.Mu.Lock(); s.Paused; s.Mu.Lock() {
		s.Mu.Unlock()
		runtime.Gosched()
	}
}

// Close frees the set. No Wait may be running.
func (s *Set) Close() {
	neighbours.remove(s)
	s.sys.close()
}

// Add watches fd, level-triggered, for src, which starts hot. The caller still owns fd.
func (s *Set) Add(src Source, fd int, cost Cost) (*Handle, error) {
	for s.lastID++; s.lastID <= 0 || s.handles[s.lastID] != nil; {
		s.lastID = max(s.lastID+1, 1)
	}
	h := &Handle{src: src, set: s, id: s.lastID, fd: fd, cost: cost}
	if fd != NoFD {
		if err := s.sys.add(h); err != nil {
			return nil, err
		}
	}
	s.handles[h.id] = h
	h.Heat()
	return h, nil
}

// Remove takes the source out for good, before its descriptor is closed. It may
// be called during a poll, and twice.
func (h *Handle) Remove() {
	if h.removed {
		return
	}
	h.removed = true
	if h.fd != NoFD {
		h.set.sys.remove(h)
	}
	delete(h.set.handles, h.id)
	h.set.drop(h)
}

// Heat has the source polled soon although its descriptor is not ready.
func (h *Handle) Heat() {
	if !h.hot {
		h.heat()
		if h.set.armed {
			h.set.Interrupt()
		}
	}
}

func (h *Handle) heat() {
	if h.hot || h.removed {
		return
	}
	s := h.set
	h.hot, h.worked, h.place = true, s.round, len(s.hot)
	s.hot = append(s.hot, h)
	if h.cost == Syscall {
		s.syscalls++
	}
}

// Watched reports whether a source that has used up its input should wait for
// Notify, and not ask its descriptor: it is going cold, or each poll asks about all at once.
func (h *Handle) Watched() bool {
	return h.streak < tuning.UnwatchAfter && (!h.hot || h.set.Blind())
}

// WantWrite says whether room to write also makes the descriptor ready.
func (h *Handle) WantWrite(on bool) {
	if h.write != on && !h.removed {
		h.write = on
		h.set.sys.modify(h)
	}
}

// Wake is Heat for goroutines that do not hold the lock.
func (h *Handle) Wake() {
	s := h.set
	s.wokenMu.Lock()
	first := len(s.woken) == 0
	if !h.woken {
		h.woken = true
		s.woken = append(s.woken, h)
		s.anyWoken.Store(true)
	}
	s.wokenMu.Unlock()
	if first {
		s.Interrupt()
	}
}

func (s *Set) drop(h *Handle) {
	if !h.hot {
		return
	}
	h.hot = false
	if h.cost == Syscall {
		s.syscalls--
	}
	last := len(s.hot) - 1
	s.hot[h.place], s.hot[last].place = s.hot[last], h.place
	s.hot[last], s.hot = nil, s.hot[:last]
	if s.next == h.place+1 {
		s.next-- // the source that took its place is still to be polled
	}
}

// Stop ends the current round after the source that is being polled.
func (s *Set) Stop() { s.stop = true }

// Poll makes one round of the hot sources, now and then with a Check, and
// reports whether any had work.
func (s *Set) Poll() bool {
	s.round++
	s.due -= len(s.hot)
	switch {
	case s.syscalls > 0 && s.syscalls == len(s.handles) && !s.Blind() && !s.anyWoken.Load():
		// Each source is asked directly, and tells of its own end.
	case s.due < 0 || s.Costly() && s.Blind() || len(s.hot) == 0 || s.anyWoken.Load():
		s.Check()
	}
	s.stop = false
	worked := false
	for n := min(len(s.hot), maxRound); n > 0 && len(s.hot) > 0 && !s.stop; n-- {
		if s.next >= len(s.hot) {
			s.next = 0
		}
		h := s.hot[s.next]
		s.next++
		switch {
		case h.src.Poll():
			s.noteWork(h)
			worked = true
		case h.cost == Never, s.stale(h):
			worked = s.cool(h) || worked
		}
	}
	return worked
}

// noteWork takes a socket that has all the work out of epoll.
func (s *Set) noteWork(h *Handle) {
	if h.cost == Syscall && h.streak < tuning.UnwatchAfter && h.fd != NoFD && !h.removed {
		if s.latest != h.id && s.Blind() {
			h.streak = 0
		}
		h.streak++
		if h.streak == tuning.UnwatchAfter {
			s.sys.remove(h)
		}
	}
	h.worked, s.latest = s.round, h.id
}

func (s *Set) stale(h *Handle) bool {
	if h.cost == Syscall {
		return s.syscalls > tuning.HotSockets || len(s.hot) > 1 && s.round-h.worked > uint64(tuning.CoolAfter/tuning.MinRounds)
	}
	return len(s.hot) > 1 && (s.round-h.worked)*uint64(len(s.hot)) > uint64(tuning.CoolAfter)
}

// cool makes an idle source cold, unless work slipped in, which it reports.
func (s *Set) cool(h *Handle) bool {
	if h.removed {
		return false
	}
	if h.streak == tuning.UnwatchAfter && s.sys.add(h) != nil {
		return true // it stays hot until the system has memory again
	}
	h.streak = 0
	// Dropping it first lets a Heat from within its own poll take effect.
	s.drop(h)
	h.src.Arm()
	if h.src.Poll() {
		h.heat()
	}
	return h.hot
}

// Check heats the sources whose descriptors are ready or that were woken.
func (s *Set) Check() {
	s.interval = min(max(2*s.interval, tuning.MinRounds), tuning.CheckEvery)
	if s.anyWoken.Load() {
		s.wokenMu.Lock()
		for _, h := range s.woken {
			h.woken = false
			h.heat()
		}
		clear(s.woken)
		s.woken = s.woken[:0]
		s.anyWoken.Store(false)
		s.wokenMu.Unlock()
	}
	for _, ev := range s.sys.ready() {
		if h := s.handles[eventID(ev)]; h != nil {
			h.heat()
			h.src.Notify()
			s.interval = tuning.MinRounds
		}
	}
	s.due = s.interval
}

// Costly reports whether an idle Poll makes a system call.
func (s *Set) Costly() bool { return s.syscalls > 0 || len(s.hot) == 0 }

// Blind reports whether Poll can miss work that only Check finds.
func (s *Set) Blind() bool { return len(s.hot) < len(s.handles) || s.syscalls > tuning.HotSockets }

// Cool makes every source cold, so that the next work shows at a [Door]. It
// reports false if it met work instead, or has more sources to go.
func (s *Set) Cool() bool {
	for n := maxRound; len(s.hot) > 0; n-- {
		if n == 0 || s.cool(s.hot[len(s.hot)-1]) {
			return false
		}
	}
	return true
}

// Arm is Cool, after which the next work also ends a Wait.
func (s *Set) Arm() bool {
	if !s.Cool() {
		return false
	}
	if !s.armed {
		s.setArmed(true)
	}
	return true
}

// Disarm undoes Arm for a goroutine that is about to spin, so that its work wakes no other.
func (s *Set) Disarm() {
	if s.armed {
		s.setArmed(false)
	}
}

//go:noinline
func (s *Set) setArmed(on bool) {
	s.armed = on
	s.sys.arm(on)
}

// Armed reports whether all work, wherever it arises, will end a Wait.
func (s *Set) Armed() bool { return s.armed && len(s.hot) == 0 }

// Woke must follow each Wait, once the lock is held again.
func (s *Set) Woke() { s.armed = false }

// Wait parks one goroutine until d has passed, Interrupt is called or, after
// Arm, there is work. It reports false if d passed, and may return early.
func (s *Set) Wait(d time.Duration) bool { return s.sys.wait(d) }

// Interrupt ends the current Wait, or the next. It is harmless after Close.
func (s *Set) Interrupt() { s.sys.interrupt() }
