package check

import (
	"context"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/internal/connect/wireup"
	"github.com/weft-hpc/weft/internal/tools/perf/report"
)

// window is how many large transfers are under way at once.
const window = 8

// inWindows starts count requests, a window at a time.
func inWindows(ctx context.Context, count int, start func() weft.Request) error {
	var requests [window]weft.Request
	for ; count > 0; count -= window {
		batch := requests[:min(count, window)]
		for i := range batch {
			batch[i] = start()
		}
		if err := weft.WaitAll(ctx, batch...); err != nil {
			return err
		}
	}
	return nil
}

func (c *client) latency(ctx context.Context) (string, error) {
	var times []time.Duration
	word := make([]byte, 8)
	_, err := repeat(1, 10_000, func() error {
		start := time.Now()
		err := c.remote.Get(ctx, 0, word)
		times = append(times, time.Since(start))
		return err
	})
	slices.Sort(times)
	return report.Nanos(float64(times[len(times)/2])) + " for a get of 8 bytes, at the median", err
}

func (c *client) rate(ctx context.Context) (string, error) {
	source, err := c.w.Register(make([]byte, dataSize), weft.RemoteRead)
	if err != nil {
		return "", err
	}
	defer source.Close()
	data := weft.Bytes(source.Bytes())
	measure := func(windows int, move func() error) (gbits float64, err error) {
		start := time.Now()
		n, err := repeat(1, 1<<20, move)
		return 8 * float64(n*windows*window*dataSize) / float64(time.Since(start)), err
	}
	puts, err := measure(1, func() error {
		if err := inWindows(ctx, window, func() weft.Request { return c.remote.StartPut(0, data) }); err != nil {
			return err
		}
		return c.e.Flush(ctx)
	})
	if err != nil {
		return "", err
	}
	messages, err := measure(2, func() error {
		return c.ask(ctx, request{Do: sink, Size: dataSize, Count: 2 * window}, func() error {
			return inWindows(ctx, 2*window, func() weft.Request { return c.e.StartSend(tagData, data) })
		})
	})
	text := fmt.Sprintf("puts %s and messages %s Gbit/s", report.Number(puts), report.Number(messages))
	if name, gbits := c.port(); gbits > 0 {
		text += fmt.Sprintf(": at best %.0f%% of the %g Gbit/s of %s", 100*max(puts, messages)/gbits, gbits, name)
	}
	return text, err
}

// port returns the name and rate of this side's, or zero if the system does not say.
func (c *client) port() (name string, gbits float64) {
	switch c.e.Transport() {
	case "shm":
		return "", 0
	case "tcp":
		name = interfaceTowards(c.e.RemoteAddr().String())
		text, _ := os.ReadFile("/sys/class/net/" + name + "/speed")
		mbits, _ := strconv.Atoi(strings.TrimSpace(string(text)))
		return name, float64(mbits) / 1000
	}
	s, _ := config.Resolve(config.Settings{}) // the worker has resolved the same
	if ports, _ := wireup.Ports(s); len(ports) > 0 {
		return ports[0].Name, ports[0].Gbits
	}
	return "", 0
}

// interfaceTowards asks the system for its route. Connecting a UDP socket sends nothing.
func interfaceTowards(address string) string {
	conn, err := net.Dial("udp", address)
	if err != nil {
		return ""
	}
	defer conn.Close()
	interfaces, _ := net.Interfaces()
	for _, i := range interfaces {
		addrs, _ := i.Addrs()
		for _, a := range addrs {
			if n, ok := a.(*net.IPNet); ok && n.IP.Equal(conn.LocalAddr().(*net.UDPAddr).IP) {
				return i.Name
			}
		}
	}
	return ""
}
