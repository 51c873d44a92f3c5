// Package weftprom exports a weft worker's [weft.Stats] as Prometheus metrics.
//
// A counter named messages_sent becomes weft_messages_sent_total, and a gauge
// named endpoints becomes weft_endpoints. Labels are kept.
package weftprom

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weft-hpc/weft"
)

// NewCollector returns a collector of w's figures. Each scrape takes one
// snapshot, so the worker does no extra work between scrapes. After w closes,
// the collector reports its last figures.
//
// To register several workers together, give each a label of its own with
// [prometheus.WrapRegistererWith].
func NewCollector(w *weft.Worker) prometheus.Collector { return collector{w} }

type collector struct{ w *weft.Worker }

// Describe names every metric that this release can have, though some appear
// only with the first endpoint. The registry can then refuse a second worker
// that has no label to tell it apart, and can unregister this one.
func (collector) Describe(ch chan<- *prometheus.Desc) {
	for _, desc := range descriptions {
		ch <- desc
	}
}

func (c collector) Collect(ch chan<- prometheus.Metric) {
	stats := c.w.Stats()
	collect(ch, stats.Counters, prometheus.CounterValue)
	collect(ch, stats.Gauges, prometheus.GaugeValue)
}

func collect[T uint64 | int64](ch chan<- prometheus.Metric, figures map[string]T, kind prometheus.ValueType) {
	for key, figure := range figures {
		// A key is a name, or name{label="value",…}. No value has a quotation mark.
		name, labels, _ := strings.Cut(key, "{")
		var values []string
		for i, part := range strings.Split(labels, `"`) {
			if i%2 == 1 {
				values = append(values, part)
			}
		}
		desc, ok := descriptions[name]
		if !ok {
			continue // A test keeps the table complete.
		}
		metric, err := prometheus.NewConstMetric(desc, kind, float64(figure), values...)
		if err != nil {
			metric = prometheus.NewInvalidMetric(desc, err)
		}
		ch <- metric
	}
}
