//go:build !amd64 && !arm64

package mlx5

// haveFences is false, so New refuses and nothing below is reached.
const haveFences = false

const noFences = "mlx5: no device barriers for this processor"

func ringBlueFlame(*uint32, uint32, *byte, []byte, int, int) { panic(noFences) }
func ringDoorbell(*uint32, uint32, *byte, uint64)            { panic(noFences) }
func publish(*uint32, uint32)                                { panic(noFences) }
func loadFence()                                             { panic(noFences) }
