package perf

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/weft-hpc/weft"
)

const (
	// maxSamples bounds the operations that are timed one by one.
	maxSamples = 1 << 20
	// settleTime lets both workers stop spinning before they count as idle.
	settleTime = 100 * time.Millisecond
)

// A connection is what the driver keeps from one run to the next.
type connection struct {
	worker  *weft.Worker
	address string
	ep      *weft.Endpoint
	idle    []*weft.Endpoint // kept while the runs ask for as many
}

// A driver is the active side of one run.
type driver struct {
	*side
	conn *connection

	protocols   map[string]uint64
	operations  int64 // in all rounds, like protocols and allocations
	allocations uint64
	bulkSent    atomic.Int64
	bulkStop    atomic.Bool
}

// drive makes one run. After an error the connection is of no further use.
func (c *connection) drive(ctx context.Context, spec Spec) (Result, error) {
	if len(c.idle) != spec.IdleEndpoints || spec.Test == Idle {
		for _, idle := range c.idle {
			idle.Close()
		}
		c.idle = nil
	}
	w, ep := c.worker, c.ep
	d := &driver{side: newSide(ctx, w, ep, spec), conn: c, protocols: map[string]uint64{}}
	result := Result{
		Test: spec.Test, Transport: ep.Transport(), Size: spec.Size, Memory: spec.Memory,
		Goroutines: spec.Goroutines, IdleEndpoints: spec.IdleEndpoints, TLS: ep.TLS() != nil && ep.Transport() == "tcp",
	}
	addLanes := watchLanes(ep)
	err := d.close(d.run(&result))
	if err == nil {
		addLanes(&result)
		return result, nil
	}
	if m, ok := w.TryClaim(weft.Match{Tag: tagFailure, From: ep}); ok {
		why := make([]byte, maxControl)
		if n, err := m.Recv(ctx, why); err == nil {
			return Result{}, fmt.Errorf("the peer failed: %s", why[:n])
		}
	}
	return Result{}, err
}

func (d *driver) run(result *Result) error {
	if err := sendControl(d.ctx, d.ep, tagBegin, d.spec); err != nil {
		return err
	}
	ready, err := recvControl[reply](d.ctx, d.ep)
	if err != nil {
		return err
	}
	switch d.spec.Test {
	case Idle:
		err = d.measureIdle(result)
	case Pages:
		err = d.measurePages(ready.Key, result)
	default:
		err = d.measureWork(ready.Key, result)
	}
	if err == nil && d.spec.Memory == CUDA {
		result.PinnedBytesPerSecond, result.DeviceBytesPerSecond, err = plainCopies(d.spec.Size*max(d.spec.Pages, 1), d.spec.Duration)
	}
	if err != nil {
		return err
	}
	_, err = d.ask(order{End: true})
	return err
}

func (d *driver) ask(o order) (reply, error) {
	if err := sendControl(d.ctx, d.ep, tagControl, o); err != nil {
		return reply{}, err
	}
	return recvControl[reply](d.ctx, d.ep)
}

func (d *driver) measureWork(key []byte, result *Result) error {
	work := d.spec.Test.workload()
	if err := d.makeLanes(true, work.roundTrip || d.spec.Verify); err != nil {
		return err
	}
	if work.oneSided {
		remote, err := d.ep.Open(d.ctx, key)
		if err != nil {
			return err
		}
		defer remote.Close()
		for _, l := range d.lanes {
			l.remote = remote
		}
	}
	if d.spec.Test.Handled() {
		if err := d.handleActive(true); err != nil {
			return err
		}
	}
	return d.timeUnderLoad(result)
}

// timeUnderLoad adds the idle endpoints and the bulk transfer, if the run has any.
func (d *driver) timeUnderLoad(result *Result) error {
	work := d.spec.workload()
	if err := d.openIdle(); err != nil {
		return err
	}
	if d.spec.Bulk == 0 {
		return d.time(work, result)
	}
	start := time.Now()
	if err := d.startBulk(d.sendBulk); err != nil {
		return err
	}
	err := d.time(work, result)
	result.BulkBytesPerSecond = float64(d.bulkSent.Load()) / time.Since(start).Seconds()
	d.bulkStop.Store(true)
	return err
}

func (d *driver) sendBulk(buf []byte) (more bool, err error) {
	if d.bulkStop.Load() {
		return false, d.ep.Send(d.ctx, tagBulk, nil)
	}
	err = d.ep.Send(d.ctx, tagBulk, buf)
	d.bulkSent.Add(int64(len(buf)))
	return true, err
}

func (d *driver) time(work workload, result *Result) error {
	measure := d.backToBack
	if d.spec.Pause > 0 {
		measure = d.paced
	}
	timing, times, err := measure(work)
	if err != nil {
		return err
	}
	legs := float64(max(d.spec.Pages, 1))
	if work.roundTrip {
		legs = 2
	}
	result.Operations = timing.Operations * int64(legs) * int64(len(d.lanes))
	result.Seconds = timing.Elapsed.Seconds()
	result.MeanNanos = timing.Nanos() / legs
	result.OpsPerSecond = float64(result.Operations) / result.Seconds
	result.BytesPerSecond = result.OpsPerSecond * float64(d.spec.Size)
	result.AllocationsPerOp = float64(d.allocations) / float64(d.operations) / legs
	result.Protocols = d.protocols
	if work.timed {
		result.P50Nanos = percentile(times, 0.5) / legs
		result.P99Nanos = percentile(times, 0.99) / legs
		result.P999Nanos = percentile(times, 0.999) / legs
	}
	return nil
}

// backToBack takes the mean from rounds that read no clock between their ends,
// and the sorted times of single operations from a further round.
func (d *driver) backToBack(work workload) (Timing, []float64, error) {
	round := func(n int) (time.Duration, error) { return d.round(work.drive, n) }
	timing, err := Measure(d.spec.Duration, round)
	if err != nil || !work.timed {
		return timing, nil, err
	}
	// Three operations give one interval even where the first and last go untimed.
	n := int(min(max(timing.Operations/3, 3), maxSamples))
	clock := newStopwatch(n)
	d.lanes[0].clock = clock
	if _, err := round(n); err != nil {
		return timing, nil, err
	}
	return timing, clock.intervals(!work.roundTrip), nil
}

// paced times each operation alone, after a pause that does not count.
func (d *driver) paced(work workload) (total Timing, times []float64, err error) {
	one := func(l *lane, ctx context.Context, n int) error {
		for range n {
			if err := d.sleep(d.spec.Pause); err != nil {
				return err
			}
			start := time.Now()
			if err := work.drive(l, ctx, 1); err != nil {
				return err
			}
			took := max(time.Since(start), 1)
			total, times = Timing{total.Operations + 1, total.Elapsed + took}, append(times, float64(took))
		}
		return nil
	}
	_, err = Measure(d.spec.Duration, func(n int) (time.Duration, error) {
		if d.operations == 1 {
			total, times = Timing{}, nil // The first pays for whatever is set up on first use.
		}
		return d.round(one, n)
	})
	slices.Sort(times)
	return total, times, err
}

// round times n operations on each lane, until the responder has finished too.
func (d *driver) round(work half, n int) (time.Duration, error) {
	if err := sendControl(d.ctx, d.ep, tagControl, order{Round: n}); err != nil {
		return 0, err
	}
	if _, err := recvControl[reply](d.ctx, d.ep); err != nil {
		return 0, err
	}
	before, allocated := d.worker.Stats(), allocations()
	start := time.Now()
	err := d.runLanes(work, n)
	if err == nil {
		_, err = d.ep.Recv(d.ctx, tagDone, nil)
	}
	elapsed := time.Since(start)
	d.allocations += allocations() - allocated
	d.operations += int64(n) * int64(len(d.lanes))
	for series, uses := range d.worker.Stats().Counters {
		if name, ok := strings.CutPrefix(series, `protocol_uses{protocol="`); ok && uses > before.Counters[series] {
			name, _, _ = strings.Cut(name, `"`)
			d.protocols[name] += uses - before.Counters[series]
		}
	}
	return elapsed, err
}

// allocations counts the objects that this process has allocated.
func allocations() uint64 {
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return m.Mallocs
}

// openIdle dials the idle endpoints and uses each once, as a real peer would.
func (d *driver) openIdle() error {
	if d.spec.IdleEndpoints == len(d.conn.idle) {
		return nil
	}
	if err := sendControl(d.ctx, d.ep, tagControl, order{Greet: d.spec.IdleEndpoints}); err != nil {
		return err
	}
	var buf [8]byte
	for i := range d.spec.IdleEndpoints {
		ep, err := d.worker.Dial(d.ctx, d.conn.address)
		if err == nil {
			d.conn.idle = append(d.conn.idle, ep)
			err = ep.Send(d.ctx, tagGreeting, buf[:])
		}
		if err == nil {
			_, err = ep.Recv(d.ctx, tagGreeting, buf[:])
		}
		if err != nil {
			return fmt.Errorf("idle endpoint %d: %w", i+1, err)
		}
	}
	_, err := recvControl[reply](d.ctx, d.ep)
	return err
}

// measureIdle sleeps, while the responder waits in a receive.
func (d *driver) measureIdle(result *Result) error {
	resident, err := d.growth(order{Resident: true}, d.openIdle)
	if err != nil {
		return err
	}
	if err := d.sleep(settleTime); err != nil {
		return err
	}
	busy, err := d.growth(order{CPU: true}, func() error { return d.sleep(d.spec.Duration) })
	result.Seconds = d.spec.Duration.Seconds()
	result.CoreShare = float64(busy) / float64(d.spec.Duration)
	result.ResidentBytes = float64(resident) / float64(d.spec.IdleEndpoints)
	return err
}

// growth returns by how much a usage grows during f, in whichever process it grows more.
func (d *driver) growth(what order, f func() error) (int64, error) {
	read := func() (ours, theirs int64, err error) {
		answer, err := d.ask(what)
		if err == nil {
			ours, err = what.usage()
		}
		return ours, answer.Usage, err
	}
	oursBefore, theirsBefore, err := read()
	if err == nil {
		err = f()
	}
	if err != nil {
		return 0, err
	}
	ours, theirs, err := read()
	return max(ours-oursBefore, theirs-theirsBefore, 0), err
}

func (d *driver) sleep(t time.Duration) error {
	select {
	case <-time.After(t):
		return nil
	case <-d.ctx.Done():
		return d.ctx.Err()
	}
}
