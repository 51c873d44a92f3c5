// Package cpu has what sync/atomic lacks for memory that other processes and
// devices share: barriers, release stores, narrow atomics and prefetching. It
// also tells the race detector about orderings that it cannot see.
//
// amd64 and arm64 use assembly. Other architectures fall back on sync/atomic.
package cpu

// An Op is an operation of [Atomic].
type Op uint8

// The operations of [Atomic]. The assembly depends on their order.
const (
	Add Op = iota
	And
	Or
	Xor
	Swap
	CompareSwap
	Load
)

// CacheLine is the step of [PrefetchWrite] and [Stream].
const CacheLine = 64
