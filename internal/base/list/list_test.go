package list

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestAgreesWithSlice(t *testing.T) {
	var (
		l     List[int]
		nodes [8]Node[int]
		want  []int
	)
	rng := rand.New(rand.NewPCG(1, 1))
	for range 10_000 {
		v := rng.IntN(len(nodes))
		n, others := &nodes[v], slices.DeleteFunc(slices.Clone(want), func(w int) bool { return w == v })
		switch choice := rng.IntN(3); {
		case !n.Listed() && choice == 0:
			l.PushFront(n, v)
			want = slices.Insert(want, 0, v)
		case !n.Listed():
			l.Push(n, v)
			want = append(want, v)
		case choice == 0:
			n.MoveToBack()
			want = append(others, v)
		case choice == 1:
			n.Remove()
			want = others
		default:
			if got := l.Pop(); got != want[0] {
				t.Fatalf("popped %d from %v", got, want)
			}
			want = want[1:]
		}
		got := slices.Collect(l.All)
		if !slices.Equal(got, want) || l.Several() != (len(want) > 1) || len(want) > 0 && l.Last() != want[len(want)-1] {
			t.Fatalf("the list is %v and ends in %d, want %v", got, l.Last(), want)
		}
	}
}
