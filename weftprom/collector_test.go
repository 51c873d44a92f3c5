package weftprom_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/testbed"
	"github.com/weft-hpc/weft/weftprom"
)

// scrape returns what a Prometheus server would read about w.
func scrape(t *testing.T, w *weft.Worker) string {
	t.Helper()
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(weftprom.NewCollector(w))
	if problems, err := testutil.GatherAndLint(registry); err != nil || len(problems) > 0 {
		t.Fatalf("lint: %v %v", problems, err)
	}
	response := httptest.NewRecorder()
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	return response.Body.String()
}

// wantLines checks a scrape for lines in which {} stands for the transport's label.
func wantLines(t *testing.T, s testbed.Side, lines ...string) {
	t.Helper()
	text := scrape(t, s.W)
	for _, line := range lines {
		line = strings.Replace(line, "{}", fmt.Sprintf("{transport=%q}", s.E.Transport()), 1)
		if !strings.Contains(text, "\n"+line+"\n") {
			t.Fatalf("no %s in:\n%s", line, text)
		}
	}
}

func TestCountersMatchTraffic(t *testing.T) {
	testbed.ForEachLink(t, func(t *testing.T, tr testbed.Transport) {
		a, b := testbed.Pair(t, tr)
		for _, size := range []int{0, 8, 3000, 500_000} {
			sent := a.E.StartSend(1, weft.Bytes(make([]byte, size)))
			b.Recv(1)
			a.Wait(sent)
		}

		region := b.Register(make([]byte, 64), weft.RemoteAll)
		remote := a.Open(region.Key())
		testbed.Check(t, remote.Put(t.Context(), 0, make([]byte, 24)))
		testbed.Check(t, remote.Put(t.Context(), 24, make([]byte, 16)))
		testbed.Check(t, remote.Get(t.Context(), 0, make([]byte, 50)))
		_, err := weft.Fetch(t.Context(), remote, 0, weft.Add, uint32(1))
		testbed.Check(t, err)

		_, err = a.E.Conn().Write([]byte("stream"))
		testbed.Check(t, err)
		_, err = io.ReadFull(b.E.Conn(), make([]byte, 6))
		testbed.Check(t, err)
		b.W.StartRecv(weft.Match{Tag: 2}, weft.Bytes(nil))

		wantLines(t, a,
			"# TYPE weft_messages_sent_total counter", "weft_messages_sent_total{} 4", "weft_sent_bytes_total{} 503008",
			"weft_messages_received_total{} 0", `weft_protocol_uses_total{protocol="empty"} 1`,
			"weft_puts_total{} 2", "weft_put_bytes_total{} 40", "weft_gets_total{} 1", "weft_get_bytes_total{} 50",
			"weft_atomics_total{} 1", "weft_stream_sent_bytes_total{} 6",
			"# TYPE weft_endpoints gauge", "weft_endpoints{} 1", "weft_regions 0")
		wantLines(t, b,
			"weft_messages_sent_total{} 0", "weft_messages_received_total{} 4", "weft_received_bytes_total{} 503008",
			"weft_stream_received_bytes_total{} 6", "weft_regions 1", "weft_posted_receives 1", "weft_peers_lost_total{} 0")

		a.E.Abort()
		b.Await(b.E.Done())
		b.W.Close()
		wantLines(t, b, "weft_peers_lost_total{} 1", "weft_endpoints{} 0", "weft_endpoints_opened_total{} 1")
	})
}

func TestEveryFigureIsExportedAndDocumented(t *testing.T) {
	manual, err := os.ReadFile("../docs/metrics.md")
	testbed.Check(t, err)
	testbed.ForEachLink(t, func(t *testing.T, tr testbed.Transport) {
		a, _ := testbed.Pair(t, tr)
		text, stats := scrape(t, a.W), a.W.Stats()
		want := func(key, suffix string) {
			name, _, _ := strings.Cut(key, "{")
			if !strings.Contains(text, "\nweft_"+name+suffix+key[len(name):]+" ") {
				t.Errorf("%s is missing from metrics.go", key)
			}
			if !strings.HasPrefix(name, "rc_") && !strings.Contains(string(manual), "`"+name+"`") {
				t.Errorf("%s is missing from docs/metrics.md", key)
			}
		}
		for key := range stats.Counters {
			want(key, "_total")
		}
		for key := range stats.Gauges {
			want(key, "")
		}
	})
}

func TestSeveralWorkersNeedLabels(t *testing.T) {
	one, two := weftprom.NewCollector(testbed.NewSide(t, weft.Config{}).W), weftprom.NewCollector(testbed.NewSide(t, weft.Config{}).W)
	plain := prometheus.NewRegistry()
	plain.MustRegister(one)
	if err := plain.Register(two); !errors.As(err, new(prometheus.AlreadyRegisteredError)) {
		t.Errorf("a second worker without a label gave %v", err)
	}
	labelled := prometheus.NewPedanticRegistry()
	prometheus.WrapRegistererWith(prometheus.Labels{"worker": "one"}, labelled).MustRegister(one)
	prometheus.WrapRegistererWith(prometheus.Labels{"worker": "two"}, labelled).MustRegister(two)
	if n, err := testutil.GatherAndCount(labelled, "weft_regions"); err != nil || n != 2 {
		t.Errorf("two labelled workers gave %d series, %v", n, err)
	}
}
