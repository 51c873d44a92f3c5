package bond

import "time"

const (
	// A gauge halves its history whenever that covers more than this.
	gaugeTime  = 100 * time.Millisecond
	gaugeBytes = 64 << 20
	// A lane that has not been measured for this long is tried afresh.
	staleAfter = time.Second
	// Until it has been measured, a lane counts as having taken a nanosecond for each of this many bytes.
	guessBytes = 64 << 10
)

// A gauge learns how fast a lane drains. It times the lane only while so much
// is under way that the peer owes an answer, since idle time says nothing.
type gauge struct {
	owedFrom int // the bytes under way at which an answer is owed
	flying   int
	since    time.Duration // when an answer became owed, or the last one came
	bytes    int
	took     time.Duration
}

func (g *gauge) owed() bool { return g.flying >= g.owedFrom }

func (g *gauge) stale(now time.Duration) bool {
	return !g.owed() && (g.bytes == 0 || now-g.since > staleAfter)
}

// start counts n bytes as under way. It asks for the time only if it needs it,
// which small messages seldom do.
func (g *gauge) start(n int, clock func() time.Duration) {
	if !g.owed() && g.flying+n >= g.owedFrom {
		now := clock()
		if g.stale(now) {
			g.bytes, g.took = guessBytes, guessBytes
		}
		g.since = now
	}
	g.flying += n
}

// finish counts n bytes as having arrived.
func (g *gauge) finish(n int, now time.Duration) {
	if g.owed() {
		g.bytes += n
		g.took += now - g.since
		g.since = now
		if g.took > gaugeTime || g.bytes > gaugeBytes {
			g.bytes, g.took = g.bytes/2+1, g.took/2
		}
	}
	g.flying -= n
}

// learn takes a measurement of too few bytes for the gauge to have timed them itself.
func (g *gauge) learn(n int, took, now time.Duration) {
	if n > 0 && n < g.owedFrom {
		g.bytes, g.took, g.since = n, took, now
	}
}

// cost returns the nanoseconds for a byte, as last measured or else as guessed.
func (g *gauge) cost() float64 {
	if g.bytes == 0 {
		return 1
	}
	return float64(g.took) / float64(g.bytes)
}

// eta estimates in nanoseconds when n more bytes would have arrived. An answer
// that is overdue counts against the lane at once, so one that stalls gets no more.
func (g *gauge) eta(n int, now time.Duration) float64 {
	if g.stale(now) {
		return 0
	}
	took := g.took
	if g.owed() {
		took += now - g.since
	}
	return float64(g.flying+n) * float64(took) / float64(g.bytes)
}
