package rig

import (
	"os"
	"os/exec"
	"runtime"
	"testing"
	"time"
)

// Unavailable skips a test that lacks a tool or a privilege. With CI=true it
// fails the test instead, so that no check drops out of CI unnoticed.
func Unavailable(t testing.TB, format string, args ...any) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf(format, args...)
	}
	t.Skipf(format, args...)
}

// NeedLinux skips the test on other systems, where it does not apply.
func NeedLinux(t testing.TB) {
	t.Helper()
	if runtime.GOOS != "linux" {
		t.Skip("applies to Linux only")
	}
}

// NeedRoot calls Unavailable unless this process runs as root on Linux.
func NeedRoot(t testing.TB) {
	t.Helper()
	NeedLinux(t)
	if os.Geteuid() != 0 {
		Unavailable(t, "needs root")
	}
}

// NeedTool returns the path of a program, or calls Unavailable.
func NeedTool(t testing.TB, name string) string {
	t.Helper()
	for _, dir := range []string{"", "/usr/sbin/", "/sbin/"} {
		if path, err := exec.LookPath(dir + name); err == nil {
			return path
		}
	}
	Unavailable(t, "needs %s", name)
	return ""
}

// Eventually reports whether ok comes true within the limit.
func Eventually(limit time.Duration, ok func() bool) bool {
	deadline := time.Now().Add(limit)
	for pause := 50 * time.Microsecond; !ok(); pause = min(2*pause, 20*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}
