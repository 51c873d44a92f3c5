//go:build weftsim

package progress

import "github.com/weft-hpc/weft/internal/testing/sim/world"

// A scheduler asks the simulator's.
type scheduler struct{}

func (*scheduler) init()                {}
func (*scheduler) othersRunnable() bool { return world.OthersRunnable() }
func (*scheduler) full() bool           { return world.GOMAXPROCS(0) == 1 }
