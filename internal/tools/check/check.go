// Package check tests a pair of hosts through the public API, for "weft info --check":
// that they connect, that every operation carries the right bytes in the right
// order, and how fast. Its report holds no secret.
package check

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/weft-hpc/weft"
)

const (
	// A run ends within runLimit, and gives no one step more than stepLimit of that.
	runLimit  = 55 * time.Second
	stepLimit = 20 * time.Second
)

// A step that repeats itself stops after repeatFor, which tests shorten.
var repeatFor = time.Second

// An Outcome is how a step ended.
type Outcome string

// Only Failed fails a report.
const (
	Passed  Outcome = "ok"
	Failed  Outcome = "FAILED"
	Skipped Outcome = "skipped"
)

// A Result is that of one step.
type Result struct {
	Name    string  `json:"name"`
	Outcome Outcome `json:"outcome"`
	Detail  string  `json:"detail"`
}

// A Host describes one side.
type Host struct {
	System     string            `json:"system"`
	Version    string            `json:"version"`
	Settings   map[string]string `json:"settings"`
	Transports map[string]string `json:"transports"` // each one's devices, or why it is unusable
}

// A Report is what one run found.
type Report struct {
	Transport string            `json:"transport"` // empty if there was no connection
	Local     Host              `json:"local"`
	Remote    *Host             `json:"remote,omitempty"`
	Results   []Result          `json:"results"`
	Counters  map[string]uint64 `json:"counters,omitempty"` // this side's that concern RDMA
}

// Passed reports whether no step failed.
func (r Report) Passed() bool {
	return !slices.ContainsFunc(r.Results, func(r Result) bool { return r.Outcome == Failed })
}

func describeHost(w *weft.Worker) Host {
	info := w.Info()
	kernel, _ := os.ReadFile("/proc/sys/kernel/osrelease") // only Linux has it
	h := Host{
		System:  strings.TrimSpace(fmt.Sprintf("%s %s/%s %s", runtime.Version(), runtime.GOOS, runtime.GOARCH, kernel)),
		Version: info.Version, Settings: info.Settings, Transports: make(map[string]string),
	}
	for _, t := range info.Transports {
		if h.Transports[t.Name] = strings.TrimSpace("usable " + strings.Join(t.Devices, ", ")); !t.Usable {
			h.Transports[t.Name] = "unusable: " + t.Reason
		}
	}
	return h
}

// A skip is an error that only says why a step does not apply.
type skip string

func (s skip) Error() string { return string(s) }

// Run tests the way from a worker with these settings to a [Server] at address.
// An error means that there could be no worker; every other failure is in the report.
func Run(ctx context.Context, cfg weft.Config, address string) (Report, error) {
	w, err := weft.NewWorker(cfg)
	if err != nil {
		return Report{}, err
	}
	defer w.Close()
	ctx, cancel := context.WithTimeout(ctx, runLimit)
	defer cancel()
	c := &client{w: w, address: address, report: Report{Local: describeHost(w)}}
	var broken skip
	for _, s := range steps {
		result := Result{Name: s.name, Outcome: Skipped, Detail: string(broken)}
		if broken == "" {
			var err error
			result, err = c.run(ctx, s)
			// After any failure but a wrong answer, the two sides may be out of step.
			if result.Outcome == Failed && !errors.As(err, new(wrong)) {
				broken = skip("since " + s.name + " failed")
			}
		}
		c.report.Results = append(c.report.Results, result)
	}
	c.report.Counters = make(map[string]uint64)
	for name, n := range w.Stats().Counters {
		if n > 0 && (strings.HasPrefix(name, "rc_") || name == "registration_failures") {
			c.report.Counters[name] = n
		}
	}
	return c.report, nil
}

// Alone is Run against a server in this process.
func Alone(ctx context.Context, cfg weft.Config) (Report, error) {
	s, err := Listen(cfg, "127.0.0.1:0")
	if err != nil {
		return Report{}, err
	}
	ctx, cancel := context.WithCancel(ctx)
	served := make(chan struct{})
	go func() {
		defer close(served)
		s.Serve(ctx)
	}()
	defer func() {
		cancel()
		<-served
	}()
	r, err := Run(ctx, cfg, s.Address())
	r.Remote = nil // it is this host
	return r, err
}

// A client is the side that drives the steps.
type client struct {
	w       *weft.Worker
	address string
	report  Report

	e      *weft.Endpoint
	hello  hello
	remote *weft.Remote
	seed   uint64 // of the last pattern
}

func (c *client) run(ctx context.Context, s step) (Result, error) {
	ctx, cancel := context.WithTimeout(ctx, stepLimit)
	defer cancel()
	detail, err := s.run(c, ctx)
	switch {
	case errors.As(err, new(skip)):
		return Result{s.name, Skipped, err.Error()}, err
	case err != nil:
		return Result{s.name, Failed, err.Error()}, err
	}
	return Result{s.name, Passed, detail}, nil
}

func (c *client) connect(ctx context.Context) (_ string, err error) {
	start := time.Now()
	if c.e, err = c.w.Dial(ctx, c.address); err != nil {
		return "", err
	}
	took := time.Since(start)
	c.report.Transport = c.e.Transport()
	const patience = 10 * time.Second
	greeting, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err := receive(greeting, c.e, tagHello, &c.hello); err != nil {
		return "", fmt.Errorf(`connected, but "weft info --check --listen" does not answer there: %w`, err)
	}
	if c.hello.Protocol != protocol {
		return "", fmt.Errorf("the peer's check has version %d and this one %d; run the same weft on both", c.hello.Protocol, protocol)
	}
	if c.report.Remote = &c.hello.Host; c.hello.Failure != "" {
		return "", errors.New("at the peer: " + c.hello.Failure)
	}
	if c.remote, err = c.e.Open(ctx, c.hello.Key); err != nil {
		return "", err
	}
	return fmt.Sprintf("over %s in %v", c.e.Transport(), took.Round(10*time.Microsecond)), nil
}

// send and receive carry v, which is any value that encoding/json takes.
func send(ctx context.Context, e *weft.Endpoint, tag weft.Tag, v any) error {
	b, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return e.Send(ctx, tag, b)
}

func receive(ctx context.Context, e *weft.Endpoint, tag weft.Tag, v any) error {
	b := make([]byte, 16<<10)
	n, err := e.Recv(ctx, tag, b)
	if err != nil {
		return err
	}
	return json.Unmarshal(b[:n], v)
}
