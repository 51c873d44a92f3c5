//go:build !unix

package fault

// nextMapping stands for the low addresses at which Windows places mappings.
func nextMapping() uint64 { return 0 }
