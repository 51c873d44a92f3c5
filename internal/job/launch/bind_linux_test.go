package launch

import (
	"slices"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"
)

func TestACoreKeepsItsAllowedThreadsTogether(t *testing.T) {
	set := func(cpus ...int) (s unix.CPUSet) {
		for _, cpu := range cpus {
			s.Set(cpu)
		}
		return s
	}
	coreOf := func(cpu int) string { return strconv.Itoa(cpu % 64) }
	for unit, want := range map[Unit]places{
		Core:           {set(1, 65), set(2), set(67)},
		HardwareThread: {set(1), set(2), set(65), set(67)},
	} {
		if got := divide(set(1, 2, 65, 67), unit, coreOf); !slices.Equal(got, want) {
			t.Errorf("%s: got %x, want %x", unit, got, want)
		}
	}
}
