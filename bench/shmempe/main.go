// Shmempe is weft's side of the shmem rows.
//
//	shmempe [DIR]
//	shmempe once FIGURE
//
// It takes orders as ../peers/orders.h describes, or prints one figure of a new job.
// Without arguments it only starts and ends.
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/shmem"
)

// A member is a PE with the buffers of the current order.
type member struct {
	*shmem.PE
	word     shmem.Array[int64]
	size     int
	src, dst []byte // each has a block of size bytes for every PE
	sums     []int64

	array   shmem.Array[int64] // has twice the length of sums
	signals shmem.Array[uint64]
	laps    uint64 // the last value of a signal
	lock    *shmem.Lock
	context *shmem.Context

	link link
	kept []byte // is a result that must not be optimized away
}

var works = map[string]func(m *member, n int64){
	"fetch-add": func(m *member, n int64) {
		if m.Rank() != 0 {
			return
		}
		word := m.word
		for range n {
			_, err := shmem.Fetch(word, 1, 0, weft.Add, 1)
			check(err)
		}
	},
	"put-rate": func(m *member, n int64) {
		if m.Rank() != 0 {
			return
		}
		word, src := m.word, []int64{0}
		for i := int64(1); i <= n; i++ {
			src[0] = i
			check(word.Put(1, 0, src))
			if i%32 == 0 {
				check(m.Quiet())
			}
		}
	},
	"barrier": func(m *member, n int64) {
		for range n {
			check(m.Barrier())
		}
	},
	"reduce": func(m *member, n int64) {
		for i := range n {
			m.sums[0] = i
			check(shmem.Reduce(m.World(), m.sums, shmem.Sum))
			if m.sums[0] != i*int64(m.Size()) {
				log.Fatal("wrong sum")
			}
		}
	},
	"broadcast": func(m *member, n int64) {
		for range n {
			check(shmem.Broadcast(m.World(), 0, m.dst[:m.size]))
		}
	},
	"all-to-all": func(m *member, n int64) {
		for range n {
			check(shmem.AllToAll(m.World(), m.dst, m.src))
		}
	},
}

func main() {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	pe, err := shmem.Init(ctx, weft.Config{})
	check(err)
	switch len(os.Args) {
	case 2:
		m := &member{PE: pe, word: must(shmem.Alloc[int64](pe, 1)), signals: must(shmem.Alloc[uint64](pe, signals)), context: pe.NewContext()}
		m.lock = must(shmem.NewLock(pe)) // The third allocation of two PEs has its home on rank 1.
		m.obey(os.Args[1])
	case 3:
		once(pe, os.Args[2])
	}
	check(pe.Close())
}

func (m *member) obey(dir string) {
	orders, err := os.Open(filepath.Join(dir, strconv.Itoa(m.Rank())))
	check(err)
	defer orders.Close()
	for lines := bufio.NewScanner(orders); lines.Scan(); {
		var name string
		var size, window int
		var count int64
		_, err := fmt.Sscan(lines.Text(), &name, &size, &window, &count)
		check(err)
		if size != m.size {
			m.resize(size)
		}
		work, barrier := m.find(name)
		work(m, count/5+1)
		barrier()
		start := time.Now()
		work(m, count)
		barrier()
		if m.Rank() == 0 {
			fmt.Println("nanos", float64(time.Since(start))/float64(count))
		}
	}
}

// find returns a work, and the barrier in which a PE serves that work's operations.
func (m *member) find(name string) (work func(*member, int64), barrier func()) {
	if work = plainWorks[name]; work != nil {
		if len(m.link.theirs) != len(m.sums) {
			m.connect()
		}
		return work, func() { m.swap(nil, nil) }
	}
	if work = works[name]; work == nil {
		work = operationWorks[name]
	}
	if work == nil {
		log.Fatalf("there is no work %q", name)
	}
	return work, func() { check(m.Barrier()) }
}

func (m *member) resize(size int) {
	if m.size > 0 {
		check(m.array.Free())
	}
	m.array = must(shmem.Alloc[int64](m.PE, size/4))
	m.size, m.sums = size, make([]int64, size/8)
	m.src, m.dst = make([]byte, size*m.Size()), make([]byte, size*m.Size())
	for i := range m.src {
		m.src[i], m.dst[i] = 1, 1 // Memory that was never written would all be one page of zeros.
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
