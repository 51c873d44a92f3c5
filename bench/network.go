package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
)

// envIsolated marks the copy of this program that measures.
const envIsolated = "_WEFT_BENCH_ISOLATED"

// runIsolated runs this program again in a network namespace. There it can give all
// contenders the same TCP settings, and Open MPI listens on no real interface.
func runIsolated(ctx context.Context, args []string, out io.Writer) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, "unshare", append([]string{"--map-root-user", "--net", self}, args...)...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), envIsolated+"=1"), out, os.Stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	if err := cmd.Run(); err != nil {
		return errors.Join(context.Cause(ctx), fmt.Errorf("measuring in a network namespace: %w", err))
	}
	return nil
}

// setUpLoopback gives the peers Reno, which weft picks for itself on loopback.
func setUpLoopback(ctx context.Context) error {
	if _, err := output(exec.CommandContext(ctx, "ip", "link", "set", "lo", "up")); err != nil {
		return err
	}
	return os.WriteFile(sysctlPath("net.ipv4.tcp_congestion_control"), []byte("reno"), 0)
}

func sysctlPath(name string) string { return "/proc/sys/" + strings.ReplaceAll(name, ".", "/") }
