package main

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// notSimulated matches the files for GPUs and RDMA, and those that make system calls or stand in for them.
var notSimulated = regexp.MustCompile(`gpu|device|/(pin|side|loan)\.go$|_(sim|other|linux)\.go$`)

type tally struct{ covered, statements int }

func (t tally) percent() float64 { return 100 * float64(t.covered) / float64(t.statements) }

// checkCoverage merges the profiles in dir, and prints what they cover of each package.
func checkCoverage(dir string, least float64) error {
	profiles, _ := filepath.Glob(filepath.Join(dir, "*.cover")) // The pattern is well formed.
	blocks := map[string]tally{}
	for _, path := range profiles {
		text, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		for line := range strings.Lines(string(text)) {
			var block string
			var statements, runs int
			if _, err := fmt.Sscan(line, &block, &statements, &runs); err == nil {
				blocks[block] = tally{max(blocks[block].covered, statements*min(runs, 1)), statements}
			}
		}
	}
	var all tally
	byPackage := map[string]tally{}
	for block, t := range blocks {
		file, _, _ := strings.Cut(strings.TrimPrefix(block, module+"/"), ":")
		if !notSimulated.MatchString(file) {
			sum := byPackage[filepath.Dir(file)]
			byPackage[filepath.Dir(file)] = tally{sum.covered + t.covered, sum.statements + t.statements}
			all = tally{all.covered + t.covered, all.statements + t.statements}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(byPackage)) {
		fmt.Printf("%5.1f%% of %4d statements in %s\n", byPackage[name].percent(), byPackage[name].statements, name)
	}
	fmt.Printf("%5.1f%% of %4d statements in all\n", all.percent(), all.statements)
	if all.statements == 0 || all.percent() < least {
		return fmt.Errorf("the seeds cover less than %v%%", least)
	}
	return nil
}
