package engine

import (
	"bytes"
	"context"
	"errors"
	"math"
	"runtime"
	"testing"
	"time"

	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/internal/cpu"
	"github.com/weft-hpc/weft/internal/transport"
)

// dialOwner connects two new workers, and returns one's endpoint and the other.
func dialOwner(ctx context.Context, t *testing.T, link string) (e *Endpoint, owner *Worker) {
	var workers [2]*Worker
	for i := range workers {
		w, err := NewWorker(config.Settings{Transports: []string{link}},
			Hooks{Wrap: func(*Endpoint) any { return nil }, Admit: func(*Endpoint) error { return nil }})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { w.Close() })
		workers[i] = w
	}
	l, err := workers[1].Listen("127.0.0.1:0")
	if err == nil {
		e, err = workers[0].Dial(ctx, l.Addr().String())
	}
	if err != nil {
		t.Fatal(err)
	}
	return e, workers[1]
}

// An initiator refuses most bad accesses before they leave. These initiators
// are mistaken about the region, so that only its owner can refuse.
func TestOwnerChecksForItself(t *testing.T) {
	const size, all = 64 << 10, Read | Write | Atomic
	links := []string{"tcp"}
	if runtime.GOOS == "linux" {
		links = append(links, "shm")
	}
	for _, link := range links {
		for name, c := range map[string]struct {
			granted, refused Access
			off, length      int
			mistake          func(*Remote)
		}{
			"no right to write":  {Read, Write | Atomic, 0, size, func(r *Remote) { r.info.Access = uint8(all) }},
			"no right to read":   {Write, Read | Atomic, 0, 8, func(r *Remote) { r.info.Access = uint8(all) }},
			"past the end":       {all, all, size, size, func(r *Remote) { r.info.Size *= 2 }},
			"across the end":     {all, Read | Write, size - 4, 8, func(r *Remote) { r.info.Size *= 2 }},
			"far beyond the end": {all, all, math.MaxInt - 15, 8, func(r *Remote) { r.info.Size = math.MaxInt }},
			"misaligned":         {all, Atomic, 4, 8, func(r *Remote) { r.info.Skew = 4 }},
			"never opened":       {all, all, 0, size, func(r *Remote) { r.info.Region++ }},
		} {
			t.Run(link+"/"+name, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				e, owner := dialOwner(ctx, t, link)
				memory := make([]byte, 2*size)
				region, err := owner.Register(memory[:size], c.granted)
				if err == nil {
					_, err = owner.Register(memory[size:], all)
				}
				if err != nil {
					t.Fatal(err)
				}
				r, err := e.Open(ctx, region.Key())
				if err != nil {
					t.Fatal(err)
				}
				c.mistake(r)

				ones := bytes.Repeat([]byte{1}, c.length)
				for _, op := range []struct {
					name  string
					right Access
					run   func() error
				}{
					{"put", Write, func() error { return errors.Join(r.Put(ctx, c.off, ones), e.Flush(ctx)) }},
					{"get", Read, func() error { return r.Get(ctx, c.off, ones) }},
					{"update", Atomic, func() error { return errors.Join(r.Update(ctx, c.off, 8, cpu.Add, 1), e.Flush(ctx)) }},
					{"fetch", Atomic, func() error { _, err := r.Fetch(ctx, c.off, 8, cpu.Add, 1, 0); return err }},
				} {
					if op.right&c.refused == 0 {
						continue
					}
					before := refusedBy(owner)
					if err := op.run(); !errors.Is(err, transport.ErrAccess) || refusedBy(owner) == before {
						t.Errorf("%s gave %v, want the owner's refusal", op.name, err)
					}
				}
				if bytes.Contains(memory, []byte{1}) || bytes.Contains(ones, []byte{0}) {
					t.Error("a refused access moved data")
				}
				if _, err := e.Open(ctx, region.Key()); err != nil {
					t.Errorf("the endpoint is not usable: %v", err)
				}
			})
		}
	}
}

// refusedBy counts the accesses that owner has refused.
func refusedBy(owner *Worker) uint64 {
	owner.lock()
	defer owner.unlock()
	return owner.endpoints.first().route.counts.refused
}
