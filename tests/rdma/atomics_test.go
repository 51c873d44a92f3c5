package rdma

import (
	"encoding/binary"
	"strings"
	"sync"
	"testing"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
	"github.com/weft-hpc/weft/internal/transport/rc/simnic"
)

const deviceAtomics = weft.RemoteAll | weft.DeviceAtomics

// overShm returns the settings of a worker that prefers shm and has tr's device too.
func overShm(tr testbed.Transport) weft.Config {
	cfg := tr.Config()
	cfg.Transports = []string{"shm", tr.Link}
	return cfg
}

// join connects a new worker to the server.
func join(t *testing.T, server *testbed.Server, cfg weft.Config, transport string) (client, accepted testbed.Side) {
	client = testbed.NewSide(t, cfg)
	var err error
	client.E, err = client.W.Dial(client.Ctx, server.L.Addr().String())
	testbed.Check(t, err)
	if got := client.E.Transport(); got != transport {
		t.Fatalf("connected over %s, want %s", got, transport)
	}
	return client, server.Accept()
}

// eachPath runs f with a client of a region's owner over the device, and with one over shm.
func eachPath(t *testing.T, f func(t *testing.T, client, owner testbed.Side)) {
	onAnyDevice(t, func(t *testing.T, tr testbed.Transport) {
		for link, cfg := range map[string]weft.Config{tr.Link: tr.Config(), "shm": overShm(tr)} {
			t.Run(link, func(t *testing.T) {
				if link == "shm" {
					rig.NeedLinux(t)
				}
				client, owner := join(t, testbed.ListenWith(t, tr, overShm(tr)), cfg, link)
				f(t, client, owner)
			})
		}
	})
}

// checkWidth applies every operation at every place in a word, against a copy of it.
func checkWidth[T uint8 | uint16 | uint32 | uint64](t *testing.T, s testbed.Side, r *weft.Remote, model []byte) {
	rng, size := testbed.Rand(0), binary.Size(T(0))
	for off := 8; off < 16; off += size {
		var now T
		_, err := binary.Decode(model[off:], binary.NativeEndian, &now)
		testbed.Check(t, err)
		step := func(name string, old T, err error, next T) {
			if old != now || err != nil {
				t.Fatalf("%s of %d bytes at %d: got %#x, %v; want %#x", name, size, off, old, err, now)
			}
			now = next
		}
		v := T(rng.Uint64())
		for op, apply := range []func() T{
			weft.Add: func() T { return now + v }, weft.And: func() T { return now & v },
			weft.Or: func() T { return now | v }, weft.Xor: func() T { return now ^ v }, weft.Swap: func() T { return v },
		} {
			v = T(rng.Uint64())
			old, err := weft.Fetch(s.Ctx, r, off, weft.Op(op), v)
			step("Fetch", old, err, apply())
			v = T(rng.Uint64())
			step("Update", now, weft.Update(s.Ctx, r, off, weft.Op(op), v), apply())
			s.E.Fence()
		}
		old, err := weft.CompareAndSwap(s.Ctx, r, off, now+1, 0)
		step("a failing CompareAndSwap", old, err, now)
		old, err = weft.CompareAndSwap(s.Ctx, r, off, now, ^now)
		step("CompareAndSwap", old, err, ^now)
		old, err = weft.Load[T](s.Ctx, r, off)
		step("Load", old, err, now)
		_, err = binary.Encode(model[off:], binary.NativeEndian, now)
		testbed.Check(t, err)
	}
}

func TestDeviceAtomicsOfEveryKind(t *testing.T) {
	eachPath(t, func(t *testing.T, s, owner testbed.Side) {
		for _, m := range []testbed.Memory{testbed.Allocated, testbed.Registered} {
			region, model := owner.Region(m, 24, deviceAtomics), testbed.Pattern(24, 1)
			copy(region.Bytes(), model)
			r := s.Open(region.Key())
			before := counter(s.W, "rc_signaled_posts")
			checkWidth[uint8](t, s, r, model)
			checkWidth[uint16](t, s, r, model)
			checkWidth[uint32](t, s, r, model)
			checkWidth[uint64](t, s, r, model)
			const places, operations = 15, 13
			if n := counter(s.W, "rc_signaled_posts") - before; n < places*operations {
				t.Errorf("%d atomics took %d requests to the device", places*operations, n)
			}
			got := make([]byte, len(model))
			if err := r.Get(s.Ctx, 0, got); err != nil || string(got) != string(model) {
				t.Errorf("the region holds %x, %v; want %x", got, err, model)
			}
		}
	})
}

// adder adds to a word of 8 bytes and to both halves of the next, over the transport it is told.
var adder = testbed.NewBareRole("adder", func(p *testbed.Peer) {
	cfg := p.Transport.Config()
	cfg.Transports = strings.Split(p.Args[0], ",")
	var err error
	p.W, err = weft.NewWorker(cfg)
	testbed.Check(p.T, err)
	defer p.W.Close()
	p.Transport.Link = cfg.Transports[0]
	p.Dial()
	r := p.Open(p.Recv(tagKey))
	var adders sync.WaitGroup
	for _, half := range []int{8, 12} {
		adders.Go(func() {
			for range p.Int(1) {
				_, err := weft.Fetch(p.Ctx, r, 0, weft.Add, uint64(1))
				testbed.Check(p.T, err)
				testbed.Check(p.T, weft.Update(p.Ctx, r, half, weft.Add, uint32(1)))
			}
		})
	}
	adders.Wait()
	p.Flush()
	p.Send(tagDone, nil)
})

func TestDeviceAtomicsFromBothPathsAtOnce(t *testing.T) {
	rig.NeedLinux(t)
	onAnyDevice(t, func(t *testing.T, tr testbed.Transport) {
		server, rounds := testbed.ListenWith(t, tr, overShm(tr)), tr.Scale(2000)
		region := server.Alloc(16, deviceAtomics)
		var sides []testbed.Side
		for _, transports := range []string{tr.Link, "shm," + tr.Link} {
			s, _ := server.Spawn(adder, testbed.Args(transports, rounds))
			sides = append(sides, s)
		}
		for _, s := range sides {
			s.Send(tagKey, region.Key())
		}
		for _, s := range sides {
			s.Recv(tagDone)
		}
		b, n := region.Bytes(), binary.NativeEndian
		if got, want := [3]int{int(n.Uint64(b)), int(n.Uint32(b[8:])), int(n.Uint32(b[12:]))}, [3]int{4 * rounds, 2 * rounds, 2 * rounds}; got != want {
			t.Errorf("the sums are %d, want %d", got, want)
		}
	})
}

// Over shm, atomics take another way than puts and messages, and those must not pass them.
func TestFenceAndFlushCoverDeviceAtomics(t *testing.T) {
	eachPath(t, func(t *testing.T, s, owner testbed.Side) {
		region := owner.Alloc(8, deviceAtomics)
		r := s.Open(region.Key())
		want := func(after string, n uint64) {
			if got := binary.NativeEndian.Uint64(region.Bytes()); got != n {
				t.Fatalf("after %s the word is %#x, want %#x", after, got, n)
			}
		}
		for round := range uint64(20) {
			start := binary.NativeEndian.AppendUint64(nil, round<<32)
			testbed.Check(t, weft.Update(s.Ctx, r, 0, weft.Xor, ^uint64(0)))
			s.E.Fence()
			testbed.Check(t, r.Put(s.Ctx, 0, start))
			s.E.Fence()
			for range 5 {
				testbed.Check(t, weft.Update(s.Ctx, r, 0, weft.Add, uint64(1)))
			}
			s.E.Fence()
			s.Send(tagData, nil)
			owner.Recv(tagData)
			want("a fenced message", round<<32+5)
			owner.Send(tagDone, nil)
			s.Recv(tagDone)
			testbed.Check(t, weft.Update(s.Ctx, r, 0, weft.Or, uint64(0x100)))
			s.Flush()
			want("Flush", round<<32+0x105)
		}
	})
}

func TestDeviceAtomicsNeedADevice(t *testing.T) {
	for reason, cfg := range map[string]weft.Config{"Transports": {Transports: []string{"tcp"}}, "atomics": {}} {
		testbed.SimulateDevices(t, simnic.Options{Mode: simnic.Instant, NoAtomics: true})
		s := testbed.NewSide(t, cfg)
		_, errAlloc := s.W.Alloc(8, deviceAtomics)
		_, errRegister := s.W.Register(make([]byte, 16), deviceAtomics)
		for _, err := range []error{errAlloc, errRegister} {
			if err == nil || !strings.Contains(err.Error(), reason) {
				t.Errorf("got %v, want an error that mentions %s", err, reason)
			}
		}
	}
}

// The processor of a peer without a device must not stand in for one.
func TestPeerWithoutADeviceGetsNoAtomics(t *testing.T) {
	rig.NeedLinux(t)
	onAnyDevice(t, func(t *testing.T, tr testbed.Transport) {
		server := testbed.ListenWith(t, tr, weft.Config{Transports: []string{"shm", tr.Link, "tcp"}})
		region := server.Alloc(8, deviceAtomics)
		for _, link := range []string{"shm", "tcp"} {
			s, _ := join(t, server, weft.Config{Transports: []string{link}}, link)
			r, err := s.E.Open(s.Ctx, region.Key())
			if err == nil {
				_, err = weft.Fetch(s.Ctx, r, 0, weft.Add, uint64(1))
			}
			t.Log(err)
			if err == nil || s.E.Err() != nil || binary.NativeEndian.Uint64(region.Bytes()) != 0 {
				t.Errorf("over %s: %v; the endpoint: %v; the word: %x", link, err, s.E.Err(), region.Bytes())
			}
		}
	})
}

func TestNoPathBetweenTheDevices(t *testing.T) {
	network := testbed.SimulateDevices(t, simnic.Options{Mode: simnic.Instant})
	network.Cut(true)
	cfg := weft.Config{Transports: []string{"rc", "tcp"}}
	s, owner := join(t, testbed.ListenWith(t, testbed.TCP, cfg), cfg, "tcp")
	r := s.Open(owner.Alloc(8, deviceAtomics).Key())
	_, err := weft.Fetch(s.Ctx, r, 0, weft.Add, uint64(1))
	if testbed.Want(t, err, weft.ErrAccess); !strings.Contains(err.Error(), "does not reach the peer") {
		t.Errorf("got %v", err)
	}
	roundTrip(s, r, 8, 1)
}
