package main

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weft-hpc/weft/internal/tools/perf/child"
)

// A route is what lies between a client and its server.
type route interface {
	needs() []string
	open(context.Context, *lab) (routeEnds, error)
}

// routeEnds holds the commands that start a program at either end.
type routeEnds struct {
	client, server []string
	serverIP       string
	everyAddress   bool // the server listens on its other addresses too
}

type loopback struct{}

func (loopback) needs() []string { return nil }

func (loopback) open(context.Context, *lab) (routeEnds, error) {
	return routeEnds{serverIP: "127.0.0.1"}, nil
}

// A link joins two network namespaces. Without a round trip it is a veth pair with BBR.
// With one it is two tun devices and a program that delays their packets. That has
// Reno, since one stall early on holds BBR down for longer than a row lasts.
type link struct{ roundTrip time.Duration }

const delayRole = "delay"

var linkDevices = [2]string{"link0", "link1"}

func (link) needs() []string { return []string{"nsenter"} }

func (k link) String() string {
	if k.roundTrip == 0 {
		return "veth-bbr"
	}
	return k.roundTrip.String()
}

func (k link) open(ctx context.Context, l *lab) (routeEnds, error) {
	return shared(l, "link "+k.String(), func() (ends routeEnds, err error) {
		settings := map[string]string{"net.ipv4.tcp_congestion_control": "bbr"}
		if k.roundTrip == 0 {
			_, err = output(exec.CommandContext(ctx, "ip", "link", "add", linkDevices[0], "type", "veth", "peer", "name", linkDevices[1]))
		} else {
			settings = map[string]string{
				"net.ipv4.tcp_congestion_control":    "reno",
				"net.ipv4.tcp_slow_start_after_idle": "0",
				"net.ipv4.tcp_rmem":                  "4096 131072 67108864",
				"net.ipv4.tcp_wmem":                  "4096 16384 67108864",
			}
			err = k.startDelay(ctx, l)
		}
		if err != nil {
			return ends, err
		}
		ends.serverIP = "10.0.0.2"
		if ends.client, err = l.newHost(ctx, linkDevices[0], "10.0.0.1", settings); err == nil {
			ends.server, err = l.newHost(ctx, linkDevices[1], ends.serverIP, settings)
		}
		return ends, err
	})
}

func (k link) startDelay(ctx context.Context, l *lab) error {
	p, err := child.Start(delayRole, child.Options{CPU: child.AnyCPU})
	if err != nil {
		return err
	}
	l.atClose(func() { p.Close() })
	if err := p.Call(ctx, k.roundTrip/2, new(struct{})); err != nil {
		return err
	}
	for _, device := range linkDevices {
		// Long packets keep the delaying program from being what is measured.
		if _, err := output(exec.CommandContext(ctx, "ip", "link", "set", device, "mtu", "65000", "txqueuelen", "10000")); err != nil {
			return err
		}
	}
	return nil
}

// newHost moves a device to a new network namespace, and returns the command that starts a program there.
func (l *lab) newHost(ctx context.Context, device, ip string, settings map[string]string) ([]string, error) {
	enter, pid, err := l.newNamespace(ctx)
	if err != nil {
		return nil, err
	}
	if _, err := output(exec.CommandContext(ctx, "ip", "link", "set", device, "netns", pid)); err != nil {
		return nil, err
	}
	script := []string{"ip link set lo up", fmt.Sprintf("ip addr add %s/24 dev %s", ip, device), "ip link set " + device + " up"}
	for name, value := range settings {
		script = append(script, fmt.Sprintf("echo %s >%s", value, sysctlPath(name)))
	}
	return enter, runScript(ctx, enter, script)
}

// newNamespace returns the command that starts a program in a new network namespace, and a process that is in it.
func (l *lab) newNamespace(ctx context.Context) (enter []string, pid string, err error) {
	holder := exec.Command("unshare", "--net", "sh", "-c", "echo ready && exec cat")
	p, err := l.startProgram(holder, child.AnyCPU)
	if err != nil {
		return nil, "", err
	}
	pid = strconv.Itoa(holder.Process.Pid)
	_, err = p.hear(ctx, "ready")
	return []string{"nsenter", "--net", "--target", pid}, pid, err
}

func runScript(ctx context.Context, enter, script []string) error {
	_, err := output(exec.CommandContext(ctx, enter[0], slices.Concat(enter[1:], []string{"sh", "-c", strings.Join(script, " && ")})...))
	return err
}
