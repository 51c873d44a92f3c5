package choose

import (
	"bufio"
	"io"
	"os"
	"runtime"
	"strings"
	"sync"
)

// cpuName tells kinds of processor apart. Where the system has no /proc/cpuinfo
// it knows only the architecture.
var cpuName = sync.OnceValue(func() string {
	name := runtime.GOOS + "/" + runtime.GOARCH
	f, err := os.Open("/proc/cpuinfo")
	if err != nil {
		return name
	}
	defer f.Close()
	return name + cpuModel(f)
})

// cpuModel returns what identifies the first processor in /proc/cpuinfo, on x86
// or Arm. It reads no further, since the whole file is slow on a large host.
func cpuModel(cpuinfo io.Reader) string {
	var model string
	for lines := bufio.NewScanner(cpuinfo); lines.Scan() && lines.Text() != ""; {
		field, value, _ := strings.Cut(lines.Text(), ":")
		switch field, value = strings.TrimSpace(field), strings.TrimSpace(value); field {
		case "model name":
			model += ", " + value
		case "cpu family", "model", "CPU implementer", "CPU part":
			model += ", " + field + " " + value
		}
	}
	return model
}
