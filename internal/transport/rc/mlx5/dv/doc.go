// Package dv sets up the queues of a ConnectX NIC for package mlx5: libibverbs
// makes them, and libmlx5's direct verbs say where their memory is. It stands
// apart because a package with assembly cannot use cgo, and is empty without the
// rdma build tag.
package dv
