//go:build !amd64

package shmem

import "reflect"

func sumVectors(_, _ []byte, _ reflect.Kind) int { return 0 }
