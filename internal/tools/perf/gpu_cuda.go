//go:build cuda

package perf

import (
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/cuda"
	"github.com/weft-hpc/weft/internal/mem/gpu"
	"github.com/weft-hpc/weft/internal/mem/gpu/nvidia"
	"github.com/weft-hpc/weft/internal/mem/memory"
)

// gpuIndex is the GPU that both sides use. CUDA_VISIBLE_DEVICES says which one that is.
const gpuIndex = 0

// GPUs lists those that this process may use, or says why there are none.
func GPUs() (gpus []GPU, _ error) {
	devices, err := cuda.Devices()
	for _, d := range devices {
		gpus = append(gpus, GPU(d))
	}
	return gpus, err
}

func allocOnGPU(w *weft.Worker, size int) (*weft.Region, error) {
	return cuda.Alloc(w, gpuIndex, size, weft.RemoteRead|weft.RemoteWrite)
}

// plainCopies returns the bytes a second of the driver's own copies of size bytes:
// between the GPU and pinned memory, in the slower direction, and within the GPU.
func plainCopies(size int, d time.Duration) (pinned, within float64, err error) {
	device, err := nvidia.Numbered(gpuIndex)
	if err != nil {
		return 0, 0, err
	}
	m, err := device.Alloc(2 * size)
	if err != nil {
		return 0, 0, err
	}
	defer m.Close()
	// The driver pins whole pages, and refuses one that it has pinned already.
	const margin = 64 << 10
	host := make([]byte, size+2*margin)[margin:][:size]
	unpin, err := device.Pin(host)
	if err != nil {
		return 0, 0, err
	}
	defer unpin()

	onHost, onGPU := memory.Address(host), memory.Address(m.Names)
	var rates [3]float64
	for i, c := range []gpu.Copy{{Dst: onGPU, Src: onHost}, {Dst: onHost, Src: onGPU}, {Dst: onGPU + uint64(size), Src: onGPU}} {
		c.Len = size
		timing, err := Measure(d/3, func(n int) (time.Duration, error) {
			start := time.Now()
			for range n {
				if err := m.Copy([]gpu.Copy{c}); err != nil {
					return 0, err
				}
			}
			return time.Since(start), nil
		})
		if err != nil {
			return 0, 0, err
		}
		rates[i] = float64(size) * 1e9 / timing.Nanos()
	}
	return min(rates[0], rates[1]), rates[2], nil
}
