package list

// MaxSpare bounds each pool of idle records.
const MaxSpare = 1024

// Spares keeps idle records for reuse. The zero value is empty.
type Spares[T any] struct{ idle []*T }

// Get returns a record as Put left it, or a zero one.
func (s *Spares[T]) Get() *T {
	last := len(s.idle) - 1
	if last < 0 {
		return new(T)
	}
	v := s.idle[last]
	s.idle = s.idle[:last]
	return v
}

// Put keeps v, unless there are enough.
func (s *Spares[T]) Put(v *T) {
	if len(s.idle) < MaxSpare {
		s.idle = append(s.idle, v)
	}
}

// Trim lets go of the idle records.
func (s *Spares[T]) Trim() { s.idle = nil }
