//go:build rdma && linux && cgo

package dv

import (
	"fmt"
	"unsafe" // the handles of libibverbs' objects

	"github.com/weft-hpc/weft/internal/transport/rc"
	"github.com/weft-hpc/weft/internal/transport/rc/mlx5"
)

// Verbs is a device of package verbs.
type Verbs interface {
	rc.Device
	Name() string
	Handles() (context, cq, srq unsafe.Pointer)
	Notices() int
}

// verbsQueuePair is what such a device's NewQueuePair returns.
type verbsQueuePair interface{ Handle() unsafe.Pointer }

// Open takes over the rings of v, which nothing has used yet. The result owns v,
// which is closed if Open fails.
func Open(v Verbs) (rc.Device, error) { return open(v, installed) }

func open(v Verbs, load func() (*library, error)) (rc.Device, error) {
	lib, err := admit(v, load)
	if err != nil {
		v.Close()
		return nil, err
	}
	return mlx5.New(adapter{v, lib})
}

// admit must come first: libmlx5 would take another driver's objects for its own.
func admit(v Verbs, load func() (*library, error)) (*library, error) {
	lib, err := load()
	if err != nil {
		return nil, &rc.Unusable{
			Reason: "cannot load libmlx5: " + err.Error(),
			Fix:    "install rdma-core's providers (ibverbs-providers on Debian), or use the rc transport",
		}
	}
	if context, _, _ := v.Handles(); !lib.drives(context) {
		return nil, &rc.Unusable{
			Reason: v.Name() + " is not an mlx5 (ConnectX) device",
			Fix:    "use the rc transport, which drives other InfiniBand and RoCE adapters",
		}
	}
	if v.Limits().PairReceives > 0 {
		return nil, &rc.Unusable{Reason: "mlx5 needs a shared receive queue", Fix: "leave shared-receives out of WEFT_RDMA, or use the rc transport"}
	}
	return lib, nil
}

// An adapter implements [mlx5.Adapter].
type adapter struct {
	Verbs
	lib *library
}

func (a adapter) Rings() (mlx5.CompletionMemory, mlx5.ReceiveMemory, error) {
	_, cq, srq := a.Handles()
	return a.lib.rings(cq, srq)
}

func (a adapter) NewConnection() (mlx5.Connection, mlx5.SendMemory, error) {
	q, err := a.NewQueuePair()
	if err != nil {
		return nil, mlx5.SendMemory{}, err
	}
	m, err := a.lib.sendRing(q.(verbsQueuePair).Handle())
	if err != nil {
		q.Close()
		return nil, m, fmt.Errorf("%s: %w", a.Name(), err)
	}
	return q, m, nil
}
