//go:build rdma && linux && cgo

package dvheader

/*
#include <stddef.h>
#include <string.h>
#include <infiniband/mlx5dv.h>

struct fact { const char *name; unsigned long value; };

#define CONSTANT(c)  { #c, c }
#define SIZE(s)      { #s, sizeof(struct s) }
#define OFFSET(s, f) { #s "." #f, offsetof(struct s, f) }

const struct fact weft_facts[] = {
	CONSTANT(MLX5_SEND_WQE_BB), CONSTANT(MLX5_INLINE_SEG), CONSTANT(MLX5_INVALID_LKEY),
	CONSTANT(MLX5_SND_DBR), CONSTANT(MLX5_CQ_DOORBELL), CONSTANT(MLX5_CQ_DB_REQ_NOT),
	CONSTANT(MLX5_WQE_CTRL_CQ_UPDATE), CONSTANT(MLX5_WQE_CTRL_FENCE),

	CONSTANT(MLX5_OPCODE_SEND), CONSTANT(MLX5_OPCODE_RDMA_WRITE), CONSTANT(MLX5_OPCODE_RDMA_READ),
	CONSTANT(MLX5_OPCODE_ATOMIC_CS), CONSTANT(MLX5_OPCODE_ATOMIC_FA),

	CONSTANT(MLX5_CQE_OWNER_MASK), CONSTANT(MLX5_INLINE_SCATTER_32), CONSTANT(MLX5_INLINE_SCATTER_64),
	CONSTANT(MLX5_CQE_REQ), CONSTANT(MLX5_CQE_RESP_SEND), CONSTANT(MLX5_CQE_REQ_ERR),
	CONSTANT(MLX5_CQE_RESP_ERR), CONSTANT(MLX5_CQE_INVALID),

	CONSTANT(MLX5_CQE_SYNDROME_WR_FLUSH_ERR), CONSTANT(MLX5_CQE_SYNDROME_BAD_RESP_ERR),
	CONSTANT(MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR), CONSTANT(MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR),
	CONSTANT(MLX5_CQE_SYNDROME_REMOTE_OP_ERR), CONSTANT(MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR),
	CONSTANT(MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR), CONSTANT(MLX5_CQE_SYNDROME_REMOTE_ABORTED_ERR),

	SIZE(mlx5_wqe_ctrl_seg), OFFSET(mlx5_wqe_ctrl_seg, opmod_idx_opcode),
	OFFSET(mlx5_wqe_ctrl_seg, qpn_ds), OFFSET(mlx5_wqe_ctrl_seg, fm_ce_se),
	SIZE(mlx5_wqe_raddr_seg), OFFSET(mlx5_wqe_raddr_seg, raddr), OFFSET(mlx5_wqe_raddr_seg, rkey),
	SIZE(mlx5_wqe_atomic_seg), OFFSET(mlx5_wqe_atomic_seg, swap_add), OFFSET(mlx5_wqe_atomic_seg, compare),
	SIZE(mlx5_wqe_data_seg), OFFSET(mlx5_wqe_data_seg, byte_count),
	OFFSET(mlx5_wqe_data_seg, lkey), OFFSET(mlx5_wqe_data_seg, addr),
	SIZE(mlx5_wqe_inl_data_seg),
	SIZE(mlx5_wqe_srq_next_seg), OFFSET(mlx5_wqe_srq_next_seg, next_wqe_index),

	SIZE(mlx5_cqe64), OFFSET(mlx5_cqe64, byte_cnt), OFFSET(mlx5_cqe64, sop_drop_qpn),
	OFFSET(mlx5_cqe64, wqe_counter), OFFSET(mlx5_cqe64, op_own),
	SIZE(mlx5_err_cqe), OFFSET(mlx5_err_cqe, syndrome), OFFSET(mlx5_err_cqe, s_wqe_opcode_qpn),
	OFFSET(mlx5_err_cqe, wqe_counter), OFFSET(mlx5_err_cqe, op_own),
};

enum { weft_fact_count = sizeof weft_facts / sizeof weft_facts[0] };

static struct fact fact_at(int i) { return weft_facts[i]; }

static unsigned kind_shift(void) {
	struct mlx5_cqe64 c = { .op_own = 0x80 };
	return 7 - __builtin_ctz(mlx5dv_get_cqe_opcode(&c));
}

static void send_request(void *to, uint16_t index, uint32_t queue, uint8_t flags,
		uint32_t length, uint32_t key, uintptr_t addr) {
	struct { struct mlx5_wqe_ctrl_seg control; struct mlx5_wqe_data_seg data; } r = {0};
	mlx5dv_set_ctrl_seg(&r.control, index, MLX5_OPCODE_SEND, 0, queue, flags, sizeof r / 16, 0, 0);
	mlx5dv_set_data_seg(&r.data, length, key, addr);
	memcpy(to, &r, sizeof r);
}
*/
import "C"

import "unsafe" // to pass C a buffer

// Facts returns constants by name, sizes by "structure", offsets by
// "structure.field", and the shift in mlx5dv_get_cqe_opcode by that name.
func Facts() map[string]uint64 {
	facts := map[string]uint64{"mlx5dv_get_cqe_opcode": uint64(C.kind_shift())}
	for i := range int(C.weft_fact_count) {
		f := C.fact_at(C.int(i))
		facts[C.GoString(f.name)] = uint64(f.value)
	}
	return facts
}

// Send returns the request that the header's own functions build for a send.
func Send(index uint16, queue uint32, flags uint8, length, key uint32, addr uintptr) (r [32]byte) {
	C.send_request(unsafe.Pointer(&r), C.uint16_t(index), C.uint32_t(queue), C.uint8_t(flags),
		C.uint32_t(length), C.uint32_t(key), C.uintptr_t(addr))
	return r
}
