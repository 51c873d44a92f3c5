package shmem_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/clib/openshmem/hook"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/shmem"
)

func onHosts(t *testing.T, hosts []int, p program) {
	t.Helper()
	if err := shmem.RunOnHosts(patient(t), hosts, p.run); err != nil {
		t.Fatalf("on hosts %v: %.3000v", hosts, err)
	}
}

func TestTrafficBetweenHostsIsWithinTwiceTheBestKnown(t *testing.T) {
	const (
		hosts, each = 8, 8
		pes         = hosts * each

		tree     = hosts - 1           // messages of a broadcast, or of a gather to one host
		doubling = hosts * 3           // of an exchange in logarithmic steps
		prefix   = 7 + 6 + 4           // of a scan by doubling
		pairwise = hosts * (hosts - 1) // of an exchange between all pairs
		label    = 32                  // bytes that any algorithm may add to a message
	)
	type trial struct {
		name            string
		messages, bytes int // of the best known algorithm
		run             func(*shmem.Team) error
		sent, sentBytes atomic.Int64
	}
	trials := []*trial{{name: "Barrier", messages: 2 * tree, run: (*shmem.Team).Barrier}}
	for _, n := range []int{8, 4 << 10, 64 << 10} {
		add := func(name string, messages, bytes int, run func(*shmem.Team) error) {
			trials = append(trials, &trial{name: fmt.Sprint(name, " of ", n), messages: messages, bytes: bytes, run: run})
		}
		add("Broadcast", tree, tree*n, func(t *shmem.Team) error { return shmem.Broadcast(t, 13, make([]byte, n)) })
		// A tree suits short data, and halving followed by doubling suits long.
		add("Reduce", map[bool]int{false: 2 * tree, true: 2 * doubling}[n > 32<<10], 2*tree*n,
			func(t *shmem.Team) error { return shmem.Reduce(t, make([]int64, n/8), shmem.Sum) })
		add("Scan", prefix, prefix*n, func(t *shmem.Team) error { return shmem.Scan(t, make([]int64, n/8), shmem.Sum) })
		add("ExclusiveScan", prefix, prefix*n, func(t *shmem.Team) error { return shmem.ExclusiveScan(t, make([]int64, n/8), shmem.Sum) })
		if n > 4<<10 {
			continue
		}
		add("fcollect", doubling, pairwise*each*n, func(t *shmem.Team) error {
			return hook.TeamOf(t).Gather(make([]byte, pes*n), nil, make([]byte, n))
		})
		// The lengths have to go first.
		add("Collect", 2*doubling, pairwise*each*(8+n), func(t *shmem.Team) error { return errorOf(shmem.Collect(t, make([]byte, n))) })
		add("AllToAll", map[bool]int{false: doubling, true: pairwise}[n > 8], pairwise*each*each*n,
			func(t *shmem.Team) error { return shmem.AllToAll(t, make([]byte, pes*n), make([]byte, pes*n)) })
	}
	places := make([]int, pes)
	for rank := range places {
		places[rank] = rank / each
	}
	onHosts(t, places, func(pe *shmem.PE) {
		// A first call may make connections, and a first Broadcast sees that all agree.
		for _, c := range trials {
			must(c.run(pe.World()))
		}
		must(pe.Barrier())
		for _, c := range trials {
			messages, bytes := shmem.SentToOtherHosts(pe, "messages_sent"), shmem.SentToOtherHosts(pe, "sent_bytes")
			must(c.run(pe.World()))
			c.sent.Add(int64(shmem.SentToOtherHosts(pe, "messages_sent") - messages))
			c.sentBytes.Add(int64(shmem.SentToOtherHosts(pe, "sent_bytes") - bytes))
		}
	})
	for _, c := range trials {
		messages, bytes, best := int(c.sent.Load()), int(c.sentBytes.Load()), c.bytes+label*c.messages
		t.Logf("%s: %d messages and %d bytes, beside %d and %d", c.name, messages, bytes, c.messages, best)
		if messages < tree || messages > 2*c.messages || bytes < c.bytes/2 || bytes > 2*best {
			t.Errorf("%s is out of bounds", c.name)
		}
	}
}

func TestCollectivesOnEveryLayoutOfHosts(t *testing.T) {
	layouts := [][]int{{0, 0, 1, 1, 1, 2}, {0, 1, 1, 2, 3, 3, 4}, {0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5}, {0, 1, 2, 0, 1, 2, 3, 0}}
	if rig.Race {
		layouts = layouts[:1]
	}
	for _, hosts := range layouts {
		onHosts(t, hosts, func(pe *shmem.PE) { collectives(pe.World()) })
	}
}

// lending has some members pass symmetric memory, which the others read where it lies.
var lending = declare("lending", func(pe *shmem.PE) {
	world, me, size := pe.World(), pe.Rank(), pe.Size()
	heap := get(shmem.Alloc[cell](pe, 1+30_000*size))
	for round, n := range []int{400, 400, 3900, 3900, 12_000, 30_000, 30_000, 30_000} {
		place := func(data []cell) []cell {
			if round%2 == 1 && me == round%size {
				return data
			}
			return heap.Local()[me%2:][:copy(heap.Local()[me%2:], data)]
		}
		data := place(cells(n, round+me))
		must(shmem.Broadcast(world, size-1, data))
		same("Broadcast", data, cells(n, round+size-1))

		var src, gathered, exchanged []cell
		for rank := range size {
			src, exchanged = append(src, cells(n, me*100+rank)...), append(exchanged, cells(n, rank*100+me)...)
			gathered = append(gathered, cells(n-rank, rank)...)
		}
		same("Collect", get(shmem.Collect(world, place(cells(n-me, me)))), gathered)
		src = place(src)
		dst := make([]cell, len(src))
		if round%3 == 1 && me == 0 {
			dst = src
		}
		must(shmem.AllToAll(world, dst, src))
		same("AllToAll", dst, exchanged)
	}
})

func TestCollectivesOnSymmetricMemory(t *testing.T) {
	onHosts(t, []int{0, 0, 0}, programs[lending])
	onHosts(t, []int{0, 0, 0, 1, 1}, programs[lending])
	inProcesses(t, over("shm"), 2, lending)
}

func TestRepeatedBroadcastBetweenHostsWaitsOnlyForItsRoot(t *testing.T) {
	onHosts(t, []int{0, 0, 1, 1, 2}, programs[notWaiting])
}

// A long run of broadcasts shares packets. Its end must arrive although no PE calls the library again.
func TestLastOfALongRunOfBroadcastsArrives(t *testing.T) {
	hosts := []int{0, 1, 2, 3}
	var running sync.WaitGroup
	running.Add(len(hosts))
	onHosts(t, hosts, func(pe *shmem.PE) {
		defer running.Wait()
		defer running.Done()
		for i, start, last := 0, time.Now(), 0; last == 0; i++ {
			data := []int{i + pe.Rank(), 0}
			if time.Since(start) > 50*time.Millisecond {
				data[1] = 1
			}
			must(shmem.Broadcast(pe.World(), 0, data))
			same("a Broadcast of a run", data[:1], []int{i})
			last = data[1]
		}
	})
}

func TestMismatchInARepeatedBroadcastBetweenHostsEndsTheJob(t *testing.T) {
	const barrier = -1
	for name, roots := range map[string][4]int{
		"a leader stays out":          {0, 0, barrier, barrier},
		"a member stays out":          {0, 0, 0, barrier},
		"the root's host stays out":   {barrier, barrier, 0, 0},
		"each host waits for another": {2, 2, 0, 0},
		"both hosts send":             {0, 0, 2, 2},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var told atomic.Int32
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			_ = shmem.RunOnHosts(ctx, []int{0, 0, 1, 1}, func(pe *shmem.PE) error {
				call := func(root int) error {
					if root == barrier {
						return pe.Barrier()
					}
					return shmem.Broadcast(pe.World(), root, []int{1})
				}
				err := cmp.Or(call(0), call(2), call(roots[pe.Rank()]), call(barrier))
				if errors.Is(err, weft.ErrPeerLost) && strings.Contains(err.Error(), "the PEs disagree") {
					told.Add(1)
				}
				return err
			})
			if told.Load() != 4 {
				t.Errorf("%d of 4 PEs heard of the disagreement", told.Load())
			}
		})
	}
}
