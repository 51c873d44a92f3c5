//go:build rdma && cgo

package rdma

const tagged = true
