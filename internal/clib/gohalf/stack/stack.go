// Package stack grows a goroutine's stack without touching its pages.
package stack

// Grow makes the caller's stack 8 MiB long. It is assembly, because the compiler
// would move so large a variable to the heap.
func Grow()
