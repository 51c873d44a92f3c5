package bond

import (
	"slices"
	"testing"
	"time"
)

// TestUnequalLanesAddUp deals chunks to lanes that drain at set rates, on a clock
// of its own, and lets no more than Window be undelivered.
func TestUnequalLanesAddUp(t *testing.T) {
	const (
		step    = 20 * time.Microsecond
		length  = 4 * time.Second
		latency = 200 * time.Microsecond
	)
	type chunk struct{ arrives time.Duration }
	// The rates are in bytes a nanosecond, and are reversed halfway.
	for _, rates := range [][]float64{{0.125, 0.25}, {1.25, 1.25, 1.25}, {0.0125, 1.25}} {
		lanes := make([]*lane, len(rates))
		for i := range lanes {
			lanes[i] = &lane{gauge: gauge{owedFrom: ackEvery}}
		}
		var (
			queues    = make([][]chunk, len(rates))
			free      = make([]time.Duration, len(rates))
			order     []chunk
			delivered int
		)
		for now := step; now < length; now += step {
			if now == length/2 {
				slices.Reverse(rates)
			}
			for i, l := range lanes {
				for ; len(queues[i]) > 0 && queues[i][0].arrives <= now; queues[i] = queues[i][1:] {
					l.gauge.finish(maxChunk, now)
				}
			}
			for ; len(order) > 0 && order[0].arrives <= now; order = order[1:] {
				delivered += maxChunk
			}
			for len(order) < Window/maxChunk {
				l := soonest(lanes, maxChunk, now, func(l *lane) *gauge { return &l.gauge })
				i := slices.Index(lanes, l)
				if len(queues[i]) >= 16 { // its socket is full
					break
				}
				l.gauge.start(maxChunk, func() time.Duration { return now })
				free[i] = max(free[i], now) + time.Duration(maxChunk/rates[i])
				queues[i], order = append(queues[i], chunk{free[i] + latency}), append(order, chunk{free[i] + latency})
			}
		}
		sum, want := 0.0, 0.9
		for _, rate := range rates {
			sum += rate
		}
		if slices.Max(rates) > 50*slices.Min(rates) {
			want = 0.65 // twice it must wait for a full socket on the slow lane
		}
		if share := float64(delivered) / (sum * float64(length)); share < want {
			t.Errorf("lanes of %v carry %.2f of their sum", rates, share)
		}
	}
}
