// Shmempe is weft's side of the shmem rows. ../peers/oshmem.c does the same with OpenSHMEM.
//
//	shmempe WORK NANOS
//
// It repeats WORK in ever longer rounds until one lasts NANOS, and prints the
// mean time of an operation in that round.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strconv"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/shmem"
)

var works = map[string]func(pe *shmem.PE, word shmem.Array[int64], n int64){
	"fetch-add": func(pe *shmem.PE, word shmem.Array[int64], n int64) {
		if pe.Rank() != 0 {
			return
		}
		for range n {
			_, err := shmem.Fetch(word, 1, 0, weft.Add, 1)
			check(err)
		}
	},
	"put-rate": func(pe *shmem.PE, word shmem.Array[int64], n int64) {
		if pe.Rank() != 0 {
			return
		}
		src := []int64{0}
		for i := int64(1); i <= n; i++ {
			src[0] = i
			check(word.Put(1, 0, src))
			if i%32 == 0 {
				check(pe.Quiet())
			}
		}
	},
	"barrier": func(pe *shmem.PE, _ shmem.Array[int64], n int64) {
		for range n {
			check(pe.Barrier())
		}
	},
	"reduce": func(pe *shmem.PE, _ shmem.Array[int64], n int64) {
		sum := []int64{0}
		for i := range n {
			sum[0] = i
			check(shmem.Reduce(pe.World(), sum, shmem.Sum))
			if sum[0] != i*int64(pe.Size()) {
				log.Fatal("wrong sum")
			}
		}
	},
}

func main() {
	if len(os.Args) != 3 || os.Args[1] != "job" && works[os.Args[1]] == nil {
		log.Fatal("usage: shmempe job|fetch-add|put-rate|barrier|reduce NANOS")
	}
	least, err := strconv.ParseInt(os.Args[2], 10, 64)
	check(err)
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	pe, err := shmem.Init(ctx, weft.Config{})
	check(err)
	if os.Args[1] != "job" {
		measure(pe, os.Args[1], time.Duration(least))
	}
	check(pe.Close())
}

func measure(pe *shmem.PE, name string, least time.Duration) {
	word, err := shmem.Alloc[int64](pe, 1)
	check(err)
	work := works[name]
	work(pe, word, 32) // Connections are made on first use.
	for n := int64(32); ; n *= 2 {
		check(pe.Barrier())
		start := time.Now()
		work(pe, word, n)
		elapsed := []time.Duration{time.Since(start)}
		check(shmem.Broadcast(pe.World(), 0, elapsed))
		if elapsed[0] >= least {
			if pe.Rank() == 0 {
				fmt.Println("nanos", float64(elapsed[0])/float64(n))
			}
			return
		}
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
