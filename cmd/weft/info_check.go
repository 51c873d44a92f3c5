package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/internal/tools/check"
)

type checkOptions struct {
	on, insecure    bool
	listen, connect string
}

func (o *checkOptions) addTo(cmd *cobra.Command) {
	f := cmd.Flags()
	f.BoolVar(&o.on, "check", false, "test every operation, and print a report without secrets")
	f.StringVar(&o.listen, "listen", "", "serve \"weft info --check --connect\" at this `host:port` until interrupted")
	f.StringVar(&o.connect, "connect", "", "check against \"weft info --check --listen\" at this `host:port`")
	f.BoolVar(&o.insecure, "insecure", false, "allow --listen beyond loopback without a secret")
}

func (o *checkOptions) validate(cmd *cobra.Command) error {
	f := cmd.Flags()
	for _, name := range []string{"listen", "connect", "insecure"} {
		switch {
		case f.Changed(name) && !o.on:
			return usagef("--%s needs --check", name)
		case f.Changed(name) && strings.TrimSpace(f.Lookup(name).Value.String()) == "":
			return usagef("--%s is empty", name)
		}
	}
	for _, name := range []string{"operation", "layout", "memory", "flags"} {
		if o.on && f.Changed(name) {
			return usagef("--check takes no --%s; it tests them all", name)
		}
	}
	for _, name := range []string{"connect", "json"} {
		if o.listen != "" && f.Changed(name) {
			return usagef("--listen takes no --%s; give that on the other side", name)
		}
	}
	return nil
}

func (o *checkOptions) run(ctx context.Context, out io.Writer, transports []string, asJSON bool) error {
	if o.listen != "" {
		return o.serve(ctx, out, transports)
	}
	reports, err := o.reports(ctx, transports)
	if err = errors.Join(err, ctx.Err()); err != nil {
		return err
	}
	if asJSON {
		err = writeJSON(out, reports)
	} else {
		err = printReports(out, reports)
	}
	if err == nil && slices.ContainsFunc(reports, func(r check.Report) bool { return !r.Passed() }) {
		return errors.New("the check failed")
	}
	return err
}

func (o *checkOptions) serve(ctx context.Context, out io.Writer, transports []string) error {
	s, err := check.Listen(weft.Config{Transports: transports, Insecure: o.insecure}, strings.TrimSpace(o.listen))
	// The library's advice is for programmers.
	if why, _, ok := strings.Cut(fmt.Sprint(err), "set Config.Secret"); ok {
		return fmt.Errorf("%sset %s or %s on both hosts, or pass --insecure on a trusted network", why, config.EnvSecret, config.EnvSecretFile)
	}
	if err != nil {
		return err
	}
	fmt.Fprintln(out, "listening on", s.Address())
	s.Serve(ctx)
	return ctx.Err()
}

// reports checks each transport. Unless some are named, that is the one that weft
// chooses for a peer, or each usable one within this host.
func (o *checkOptions) reports(ctx context.Context, transports []string) (reports []check.Report, _ error) {
	address := strings.TrimSpace(o.connect)
	if transports == nil && address != "" {
		r, err := check.Run(ctx, weft.Config{}, address)
		return []check.Report{r}, err
	}
	if transports == nil {
		info, err := hostInfo(nil)
		if err != nil {
			return nil, err
		}
		for _, t := range info.Transports {
			if t.Usable {
				transports = append(transports, t.Name)
			}
		}
	}
	for _, name := range transports {
		var (
			cfg = weft.Config{Transports: []string{name}}
			r   check.Report
			err error
		)
		if address != "" {
			r, err = check.Run(ctx, cfg, address)
		} else {
			cfg.Secret = []byte(rand.Text()) // Keeps this host's other users out.
			r, err = check.Alone(ctx, cfg)
		}
		if err != nil {
			return nil, err
		}
		reports = append(reports, r)
	}
	return reports, nil
}

func printReports(out io.Writer, reports []check.Report) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for i, r := range reports {
		if i > 0 {
			fmt.Fprintln(w)
		}
		printHost(w, "This side", r.Local)
		if r.Remote != nil {
			printHost(w, "The peer", *r.Remote)
		}
		fmt.Fprintln(w, "Check")
		for _, result := range r.Results {
			fmt.Fprintf(w, "  %s\t%s\t%s\n", result.Name, result.Outcome, result.Detail)
		}
		if len(r.Counters) > 0 {
			fmt.Fprintln(w, "Counters")
			printSorted(w, r.Counters)
		}
	}
	return w.Flush()
}

func printHost(w io.Writer, title string, h check.Host) {
	fmt.Fprintf(w, "%s: weft %s, %s\n", title, h.Version, h.System)
	printSorted(w, h.Transports)
	printSorted(w, h.Settings)
}

func printSorted[V string | uint64](w io.Writer, values map[string]V) {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		fmt.Fprintf(w, "  %s\t%v\n", name, values[name])
	}
}
