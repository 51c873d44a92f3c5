// Package rdma tests what is particular to the RDMA transports, through the
// public API. Tests that need a real device run with -tags rdma where there is
// one, as in scripts/softroce-vm; the others also run on a simulated device.
package rdma
