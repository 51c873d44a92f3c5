// Package faults tests that weft neither hangs nor loses anything when peers die
// or freeze, networks drop packets, system calls are denied and load is extreme.
//
// Each test has a short, seeded form. With -long it runs at full size:
//
//	go test ./tests/faults -timeout 0 -long
package faults

import (
	"flag"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

var long = flag.Bool("long", false, "run each test at full size, which takes half an hour and 10 GiB")

func TestMain(m *testing.M) {
	if flag.Parse(); *long {
		testbed.Patience = 30 * time.Minute
	}
	rig.Main(m)
}

// promptly is how soon a call returns once its peer is dead or its context has ended.
const promptly = time.Second

// form picks the size of a test.
func form[T any](short, full T) T {
	if *long {
		return full
	}
	return short
}

// begin runs f in a goroutine.
func begin(f func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- f() }()
	return result
}

// outcome returns what a call that has no more reason to wait returns.
func outcome(t *testing.T, result <-chan error) error {
	t.Helper()
	start := time.Now()
	select {
	case err := <-result:
		if took := time.Since(start); took > promptly {
			t.Fatalf("returned %v after %v", err, took)
		}
		return err
	case <-time.After(10 * promptly):
		t.Fatalf("still blocked after %v\n%s", 10*promptly, rig.Stacks())
		return nil
	}
}

// A batch runs subtests that mostly sleep all at once, whatever -parallel says.
type batch struct {
	t *testing.T
	sync.WaitGroup
}

func (b *batch) run(name string, f func(*testing.T)) { b.Go(func() { b.t.Run(name, f) }) }

// verdict turns a check of the test bed into an error.
type verdict struct{ err error }

func (*verdict) Helper()                             {}
func (v *verdict) Fatalf(format string, args ...any) { v.err = fmt.Errorf(format, args...) }

// intact returns err, or else whether b holds the seed's pattern.
func intact(err error, b []byte, seed int) error {
	v := verdict{err}
	if err == nil {
		testbed.CheckPattern(&v, b, seed)
	}
	return v.err
}
