// Stencil lets heat spread over a square plate whose top edge is hot. Each PE has
// a band of rows, and after every step sends its outer rows to its neighbours.
// Signals keep neighbours in step, so the loop needs no barrier.
//
//	go build ./examples/stencil
//	weft run -n 4 ./stencil -size 512 -steps 1000
package main

import (
	"context"
	"flag"
	"fmt"
	"log"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/shmem"
)

const hotEdge = 100

func main() {
	size := flag.Int("size", 512, "cells along a side of the plate")
	steps := flag.Int("steps", 1000, "steps of time")
	flag.Parse()
	pe, err := shmem.Init(context.Background(), weft.Config{})
	if err != nil {
		log.Fatal(err)
	}
	// Exiting without Close tells the other PEs that this one has failed.
	if err := report(pe, *size, *steps); err != nil {
		log.Fatal(err)
	}
	if err := pe.Close(); err != nil {
		log.Fatal(err)
	}
}

func report(pe *shmem.PE, size, steps int) error {
	cells, err := simulate(pe, size, steps)
	if err != nil {
		return err
	}
	heat := []float64{0}
	for _, v := range cells {
		heat[0] += v
	}
	if err := shmem.Reduce(pe.World(), heat, shmem.Sum); err != nil {
		return err
	}
	if pe.Rank() == 0 {
		fmt.Printf("mean temperature after %d steps: %.6f\n", steps, heat[0]/float64(size*size))
	}
	return nil
}

// The elements of the signal array: how many rows have come from each side.
const (
	fromAbove = iota
	fromBelow
)

// simulate returns this PE's rows after the given number of steps.
func simulate(pe *shmem.PE, size, steps int) ([]float64, error) {
	if size < pe.Size() || steps < 0 {
		return nil, fmt.Errorf("want a row for each of the %d PEs and no negative steps, not %d rows and %d steps", pe.Size(), size, steps)
	}
	rowsOf := func(rank int) int { return (rank+1)*size/pe.Size() - rank*size/pe.Size() }
	above, below, rows := pe.Rank()-1, pe.Rank()+1, rowsOf(pe.Rank())

	// A band has a halo row above and below. Steps write the two bands in turn, so
	// a neighbour that is one step ahead never overwrites a row that is being read.
	var bands [2]shmem.Array[float64]
	for i := range bands {
		var err error
		if bands[i], err = shmem.Alloc[float64](pe, (size/pe.Size()+3)*size); err != nil {
			return nil, err
		}
		for x := 0; above < 0 && x < size; x++ {
			bands[i].Local()[x] = hotEdge
		}
	}
	arrived, err := shmem.Alloc[uint64](pe, 2)
	if err != nil {
		return nil, err
	}

	for step := 1; step <= steps; step++ {
		band := bands[step%2]
		cells := band.Local()
		relax(cells, bands[(step-1)%2].Local(), size, rows)

		var sides []int
		if above >= 0 {
			err = band.PutSignal(above, (rowsOf(above)+1)*size, cells[size:][:size], arrived, fromBelow, weft.Add, 1)
			sides = append(sides, fromAbove)
		}
		if below < pe.Size() && err == nil {
			err = band.PutSignal(below, 0, cells[rows*size:][:size], arrived, fromAbove, weft.Add, 1)
			sides = append(sides, fromBelow)
		}
		for _, side := range sides {
			if err == nil {
				_, err = shmem.WaitUntil(arrived, side, func(n uint64) bool { return n >= uint64(step) })
			}
		}
		if err != nil {
			return nil, err
		}
	}
	return bands[steps%2].Local()[size:][:rows*size], nil
}

// relax sets each cell to the mean of its neighbours. The left and right edges stay cold.
func relax(next, last []float64, size, rows int) {
	for y := 1; y <= rows; y++ {
		for i := y*size + 1; i < (y+1)*size-1; i++ {
			next[i] = (last[i-size] + last[i+size] + last[i-1] + last[i+1]) / 4
		}
	}
}
