// Package fifo is a queue that stops allocating once it has been at its longest.
package fifo

// A Queue is empty as its zero value.
type Queue[T any] struct {
	items   []T // a ring whose length is a power of two
	head, n int
}

// Len returns how many items wait.
func (q *Queue[T]) Len() int { return q.n }

// At returns the item i places behind the oldest. Adding an item may move it.
func (q *Queue[T]) At(i int) *T { return &q.items[(q.head+i)&(len(q.items)-1)] }

// Push adds v behind all others.
func (q *Queue[T]) Push(v T) {
	if q.n == len(q.items) {
		q.grow()
	}
	*q.At(q.n) = v
	q.n++
}

// PushFront adds v ahead of all others.
func (q *Queue[T]) PushFront(v T) {
	if q.n == len(q.items) {
		q.grow()
	}
	q.head = (q.head - 1) & (len(q.items) - 1)
	q.items[q.head] = v
	q.n++
}

// Pop removes the oldest item, which must exist.
func (q *Queue[T]) Pop() T {
	var zero T
	v := q.items[q.head]
	q.items[q.head] = zero
	q.head = (q.head + 1) & (len(q.items) - 1)
	q.n--
	return v
}

func (q *Queue[T]) grow() {
	items := make([]T, max(4, 2*q.n))
	n := copy(items, q.items[q.head:])
	copy(items[n:], q.items[:q.head])
	q.items, q.head = items, 0
}
