// Package tune measures what each protocol costs on this host, between two
// processes, and makes a profile of that. A program that uses it must call
// child.Main first.
//
// A host's speed drifts by more than protocols differ. So the rivals for one size
// run back to back, in heats that are spread over the whole time, and only times
// from the same heat are compared.
package tune

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/internal/tools/perf"
)

// DefaultDuration leaves room under half a minute for starting and stopping.
const DefaultDuration = 20 * time.Second

// defaultSizes include the limits of the eager protocols, so that no curve is
// carried past its last point to where its protocol still applies.
var defaultSizes = []int{
	8, 1 << 10, 4 << 10, 6 << 10, 10 << 10, 18 << 10, 36 << 10, 72 << 10, 144 << 10,
	256 << 10, 512 << 10, 1 << 20, 3 << 20, 12 << 20,
}

// Options say what to measure. The zero value works.
type Options struct {
	Transports []string      // default: those of shm and tcp that are usable
	CPUs       []int         // as in perf.Setup
	Duration   time.Duration // no pass begins that would end later, except the first
	Sizes      []int         // rising
	Progress   func(pass int, what string)
}

// A Report is what a tuning found.
type Report struct {
	Profile *choose.Profile
	Passes  int
	Busy    bool // the times were too erratic to say much
}

// Run measures this host.
func Run(ctx context.Context, o Options) (Report, error) {
	start := time.Now()
	if o.Duration == 0 {
		o.Duration = DefaultDuration
	}
	if o.Sizes == nil {
		o.Sizes = defaultSizes
	}
	contests, err := plan(o.Transports, o.Sizes)
	if err != nil {
		return Report{}, err
	}
	pairs := pairs{cpus: o.CPUs, running: make(map[pairKey]*perf.Pair)}
	defer pairs.close()

	var passes int
	for last := time.Duration(0); passes == 0 || time.Since(start)+last < o.Duration; passes++ {
		began := time.Now()
		for _, c := range contests {
			if o.Progress != nil {
				o.Progress(passes+1, c.String())
			}
			if err := c.runHeats(ctx, &pairs, passes); err != nil {
				return Report{}, err
			}
		}
		last = time.Since(began)
	}
	return summarise(contests, passes), nil
}

// runHeats adds one heat to each race. The rivals take turns to go first.
func (c *contest) runHeats(ctx context.Context, pairs *pairs, pass int) error {
	for _, r := range c.races {
		spec := perf.Spec{Test: c.test, Size: r.size, Memory: perf.Memory(c.key.Local().String()), Duration: runTime(r.size)}
		heat := make([]float64, len(r.rivals))
		for turn := range heat {
			i := (turn + pass) % len(heat)
			result, err := pairs.run(ctx, pairKey{c.transport, r.rivals[i]}, spec)
			if err != nil {
				return fmt.Errorf("measure %s on %s: %w", r.rivals[i], c.transport, err)
			}
			heat[i] = cmp.Or(result.P50Nanos, result.MeanNanos) // a median leaves out the waking up
		}
		r.heats = append(r.heats, heat)
	}
	return nil
}

// runTime is long enough for a few operations, and for a stream to get going.
func runTime(size int) time.Duration { return 3*time.Millisecond + time.Duration(size)*time.Nanosecond }

type pairKey struct{ transport, protocol string }

// pairs keeps two processes for each protocol, which sleep while others run.
type pairs struct {
	cpus    []int
	running map[pairKey]*perf.Pair
}

func (p *pairs) run(ctx context.Context, k pairKey, spec perf.Spec) (perf.Result, error) {
	if p.running[k] == nil {
		setup := perf.Setup{Transport: k.transport, Protocol: k.protocol, CPUs: p.cpus, Env: []string{config.EnvProfile + "=" + noProfile}}
		pair, err := perf.Start(ctx, setup)
		if err != nil {
			return perf.Result{}, err
		}
		p.running[k] = pair
	}
	return p.running[k].Run(ctx, spec)
}

func (p *pairs) close() {
	for _, pair := range p.running {
		pair.Close()
	}
}
