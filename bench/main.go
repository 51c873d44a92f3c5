// Command bench measures weft beside its peers: UCX, Open MPI, gRPC and plain
// net.Conn. It prints a Markdown table of the ratios, and says
// which targets are met. README.md describes the rows and the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/internal/tools/perf/child"
)

const defaultDuration = 30 * time.Millisecond

type options struct {
	args       []string
	rows, skip *regexp.Regexp
	sweep      string
	sizes      []int
	pairs      int
	duration   time.Duration
	within     time.Duration
	peers      string
	list       bool
	load       []string
	json, plot string
	page       string
	profile    string
	against    string
}

func main() {
	child.Main()
	o, err := parseOptions(os.Args[1:], os.Stderr)
	if errors.Is(err, flag.ErrHelp) {
		return
	} else if err != nil {
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err = o.run(ctx, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

// parseOptions prints its errors itself, as package flag does.
func parseOptions(args []string, stderr io.Writer) (options, error) {
	o := options{args: args}
	f := flag.NewFlagSet("bench", flag.ContinueOnError)
	f.SetOutput(stderr)
	pattern := func(into **regexp.Regexp) func(string) error {
		return func(text string) (err error) {
			*into, err = regexp.Compile(text)
			return err
		}
	}
	f.Func("rows", "run only the rows whose names match this `regexp`", pattern(&o.rows))
	f.Func("skip", "leave out the rows whose names match this `regexp`", pattern(&o.skip))
	f.StringVar(&o.sweep, "sweep", "", "in place of the usual rows, sweep the sizes against the peers (`sizes`) or against each forced protocol (protocols), or time every operation (operations), every family of OpenSHMEM's routines (openshmem), the C library and Python (bindings), short runs against each forced protocol (runs), or what each constant of waiting gains (constants)")
	f.Func("sizes", "the `sizes` of a sweep, such as 8,64KiB (default 1B to 64MiB)", func(text string) (err error) {
		o.sizes, err = parseSizes(text)
		return err
	})
	f.IntVar(&o.pairs, "pairs", 9, "pairs of runs for each row")
	f.DurationVar(&o.duration, "duration", defaultDuration, "length of one run")
	f.DurationVar(&o.within, "within", 0, "give slow rows fewer pairs, so that all end in about this `time`")
	f.StringVar(&o.peers, "peers", defaultPeers(), "the `directory` in which UCX and Open MPI are installed")
	f.BoolVar(&o.list, "list", false, "list the rows and exit")
	f.StringVar(&o.json, "json", "", "also save every figure in this `file`")
	f.StringVar(&o.plot, "plot", "", "also draw the table in this SVG `file`")
	f.StringVar(&o.page, "page", "", "also replace the figures in this Markdown `file`, and the plots beside it")
	f.Func("load", "measure nothing, but show these JSON `files`; a later row replaces its namesake", func(text string) error {
		o.load = append(o.load, config.ParseList(text)...)
		return nil
	})
	f.StringVar(&o.profile, "cpuprofile", "", "have weft's processes write CPU profiles to `name`.driver and name.responder; use it with one row")
	f.StringVar(&o.against, "against", "", "in place of each row's peers, run weft as this other build of the `program` has it")
	err := f.Parse(args)
	switch {
	case err != nil:
		return o, err
	case f.NArg() > 0:
		err = fmt.Errorf("unexpected argument %q; choose rows with -rows", f.Arg(0))
	case o.pairs < 1 || o.duration <= 0 || o.within < 0:
		err = errors.New("-pairs, -duration and -within must be above zero")
	case sweeps[o.sweep] == nil:
		err = fmt.Errorf("-sweep: %q is not a sweep; want one of %s", o.sweep, strings.Join(slices.Sorted(maps.Keys(sweeps))[1:], ", "))
	default:
		return o, nil
	}
	fmt.Fprintln(stderr, err)
	return o, err
}

func parseSizes(text string) ([]int, error) {
	if err := config.CheckSizes(text); err != nil {
		return nil, err
	}
	var sizes []int
	for _, item := range config.ParseList(text) {
		size, err := config.ParseSize(item)
		if err != nil {
			return nil, err
		}
		if size < 1 || size > 1<<30 {
			return nil, fmt.Errorf("%q is out of range; want 1B to 1GiB", item)
		}
		sizes = append(sizes, int(size))
	}
	return sizes, nil
}

func (o options) excludes(name string) bool {
	return o.rows != nil && !o.rows.MatchString(name) || o.skip != nil && o.skip.MatchString(name)
}

var errNoRows = errors.New("no row is selected; -list shows their names")

func (o options) run(ctx context.Context, out io.Writer) error {
	if o.page != "" {
		if _, err := pageProse(o.page); err != nil {
			return err
		}
	}
	if o.load != nil {
		return o.show(out)
	}
	rows := slices.DeleteFunc(sweeps[o.sweep](o.sizes), func(r row) bool { return o.excludes(r.name) })
	if len(rows) == 0 {
		return errNoRows
	}
	if o.against != "" {
		rows = against(rows, o.against)
	}
	if o.list {
		for _, r := range rows {
			fmt.Fprintln(out, r.name)
		}
		return nil
	}
	l, err := newLab(o, rows)
	if err != nil {
		return err
	}
	defer l.close()
	if os.Getenv(envIsolated) == "" {
		if err := l.downloadModules(ctx, rows); err != nil {
			return err
		}
		return runIsolated(ctx, o.args, out)
	}
	if err := setUpLoopback(ctx); err != nil {
		return err
	}
	rec := record{Host: describeHost(l), Pairs: o.pairs}
	t := newTable(out, rec)
	var failures []error
	end := time.Now().Add(o.within)
	for i, r := range rows {
		start, before := time.Now(), readTicks()
		if o.within > 0 {
			// Most rows need less than an equal share, so a slow one may have two.
			r.until = start.Add(2 * time.Until(end) / time.Duration(len(rows)-i+1))
		}
		result, err := l.measure(ctx, r, o.pairs)
		result.Seconds = time.Since(start).Seconds()
		result.Stolen = stolenSince(before)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err != nil {
			result.Error = err.Error()
			failures = append(failures, fmt.Errorf("%s: %w", r.name, err))
			l.startAfresh()
		}
		t.add(result)
		rec.Rows = append(rec.Rows, result)
	}
	t.finish()
	return errors.Join(append(failures, o.save(rec))...)
}

// show presents earlier runs as one.
func (o options) show(out io.Writer) error {
	rec, err := loadRecords(o.load)
	if err != nil {
		return err
	}
	if rec.Rows = slices.DeleteFunc(rec.Rows, func(r result) bool { return o.excludes(r.Name) }); len(rec.Rows) == 0 {
		return errNoRows
	}
	rec.print(out)
	return o.save(rec)
}

func (o options) save(rec record) (err error) {
	if o.json != "" {
		err = rec.save(o.json)
	}
	if o.plot != "" {
		err = errors.Join(err, rec.plot(o.plot))
	}
	if o.page != "" {
		err = errors.Join(err, rec.writePage(o.page))
	}
	return err
}
