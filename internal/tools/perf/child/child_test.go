package child

import (
	"context"
	"errors"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
)

func TestMain(m *testing.M) {
	Register("obey", func(ctx context.Context, parent *Link) error {
		for {
			var order string
			if err := parent.Recv(ctx, &order); err != nil {
				return err
			}
			switch order {
			case "fail":
				return errors.New("told to fail")
			case "exit":
				os.Exit(7)
			case "hang":
				<-ctx.Done()
			}
			cpus, _ := CPUs()
			if err := parent.Send(cpus); err != nil {
				return err
			}
		}
	})
	Main()
	os.Exit(m.Run())
}

func start(t *testing.T, role string, cpu int) *Process {
	t.Helper()
	p, err := Start(role, Options{CPU: cpu, Env: []string{"GORACE=atexit_sleep_ms=0"}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { p.Close() })
	return p
}

func TestFailuresAreExplained(t *testing.T) {
	for _, c := range []struct{ role, order, want string }{
		{"obey", "fail", "told to fail"},
		{"obey", "exit", "the obey process ended: exit status 7"},
		{"stranger", "", `no role "stranger"`},
	} {
		err := start(t, c.role, AnyCPU).Call(t.Context(), c.order, new([]int))
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s %s gave %v, want %q", c.role, c.order, err, c.want)
		}
	}
}

func TestCloseEndsABusyChild(t *testing.T) {
	p := start(t, "obey", AnyCPU)
	if err := p.Send("hang"); err != nil {
		t.Fatal(err)
	}
	if err := p.Close(); err != nil {
		t.Fatal(err)
	}
}

func TestPinning(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("applies to Linux only")
	}
	before, err := CPUs()
	if err != nil {
		t.Fatal(err)
	}
	last := before[len(before)-1]
	for cpu, want := range map[int][]int{last: {last}, AnyCPU: before} {
		var got []int
		if err := start(t, "obey", cpu).Call(t.Context(), "", &got); err != nil || !slices.Equal(got, want) {
			t.Errorf("a child on core %d may use %v, want %v (%v)", cpu, got, want, err)
		}
	}
	if after, _ := CPUs(); !slices.Equal(after, before) {
		t.Errorf("the parent is left on %v, want %v", after, before)
	}
	if _, err := Start("obey", Options{CPU: last + 1}); err == nil || !strings.Contains(err.Error(), "cannot pin") {
		t.Errorf("a core that is not ours gave %v", err)
	}
}
