package shmem_test

import (
	"context"
	"fmt"
	"log"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/shmem"
)

// Started by `weft run -n 4`, this is one PE of four. Here it is alone.
func ExampleInit() {
	pe, err := shmem.Init(context.Background(), weft.Config{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("PE", pe.Rank(), "of", pe.Size())
	if err := pe.Close(); err != nil {
		log.Fatal(err)
	}
	// Output: PE 0 of 1
}

// Each PE writes the square of its rank into the copy of rank 0.
func Example() {
	err := shmem.Run(context.Background(), 4, weft.Config{}, func(pe *shmem.PE) error {
		squares, err := shmem.Alloc[int](pe, pe.Size())
		if err != nil {
			return err
		}
		// Barrier also reports the errors of puts.
		_ = squares.Put(0, pe.Rank(), []int{pe.Rank() * pe.Rank()})
		if err := pe.Barrier(); err != nil {
			return err
		}
		if pe.Rank() == 0 {
			fmt.Println(squares.Local())
		}
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [0 1 4 9]
}

func ExampleArray_PutSignal() {
	err := shmem.Run(context.Background(), 2, weft.Config{}, func(pe *shmem.PE) error {
		text, err := shmem.Alloc[byte](pe, 64)
		if err != nil {
			return err
		}
		length, err := shmem.Alloc[uint64](pe, 1)
		if err != nil {
			return err
		}
		if pe.Rank() == 0 {
			greeting := []byte("hello")
			return text.PutSignal(1, 0, greeting, length, 0, weft.Swap, uint64(len(greeting)))
		}
		n, err := shmem.WaitUntil(length, 0, func(n uint64) bool { return n > 0 })
		fmt.Printf("%s\n", text.Local()[:n])
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: hello
}

// A counter on rank 0 hands out work to whichever PE is free.
func ExampleFetch() {
	err := shmem.Run(context.Background(), 3, weft.Config{}, func(pe *shmem.PE) error {
		next, err := shmem.Alloc[int64](pe, 1)
		if err != nil {
			return err
		}
		sum := []int64{0}
		for {
			task, err := shmem.Fetch(next, 0, 0, weft.Add, 1)
			if err != nil {
				return err
			}
			if task > 100 {
				break
			}
			sum[0] += task
		}
		err = shmem.Reduce(pe.World(), sum, shmem.Sum)
		if pe.Rank() == 0 {
			fmt.Println(sum[0])
		}
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: 5050
}

// Any type without pointers can be reduced. This finds the least value and who has it.
func ExampleReduce() {
	type entry struct{ value, rank int }
	err := shmem.Run(context.Background(), 4, weft.Config{}, func(pe *shmem.PE) error {
		best := []entry{{[]int{7, 9, 3, 8}[pe.Rank()], pe.Rank()}}
		err := shmem.Reduce(pe.World(), best, func(dst, src []entry) {
			for i, e := range src {
				if e.value < dst[i].value || e.value == dst[i].value && e.rank < dst[i].rank {
					dst[i] = e
				}
			}
		})
		if pe.Rank() == 0 {
			fmt.Printf("%+v\n", best[0])
		}
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: {value:3 rank:2}
}

func ExampleTeam_Split() {
	err := shmem.Run(context.Background(), 6, weft.Config{}, func(pe *shmem.PE) error {
		column, err := pe.World().Split(pe.Rank()%2, 0)
		if err != nil {
			return err
		}
		ranks, err := shmem.Collect(column, []int{pe.Rank()})
		if err != nil {
			return err
		}
		if pe.Rank() == 1 {
			fmt.Println(ranks)
		}
		return column.Close()
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [1 3 5]
}

// The PEs add to a float, for which there is no atomic.
func ExampleLock() {
	err := shmem.Run(context.Background(), 4, weft.Config{}, func(pe *shmem.PE) error {
		total, err := shmem.Alloc[float64](pe, 1)
		if err != nil {
			return err
		}
		lock, err := shmem.NewLock(pe)
		if err != nil {
			return err
		}
		if err := lock.Lock(); err != nil {
			return err
		}
		v := []float64{0}
		if err := total.Get(0, 0, v); err != nil {
			return err
		}
		if err := total.Put(0, 0, []float64{v[0] + 0.5}); err != nil {
			return err
		}
		if err := lock.Unlock(); err != nil {
			return err
		}
		err = pe.Barrier()
		if pe.Rank() == 0 {
			fmt.Println(total.Local()[0])
		}
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: 2
}
