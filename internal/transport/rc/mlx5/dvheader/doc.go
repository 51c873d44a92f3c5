// Package dvheader shows tests what <infiniband/mlx5dv.h> says, since a test file
// cannot use cgo. It is empty without the rdma build tag.
package dvheader
