// Package list has an intrusive queue, in which adding and removing allocate
// nothing and take constant time.
package list

// A List is a queue of values. The zero value is empty.
type List[T any] struct{ head, tail *Node[T] }

// A Node is embedded in its value, and is in one list at most.
type Node[T any] struct {
	prev, next *Node[T]
	list       *List[T]
	value      T
}

// Empty reports whether the list has no values.
func (l *List[T]) Empty() bool { return l.head == nil }

// Several reports whether the list has more than one value.
func (l *List[T]) Several() bool { return l.head != l.tail }

// First returns the value at the head, or the zero value.
func (l *List[T]) First() (v T) {
	if l.head == nil {
		return v
	}
	return l.head.value
}

// Last returns the value at the tail, or the zero value.
func (l *List[T]) Last() (v T) {
	if l.tail == nil {
		return v
	}
	return l.tail.value
}

// Pop removes the head of a list that is not empty, and returns its value.
func (l *List[T]) Pop() T {
	n := l.head
	if l.head = n.next; n.next != nil {
		n.next.prev, n.next = nil, nil
	} else {
		l.tail = nil
	}
	n.list = nil
	return n.value
}

// Push adds v at the tail, through its node n, which is in no list.
func (l *List[T]) Push(n *Node[T], v T) {
	n.prev, n.list, n.value = l.tail, l, v
	if l.tail != nil {
		l.tail.next = n
	} else {
		l.head = n
	}
	l.tail = n
}

// PushFront is Push at the head.
func (l *List[T]) PushFront(n *Node[T], v T) {
	n.next, n.list, n.value = l.head, l, v
	if l.head != nil {
		l.head.prev = n
	} else {
		l.tail = n
	}
	l.head = n
}

// All yields the values from head to tail. The loop may remove the value that it was given.
func (l *List[T]) All(yield func(T) bool) {
	for n := l.head; n != nil; {
		v := n.value
		if n = n.next; !yield(v) {
			return
		}
	}
}

// Listed reports whether n is in a list.
func (n *Node[T]) Listed() bool { return n.list != nil }

// In reports whether n is in l.
func (n *Node[T]) In(l *List[T]) bool { return n.list == l }

// Remove takes n out of its list, if it is in one.
func (n *Node[T]) Remove() {
	l := n.list
	if l == nil {
		return
	}
	if n.prev != nil {
		n.prev.next = n.next
	} else {
		l.head = n.next
	}
	if n.next != nil {
		n.next.prev = n.prev
	} else {
		l.tail = n.prev
	}
	n.prev, n.next, n.list = nil, nil, nil
}

// MoveToBack moves n to the tail of its list, if it is in one.
func (n *Node[T]) MoveToBack() {
	if l := n.list; l != nil && l.tail != n {
		n.Remove()
		l.Push(n, n.value)
	}
}

// FirstNode returns the node at the head, or nil.
func (l *List[T]) FirstNode() *Node[T] { return l.head }
