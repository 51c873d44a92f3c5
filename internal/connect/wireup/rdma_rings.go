//go:build rdma && cgo && linux

package wireup

import (
	"github.com/weft-hpc/weft/internal/transport/rc"
	"github.com/weft-hpc/weft/internal/transport/rc/mlx5/dv"
	"github.com/weft-hpc/weft/internal/transport/rc/verbs"
)

// driveRings turns a verbs device into an mlx5 one, or closes it.
func driveRings(dev rc.Device) (rc.Device, error) { return dv.Open(dev.(*verbs.Device)) }
