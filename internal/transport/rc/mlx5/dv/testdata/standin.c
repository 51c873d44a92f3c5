// Stands in for libmlx5, with queues in ordinary memory. A handle is the start of
// a zeroed block that the test owns: the doorbell record, the register at 512,
// and the ring at 1024.
#include <errno.h>
#include <infiniband/mlx5dv.h>

bool mlx5dv_is_supported(struct ibv_device *device) { return device != NULL; }

int mlx5dv_init_obj(struct mlx5dv_obj *obj, uint64_t types) {
	if (types & MLX5DV_OBJ_CQ) {
		char *at = (char *)obj->cq.in;
		*obj->cq.out = (struct mlx5dv_cq){
			.dbrec = (__be32 *)at, .cq_uar = at + 512, .buf = at + 1024,
			.cqe_cnt = 16, .cqe_size = 64, .cqn = 0x77,
		};
		for (int i = 0; i < 16; i++)
			((struct mlx5_cqe64 *)(at + 1024))[i].op_own = MLX5_CQE_INVALID << 4;
	}
	if (types & MLX5DV_OBJ_SRQ) {
		char *at = (char *)obj->srq.in;
		*obj->srq.out = (struct mlx5dv_srq){ .dbrec = (__be32 *)at, .buf = at + 1024, .stride = 32, .tail = 7 };
		for (int i = 0; i < 7; i++)
			((struct mlx5_wqe_srq_next_seg *)(at + 1024 + 32 * i))->next_wqe_index = htobe16(i + 1);
	}
	if (types & MLX5DV_OBJ_QP) {
		char *at = (char *)obj->qp.in;
		if (!at)
			return EINVAL;
		*obj->qp.out = (struct mlx5dv_qp){ .dbrec = (__be32 *)at, .bf = { at + 512, 256 }, .sq = { at + 1024, 32, 64 } };
	}
	return 0;
}
