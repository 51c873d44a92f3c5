// Randomaccess is the RandomAccess kernel of the HPC Challenge: updates to random
// words of a table that is spread over the PEs, each one a remote atomic.
//
//	go build ./examples/randomaccess
//	weft run -n 4 ./randomaccess -bits 22
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/shmem"
)

func main() {
	bits := flag.Int("bits", 22, "the table has 2^bits words")
	flag.Parse()
	pe, err := shmem.Init(context.Background(), weft.Config{})
	if err != nil {
		log.Fatal(err)
	}
	// Exiting without Close tells the other PEs that this one has failed.
	if err := report(pe, *bits); err != nil {
		log.Fatal(err)
	}
	if err := pe.Close(); err != nil {
		log.Fatal(err)
	}
}

func report(pe *shmem.PE, bits int) error {
	t, err := newTable(pe, bits)
	if err != nil {
		return err
	}
	start := time.Now()
	if err := t.update(); err != nil {
		return err
	}
	elapsed := time.Since(start)
	wrong, err := t.replay()
	if err != nil {
		return err
	}
	if wrong != 0 {
		return fmt.Errorf("%d words are wrong", wrong)
	}
	if pe.Rank() == 0 {
		fmt.Printf("%d updates, %.4f GUPS, %d errors\n", t.updates(), float64(t.updates())/elapsed.Seconds()/1e9, wrong)
	}
	return nil
}

// A table is divided among the PEs in blocks. The last block may reach beyond it.
type table struct {
	pe          *shmem.PE
	words       shmem.Array[uint64]
	size, block int
}

// newTable returns a table in which each word holds its index.
func newTable(pe *shmem.PE, bits int) (*table, error) {
	if bits < 0 || bits > 40 {
		return nil, fmt.Errorf("want 0 to 40 bits, not %d", bits)
	}
	t := &table{pe: pe, size: 1 << bits, block: (1<<bits + pe.Size() - 1) / pe.Size()}
	var err error
	if t.words, err = shmem.Alloc[uint64](pe, t.block); err != nil {
		return nil, err
	}
	local := t.words.Local()
	for i := range local {
		local[i] = uint64(pe.Rank()*t.block + i)
	}
	return t, pe.Barrier()
}

func (t *table) updates() int { return 4 * t.size }

func (t *table) place(r uint64) (rank, i int) {
	index := int(r & uint64(t.size-1))
	return index / t.block, index % t.block
}

// update applies this PE's share of the sequence.
func (t *table) update() error {
	first, end := t.updates()*t.pe.Rank()/t.pe.Size(), t.updates()*(t.pe.Rank()+1)/t.pe.Size()
	r := after(first)
	for range end - first {
		r = next(r)
		rank, i := t.place(r)
		if err := shmem.Update(t.words, rank, i, weft.Xor, r); err != nil {
			return err
		}
	}
	return t.pe.Barrier()
}

// replay has every PE run the whole sequence serially on its own block, which
// undoes it. It returns how many words of the table do not hold their index again.
func (t *table) replay() (int, error) {
	local, r := t.words.Local(), uint64(1)
	for range t.updates() {
		r = next(r)
		if rank, i := t.place(r); rank == t.pe.Rank() {
			local[i] ^= r
		}
	}
	wrong := []int{0}
	for i, word := range local {
		if word != uint64(t.pe.Rank()*t.block+i) {
			wrong[0]++
		}
	}
	err := shmem.Reduce(t.pe.World(), wrong, shmem.Sum)
	return wrong[0], err
}

// next multiplies by x, in polynomials over GF(2) modulo x^64 + x^2 + x + 1.
func next(r uint64) uint64 { return r<<1 ^ 7*(r>>63) }

// after returns the value n steps from 1, which is x^n, by repeated squaring.
func after(n int) uint64 {
	r := uint64(1)
	for power := next(1); n > 0; n, power = n/2, multiply(power, power) {
		if n%2 == 1 {
			r = multiply(r, power)
		}
	}
	return r
}

func multiply(a, b uint64) (product uint64) {
	for ; b != 0; a, b = next(a), b>>1 {
		product ^= a * (b & 1)
	}
	return product
}
