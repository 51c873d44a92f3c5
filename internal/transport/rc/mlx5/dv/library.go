//go:build rdma && linux && cgo

package dv

/*
#cgo LDFLAGS: -ldl
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <infiniband/mlx5dv.h>

struct weft_dv {
	__typeof__(mlx5dv_init_obj) *init_obj;
	__typeof__(mlx5dv_is_supported) *is_supported;
	char failure[256];
};

// The versions matter: mlx5dv_init_obj at MLX5_1.0 gives cq_uar another meaning.
static void dv_load(struct weft_dv *dv, _GoString_ file) {
	void *lib = dlopen(_GoStringPtr(file), RTLD_NOW);
	if (lib && (dv->init_obj = dlvsym(lib, "mlx5dv_init_obj", "MLX5_1.2")))
		dv->is_supported = dlvsym(lib, "mlx5dv_is_supported", "MLX5_1.8");
	if (!dv->is_supported)
		snprintf(dv->failure, sizeof dv->failure, "%s", dlerror());
}

static bool dv_drives(struct weft_dv *dv, struct ibv_context *context) {
	return dv->is_supported(context->device);
}

static int dv_rings(struct weft_dv *dv, struct ibv_cq *cq, struct mlx5dv_cq *cq_out,
		struct ibv_srq *srq, struct mlx5dv_srq *srq_out) {
	struct mlx5dv_obj obj = { .cq = { cq, cq_out }, .srq = { srq, srq_out } };
	return dv->init_obj(&obj, MLX5DV_OBJ_CQ | MLX5DV_OBJ_SRQ);
}

static int dv_send_ring(struct weft_dv *dv, struct ibv_qp *qp, struct mlx5dv_qp *out) {
	struct mlx5dv_obj obj = { .qp = { qp, out } };
	return dv->init_obj(&obj, MLX5DV_OBJ_QP);
}
*/
import "C"

import (
	"errors"
	"fmt"
	"sync"
	"syscall"
	"unsafe" // to view the provider's memory as slices

	"github.com/weft-hpc/weft/internal/transport/rc/mlx5"
)

// A library is libmlx5, which stays loaded.
type library struct{ dv C.struct_weft_dv }

var installed = sync.OnceValues(func() (*library, error) { return load("libmlx5.so.1") })

func load(file string) (*library, error) {
	lib := new(library)
	if C.dv_load(&lib.dv, file+"\x00"); lib.dv.is_supported == nil {
		return nil, errors.New(C.GoString(&lib.dv.failure[0]))
	}
	return lib, nil
}

// drives reports whether an ibv_context belongs to the mlx5 provider.
func (l *library) drives(context unsafe.Pointer) bool {
	return bool(C.dv_drives(&l.dv, (*C.struct_ibv_context)(context)))
}

// doorbellSize is what the NIC reads of a register without BlueFlame.
const doorbellSize = 8

// rings also tells the provider to leave the completion queue alone from now
// on, even when a queue pair is destroyed.
func (l *library) rings(cq, srq unsafe.Pointer) (c mlx5.CompletionMemory, r mlx5.ReceiveMemory, err error) {
	var completions C.struct_mlx5dv_cq
	var receives C.struct_mlx5dv_srq
	if code := C.dv_rings(&l.dv, (*C.struct_ibv_cq)(cq), &completions, (*C.struct_ibv_srq)(srq), &receives); code != 0 {
		return c, r, initError(code)
	}
	c = mlx5.CompletionMemory{
		Ring:      view(completions.buf, completions.cqe_cnt, completions.cqe_size),
		EntrySize: int(completions.cqe_size),
		Record:    (*[2]uint32)(unsafe.Pointer(completions.dbrec)),
		Page:      view(completions.cq_uar, 1, C.MLX5_CQ_DOORBELL+doorbellSize),
		Number:    uint32(completions.cqn),
	}
	// A new list runs from entry 0 to its tail. The provider may keep more
	// entries behind that, which are not for posting.
	r = mlx5.ReceiveMemory{
		Ring:   view(receives.buf, receives.tail+1, receives.stride),
		Record: (*uint32)(unsafe.Pointer(receives.dbrec)),
		Stride: int(receives.stride),
		Head:   int(receives.head),
		Tail:   int(receives.tail),
	}
	return c, r, nil
}

func (l *library) sendRing(qp unsafe.Pointer) (mlx5.SendMemory, error) {
	var q C.struct_mlx5dv_qp
	if code := C.dv_send_ring(&l.dv, (*C.struct_ibv_qp)(qp), &q); code != 0 {
		return mlx5.SendMemory{}, initError(code)
	}
	if q.sq.stride != C.MLX5_SEND_WQE_BB {
		return mlx5.SendMemory{}, fmt.Errorf("send blocks of %d bytes", q.sq.stride)
	}
	return mlx5.SendMemory{
		Ring:      view(q.sq.buf, q.sq.wqe_cnt, q.sq.stride),
		Record:    (*[2]uint32)(unsafe.Pointer(q.dbrec)),
		Register:  view(q.bf.reg, 1, max(2*q.bf.size, doorbellSize)),
		BlueFlame: int(q.bf.size),
	}, nil
}

// view returns nil for a null pointer, which package mlx5 then refuses.
func view(p unsafe.Pointer, count, size C.uint32_t) []byte {
	if p == nil {
		return nil
	}
	return unsafe.Slice((*byte)(p), int(count)*int(size))
}

func initError(code C.int) error {
	return fmt.Errorf("mlx5dv_init_obj: %w", syscall.Errno(max(code, -code)))
}
