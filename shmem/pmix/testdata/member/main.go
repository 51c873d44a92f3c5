// Member is the PE that .ci/steps/launchers starts under the launchers that speak PMIx.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"slices"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/shmem"
	_ "github.com/weft-hpc/weft/shmem/pmix"
)

func main() {
	pe, err := shmem.Init(context.Background(), weft.Config{})
	check(err)
	switch {
	case slices.Contains(os.Args, "child"):
		fmt.Print(pe.Size())
	case !slices.Contains(os.Args, "abort"):
		sum := []int{pe.Rank()}
		check(shmem.Reduce(pe.World(), sum, shmem.Sum))
		size, err := exec.Command(os.Args[0], "child").CombinedOutput()
		check(err)
		fmt.Printf("PE %d of %d: the ranks add up to %d, and my child is a job of %s\n", pe.Rank(), pe.Size(), sum[0], size)
	case pe.Rank() == 1:
		fmt.Println("aborting")
		pe.Abort(7)
	default:
		time.Sleep(time.Hour) // Only the launcher can end these.
	}
	check(pe.Close())
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
