//go:build !weftsim

package progress

import "runtime/metrics"

// A scheduler asks Go's whether Gosched would be of use. It is not called
// otherwise, since it wakes an idle thread. An unknown metric counts as a yes.
type scheduler struct {
	runnable [1]metrics.Sample
	load     [2]metrics.Sample // goroutines that run, and processors
}

func (s *scheduler) init() {
	s.runnable[0].Name = "/sched/goroutines/runnable:goroutines"
	s.load[0].Name, s.load[1].Name = "/sched/goroutines/running:goroutines", "/sched/gomaxprocs:threads"
	metrics.Read(s.runnable[:]) // the first read is slow
}

// othersRunnable reports whether a goroutine lacks a processor.
func (s *scheduler) othersRunnable() bool {
	metrics.Read(s.runnable[:])
	v := s.runnable[0].Value
	return v.Kind() != metrics.KindUint64 || v.Uint64() > 0
}

// full reports whether no processor is idle. Go's timers then fire only when a
// goroutine gives up its processor, and those who wait for one are not runnable before.
func (s *scheduler) full() bool {
	metrics.Read(s.load[:])
	running, processors := s.load[0].Value, s.load[1].Value
	return running.Kind() != metrics.KindUint64 || processors.Kind() != metrics.KindUint64 || running.Uint64() >= processors.Uint64()
}
