package weftprom_test

import (
	"fmt"
	"log"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/weftprom"
)

func ExampleNewCollector() {
	w, err := weft.NewWorker(weft.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer w.Close()
	registry := prometheus.NewRegistry() // Serve it with promhttp.HandlerFor.
	registry.MustRegister(weftprom.NewCollector(w))

	if _, err := w.Alloc(4096, weft.RemoteRead); err != nil {
		log.Fatal(err)
	}
	families, err := registry.Gather()
	if err != nil {
		log.Fatal(err)
	}
	for _, f := range families {
		if f.GetName() == "weft_regions" {
			fmt.Println(f.GetName(), f.GetMetric()[0].GetGauge().GetValue())
		}
	}
	// Output: weft_regions 1
}
