package engine

// A list is an intrusive queue: adding and removing allocate nothing.
type list[T any] struct{ head, tail *node[T] }

// A node is embedded in its value, and is in one list at most.
type node[T any] struct {
	prev, next *node[T]
	list       *list[T]
	value      *T
}

func (l *list[T]) empty() bool { return l.head == nil }

// first returns the value at the head, or nil.
func (l *list[T]) first() *T {
	if l.head == nil {
		return nil
	}
	return l.head.value
}

func (l *list[T]) push(n *node[T], v *T) {
	n.prev, n.list, n.value = l.tail, l, v
	if l.tail != nil {
		l.tail.next = n
	} else {
		l.head = n
	}
	l.tail = n
}

func (l *list[T]) pushFront(n *node[T], v *T) {
	n.next, n.list, n.value = l.head, l, v
	if l.head != nil {
		l.head.prev = n
	} else {
		l.tail = n
	}
	l.head = n
}

// values returns a copy, for loops that change the list.
func (l *list[T]) values() []*T {
	var all []*T
	for n := l.head; n != nil; n = n.next {
		all = append(all, n.value)
	}
	return all
}

func (n *node[T]) listed() bool { return n.list != nil }

// remove takes n out of its list, if it is in one.
func (n *node[T]) remove() {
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
