package shm

import (
	"testing"

	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/transport/transporttest"
)

func TestMain(m *testing.M) { rig.Main(m) }

func ends(t testing.TB) (a, b transporttest.End) {
	t.Helper()
	a.Set, b.Set = transporttest.NewSet(t), transporttest.NewSet(t)
	var err error
	if a.Link, b.Link, err = Pair(); err != nil {
		t.Fatal(err)
	}
	return a, b
}

func TestConformance(t *testing.T) {
	rig.CheckLeaks(t)
	transporttest.Run(t, func(t *testing.T) (a, b transporttest.End) { return ends(t) })
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
