//go:build weftsim

package model

import (
	"unsafe" // the hooks for event loops are not public

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/sched/progress"
	"github.com/weft-hpc/weft/internal/testing/sim/world"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// Both ends wait as the C library's users do: one in an event loop that sleeps on
// a queue's descriptor, and the other in slices that cancel nothing.
var _ = addOperation("event-loop", 1, func(d *draft) {
	l, from, to := d.direction()
	sizes := make([]int, 1+d.IntN(12))
	for i := range sizes {
		sizes[i] = pick(d.Rand, 8, 8, d.size())
	}
	exchange := func(a *actor, turn int, wait func(weft.Request) error) {
		for i, size := range sizes {
			a.dawdle()
			if buf := make([]byte, size); i%2 == turn {
				a.must(l, wait(a.endpoints[l].StartSend(a.tag(0), weft.Bytes(testbed.Fill(buf, i)), a.flags())))
			} else {
				a.must(l, wait(a.w.StartRecv(weft.Match{Tag: a.tag(0), From: a.endpoints[l]}, weft.Bytes(buf))))
				testbed.CheckPattern(a, buf, i)
			}
		}
	}
	d.on(from, func(a *actor) {
		q, out := a.w.NewQueue(), make([]weft.Completion, 1)
		defer q.Close()
		hooks := *(**progress.Queue)(unsafe.Pointer(q))
		fd, err := hooks.Descriptor()
		testbed.Check(a, err)
		exchange(a, 0, func(r weft.Request) error {
			for q.Add(r, 0); q.Poll(out) == 0; {
				if hooks.Arm() {
					world.Block(func() bool { return world.Ready(fd) })
				}
			}
			return out[0].Err
		})
	})
	d.on(to, func(a *actor) {
		exchange(a, 1, func(r weft.Request) error {
			for slices := 0; ; slices++ {
				if _, ended, err := (*progress.Request)(unsafe.Pointer(&r)).Await(a.patience(slices < 3)); ended {
					return err
				}
			}
		})
	})
})
