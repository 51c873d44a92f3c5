package main

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/internal/tools/perf"
	"github.com/weft-hpc/weft/internal/tools/perf/report"
)

// noFlags stands for a ProtocolRange's empty Flags.
const noFlags = "none"

type infoOptions struct {
	transports, protocol                 *namesFlag
	operations, layouts, memory, opFlags *namesFlag
	json                                 bool
	check                                checkOptions
}

func newInfoCommand() *cobra.Command {
	o := &infoOptions{
		transports: transportsFlag(),
		protocol:   protocolFlag(),
		operations: someOf("send", "active", "put", "get"),
		layouts:    someOf("contiguous", "vector", "strided"),
		memory:     someOf("heap", "registered", "shared"),
		opFlags:    someOf(noFlags, "more", "free-soon", "sync"),
	}
	cmd := &cobra.Command{
		Use:   "info",
		Short: "List transports, settings and the protocol for each size",
		Long: `Info lists the transports with their devices and lanes, says why any is unusable
and how to fix that, and shows the GPUs and the settings in force.

For each usable transport it shows which protocol carries each range of sizes,
and the estimated cost that the choice rests on. The table covers contiguous heap
memory without flags unless you ask for other cases; JSON covers every case
unless you ask for fewer.

With --check it tests instead: the connection, every operation with verified data,
fence order, cancellation and the rate. Alone, it tries each usable transport on
this host. To span two hosts, run --listen on one and --connect on the other, with
the same WEFT_SECRET or WEFT_SECRET_FILE on both.`,
		Example: `  weft info
  weft info --transport shm --operation send --layout strided,vector
  weft info --memory shared --flags none,more
  weft info --json
  WEFT_SECRET_FILE=key weft info --check --listen :7000         on one host
  WEFT_SECRET_FILE=key weft info --check --connect first:7000   on the other`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              o.run,
	}
	o.transports.addTo(cmd, "transport", "show these transports")
	o.operations.addTo(cmd, "operation", "show these operations")
	o.layouts.addTo(cmd, "layout", "show these layouts")
	o.memory.addTo(cmd, "memory", "show these kinds of memory")
	o.opFlags.addTo(cmd, "flags", "show operations with these flags")
	o.protocol.addTo(cmd, "protocol", "prefer this protocol, as "+config.EnvProtocol+" does")
	cmd.Flags().BoolVar(&o.json, "json", false, "print JSON")
	o.check.addTo(cmd)
	return cmd
}

// hostInfo describes a worker that may use the transports, or the default ones.
func hostInfo(transports []string) (weft.Info, error) {
	w, err := weft.NewWorker(weft.Config{Transports: transports})
	if err != nil {
		return weft.Info{}, err
	}
	defer w.Close()
	info := w.Info()
	info.Version = releaseName()
	return info, nil
}

func (o *infoOptions) run(cmd *cobra.Command, _ []string) error {
	out := cmd.OutOrStdout()
	if err := o.check.validate(cmd); err != nil {
		return err
	}
	if name := o.protocol.String(); name != "" {
		if err := os.Setenv(config.EnvProtocol, name); err != nil {
			return err
		}
	}
	if o.check.on {
		return o.check.run(cmd.Context(), out, o.transports.chosen, o.json)
	}
	info, err := hostInfo(nil)
	if err != nil {
		return err
	}
	if o.json {
		return writeJSON(out, withGPUs(o.filter(info)))
	}
	for _, f := range []*namesFlag{o.layouts, o.memory, o.opFlags} {
		if f.chosen == nil {
			f.chosen = f.known[:1]
		}
	}
	return printInfo(out, withGPUs(o.filter(info)))
}

func (o *infoOptions) filter(info weft.Info) weft.Info {
	info.Transports = slices.DeleteFunc(info.Transports, func(t weft.TransportInfo) bool { return !o.transports.allows(t.Name) })
	for i := range info.Transports {
		t := &info.Transports[i]
		t.Protocols = slices.DeleteFunc(t.Protocols, func(r weft.ProtocolRange) bool {
			return !o.operations.allows(r.Operation) || !o.layouts.allows(r.Layout) ||
				!o.memory.allows(r.Memory) || !o.opFlags.allows(cmp.Or(r.Flags, noFlags))
		})
	}
	return info
}

// infoReport is what "weft info --json" prints: add to it, but change nothing.
type infoReport struct {
	weft.Info
	GPUs   []perf.GPU `json:"gpus,omitempty"`
	NoGPUs string     `json:"no_gpus,omitempty"` // why there are none
}

func withGPUs(info weft.Info) infoReport {
	gpus, err := perf.GPUs()
	if err != nil {
		return infoReport{Info: info, NoGPUs: err.Error()}
	}
	return infoReport{Info: info, GPUs: gpus}
}

func printInfo(out io.Writer, info infoReport) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "weft %s, wire version %d\n\nTransports\n", info.Version, info.WireVersion)
	for _, t := range info.Transports {
		printTransport(w, t)
	}
	fmt.Fprintln(w, "\nGPUs")
	for _, g := range info.GPUs {
		fmt.Fprintf(w, "  %d  %s, %s, at %s\n", g.Index, g.Name, report.Bytes(float64(g.Memory)), g.BusID)
	}
	if info.NoGPUs != "" {
		fmt.Fprintln(w, "  none:", info.NoGPUs)
	}
	fmt.Fprintln(w, "\nSettings")
	printSorted(w, info.Settings)
	for _, t := range info.Transports {
		if len(t.Protocols) > 0 {
			printProtocols(w, t)
		}
	}
	return w.Flush()
}

func printTransport(w io.Writer, t weft.TransportInfo) {
	state := "usable"
	if !t.Usable {
		state = "unusable"
	}
	var notes []string
	for _, note := range [][2]string{{"", t.Reason}, {"fix: ", t.Fix}, {"devices: ", strings.Join(t.Devices, ", ")}, {"lanes: ", laneNames(t.Lanes)}} {
		if note[1] != "" {
			notes = append(notes, note[0]+note[1])
		}
	}
	if t.Experimental {
		notes = append(notes, "experimental")
	}
	fmt.Fprintf(w, "  %-4s  %s\n", t.Name, strings.TrimSpace(fmt.Sprintf("%-8s  %s", state, strings.Join(notes, "\n"+strings.Repeat(" ", 18)))))
}

func laneNames(lanes []weft.Lane) string {
	names := make([]string, len(lanes))
	for i, l := range lanes {
		if names[i] = cmp.Or(l.Local, "any interface"); !l.Up {
			names[i] += " (down)"
		}
	}
	return strings.Join(names, ", ")
}

func printProtocols(w io.Writer, t weft.TransportInfo) {
	fmt.Fprintf(w, "\nProtocols on %s\n  OPERATION\tLAYOUT\tMEMORY\tFLAGS\tSIZES\tPROTOCOL\tESTIMATED COST\n", t.Name)
	var last string
	for _, r := range t.Protocols {
		key := strings.Join([]string{r.Operation, r.Layout, r.Memory, cmp.Or(r.Flags, noFlags)}, "\t")
		shown := key
		if key == last {
			shown = "\t\t\t"
		}
		last = key
		fmt.Fprintf(w, "  %s\t%s\t%s\t%s\n", shown, sizeRange(r), r.Protocol, cost(r))
	}
}

func sizeRange(r weft.ProtocolRange) string {
	switch {
	case r.MaxSize >= math.MaxInt:
		return fmt.Sprintf("%d and up", r.MinSize)
	case r.MinSize == r.MaxSize:
		return fmt.Sprint(r.MinSize)
	}
	return fmt.Sprintf("%d to %d", r.MinSize, r.MaxSize)
}

func cost(r weft.ProtocolRange) string {
	if r.NanosPerByte <= 0 || r.MaxSize == 0 {
		return report.Nanos(r.OverheadNanos)
	}
	return fmt.Sprintf("%s + size at %s", report.Nanos(r.OverheadNanos), report.Bandwidth(1e9/r.NanosPerByte))
}
