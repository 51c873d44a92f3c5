//go:build !cuda

package perf

import (
	"errors"
	"time"

	"github.com/weft-hpc/weft"
)

// Loading the driver would keep the command from being a static binary.
var errNoCUDA = errors.New("built without GPU support; build the command with -tags cuda")

// GPUs says why there are none.
func GPUs() ([]GPU, error) { return nil, errNoCUDA }

func allocOnGPU(*weft.Worker, int) (*weft.Region, error) { return nil, errNoCUDA }

func plainCopies(int, time.Duration) (pinned, within float64, err error) { return 0, 0, errNoCUDA }
