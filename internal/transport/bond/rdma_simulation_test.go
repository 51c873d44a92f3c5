package bond

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/rc/simnic"
	"github.com/weft-hpc/weft/internal/transport/transporttest"
)

// A storm is two bonds over simulated ports, which fail and come back at random.
type storm struct {
	t       *testing.T
	rand    *rand.Rand
	network *simnic.Network
	hosts   [2]*host
	a, b    *party
	standby [2]*wire
	sought  attempts
	joins   uint64
}

func newStorm(t *testing.T, seed uint64) *storm {
	s := &storm{t: t, rand: rand.New(rand.NewPCG(seed, 20)), joins: 1}
	s.network = simnic.New(simnic.Options{Mode: simnic.Stepped, Rand: s.rand, Reorders: true, RelaxedOnly: true, OnViolation: func(err error) { t.Error(err) }})
	for i, p := range []**party{&s.a, &s.b} {
		s.hosts[i] = newHost(t, s.network, transporttest.NewSet(t), 2)
		opt := s.hosts[i].options()
		opt.Reconnect, opt.Dialler = true, i == 0
		if opt.Dialler {
			opt.Seek = s.sought.add
		}
		*p = &party{Bond: New(opt), t: t, set: s.hosts[i].set, rand: s.rand}
		t.Cleanup((*p).Close)
	}
	for slot := range 3 {
		s.connect(slot)
	}
	s.a.start()
	s.b.start()
	return s
}

func (s *storm) connect(slot int) {
	if s.joins++; slot == 0 {
		s.standby[0], s.standby[1] = newWires()
		s.a.Join(Lane{Link: s.standby[0], Generation: s.joins})
		s.b.Join(Lane{Link: s.standby[1], Generation: s.joins})
	} else if joinPort(s.hosts, [2]*Bond{s.a.Bond, s.b.Bond}, slot, s.joins) != nil {
		s.a.Miss(slot, nil)
	}
}

func (s *storm) step() {
	switch port := s.rand.IntN(2); s.rand.IntN(120) {
	case 0:
		s.network.CutPort(port, true)
	case 1:
		s.network.StallPort(port, true)
	case 2, 3, 4:
		s.network.CutPort(port, false)
		s.network.StallPort(port, false)
	case 5:
		s.standby[port].reset()
	case 6:
		s.a.Tick()
	case 7, 8, 9, 10, 11, 12, 13, 14, 15, 16:
		s.a.tick()
		s.b.tick()
	case 17, 18, 19, 20:
		s.sought.answer(s.a.Bond, s.connect, nil)
	}
	for range s.rand.IntN(24) {
		s.network.Step()
	}
	for i, p := range []*party{s.a, s.b} {
		s.standby[i].allow(1 << s.rand.IntN(19))
		if p.poll(); p.failure != nil {
			s.t.Fatal(p.failure)
		}
	}
}

func (s *storm) until(done func() bool) {
	for steps := 0; !done(); steps++ {
		if s.step(); steps > 100000 {
			s.t.Fatalf("stuck, with lanes %+v", s.a.Lanes())
		}
	}
}

func (s *storm) register(side, n int) ([]byte, transport.Registration) {
	b := make([]byte, n)
	r, err := s.hosts[side].fabric.Register(b, transport.RemoteRead|transport.RemoteWrite|transport.RemoteAtomic)
	must(s.t, err)
	s.t.Cleanup(r.Close)
	return b, r
}

type completion func(old uint64, err error)

func (c completion) Complete(old uint64, err error) { c(old, err) }

// onFrame passes a party's frames to a function.
type onFrame struct {
	*party
	f func()
}

func (o onFrame) Receive(transport.Header, []byte) bool { o.f(); return true }

// TestRDMASimulation has the target take each put's data, and its signal, away
// as soon as a frame tells of them. Whatever is repeated or lands late then shows.
func TestRDMASimulation(t *testing.T) {
	seeds := 16
	if rig.Race {
		seeds = 2
	}
	var failures, streamed, interrupted uint64
	for seed := range uint64(seeds) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			s := newStorm(t, seed)
			interrupted += s.play()
			failures += s.a.counts.Failures.Load()
			streamed += s.a.Lanes()[0].Sent
		})
	}
	if failures == 0 || streamed == 0 || interrupted == 0 {
		t.Errorf("%d lanes failed, the standby took %d bytes, and %d atomics failed", failures, streamed, interrupted)
	}
}

func (s *storm) play() (interrupted uint64) {
	const size, piece, rounds = 1 << 20, maxTransfer, 60
	t, rdma := s.t, s.a.RDMA()
	here, local := s.register(0, 2*size)
	there, exposed := s.register(1, 2*size)
	words, wordsKey := s.register(1, 64)
	data, source, signal, counter := there[:size], there[size:], words[:8], words[8:16]
	var open, heard, added uint64
	finished := completion(func(_ uint64, err error) { must(t, err); open-- })
	start := func(try func() bool) { s.until(try); open++ }
	for round := range uint64(rounds) {
		want := transporttest.Pattern(round, 1+s.rand.IntN(size))
		copy(here, want)
		copy(source, transporttest.Pattern(^round>>8, size))
		s.b.to = onFrame{s.b, func() {
			if heard++; !bytes.Equal(data[:len(want)], want) || signal[0] != 1 {
				t.Fatalf("round %d: a frame overtook a put", round)
			}
			clear(data)
			clear(signal)
		}}
		for off := 0; off < len(want); off += piece {
			end := min(off+piece, len(want))
			start(func() bool { return rdma.Put(here[off:end], local, exposed.Target(data[off:end]), finished) })
			start(func() bool { return rdma.Get(here[size:][off:end], local, exposed.Target(source[off:end]), finished) })
		}
		start(func() bool {
			return rdma.Atomic(transport.FetchAdd, wordsKey.Target(counter), 1, 0, completion(func(_ uint64, err error) {
				if open--; errors.Is(err, transport.ErrInterrupted) {
					interrupted++
				} else {
					must(t, err)
					added++
				}
			}))
		})
		rdma.Fence()
		start(func() bool { return rdma.Put([]byte{1}, nil, wordsKey.Target(signal), finished) })
		s.until(func() bool { return s.a.Send(transport.Header{}, nil) })
		s.a.Flush()
		s.until(func() bool { return open == 0 && heard > round })
		count := binary.NativeEndian.Uint64(counter)
		for range s.rand.IntN(30) {
			s.step()
		}
		switch {
		case !bytes.Equal(here[size:][:len(want)], source[:len(want)]):
			t.Fatalf("round %d: a get returned the wrong bytes", round)
		case bytes.Count(data, []byte{0}) != size || signal[0] != 0 || heard != round+1 || count != binary.NativeEndian.Uint64(counter):
			t.Fatalf("round %d: something took effect after it had completed", round)
		case count < added || count > added+interrupted:
			t.Fatalf("the counter is %d after %d additions and %d that failed", count, added, interrupted)
		}
	}
	return interrupted
}

// settle steps without faults.
func (s *storm) settle(steps int) {
	for range steps {
		for range 32 {
			s.network.Step()
		}
		for i, p := range []*party{s.a, s.b} {
			s.standby[i].allow(1 << 20)
			p.poll()
		}
	}
}

func TestDeviceMemoryDoesNotWaitForALane(t *testing.T) {
	s := newStorm(t, 1)
	here, local := s.register(0, maxTransfer)
	s.network.CutPort(0, true)
	s.network.CutPort(1, true)
	for range silentBeats + 2 {
		s.a.tick()
		s.b.tick()
		s.settle(4)
	}
	var result error
	s.a.RDMA().Get(here, local, transport.Target{Key: deviceOnly}, completion(func(_ uint64, err error) { result = err }))
	if s.settle(4); !errors.Is(result, transport.ErrUnreachable) || s.a.failure != nil {
		t.Fatalf("the get ended with %v, and the bond with %v", result, s.a.failure)
	}
}

// FuzzDevice gives a bond with operations under way any records. Each is a kind,
// an op, A, B and a length, and then its payload. An A of 255 stands for a real key.
func FuzzDevice(f *testing.F) {
	bulk := byte(transport.Bulk)
	f.Add([]byte{byte(kindPut), bulk, 255, 8, 2, 7, 7, byte(kindGet), 0, 255, 8, 0, byte(kindLookup), 0, 255, 0, 0, byte(kindFence), 0, 1, 9, 0})
	f.Add(append([]byte{byte(kindDone), 0, 1, 0, 0, byte(kindKeys), 0, 0, 0, grantSize + laneKeySize}, make([]byte, grantSize+laneKeySize)...))
	f.Add([]byte{byte(kindPing), 0, 0, 0, 0, byte(kindData), bulk, 0, 0, 1, 1})
	f.Fuzz(func(t *testing.T, data []byte) {
		s := newStorm(t, 1)
		to := new(discard)
		s.a.to, s.b.to = to, new(discard)
		memory := make([]byte, 256)
		open := memory[64:128]
		r, err := s.hosts[0].fabric.Register(open, transport.RemoteRead|transport.RemoteWrite)
		must(t, err)
		defer r.Close()
		there, exposed := s.register(1, 64)
		ended := 0
		done := completion(func(uint64, error) { ended++ })
		s.a.RDMA().Put([]byte{1}, nil, exposed.Target(there), done)
		s.a.RDMA().Get(make([]byte, 8), nil, exposed.Target(there), done)
		for at := r.Target(open); len(data) >= 5; {
			k, h := kind(data[0]), transport.Header{Op: transport.Op(data[1]), A: uint64(data[2]), B: uint64(data[3])}
			if h.A == 255 {
				h.A, h.B = 16<<32|uint64(at.Key), at.Addr+uint64(int8(data[3]))
			}
			payload := data[5:min(5+int(data[4]), len(data))]
			s.b.write(k, h, payload)
			data = data[5+len(payload):]
		}
		s.b.Flush()
		s.settle(16)
		if err := to.failure; err != nil && !errors.Is(err, transport.ErrProtocol) && !errors.Is(err, transport.ErrPeerLost) {
			t.Errorf("it failed with %v", err)
		}
		s.a.Close()
		if clear(open); ended != 2 || bytes.Count(memory, []byte{0}) != len(memory) {
			t.Errorf("%d of 2 operations ended, and the memory around the registration is %v", ended, memory)
		}
	})
}
