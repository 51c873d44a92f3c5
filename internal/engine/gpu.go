package engine

import (
	"github.com/weft-hpc/weft/internal/engine/region"
	"github.com/weft-hpc/weft/internal/mem/gpu"
)

// AddGPU returns a region of m, which it closes even if it fails.
func (w *Worker) AddGPU(m *gpu.Memory, access region.Access) (*region.Region, error) {
	w.node.UseGPU(m.Info.BusID)
	return w.Regions.AddGPU(m, access, w.node.WarnOfStaging)
}
