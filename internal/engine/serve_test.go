package engine

import (
	"bytes"
	"context"
	"errors"
	"math"
	"runtime"
	"testing"
	"time"

	"github.com/weft-hpc/weft/internal/base/count"
	"github.com/weft-hpc/weft/internal/base/cpu"
	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/internal/engine/region"
	"github.com/weft-hpc/weft/internal/engine/rma"
	"github.com/weft-hpc/weft/internal/sched/poll"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// A misleadingLink changes the description in the reply to each Open.
type misleadingLink struct {
	transport.Link
	transport.Receiver
	mistake func(*wire.RegionInfo)
}

func (l *misleadingLink) Start(set *poll.Set, r transport.Receiver) error {
	l.Receiver = r
	return l.Link.Start(set, l)
}

func (l *misleadingLink) Receive(h transport.Header, payload []byte) bool {
	if info, ok := wire.ParseRegionInfo(payload); ok && h.Op == wire.Reply {
		l.mistake(&info)
		payload = info.Append(nil)
	}
	return l.Receiver.Receive(h, payload)
}

// dialOwner connects two new workers, and returns one's endpoint and the other.
func dialOwner(ctx context.Context, t *testing.T, name string, mistake func(*wire.RegionInfo)) (e *Endpoint, owner *Worker) {
	var workers [2]*Worker
	for i := range workers {
		w, err := NewWorker(config.Settings{Transports: []string{name}, Shards: 1}, testHooks)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { w.Close() })
		workers[i] = w
	}
	l, err := workers[1].Listen("127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	peer, link, err := workers[0].node.Dial(ctx, l.Addr().String(), false)
	if err == nil {
		e = workers[0].newEndpoint(peer)
		err = e.start(&misleadingLink{Link: link, mistake: mistake})
	}
	if err != nil {
		t.Fatal(err)
	}
	return e, workers[1]
}

// An initiator refuses most bad accesses before they leave. These initiators
// are mistaken about the region, so that only its owner can refuse.
func TestOwnerChecksForItself(t *testing.T) {
	const size, all = 64 << 10, region.Read | region.Write | region.Atomic
	links := []string{"tcp"}
	if runtime.GOOS == "linux" {
		links = append(links, "shm")
	}
	for _, link := range links {
		for name, c := range map[string]struct {
			granted, refused region.Access
			off, length      int
			mistake          func(*wire.RegionInfo)
		}{
			"no right to write":  {region.Read, region.Write | region.Atomic, 0, size, func(r *wire.RegionInfo) { r.Access = uint8(all) }},
			"no right to read":   {region.Write, region.Read | region.Atomic, 0, 8, func(r *wire.RegionInfo) { r.Access = uint8(all) }},
			"past the end":       {all, all, size, size, func(r *wire.RegionInfo) { r.Size *= 2 }},
			"across the end":     {all, region.Read | region.Write, size - 4, 8, func(r *wire.RegionInfo) { r.Size *= 2 }},
			"far beyond the end": {all, all, math.MaxInt - 15, 8, func(r *wire.RegionInfo) { r.Size = math.MaxInt }},
			"misaligned":         {all, region.Atomic, 4, 8, func(r *wire.RegionInfo) { r.Skew = 4 }},
			"never opened":       {all, all, 0, size, func(r *wire.RegionInfo) { r.Region++ }},
		} {
			t.Run(link+"/"+name, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				e, owner := dialOwner(ctx, t, link, c.mistake)
				memory := make([]byte, 2*size)
				exposed, err := owner.Regions.Register(memory[:size], c.granted)
				if err == nil {
					_, err = owner.Regions.Register(memory[size:], all)
				}
				if err != nil {
					t.Fatal(err)
				}
				var r *rma.Remote

				ones := bytes.Repeat([]byte{1}, c.length)
				for _, op := range []struct {
					name  string
					right region.Access
					run   func() error
				}{
					{"put", region.Write, func() error { return errors.Join(r.Put(ctx, c.off, ones), e.OneSided.Flush(ctx)) }},
					{"get", region.Read, func() error { return r.Get(ctx, c.off, ones) }},
					{"update", region.Atomic, func() error { return errors.Join(r.Update(ctx, c.off, 8, cpu.Add, 1), e.OneSided.Flush(ctx)) }},
					{"fetch", region.Atomic, func() error { _, err := r.Fetch(ctx, c.off, 8, cpu.Add, 1, 0); return err }},
				} {
					if op.right&c.refused == 0 {
						continue
					}
					if r, err = e.OneSided.Open(ctx, exposed.Key()); err != nil {
						t.Fatal(err)
					}
					before := refusedBy(owner, link)
					if err := op.run(); !errors.Is(err, transport.ErrAccess) || refusedBy(owner, link) == before {
						t.Errorf("%s gave %v, want the owner's refusal", op.name, err)
					}
					if err := r.Close(); err != nil {
						t.Error(err)
					}
				}
				if bytes.Contains(memory, []byte{1}) || bytes.Contains(ones, []byte{0}) {
					t.Error("a refused access moved data")
				}
				if _, err := e.OneSided.Open(ctx, exposed.Key()); err != nil {
					t.Errorf("the endpoint is not usable: %v", err)
				}
			})
		}
	}
}

// refusedBy counts the accesses that owner has refused.
func refusedBy(owner *Worker, link string) uint64 {
	counters, _ := owner.Stats()
	return counters[count.Labelled("accesses_refused", "transport", link)]
}
