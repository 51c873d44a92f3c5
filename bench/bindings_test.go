package main

import (
	"os"
	"testing"

	"github.com/weft-hpc/weft/internal/testing/rig"
)

func TestBindingsRows(t *testing.T) {
	if _, err := os.Stat(pythonTool("python")); err != nil {
		rig.Unavailable(t, "needs %s", pythonTool("python"))
	}
	runRows(t, 3, "-sweep", "bindings", "-rows", `^(c/shm/call|python/shm/latency|python/asyncio/shm/call)/8B`)
}
