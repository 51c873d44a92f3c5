package choose

import (
	"testing"
	"time"

	"github.com/weft-hpc/weft/internal/mem/layout"
	"github.com/weft-hpc/weft/internal/transport"
)

var (
	sameHost = transport.Caps{MaxShort: 40, MaxFrame: 32 << 10, PeerMap: true, PeerRead: true, Costs: transport.Costs{Byte: 0.1, DirectByte: 0.1}}
	heapSend = NewKey(Send, 0, layout.Contiguous, 1, Heap, Heap, false)
)

// A pace is the nanoseconds for each byte through the ring, and directly.
type pace struct{ ring, direct float64 }

// A sender has a clock of its own, and sends messages for which the table picks a split.
type sender struct {
	Contests
	now          time.Duration
	size, window int
	profiled     bool // The table picks the ring in place of the built-in choice.
}

// directShare sends so many bytes, and returns the share that went directly.
// The messages of a window all end at once, as interleaved ones do.
func (s *sender) directShare(bytes int64, at pace) float64 {
	route := Chooser{}.Route(sameHost)
	var sent, direct int64
	for entries := make([]Entry, s.window); sent < bytes; {
		for i := range entries {
			p := RndvSplit
			if s.profiled {
				p = RndvPipeline
			}
			p, entries[i] = s.Enter(route, heapSend, s.size, p)
			cost := at.ring
			if sent += int64(s.size); p == RndvSplit {
				cost, direct = at.direct, direct+int64(s.size)
			}
			s.now += time.Duration(cost * float64(s.size))
		}
		for _, e := range entries {
			if e.Sent(s.size) {
				e.EndRound(s.now)
			}
		}
	}
	return float64(direct) / float64(sent)
}

func TestContestFollowsTheFasterWay(t *testing.T) {
	for _, s := range []sender{{size: 64 << 10, window: 1}, {size: 64 << 10, window: 32}, {size: 1 << 20, window: 32}, {size: 64 << 20, window: 1}} {
		round := int64(max(roundBytes, s.size*s.window))
		for i, at := range []pace{{0.04, 0.1}, {0.2, 0.1}, {0.05, 0.2}, {0.1, 0.08}} {
			s.directShare(2*maxPatience*round, at)
			share := s.directShare(2000*round, at)
			if at.direct < at.ring {
				share = 1 - share
			}
			if lost := share * (max(at.ring, at.direct)/min(at.ring, at.direct) - 1); lost > 0.02 {
				t.Errorf("%d bytes, window %d, conditions %d: %.3f of the time was lost", s.size, s.window, i, lost)
			}
		}
	}
}

func TestContestNoticesThatOnlyTheLoserChanged(t *testing.T) {
	s := sender{size: 1 << 20, window: 1}
	s.directShare(10<<30, pace{0.2, 0.1})
	s.directShare(2<<30, pace{0.05, 0.1})
	if share := s.directShare(10<<30, pace{0.05, 0.1}); share > 0.01 {
		t.Errorf("%.3f still goes directly", share)
	}
}

// The first messages of a run meet page faults and cold caches, under which any rival looks good.
func TestSlowStartDoesNotChangeTheLeader(t *testing.T) {
	s := sender{size: roundBytes, window: 1}
	s.directShare(firstRounds*roundBytes, pace{0.6, 0.3})
	if share := s.directShare(40*roundBytes, pace{0.1, 0.05}); share < 0.9 {
		t.Errorf("only %.3f went the faster way", share)
	}
}

// The program's own work on each message makes the leader look slower than the rival's estimate.
func TestTrialOfLongMessagesTakesOne(t *testing.T) {
	s := sender{size: 16 << 20, window: 1}
	if share := s.directShare(25*16<<20, pace{0.3, 0.15}); share != 24.0/25 {
		t.Errorf("%.3f went the faster way", share)
	}
}

func TestShortRunsAreNotSpentOnTrials(t *testing.T) {
	for _, size := range []int{64 << 10, 1 << 20, 16 << 20} {
		for _, messages := range []int64{25, 100, 500} {
			s := sender{size: size, window: 1}
			if share := s.directShare(messages*int64(size), pace{0.12, 0.06}); share < 0.95 {
				t.Errorf("%d messages of %d bytes: only %.3f went the faster way", messages, size, share)
			}
		}
	}
}

// The cores may have been near each other while "weft tune" ran, and be far apart now.
func TestProfileThatErrsIsSoonCorrected(t *testing.T) {
	s := sender{size: 1 << 20, window: 1, profiled: true}
	s.directShare(20<<20, pace{0.05, 0.04})
	if share := s.directShare(100<<20, pace{0.05, 0.04}); share < 0.9 {
		t.Errorf("only %.3f went the built-in way", share)
	}
}

func TestSlowSenderKeepsToTheTable(t *testing.T) {
	s := sender{size: 1 << 20, window: 1}
	if share := s.directShare(1<<30, pace{2, 3}); share != 1 {
		t.Errorf("only %.3f went directly", share)
	}
}

func TestWhatIsNotContested(t *testing.T) {
	unreadable := sameHost
	unreadable.PeerRead = false
	usual := Chooser{}.Route(sameHost)
	for name, c := range map[string]struct {
		route *Route
		key   Key
		size  int
	}{
		"short":      {usual, heapSend, contestedFrom - 1},
		"forced":     {Chooser{Prefer: RndvGet}.Route(sameHost), heapSend, 1 << 20},
		"unreadable": {Chooser{}.Route(unreadable), heapSend, 1 << 20},
		"sync":       {usual, NewKey(Send, Sync, layout.Contiguous, 1, Heap, Heap, false), 1 << 20},
		"mapped":     {usual, NewKey(Send, 0, layout.Contiguous, 1, Shared, Heap, false), 1 << 20},
		"scattered":  {usual, NewKey(Send, 0, layout.Scattered, 9, Heap, Heap, false), 1 << 20},
	} {
		if p, e := new(Contests).Enter(c.route, c.key, c.size, RndvGet); p != RndvGet || e.Contested() {
			t.Errorf("%s: it became %v, or is contested", name, p)
		}
	}
}
