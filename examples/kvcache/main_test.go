package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// asCommand makes the test binary act as kvcache.
const asCommand = "KVCACHE_TEST_MAIN"

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		main()
		return
	}
	m.Run()
}

func TestDemonstration(t *testing.T) {
	testbed.ForEach(t, []testbed.Transport{testbed.Shm, testbed.TCP}, func(t *testing.T, tr testbed.Transport) {
		const requests, hurried = 40, 8
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-requests", fmt.Sprint(requests), "-timeout", "1m")
		cmd.Env = append(os.Environ(), asCommand+"=1", "WEFT_TRANSPORTS="+tr.Link, "GORACE=atexit_sleep_ms=0")
		var log strings.Builder
		cmd.Stderr = &log
		out, err := cmd.Output()
		if err != nil {
			t.Fatal(err, log.String())
		}
		var complete, late, repeated, pages int
		_, err = fmt.Sscanf(string(out), "%d requests complete, %d late, %d sent to another peer; %d pages checked", &complete, &late, &repeated, &pages)
		if err != nil || complete+late != requests || late > hurried || repeated == 0 || pages < complete*layers {
			t.Errorf("got %q, %v", out, err)
		}
	})
}

func TestCheckFindsAMisplacedPage(t *testing.T) {
	p, err := newPool(testbed.NewSide(t, weft.Config{}).W)
	testbed.Check(t, err)
	blocks, err := p.take(context.Background(), 2)
	testbed.Check(t, err)
	spans := pages(blocks, 3, 4)
	p.fill(spans, cacheOf(1, 3))
	testbed.Check(t, p.check(spans, cacheOf(1, 3)))
	testbed.Want(t, p.check([]weft.Span{spans[1], spans[0]}, cacheOf(1, 3)), errCorrupt)
	testbed.Want(t, p.check(spans, unused), errCorrupt)
}
