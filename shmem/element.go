package shmem

import (
	"fmt"
	"reflect"
	"sync"
	"unsafe" // elements travel as their bytes
)

func sizeOf[T any]() int {
	var v T
	return int(unsafe.Sizeof(v))
}

func bytesOf[T any](s []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(s))), len(s)*sizeOf[T]())
}

// elementsOf is the inverse of bytesOf, for a T that is not empty.
func elementsOf[T any](b []byte) []T {
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(b))), len(b)/sizeOf[T]())
}

// aligned returns n bytes that can hold any element type.
func aligned(n int) []byte { return bytesOf(make([]uint64, (n+7)/8))[:n] }

func overlap(a, b []byte) bool {
	p, q := uintptr(unsafe.Pointer(unsafe.SliceData(a))), uintptr(unsafe.Pointer(unsafe.SliceData(b)))
	return len(a) > 0 && len(b) > 0 && p < q+uintptr(len(b)) && q < p+uintptr(len(a))
}

var plainTypes sync.Map // the composite types that have passed checkType

// checkType refuses a type whose bytes would mean nothing in another process.
func checkType[T any]() error {
	t := reflect.TypeFor[T]()
	if t.Kind() <= reflect.Complex128 {
		return nil
	}
	if _, ok := plainTypes.Load(t); ok {
		return nil
	}
	if part := pointerIn(t); part != nil {
		return fmt.Errorf("element type %v holds a pointer (%v), which would mean nothing on another PE", t, part)
	}
	plainTypes.Store(t, nil)
	return nil
}

// pointerIn returns the first part of t that is or has a pointer.
func pointerIn(t reflect.Type) reflect.Type {
	switch kind := t.Kind(); {
	case kind <= reflect.Complex128:
		return nil
	case kind == reflect.Array:
		return pointerIn(t.Elem())
	case kind == reflect.Struct:
		for field := range t.Fields() {
			if part := pointerIn(field.Type); part != nil {
				return part
			}
		}
		return nil
	}
	return t
}
