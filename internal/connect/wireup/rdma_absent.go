//go:build !(rdma && cgo && linux)

package wireup

import "github.com/weft-hpc/weft/internal/transport/rc"

func driveRings(rc.Device) (rc.Device, error) { panic("this build opens no verbs device") }
