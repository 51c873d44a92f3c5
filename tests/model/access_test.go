package model

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"sync/atomic"
	"time"
	"unsafe" // for the owner's own atomics on a region

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// One peer puts, gets and updates a region, and does the same to a plain slice.
// Its gets and fetches, and the owner's view after each fence, must agree with that.
var _ = addOperation("access", 4, func(d *draft) {
	l, from, to := d.direction()
	size, phases := 64+pick(d.Rand, d.size(), d.size(), d.upTo(2<<20)), 1+d.IntN(4)
	d.on(to, func(a *actor) {
		region := a.region(size, weft.RemoteAll)
		a.say(l, region.Key())
		for range phases {
			want, ok := a.hear(l)
			if !ok {
				return
			}
			// A fence does not promise success, and a closed worker's memory is garbage.
			if !a.doomed(l) && !bytes.Equal(checksum(region.Bytes()), want) {
				a.Fatalf("a message overtook the puts or atomics before its fence, or they went astray")
			}
			a.say(l, nil)
		}
	})
	d.on(from, func(a *actor) {
		m := &memoryModel{actor: a, link: l, remote: a.open(l), memory: make([]byte, size)}
		for range phases {
			for range 1 + a.IntN(5) {
				pick(a.Rand, m.puts, m.puts, m.gets, m.gets, m.atomics, m.atomics, m.refusal)()
			}
			a.endpoints[l].Fence()
			a.say(l, checksum(m.memory))
			m.finishPuts()
			if _, ok := a.hear(l); !ok {
				return
			}
		}
	})
})

func checksum(b []byte) []byte { return binary.NativeEndian.AppendUint32(nil, crc32.ChecksumIEEE(b)) }

type memoryModel struct {
	*actor
	link   link
	remote *weft.Remote
	memory []byte

	// Puts are left unfinished, so that only a fence keeps what follows behind them.
	started []weft.Request
	sources []*buffer
}

// span draws a range within [from, to).
func (m *memoryModel) span(from, to int) (off, size int) {
	size = pick(m.Rand, to-from, testbed.Spread(m.Rand, to-from))
	return from + m.IntN(to-from-size+1), size
}

// trusted reports whether what was read must be right. A mapping turns to garbage
// when either side closes.
func (m *memoryModel) trusted() bool {
	_, mapped := m.remote.Bytes()
	return !m.doomed(m.link) || !mapped && m.endpoints[m.link].Transport() != "shm"
}

// puts starts several, which may overlap only across a fence.
func (m *memoryModel) puts() {
	e := m.endpoints[m.link]
	for range 1 + m.IntN(2) {
		e.Fence()
		count := 1 + m.IntN(5)
		for i := range count {
			off, size := m.span(len(m.memory)*i/count, len(m.memory)*(i+1)/count)
			data := testbed.Pattern(size, m.Int())
			copy(m.memory[off:], data)
			if oneIn(m.Rand, 3) {
				m.ok(m.link, m.remote.Put(m.ctx, off, data))
				testbed.Poison(data)
			} else {
				buf := m.source(data)
				m.started, m.sources = append(m.started, m.remote.StartPut(off, buf.Buffer, m.flags())), append(m.sources, buf)
			}
		}
	}
}

func (m *memoryModel) finishPuts() {
	err := weft.WaitAll(m.ctx, m.started...)
	for _, buf := range m.sources {
		buf.release()
	}
	m.started, m.sources = nil, nil
	m.must(m.link, err)
}

func (m *memoryModel) gets() {
	m.must(m.link, m.endpoints[m.link].Flush(m.ctx))
	var waits []func()
	for range 1 + m.IntN(4) {
		off, size := m.span(0, len(m.memory))
		compare := func(got []byte, err error) {
			if !m.gaveUp(err) && m.ok(m.link, err) && m.trusted() && !bytes.Equal(got, m.memory[off:][:size]) {
				m.Fatalf("a get of %d bytes at %d differs from the model", size, off)
			}
		}
		if oneIn(m.Rand, 3) {
			got := make([]byte, size)
			compare(got, m.remote.Get(m.patience(oneIn(m.Rand, 4)), off, got))
			continue
		}
		buf := m.buffer(size)
		req := m.remote.StartGet(off, buf.Buffer, m.flags())
		waits = append(waits, func() {
			_, err := m.wait(m.patience(oneIn(m.Rand, 4)), req)
			compare(buf.release(), err)
		})
	}
	for _, wait := range waits {
		wait()
	}
}

func (m *memoryModel) atomics() {
	for range 1 + m.IntN(8) {
		m.endpoints[m.link].Fence()
		pick(m.Rand, applyAtomic[uint8], applyAtomic[int16], applyAtomic[uint32], applyAtomic[int64])(m)
	}
}

func applyAtomic[T weft.Integer](m *memoryModel) {
	var was, got T
	width := binary.Size(was)
	off := width * m.IntN(pick(m.Rand, 16, len(m.memory))/width)
	_, err := binary.Decode(m.memory[off:], binary.NativeEndian, &was)
	testbed.Check(m, err)
	op, v := pick(m.Rand, weft.Add, weft.And, weft.Or, weft.Xor, weft.Swap), T(m.Uint64())
	now := map[weft.Op]T{weft.Add: was + v, weft.And: was & v, weft.Or: was | v, weft.Xor: was ^ v, weft.Swap: v}[op]
	switch m.IntN(6) {
	case 0:
		got, err = weft.Fetch(m.ctx, m.remote, off, op, v)
	case 1:
		_, err = m.wait(m.ctx, weft.StartFetch(m.remote, off, op, v, &got))
	case 2:
		got, err = was, weft.Update(m.ctx, m.remote, off, op, v)
	case 3:
		got, err = weft.Load[T](m.ctx, m.remote, off)
		now = was
	case 4:
		got, err = weft.CompareAndSwap(m.ctx, m.remote, off, was, v)
		now = v
	case 5:
		got, err = weft.CompareAndSwap(m.ctx, m.remote, off, was+1, v)
		now = was
	}
	if m.must(m.link, err); got != was && m.trusted() {
		m.Fatalf("an atomic on %d bytes at %d fetched %#x, want %#x", width, off, got, was)
	}
	_, err = binary.Encode(m.memory[off:], binary.NativeEndian, now)
	testbed.Check(m, err)
}

// refusal makes an access that must fail and change nothing.
func (m *memoryModel) refusal() {
	var err error
	switch last := len(m.memory) - 4; m.IntN(3) {
	case 0:
		_, err = m.remote.StartPut(last, weft.Bytes(testbed.Poisoned(8)), weft.Sync).Wait(m.ctx)
	case 1:
		err = m.remote.Get(m.ctx, last, make([]byte, 8))
	default:
		_, err = weft.Fetch(m.ctx, m.remote, 2, weft.Add, uint64(1))
	}
	if !errors.Is(err, weft.ErrAccess) {
		m.must(m.link, err)
		m.Fatalf("an access out of bounds or out of line succeeded")
	}
}

// Several peers and the owner draw tickets from one counter. None may get another's.
var _ = addOperation("counter", 1, func(d *draft) {
	to, over := d.fanIn()
	each := 1 + d.IntN(40)
	for _, l := range over {
		d.on(l.peerOf(to), func(a *actor) {
			remote := a.open(l)
			var tickets []byte
			for range each {
				old, err := weft.Fetch(a.ctx, remote, 0, weft.Add, uint32(1))
				a.must(l, err)
				tickets = append(tickets, byte(old))
			}
			a.say(l, tickets)
		})
	}
	d.on(to, func(a *actor) {
		region := a.region(4, weft.RemoteAll)
		counter := (*atomic.Uint32)(unsafe.Pointer(&region.Bytes()[0]))
		for _, l := range over {
			a.say(l, region.Key())
		}
		var tickets []byte
		for range each {
			a.dawdle()
			tickets = append(tickets, byte(counter.Add(1)-1))
		}
		total, whole := each*(1+len(over)), !slices.ContainsFunc(over, a.doomed)
		// A handler that calls Goexit would take along the goroutine that Wait has lent it.
		if whole && !a.round.taken[fmt.Sprint("exits on ", to)] {
			testbed.Check(a, region.Wait(a.ctx, func() bool { return counter.Load() == uint32(total) }))
		}
		for _, l := range over {
			if theirs, _ := a.hear(l); !a.doomed(l) {
				tickets = append(tickets, theirs...)
			}
		}
		slices.Sort(tickets)
		if !a.doomed(noLink) && (len(slices.Compact(slices.Clone(tickets))) != len(tickets) || int(tickets[len(tickets)-1]) >= total) {
			a.Fatalf("%d additions fetched %v", total, tickets)
		}
	})
})

// A peer keeps putting, and gives some puts up, while the owner closes the region.
// No put may bring bytes from after it ended, or change the memory once it is closed.
var _ = addOperation("revoke", 1, func(d *draft) {
	l, from, to := d.direction()
	size := 1 + d.size()
	d.on(to, func(a *actor) {
		memory := make([]byte, size)
		region := a.keep(a.w.Register(memory, weft.RemoteWrite))
		a.say(l, region.Key())
		a.hear(l)
		time.Sleep(testbed.Spread(a.Rand, 3*time.Millisecond))
		a.must(noLink, region.Close())
		if bytes.Contains(memory, testbed.Poisoned(1)) {
			a.Fatalf("a put read its source after it had ended")
		}
		testbed.Poison(memory)
		a.say(l, nil)
		a.hear(l)
		testbed.CheckPoison(a, memory)
	})
	d.on(from, func(a *actor) {
		remote := a.open(l)
		a.say(l, nil)
		// With Sync, a refusal comes to this put and not to another part's Flush.
		put := func(hasty bool) error {
			buf := a.source(testbed.Pattern(size, a.Int()))
			defer buf.release()
			_, err := a.wait(a.patience(hasty), remote.StartPut(0, buf.Buffer, weft.Sync))
			return err
		}
		for range 6 {
			if err := put(oneIn(a.Rand, 2)); !a.gaveUp(err) && !errors.Is(err, weft.ErrAccess) {
				a.must(l, err)
			}
		}
		if _, ok := a.hear(l); !ok {
			return
		}
		if err := put(false); !errors.Is(err, weft.ErrAccess) {
			a.must(l, err)
			a.Errorf("a put to a closed region succeeded")
		}
		a.say(l, nil)
	})
})
