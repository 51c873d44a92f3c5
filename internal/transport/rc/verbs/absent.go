//go:build !(rdma && cgo && linux)

package verbs

import (
	"math"
	"runtime"

	"github.com/weft-hpc/weft/internal/transport/rc"
)

// Ports says why this build has none.
func Ports() ([]Port, error) { return nil, absent() }

// Open says why this build cannot.
func Open(Port, Options) (rc.Device, error) { return nil, absent() }

// LockedMemoryLimit is no limit, since this build pins nothing.
func LockedMemoryLimit() uint64 { return math.MaxUint64 }

func absent() error {
	if runtime.GOOS != "linux" {
		return &rc.Unusable{Reason: "RDMA is supported only on Linux", Fix: "use the tcp transport"}
	}
	return &rc.Unusable{
		Reason: "built without RDMA",
		Fix:    "install libibverbs-dev or rdma-core-devel, and build with CGO_ENABLED=1 and -tags rdma",
	}
}
