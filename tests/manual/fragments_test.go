package manual

// These are the manual's fragments that need hardware or a launcher, or leave out their checks of errors. They are only compiled.

import (
	"context"
	"fmt"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/cuda"
	"github.com/weft-hpc/weft/shmem"
	"github.com/weft-hpc/weft/weftprom"
)

var _ = func(ctx context.Context, w *weft.Worker, e *weft.Endpoint, tag weft.Tag, n int, runKernel func(uintptr)) error {
	pool, err := cuda.Alloc(w, 0, 1<<30, weft.RemoteRead|weft.RemoteWrite)
	if err != nil {
		return err
	}
	runKernel(cuda.Pointer(pool))
	_, err = e.StartSend(tag, pool.Spans(weft.Span{Len: n})).Wait(ctx)
	return err
}

var _ = func() (*weft.Worker, error) {
	w, err := weft.NewWorker(weft.Config{Interfaces: []string{"eth0", "eth1"}, Reconnect: true})
	return w, err
}

var _ = func(w *weft.Worker, registry *prometheus.Registry) {
	prometheus.WrapRegistererWith(prometheus.Labels{"worker": "one"}, registry).MustRegister(weftprom.NewCollector(w))
}

var _ = func(ctx context.Context, e *weft.Endpoint, tag weft.Tag, matrix []float64, columns, rows int) error {
	column := weft.Strided(matrix[3:], 1, columns, rows)
	_, err := e.StartSend(tag, column).Wait(ctx)
	return err
}

//nolint:ineffassign,staticcheck,wastedassign // The page says that it leaves the checks out.
var _ = func() error {
	pe, err := shmem.Init(context.Background(), weft.Config{})
	inbox, err := shmem.Alloc[int](pe, 1)
	err = inbox.Put((pe.Rank()+1)%pe.Size(), 0, []int{pe.Rank()})
	err = pe.Barrier()
	fmt.Printf("PE %d of %d heard from PE %d\n", pe.Rank(), pe.Size(), inbox.Local()[0])
	err = pe.Close()
	return err
}

var _ = func(pe *shmem.PE) (err error) {
	sum := []int{pe.Rank()}
	err = shmem.Reduce(pe.World(), sum, shmem.Sum)
	return err
}
