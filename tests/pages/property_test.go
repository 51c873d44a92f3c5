package pages_test

// Both sides draw each trial from its seed, and each checks its own memory against the model.

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

const (
	poolSize  = 3 * mib
	maxPieces = 3000
)

// A trial is several lists at once. No byte that one of them writes is in another.
type trial struct {
	rng    *rand.Rand
	memory testbed.Memory
	size   int
	leases [][]weft.Span // each is made of the one before
	lists  []list
}

type list struct {
	put, notifies bool
	spans         []weft.Span
	data          []byte // that moves
}

// cut returns spans that cover size bytes, some of them empty and some still beside their neighbours.
func cut(rng *rand.Rand, size int) (spans []weft.Span) {
	longest := max(2*size/maxPieces, []int{9, 700, 20 * kib, 20 * kib, 300 * kib}[rng.IntN(5)])
	for off := 0; off < size; {
		n := min(size-off, rng.IntN(longest+1))
		if rng.IntN(20) == 0 {
			n = 0
		}
		spans, off = append(spans, weft.Span{Off: off, Len: n}), off+n
	}
	for range rng.IntN(2*len(spans) + 1) {
		i, j := rng.IntN(len(spans)), rng.IntN(len(spans))
		spans[i], spans[j] = spans[j], spans[i]
	}
	return spans
}

func newTrial(seed int) *trial {
	rng := testbed.Rand(seed)
	t := &trial{rng: rng, memory: []testbed.Memory{testbed.Allocated, testbed.Registered}[seed%2], size: poolSize >> (rng.IntN(4) * rng.IntN(5))}
	view := testbed.Pattern(t.size, 0)
	for range max(0, rng.IntN(5)-2) {
		spans := cut(rng, len(view))
		spans = spans[len(spans)/8:]
		t.leases, view = append(t.leases, spans), gather(view, spans)
	}
	for spans := cut(rng, len(view)); len(t.lists) == 0 || len(t.lists) < 4 && rng.IntN(3) > 0; {
		n := rng.IntN(len(spans) + 1)
		l := list{put: rng.IntN(2) == 0, notifies: rng.IntN(4) > 0, spans: spans[:n:n]}
		if spans = spans[n:]; l.put {
			l.data = testbed.Pattern(total(l.spans), 1+len(t.lists))
		} else {
			l.spans = append(l.spans, l.spans[:n/10]...) // a get may read bytes twice
			l.data = gather(view, l.spans)
		}
		t.lists = append(t.lists, l)
	}
	return t
}

// apply changes memory as the lists do through the leases.
func (t *trial) apply(memory []byte, leases [][]weft.Span) {
	if len(leases) > 0 {
		view := gather(memory, leases[0])
		t.apply(view, leases[1:])
		scatter(memory, leases[0], view)
		return
	}
	for _, l := range t.lists {
		scatter(memory, l.spans, l.data)
	}
}

// positions returns where the spans lie in memory, given the lease that they are spans of.
func positions(spans, lease []weft.Span) (found []weft.Span) {
	starts := make([]int, len(lease)+1)
	for i, s := range lease {
		starts[i+1] = starts[i] + s.Len
	}
	for _, s := range spans {
		for s.Len > 0 {
			i, _ := slices.BinarySearch(starts, s.Off+1)
			n := min(s.Len, starts[i]-s.Off)
			found = append(found, weft.Span{Off: lease[i-1].Off + s.Off - starts[i-1], Len: n})
			s = weft.Span{Off: s.Off + n, Len: s.Len - n}
		}
	}
	return found
}

func own(s side, first, end int) {
	arrived := collectNotices(s)
	for seed := first; seed < end; seed++ {
		t := newTrial(seed)
		pool := s.Region(t.memory, t.size, readWrite)
		memory, exposed := testbed.Fill(pool.Bytes(), 0), pool
		for _, spans := range t.leases {
			exposed = lease(s, exposed, spans, readWrite)
		}
		model := bytes.Clone(memory)
		t.apply(model, t.leases)
		s.Send(tagControl, exposed.Key())
		for _, l := range t.lists {
			if l.notifies {
				i, _ := strconv.Atoi(arrived.next())
				t.onNotice(s, seed, t.lists[i], memory, model)
			}
		}
		s.Recv(tagControl)
		if !bytes.Equal(memory, model) {
			s.T.Fatalf("trial %d: the region differs from the model", seed)
		}
		check(s.T, pool.Close())
	}
	if len(arrived.headers) > 0 {
		s.T.Fatalf("a notice came twice")
	}
}

// onNotice finds a put's data in place. It overwrites what a get has read, which that must not see.
func (t *trial) onNotice(s side, seed int, l list, memory, model []byte) {
	spans := l.spans
	for _, lease := range slices.Backward(t.leases) {
		spans = positions(spans, lease)
	}
	if !bytes.Equal(gather(memory, spans), l.data) {
		s.T.Fatalf("trial %d: a notice came before its data", seed)
	}
	if poison := testbed.Poisoned(len(l.data)); !l.put {
		scatter(memory, spans, poison)
		scatter(model, spans, poison)
	}
}

// A local buffer is spans of a region, described in any of the ways that can.
type local struct {
	region *weft.Region
	spans  []weft.Span
	buffer weft.Buffer
}

func newLocal(s side, rng *rand.Rand, size int) (l local) {
	l.region = s.Region([]testbed.Memory{testbed.Allocated, testbed.Registered}[rng.IntN(2)], 2*size+8, 0)
	memory := l.region.Bytes()
	l.spans = cut(rng, size)
	for i := range l.spans {
		l.spans[i].Off += 8
	}
	switch rng.IntN(6) {
	case 0:
		l.spans, l.buffer = []weft.Span{{Off: 3, Len: size}}, weft.Bytes(memory[3:][:size])
	case 1:
		parts := make([][]byte, len(l.spans))
		for i, span := range l.spans {
			parts[i] = memory[span.Off:][:span.Len]
		}
		l.buffer = weft.Vector(parts...)
	case 2:
		count := min(1+rng.IntN(maxPieces), max(size, 1))
		for size%count != 0 {
			count--
		}
		block := size / count
		l.spans, l.buffer = spaced(count, block, 0, 2*block), weft.Strided(memory, block, 2*block, count)
	case 3:
		inner := cut(rng, size)
		l.spans, l.buffer = positions(inner, l.spans), lease(s, l.region, l.spans, 0).Spans(inner...)
	default:
		l.buffer = l.region.Spans(l.spans...)
	}
	return l
}

func initiate(s side, first, end int) {
	for seed := first; seed < end; seed++ {
		t, remote := newTrial(seed), s.Open(s.Recv(tagControl))
		locals, models, requests := make([]local, len(t.lists)), make([][]byte, len(t.lists)), make([]weft.Request, len(t.lists))
		for i, l := range t.lists {
			locals[i] = newLocal(s, t.rng, len(l.data))
			memory := testbed.Poison(locals[i].region.Bytes())
			models[i] = bytes.Clone(memory)
			if scatter(models[i], locals[i].spans, l.data); l.put {
				copy(memory, models[i])
			}
		}
		for i, l := range t.lists {
			start, then := get, notice(strconv.Itoa(i))
			if l.put {
				start = put
			}
			if !l.notifies {
				then = nil
			}
			requests[i] = start(remote, l.spans, locals[i].buffer, then)
		}
		for i, l := range t.lists {
			if status, err := requests[i].Wait(s.Ctx); err != nil || status.Len != len(l.data) {
				s.T.Fatalf("trial %d: list %d of %d bytes gave %+v, %v", seed, i, len(l.data), status, err)
			}
			if !bytes.Equal(locals[i].region.Bytes(), models[i]) {
				s.T.Fatalf("trial %d: the buffer of list %d differs from the model", seed, i)
			}
			check(s.T, locals[i].region.Close())
		}
		s.Send(tagControl, nil)
		check(s.T, remote.Close())
	}
}

var (
	ownerOfTrials     = testbed.NewRole("owner of trials", func(p *testbed.Peer) { own(p.Side, p.Int(0), p.Int(1)) })
	initiatorOfTrials = testbed.NewRole("initiator of trials", func(p *testbed.Peer) { initiate(p.Side, p.Int(0), p.Int(1)) })
)

func TestRandomLists(t *testing.T) {
	testbed.ForEachLink(t, func(t *testing.T, tr transport) {
		trials := max(tr.Scale(120), 12)
		s, child := ownerOfTrials.Start(t, tr, 0, trials)
		initiate(s, 0, trials)
		child.Wait()
	})
}

func TestRandomListsByEachProtocol(t *testing.T) {
	shm, devices := []transport{testbed.Shm}, []transport{testbed.SimNIC, testbed.RC}
	for protocol, transports := range map[string][]transport{
		"process-copy": shm, "put-buffered": shm, "get-served": shm, "put-inplace": {testbed.TCP}, "rdma-copy": devices, "rdma-direct": devices,
	} {
		t.Run(protocol, func(t *testing.T) {
			t.Setenv(config.EnvProtocol, protocol)
			testbed.ForEach(t, transports, func(t *testing.T, tr transport) {
				end := 1000 + max(tr.Scale(40), 12)
				s, child := ownerOfTrials.Start(t, tr, 1000, end)
				initiate(s, 1000, end)
				if child.Wait(); uses(s, protocol) == 0 {
					t.Errorf("%s was never used", protocol)
				}
			})
		})
	}
}

// A container may forbid either side to copy between processes.
func TestRandomListsWhenCopiesAreDenied(t *testing.T) {
	preferProcessCopies(t)
	for name, denied := range map[string][]string{"reads": {"process_vm_readv"}, "writes": {"process_vm_writev"}} {
		t.Run(name, func(t *testing.T) {
			testbed.ForEach(t, []transport{testbed.Shm}, func(t *testing.T, tr transport) {
				end := 2000 + max(tr.Scale(30), 12)
				options := rig.Options{Args: testbed.Args(2000, end).Args, Deny: denied}
				s, child := testbed.Listen(t, tr).Spawn(ownerOfTrials, options)
				initiate(s, 2000, end)
				child.Wait()
				s, child = testbed.Listen(t, tr).Spawn(initiatorOfTrials, options)
				own(s, 2000, end)
				child.Wait()
			})
		})
	}
}
