//go:build openshmem && linux

package openshmem_test

import (
	"strings"
	"testing"
)

func TestOshrunBindsPEs(t *testing.T) {
	for _, flags := range [][]string{{"--bind-to", "hwthread"}, {"--bind-to=hwthread"}} {
		args := append(append([]string{tool("oshrun"), "-np", "2"}, flags...), "awk", "/Cpus_allowed_list/ {print $2}", "/proc/self/status")
		if out := succeed(t, args...); len(strings.Fields(out)) != 2 || strings.ContainsAny(out, ",-") {
			t.Errorf("with %q, the PEs may use %q", flags, out)
		}
	}
}
