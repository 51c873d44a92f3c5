// Package clib builds and installs the C libraries, on Linux: libweft.so (folder weft)
// and libweftshmem.so (folder openshmem). Each is plain C, and on first use loads
// libweft-go.so (folder gohalf), which holds the Go side of both.
package clib
