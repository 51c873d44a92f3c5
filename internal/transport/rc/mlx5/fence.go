//go:build amd64 || arm64

package mlx5

// haveFences says that this processor's barriers towards a device are known.
const haveFences = true

// ringBlueFlame stores value in record, behind all earlier stores, and then
// copies n bytes, a positive multiple of blockSize, to register. They start at
// offset start of ring and wrap at its end. The copy has left the processor's
// write-combining buffers when it returns, since the goroutine may then move.
//
//go:noescape
func ringBlueFlame(record *uint32, value uint32, register *byte, ring []byte, start, n int)

// ringDoorbell is like ringBlueFlame, but writes only word, in a single store.
//
//go:noescape
func ringDoorbell(record *uint32, value uint32, register *byte, word uint64)

// publish stores value in record, where the NIC sees it only after all earlier
// loads and stores have happened.
//
//go:noescape
func publish(record *uint32, value uint32)

// loadFence keeps later loads behind the one that saw a completion's owner bit.
func loadFence()
