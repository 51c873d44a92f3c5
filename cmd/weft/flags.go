package main

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/config"
)

var errEmptyList = errors.New("the list is empty; want one or more values, separated by commas")

// addItems parses a list as people type it, and adds what is new to values.
func addItems[T comparable](values *[]T, text string, parse func(string) (T, error)) error {
	items := config.ParseList(text)
	if items == nil {
		return errEmptyList
	}
	for _, item := range items {
		v, err := parse(item)
		if err != nil {
			return err
		}
		if !slices.Contains(*values, v) {
			*values = append(*values, v)
		}
	}
	return nil
}

// A sizesFlag is a list of sizes, such as 8,64KiB.
type sizesFlag []int

func (f *sizesFlag) Type() string { return "sizes" }

func (f *sizesFlag) String() string {
	var texts []string
	for _, size := range *f {
		texts = append(texts, config.FormatSize(int64(size)))
	}
	return strings.Join(texts, ",")
}

func (f *sizesFlag) Set(text string) error {
	if err := config.CheckSizes(text); err != nil {
		return err
	}
	return addItems((*[]int)(f), text, parseSize)
}

func parseSize(text string) (int, error) {
	size, err := config.ParseSize(text)
	if size > math.MaxInt {
		return 0, fmt.Errorf("%q is more than this system can address", text)
	}
	return int(size), err
}

// A sizeFlag is one size.
type sizeFlag int

func (f *sizeFlag) Type() string   { return "size" }
func (f *sizeFlag) String() string { return strconv.Itoa(int(*f)) }

func (f *sizeFlag) Set(text string) error {
	size, err := parseSize(text)
	*f = sizeFlag(size)
	return err
}

// A countFlag is a whole number. It is always decimal, where pflag's own takes 010 for 8.
type countFlag int

func (f *countFlag) Type() string   { return "int" }
func (f *countFlag) String() string { return strconv.Itoa(int(*f)) }

func (f *countFlag) Set(text string) error {
	n, err := config.ParseInt(text)
	*f = countFlag(n)
	return err
}

// A switchFlag is one of pflag's booleans that takes every form of a switch, as in --json=no.
type switchFlag struct{ pflag.Value }

func (f switchFlag) IsBoolFlag() bool { return true }

func (f switchFlag) Set(text string) error {
	on, err := config.ParseSwitch(text)
	if err != nil {
		return err
	}
	return f.Value.Set(strconv.FormatBool(on))
}

// widenSwitches makes a switchFlag of each of cmd's booleans.
func widenSwitches(cmd *cobra.Command) {
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		if f.Value.Type() == "bool" {
			f.Value = switchFlag{f.Value}
		}
	})
}

// A durationFlag is a time above zero, such as 1.5s.
type durationFlag time.Duration

func (f *durationFlag) Type() string { return "time" }

func (f *durationFlag) String() string {
	if *f == 0 {
		return ""
	}
	return time.Duration(*f).String()
}

func (f *durationFlag) Set(text string) error {
	d, err := config.ParseDuration(text)
	if err == nil && d <= 0 {
		err = errors.New("want a time above zero, such as 500ms")
	}
	*f = durationFlag(d)
	return err
}

// A cpusFlag is a list of cores.
type cpusFlag []int

func (f *cpusFlag) Type() string   { return "cores" }
func (f *cpusFlag) String() string { return strings.Trim(fmt.Sprint(*f), "[]") }

func (f *cpusFlag) Set(text string) error {
	return addItems((*[]int)(f), text, func(item string) (int, error) {
		cpu, err := config.ParseInt(item)
		if err != nil || cpu < 0 || cpu > math.MaxUint16 {
			return 0, fmt.Errorf("%q is not a core; want its number, as in 0,1", item)
		}
		return cpu, nil
	})
}

// A namesFlag is a choice among known names, in any letter case.
type namesFlag struct {
	known  []string
	many   bool // it takes a list
	chosen []string
}

func oneOf(known ...string) *namesFlag  { return &namesFlag{known: known} }
func someOf(known ...string) *namesFlag { return &namesFlag{known: known, many: true} }

func transportsFlag() *namesFlag { return someOf("shm", "tcp", "rc", "mlx5") }

func protocolFlag() *namesFlag { return oneOf(choose.ProtocolNames()...) }

// addTo declares the flag, with its names in the help and in shell completion.
func (f *namesFlag) addTo(cmd *cobra.Command, name, usage string) {
	const perLine = 5
	var lines []string
	for names := range slices.Chunk(f.known, perLine) {
		lines = append(lines, strings.Join(names, ", "))
	}
	separator := ": "
	if len(lines) > 1 {
		separator = ":\n"
	}
	cmd.Flags().Var(f, name, usage+separator+strings.Join(lines, ",\n"))
	complete := cobra.FixedCompletions(f.known, cobra.ShellCompDirectiveNoFileComp)
	_ = cmd.RegisterFlagCompletionFunc(name, complete) // It fails only for a flag that does not exist.
}

func (f *namesFlag) Type() string {
	if f.many {
		return "names"
	}
	return "name"
}

func (f *namesFlag) String() string { return strings.Join(f.chosen, ",") }

func (f *namesFlag) Set(text string) error {
	if !f.many {
		f.chosen = nil
	}
	err := addItems(&f.chosen, text, func(item string) (string, error) {
		if name := strings.ToLower(item); slices.Contains(f.known, name) {
			return name, nil
		}
		return "", fmt.Errorf("%q is not one of %s", item, strings.Join(f.known, ", "))
	})
	if err == nil && !f.many && len(f.chosen) > 1 {
		return fmt.Errorf("want just one of %s", strings.Join(f.known, ", "))
	}
	return err
}

// allows reports whether name was chosen, or nothing was.
func (f *namesFlag) allows(name string) bool {
	return f.chosen == nil || slices.Contains(f.chosen, name)
}
