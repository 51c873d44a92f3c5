// Intsort is the integer sort of the NAS Parallel Benchmarks, class S. Each PE
// owns a range of values. In every round the others reserve room in its array
// with a fetch-add and put the keys of that range there, and it counts them.
//
//	go build ./examples/intsort
//	weft run -n 4 ./intsort
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/shmem"
)

const (
	numKeys = 1 << 16
	maxKey  = 1 << 11
	rounds  = 10
)

// The benchmark's check: in round t, below+t*drift keys are less than the key at index.
var probes = []struct{ index, below, drift int }{
	{48427, 0, 1}, {17148, 18, 1}, {23627, 346, 1}, {62548, 64917, -1}, {4431, 65463, -1},
}

func main() {
	pe, err := shmem.Init(context.Background(), weft.Config{})
	if err != nil {
		log.Fatal(err)
	}
	// Exiting without Close tells the other PEs that this one has failed.
	if err := report(pe); err != nil {
		log.Fatal(err)
	}
	if err := pe.Close(); err != nil {
		log.Fatal(err)
	}
}

func report(pe *shmem.PE) error {
	sorted, err := sortKeys(pe)
	if err != nil {
		return err
	}
	if len(sorted) != numKeys || !slices.IsSorted(sorted) {
		return errors.New("the keys are not sorted")
	}
	if pe.Rank() == 0 {
		fmt.Printf("sorted %d keys; all %d rounds verified\n", len(sorted), rounds)
	}
	return nil
}

// generate returns the keys from index first up to end.
func generate(first, end int) []int32 {
	const modulus = 1 << 46
	var keys []int32
	x := uint64(314159265)
	for i := range end {
		var sum uint64
		for range 4 {
			x = x * 1220703125 % modulus
			sum += x
		}
		if i >= first {
			keys = append(keys, int32(maxKey/4*sum/modulus))
		}
	}
	return keys
}

type sorter struct {
	pe    *shmem.PE
	first int     // the index of keys[0] among all
	keys  []int32 // this PE's share of the input

	inbox  shmem.Array[int32]
	filled shmem.Array[int64] // by round, how much of inbox is taken
}

// sortKeys runs all the rounds, and returns the keys of the last in order.
func sortKeys(pe *shmem.PE) (_ []int32, err error) {
	s := &sorter{pe: pe, first: numKeys * pe.Rank() / pe.Size()}
	s.keys = generate(s.first, numKeys*(pe.Rank()+1)/pe.Size())
	if s.inbox, err = shmem.Alloc[int32](pe, numKeys); err != nil {
		return nil, err
	}
	if s.filled, err = shmem.Alloc[int64](pe, rounds+1); err != nil {
		return nil, err
	}
	var counts []int
	for t := 1; t <= rounds; t++ {
		s.set(t, t)
		s.set(t+rounds, maxKey-t)
		if counts, err = s.count(t); err != nil {
			return nil, err
		}
		if err := s.verify(t, counts); err != nil {
			return nil, err
		}
	}
	var mine []int32
	for key, n := range counts {
		mine = append(mine, slices.Repeat([]int32{int32(key)}, n)...)
	}
	return shmem.Collect(pe.World(), mine)
}

func (s *sorter) has(index int) bool { return index >= s.first && index < s.first+len(s.keys) }

func (s *sorter) set(index, key int) {
	if s.has(index) {
		s.keys[index-s.first] = int32(key)
	}
}

// count sends every key to its owner, and returns how often this PE got each value.
func (s *sorter) count(round int) ([]int, error) {
	buckets := make([][]int32, s.pe.Size())
	for _, key := range s.keys {
		owner := int(key) * s.pe.Size() / maxKey
		buckets[owner] = append(buckets[owner], key)
	}
	for step := range buckets {
		owner := (s.pe.Rank() + step) % s.pe.Size() // so that not all start with the same one
		at, err := shmem.Fetch(s.filled, owner, round, weft.Add, int64(len(buckets[owner])))
		if err != nil {
			return nil, err
		}
		if err := s.inbox.StartPut(owner, int(at), buckets[owner]); err != nil {
			return nil, err
		}
	}
	if err := s.pe.Barrier(); err != nil {
		return nil, err
	}
	counts := make([]int, maxKey)
	for _, key := range s.inbox.Local()[:s.filled.Local()[round]] {
		counts[key]++
	}
	return counts, s.pe.Barrier() // The next round overwrites the inbox.
}

func (s *sorter) verify(round int, counts []int) error {
	keys, below := make([]int, len(probes)), make([]int, len(probes))
	for i, p := range probes {
		if s.has(p.index) {
			keys[i] = int(s.keys[p.index-s.first])
		}
	}
	if err := shmem.Reduce(s.pe.World(), keys, shmem.Sum); err != nil {
		return err
	}
	for i, key := range keys {
		for _, n := range counts[:key] {
			below[i] += n
		}
	}
	if err := shmem.Reduce(s.pe.World(), below, shmem.Sum); err != nil {
		return err
	}
	for i, p := range probes {
		if want := p.below + round*p.drift; below[i] != want {
			return fmt.Errorf("round %d: %d keys are below the one at index %d, want %d", round, below[i], p.index, want)
		}
	}
	return nil
}
