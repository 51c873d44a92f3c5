package testbed

import (
	"testing"

	"github.com/weft-hpc/weft"
)

func simulateDevices(t *testing.T) { t.Skip("no hook yet") }

func usable(*weft.Worker, string) bool { return false }
