package world

import (
	"fmt"
	"path"
	"runtime"
	"slices"
	"strings"
)

type recorder struct {
	trace   func(string)
	hash    uint64
	failure string
	where   string // the last task's answer to stacks
}

func (r *recorder) mix(v uint64) { r.hash = (r.hash ^ v) * 0x100000001b3 }

// Record makes numbers part of the run's hash, and reports whether the caller should also Trace.
func Record(numbers ...uint64) (tracing bool) {
	w.mix(uint64(w.now))
	for _, n := range numbers {
		w.mix(n)
	}
	return w.trace != nil
}

// Trace adds a line to the trace. The arguments are those of fmt.Printf.
func Trace(format string, args ...any) {
	if w.trace == nil {
		return
	}
	who := ""
	if t := w.current; t != nil {
		who = fmt.Sprintf("%s g%d", t.host.Name, t.id)
	}
	w.trace(fmt.Sprintf("%12.3fµs  %-12s %s", float64(w.now)/1e3, who, fmt.Sprintf(format, args...)))
}

// note traces what the running task does, and where.
func note(event string) {
	if w.trace != nil {
		Trace("%s  %s", event, strings.ReplaceAll(callers(3), "\n    ", " < "))
	}
}

// Fail ends the run. It returns only if no task is running. The arguments are those of fmt.Printf.
func Fail(format string, args ...any) {
	if w.failure == "" {
		w.failure = fmt.Sprintf(format, args...)
	}
	if w.current != nil {
		handBack(true)
	}
}

// callers names the innermost n functions that are not the simulator's or Go's.
func callers(n int) string {
	pcs := make([]uintptr, 64)
	frames := runtime.CallersFrames(pcs[:runtime.Callers(1, pcs)])
	var lines []string
	for more := true; more && len(lines) < n; {
		var f runtime.Frame
		f, more = frames.Next()
		if strings.Contains(f.Function, "/") && !strings.Contains(f.Function, "/sim/world.") {
			lines = append(lines, fmt.Sprintf("%s (%s:%d)", path.Base(f.Function), path.Base(f.File), f.Line))
		}
	}
	return strings.Join(lines, "\n    ")
}

// stacks says where every task is.
func stacks() string {
	var text strings.Builder
	for _, t := range slices.SortedFunc(slices.Values(w.tasks), func(a, b *task) int { return a.id - b.id }) {
		doing := "can run"
		if t.ready != nil && !t.ready() {
			doing = "sleeps"
		}
		w.current = t
		t.resume()
		w.current = nil
		fmt.Fprintf(&text, "%s g%d %s in\n    %s\n", t.host.Name, t.id, doing, w.where)
	}
	return text.String()
}
