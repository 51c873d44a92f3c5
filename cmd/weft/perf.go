package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/internal/tools/perf"
)

// plotSizes are the sizes of a plot for which none were given.
var plotSizes = []int{8, 64, 256, 1 << 10, 4 << 10, 16 << 10, 64 << 10, 256 << 10, 1 << 20, 4 << 20, 16 << 20}

type perfOptions struct {
	transports, protocol, memory *namesFlag

	sizes    sizesFlag
	duration durationFlag
	pause    durationFlag
	bulk     sizeFlag
	cpus     cpusFlag
	spec     perf.Spec  // holds the flags that need no parsing
	setup    perf.Setup // likewise
	listen   string
	plot     string
	json     bool
}

func newPerfCommand() *cobra.Command {
	o := &perfOptions{transports: transportsFlag(), protocol: protocolFlag(), memory: oneOf("heap", "registered", "shared", "cuda")}
	var tests strings.Builder
	var completions []cobra.Completion
	for _, t := range perf.Tests() {
		fmt.Fprintf(&tests, "\n  %-15s %s", t, t.Summary())
		completions = append(completions, cobra.CompletionWithDesc(string(t), t.Summary()))
	}
	cmd := &cobra.Command{
		Use:   "perf [TEST...]",
		Short: "Measure latency, rate and bandwidth",
		Long: `Perf measures weft between two processes. Alone, it starts both on this host and
tries every usable transport. To span two hosts, run --listen on one and --connect
on the other, with the same WEFT_SECRET or WEFT_SECRET_FILE on both.

Without a TEST it runs all but idle; with --size or --plot, latency and bandwidth.

Tests:` + tests.String(),
		Example: `  weft perf
  weft perf latency --transport shm --size 8,1k,64KiB --cpus 0,1
  weft perf bandwidth --memory shared --fresh --verify
  weft perf call --goroutines 64 --size 100,1MiB
  weft perf pages --pages 10000 --size 4KiB --lease
  weft perf --memory cuda --size 64MiB
  weft perf --transport tcp --encrypt
  weft perf --plot sizes.svg
  WEFT_SECRET_FILE=key weft perf --listen :7000           on one host
  WEFT_SECRET_FILE=key weft perf --connect first:7000     on the other`,
		ValidArgsFunction: cobra.FixedCompletions(completions, cobra.ShellCompDirectiveNoFileComp),
		RunE:              o.run,
	}
	f := cmd.Flags()
	f.SortFlags = false
	o.transports.addTo(cmd, "transport", "measure each of these transports")
	f.Var(&o.sizes, "size", "measure each of these sizes, such as 8,64KiB")
	f.Var(&o.duration, "duration", fmt.Sprintf("measure each figure for this long (default %v; idle %v)", perf.DefaultDuration, perf.DefaultIdleDuration))
	o.protocol.addTo(cmd, "protocol", "prefer this protocol wherever it applies")
	o.memory.addTo(cmd, "memory", "keep the buffers in this kind of memory")
	f.BoolVar(&o.spec.Fresh, "fresh", false, "rewrite the buffer before each send or put")
	f.BoolVar(&o.spec.Verify, "verify", false, "check every byte that arrives; the figures include the checking")
	f.BoolVar(&o.spec.Inline, "inline", false, "give the handlers of active-latency and call to HandleInline")
	f.BoolVar(&o.spec.DeviceAtomics, "device-atomics", false, "have the RDMA device do fetch-add, instead of the owner's processor")
	f.Var((*countFlag)(&o.spec.Pages), "pages", fmt.Sprintf("move this many pages in each request (default %d; fewer of over 16KiB)", perf.DefaultPages))
	f.BoolVar(&o.spec.Get, "get", false, "get the pages instead of putting them")
	f.BoolVar(&o.spec.Lease, "lease", false, "make, open and close a lease for each request's pages")
	o.spec.Goroutines = 1
	f.Var((*countFlag)(&o.spec.Goroutines), "goroutines", "run this many goroutines a side, on one endpoint; for call, the callers")
	f.Var((*countFlag)(&o.spec.IdleEndpoints), "idle-endpoints", fmt.Sprintf("keep this many other endpoints open (idle: default %d)", perf.DefaultIdleEndpoints))
	f.Var(&o.bulk, "bulk", "meanwhile send messages of this size on the same endpoint")
	f.Var(&o.pause, "pause", "wait this long between the round trips of latency")
	f.Var(&o.cpus, "cpus", "pin the two processes to these cores, such as 0,1")
	f.StringVar(&o.listen, "listen", "", "serve \"weft perf --connect\" at this `host:port` until interrupted")
	f.StringVar(&o.setup.Connect, "connect", "", "measure against \"weft perf --listen\" at this `host:port`")
	f.BoolVar(&o.setup.Encrypt, "encrypt", false, "use TLS, as Config.Encrypt does; it encrypts the traffic of tcp")
	f.BoolVar(&o.setup.Insecure, "insecure", false, "allow --listen beyond loopback without a secret")
	f.BoolVar(&o.json, "json", false, "print JSON")
	f.StringVar(&o.plot, "plot", "", "draw latency and bandwidth against size in this SVG `file`")
	_ = cmd.MarkFlagFilename("plot", "svg") // It fails only for a flag that does not exist.
	return cmd
}

func (o *perfOptions) run(cmd *cobra.Command, args []string) error {
	for _, name := range []string{"listen", "connect", "plot"} {
		if f := cmd.Flags().Lookup(name); f.Changed && strings.TrimSpace(f.Value.String()) == "" {
			return usagef("--%s is empty", name)
		}
	}
	if len(o.cpus) > 2 {
		return usagef("--cpus names %d cores; want one or two", len(o.cpus))
	}
	o.setup.CPUs, o.setup.Protocol, o.setup.Connect = o.cpus, o.protocol.String(), strings.TrimSpace(o.setup.Connect)
	if o.listen != "" {
		return o.serve(cmd, args)
	}
	specs, err := o.specs(args)
	if err != nil {
		return err
	}
	if err := o.checkPlot(specs); err != nil {
		return err
	}
	if specs[0].Memory == perf.CUDA {
		if _, err := perf.GPUs(); err != nil {
			return fmt.Errorf("--memory cuda: %w", err)
		}
	}
	transports, err := o.chooseTransports()
	if err != nil {
		return err
	}
	out := &perfOutput{w: cmd.OutOrStdout(), json: o.json, progress: newProgress(cmd.ErrOrStderr()), total: len(specs) * len(transports)}
	defer out.progress.Clear()
	for _, transport := range transports {
		if err := o.measure(cmd.Context(), transport, specs, out); err != nil {
			return err
		}
	}
	return out.finish(o.plot)
}

func (o *perfOptions) serve(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return usagef("--listen takes no test; name %s where you run --connect", args[0])
	}
	for _, name := range []string{"connect", "size", "duration", "memory", "fresh", "verify", "inline", "pages", "get", "lease", "goroutines", "idle-endpoints", "bulk", "pause", "json", "plot"} {
		if cmd.Flags().Changed(name) {
			return usagef("--listen takes no --%s; give that on the other side", name)
		}
	}
	o.setup.Transport = o.transports.String()
	err := perf.Listen(cmd.Context(), o.setup, strings.TrimSpace(o.listen), func(address string) {
		fmt.Fprintln(cmd.OutOrStdout(), "listening on", address)
	})
	// The library's advice is for programmers, and reaches this process as text.
	if why, _, ok := strings.Cut(fmt.Sprint(err), "set Config.Secret"); ok {
		return fmt.Errorf("%sset %s or %s on both hosts, or pass --insecure on a trusted network", why, config.EnvSecret, config.EnvSecretFile)
	}
	return err
}

// specs lists the runs to make on each transport.
func (o *perfOptions) specs(args []string) ([]perf.Spec, error) {
	tests, err := o.tests(args)
	if err != nil {
		return nil, usageError{err}
	}
	if o.spec.Goroutines == 0 {
		return nil, usagef("--goroutines is 0; want at least 1")
	}
	spec := o.spec
	spec.Duration, spec.Bulk, spec.Memory = time.Duration(o.duration), int(o.bulk), perf.Memory(o.memory.String())
	spec.Pause = time.Duration(o.pause)
	var specs []perf.Spec
	for _, spec.Test = range tests {
		sizes := []int{spec.Test.DefaultSize()}
		if spec.Test.Sized() && o.sizes != nil {
			sizes = o.sizes
		} else if spec.Test.Sized() && o.plot != "" {
			sizes = plotSizes
		}
		for _, spec.Size = range sizes {
			if err := spec.Check(); err != nil {
				return nil, usageError{err}
			}
			specs = append(specs, spec)
		}
	}
	return specs, nil
}

func (o *perfOptions) tests(args []string) (tests []perf.Test, err error) {
	switch {
	case len(args) > 0:
		err = addItems(&tests, strings.Join(args, ","), perf.ParseTest)
		return tests, err
	case o.spec.Pages > 0 || o.spec.Get || o.spec.Lease:
		return []perf.Test{perf.Pages}, nil
	case o.memory.String() == string(perf.CUDA):
		return perf.GPUTests(), nil
	case o.pause > 0:
		return []perf.Test{perf.Latency}, nil
	case !o.spec.Inline && (o.sizes != nil || o.plot != ""):
		return []perf.Test{perf.Latency, perf.Bandwidth}, nil
	}
	return slices.DeleteFunc(perf.Tests(), func(t perf.Test) bool {
		return t == perf.Idle || t == perf.ActiveLatency && o.spec.Goroutines > 1 || o.spec.Inline && !t.Handled()
	}), nil
}

// checkPlot finds, before the time goes into measuring, what would keep a plot from being saved.
func (o *perfOptions) checkPlot(specs []perf.Spec) error {
	if o.plot == "" {
		return nil
	}
	if !strings.EqualFold(filepath.Ext(o.plot), ".svg") {
		return usagef("--plot: %q does not end in .svg; plots are SVG", o.plot)
	}
	if !slices.ContainsFunc(specs, func(s perf.Spec) bool { return s.Size > 0 }) {
		return usagef("--plot needs a test with a size above zero")
	}
	if dir, err := os.Stat(filepath.Dir(o.plot)); err != nil || !dir.IsDir() {
		return usagef("--plot: there is no directory %s", filepath.Dir(o.plot))
	}
	return nil
}

// chooseTransports returns those to measure. An empty name leaves the choice to weft.
func (o *perfOptions) chooseTransports() ([]string, error) {
	info, err := hostInfo(o.transports.chosen)
	if err != nil {
		return nil, err
	}
	var usable []string
	for _, t := range info.Transports {
		switch {
		case t.Usable:
			usable = append(usable, t.Name)
		case slices.Contains(o.transports.chosen, t.Name):
			return nil, fmt.Errorf("%s is unusable: %s\nfix: %s", t.Name, t.Reason, t.Fix)
		}
	}
	switch {
	case o.transports.chosen != nil:
		return o.transports.chosen, nil
	case usable == nil:
		return nil, errors.New(`no transport is usable; "weft info" says why`)
	case o.setup.Connect != "":
		return []string{""}, nil
	}
	return usable, nil
}

func (o *perfOptions) measure(ctx context.Context, transport string, specs []perf.Spec, out *perfOutput) (err error) {
	setup := o.setup
	setup.Transport = transport
	out.progress.Show("connecting %s", transport)
	pair, err := perf.Start(ctx, setup)
	if err != nil {
		return err
	}
	defer func() {
		if closeErr := pair.Close(); err == nil {
			err = closeErr
		}
	}()
	for _, spec := range specs {
		out.progress.Show("[%d/%d] %s %s %s", len(out.results)+1, out.total, transport, spec.Test, config.FormatSize(int64(spec.Size)))
		result, err := pair.Run(ctx, spec)
		if err != nil {
			return err
		}
		if err := out.add(result); err != nil {
			return err
		}
	}
	return nil
}
