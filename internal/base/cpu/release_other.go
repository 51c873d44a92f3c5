//go:build !amd64

package cpu

import "sync/atomic"

// StoreRelease32 stores v after every earlier load and store.
func StoreRelease32(p *uint32, v uint32) { atomic.StoreUint32(p, v) }

// StoreRelease64 is [StoreRelease32] for an aligned 8-byte word.
func StoreRelease64(p *uint64, v uint64) { atomic.StoreUint64(p, v) }
