package bond

import (
	"bytes"
	"errors"
	"testing"

	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/transporttest"
)

// beats lets some pass without faults.
func (s *storm) beats(n int) {
	for range n {
		s.a.tick()
		s.b.tick()
		s.settle(8)
	}
}

// putAcross starts puts that take both ports, and returns how many are open.
func (s *storm) putAcross() (here, there []byte, open *int) {
	const pieces = 8
	here, local := s.register(0, pieces*maxTransfer)
	there, exposed := s.register(1, len(here))
	copy(here, transporttest.Pattern(1, len(here)))
	open = new(int)
	for off := 0; off < len(here); off += maxTransfer {
		done := completion(func(_ uint64, err error) { must(s.t, err); *open-- })
		if *open++; !s.a.RDMA().Put(here[off:][:maxTransfer], local, exposed.Target(there[off:]), done) {
			s.t.Fatal("a put was refused")
		}
	}
	return here, there, open
}

func (s *storm) drain() error {
	result := errors.New("the drain has not ended")
	s.a.RDMA().Drain(completion(func(_ uint64, err error) { result = err }))
	s.beats(silentBeats + 2)
	return result
}

// An adapter dies at each moment in turn, also when it has acknowledged puts that are not yet in memory.
func TestAdapterThatDiesLosesNoPut(t *testing.T) {
	for steps := 0; ; steps++ {
		s := newStorm(t, uint64(steps))
		here, there, open := s.putAcross()
		for n := 0; n < steps && *open > 0; n++ {
			s.network.Step()
			s.a.poll()
			s.b.poll()
		}
		ended := *open == 0
		s.network.FailPort(steps % 2)
		s.b.to = onFrame{s.b, func() {
			if !bytes.Equal(here, there) {
				t.Errorf("after %d steps, a frame followed puts that were lost", steps)
			}
		}}
		s.a.Send(transport.Header{}, nil)
		if err := s.drain(); err != nil || !bytes.Equal(here, there) {
			t.Fatalf("after %d steps, the drain gave %v, or the bytes differ", steps, err)
		}
		if ended {
			return
		}
	}
}

func TestTransfersLeaveASlowPort(t *testing.T) {
	s := newStorm(t, 1)
	here, there, open := s.putAcross()
	for s.a.slots[1].lane.transfers.flying == 0 { // The keys must be looked up first.
		s.network.Step()
		s.b.poll()
		s.a.poll()
	}
	s.network.StallPort(0, true)
	if s.settle(8); *open == 0 {
		t.Fatal("no put took the slow port")
	}
	s.beats(2)
	if *open != 0 || s.drain() != nil || !bytes.Equal(here, there) {
		t.Fatalf("%d puts were open after two beats, or the bytes differ", *open)
	}
	clear(there)
	s.network.StallPort(0, false)
	if s.beats(2); bytes.Count(there, []byte{0}) != len(there) {
		t.Error("a first copy landed afterwards")
	}
}

func TestPortsThatAreEquallySlowAreKept(t *testing.T) {
	s := newStorm(t, 1)
	s.putAcross()
	s.settle(8)
	s.network.Hold(true)
	_, _, open := s.putAcross()
	s.beats(silentBeats - 2)
	s.network.Hold(false)
	if s.beats(1); *open != 0 || s.a.counts.Failures.Load() != 0 {
		t.Errorf("%d puts are open, and %d lanes failed", *open, s.a.counts.Failures.Load())
	}
}
