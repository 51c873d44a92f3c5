package main

// These works are for two PEs. Each makes one operation of package shmem and sees it
// complete. plain.go does the same jobs without the package.

import (
	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/shmem"
)

// window is how many operations that do not wait are completed together.
const window = 16

// onFirst returns a work in which rank 0 repeats a step, which is given the count from 1.
func onFirst(step func(m *member, i int64) error) func(*member, int64) {
	return func(m *member, n int64) {
		if m.Rank() == 0 {
			onAll(step)(m, n)
		}
	}
}

func onAll(step func(m *member, i int64) error) func(*member, int64) {
	return func(m *member, n int64) {
		for i := int64(1); i <= n; i++ {
			check(step(m, i))
		}
	}
}

// windowed returns a work whose step is a window of operations and a Quiet.
func windowed(start func(m *member) error) func(*member, int64) {
	return onFirst(func(m *member, _ int64) error {
		for range window {
			check(start(m))
		}
		return m.Quiet()
	})
}

// errorOf drops a result, whatever its type.
func errorOf[T any](_ T, err error) error { return err }

var operationWorks = map[string]func(*member, int64){
	"Put+Quiet": onFirst(func(m *member, _ int64) error {
		check(m.array.Put(1, 0, m.sums))
		return m.Quiet()
	}),
	"Put+QuietRank": onFirst(func(m *member, _ int64) error {
		check(m.array.Put(1, 0, m.sums))
		return m.QuietRank(1)
	}),
	"Put+Context.Quiet": onFirst(func(m *member, _ int64) error {
		check(m.array.In(m.context).Put(1, 0, m.sums))
		return m.context.Quiet()
	}),
	"Get":      onFirst(func(m *member, _ int64) error { return m.array.Get(1, 0, m.sums) }),
	"StartPut": windowed(func(m *member) error { return m.array.StartPut(1, 0, m.sums) }),
	"StartGet": windowed(func(m *member) error { return m.array.StartGet(1, 0, m.sums) }),
	"PutStrided": onFirst(func(m *member, _ int64) error {
		check(m.array.PutStrided(1, 0, 2, m.sums, 1, len(m.sums)))
		return m.Quiet()
	}),
	"GetStrided": onFirst(func(m *member, _ int64) error { return m.array.GetStrided(1, 0, 2, m.sums, 1, len(m.sums)) }),

	"Load":           onFirst(func(m *member, _ int64) error { return errorOf(shmem.Load(m.word, 1, 0)) }),
	"Fetch":          onFirst(func(m *member, _ int64) error { return errorOf(shmem.Fetch(m.word, 1, 0, weft.Add, 1)) }),
	"CompareAndSwap": onFirst(func(m *member, i int64) error { return errorOf(shmem.CompareAndSwap(m.word, 1, 0, i-1, i)) }),
	"Update":         windowed(func(m *member) error { return shmem.Update(m.word, 1, 0, weft.Add, 1) }),

	"PutSignal+WaitUntil": rally(signal, awaitSignal),
	"PutSignal+WaitAny": rally(signal, func(m *member) error {
		_, _, err := shmem.WaitAny(m.signals, 0, signals, func(_ int, v uint64) bool { return v >= m.laps })
		return err
	}),
	"Put+Fence+WaitUntil": rally(func(m *member) error {
		check(m.array.Put(1-m.Rank(), 0, m.sums))
		m.Fence()
		return m.signals.Put(1-m.Rank(), signals-1, []uint64{m.laps})
	}, awaitSignal),

	"Lock": onFirst(func(m *member, _ int64) error {
		check(m.lock.Lock())
		return m.lock.Unlock()
	}),
	"TryLock": onFirst(func(m *member, _ int64) error {
		check(errorOf(m.lock.TryLock()))
		return m.lock.Unlock()
	}),

	"Sync":          onAll(func(m *member, _ int64) error { return m.World().Sync() }),
	"Scan":          onAll(func(m *member, _ int64) error { return shmem.Scan(m.World(), m.sums, shmem.Sum) }),
	"ExclusiveScan": onAll(func(m *member, _ int64) error { return shmem.ExclusiveScan(m.World(), m.sums, shmem.Sum) }),
	"Collect":       onAll(func(m *member, _ int64) error { return errorOf(shmem.Collect(m.World(), m.src[:m.size])) }),
	"Alloc+Free": onAll(func(m *member, _ int64) error {
		a, err := shmem.Alloc[byte](m.PE, m.size)
		check(err)
		return a.Free()
	}),
	"Split+Close": onAll(func(m *member, _ int64) error {
		t, err := m.World().Split(0, 0)
		check(err)
		return t.Close()
	}),
}

// signals is how many WaitAny watches. Only the last is used.
const signals = 4

func signal(m *member) error {
	return m.array.PutSignal(1-m.Rank(), 0, m.sums, m.signals, signals-1, weft.Swap, m.laps)
}

func awaitSignal(m *member) error {
	return errorOf(shmem.WaitUntil(m.signals, signals-1, func(v uint64) bool { return v >= m.laps }))
}

// rally returns a work in which a value goes to rank 1 and back.
func rally(send, await func(*member) error) func(*member, int64) {
	return onAll(func(m *member, _ int64) error {
		m.laps++
		if m.Rank() == 0 {
			check(send(m))
			return await(m)
		}
		check(await(m))
		return send(m)
	})
}
