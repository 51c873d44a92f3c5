package world

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"time"
)

// Rand returns the world's generator, which stands in for the functions of math/rand/v2.
func Rand() *rand.Rand { return w.rng }

// Stream stands in for testbed.Rand.
func Stream(stream int) *rand.Rand { return rand.New(rand.NewPCG(w.seed, uint64(stream)+1)) }

// N stands in for math/rand/v2's.
func N[Int ~int | ~int32 | ~int64 | ~uint | ~uint32 | ~uint64](n Int) Int {
	return Int(w.rng.Uint64N(uint64(n)))
}

// Read stands in for crypto/rand's.
func Read(b []byte) (int, error) {
	for i := range b {
		b[i] = byte(w.rng.Uint32())
	}
	return len(b), nil
}

// Pick draws one of the values.
func Pick[T any](from ...T) T { return from[w.rng.IntN(len(from))] }

// OneIn is true once in n times.
func OneIn(n int) bool { return w.rng.IntN(n) == 0 }

// Within draws a time from zero to limit.
func Within(limit time.Duration) time.Duration { return N(limit + 1) }

// AddCleanup stands in for runtime's, and does nothing, since no seed steers the garbage collector.
func AddCleanup[T, S any](*T, func(S), S) runtime.Cleanup { return runtime.Cleanup{} }

// Key precedes the storing of k in a map, and gives it a place in the order of All.
func Key[K comparable](k K) K {
	if w.keys != nil && w.keys[k] == 0 {
		w.keys[k] = len(w.keys) + 1
	}
	return k
}

// All stands in for ranging over a map.
func All[M ~map[K]V, K comparable, V any](m M) iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		keys := slices.SortedFunc(maps.Keys(m), func(a, b K) int {
			if order := cmp.Compare(w.keys[a], w.keys[b]); order != 0 {
				return order
			}
			return cmp.Compare(fmt.Sprint(a), fmt.Sprint(b)) // These came from a literal or a library.
		})
		for _, k := range keys {
			if v, ok := m[k]; ok && !yield(k, v) {
				return
			}
		}
	}
}

// Keys stands in for that of package maps.
func Keys[M ~map[K]V, K comparable, V any](m M) iter.Seq[K] {
	return func(yield func(K) bool) { All(m)(func(k K, _ V) bool { return yield(k) }) }
}

// Values stands in for that of package maps.
func Values[M ~map[K]V, K comparable, V any](m M) iter.Seq[V] {
	return func(yield func(V) bool) { All(m)(func(_ K, v V) bool { return yield(v) }) }
}

// DeleteFunc stands in for that of package maps.
func DeleteFunc[M ~map[K]V, K comparable, V any](m M, del func(K, V) bool) {
	for k, v := range All(m) {
		if del(k, v) {
			delete(m, k)
		}
	}
}

// FaultVariable names the environment variable that picks a fault to put back.
const FaultVariable = "WEFTTEST_FAULT"

var fault = os.Getenv(FaultVariable)

// Faulty reports whether the named fault has been put back, to see whether seeds find it.
func Faulty(name string) bool { return name == fault }
