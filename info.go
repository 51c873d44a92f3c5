package weft

import (
	"runtime/debug"

	"github.com/weft-hpc/weft/internal/wire"
)

// Info holds what `weft info` prints.
type Info struct {
	Version     string            `json:"version"` // of this module, or "(devel)"
	WireVersion int               `json:"wire_version"`
	Settings    map[string]string `json:"settings"` // by WEFT_ variable, for people to read; no secret is shown
	Transports  []TransportInfo   `json:"transports"`
}

// TransportInfo says whether a worker can use a transport, and how it would.
type TransportInfo struct {
	Name         string          `json:"name"`
	Usable       bool            `json:"usable"`
	Experimental bool            `json:"experimental"`
	Reason       string          `json:"reason,omitempty"` // why it is not usable
	Fix          string          `json:"fix,omitempty"`    // and what to do about that
	Devices      []string        `json:"devices,omitempty"`
	Lanes        []Lane          `json:"lanes,omitempty"` // that the settings ask for; Local names an interface or port
	Protocols    []ProtocolRange `json:"protocols,omitempty"`
}

// A ProtocolRange says which protocol carries a range of sizes, and at what
// estimated cost. Later releases may add values to its strings.
type ProtocolRange struct {
	Operation string `json:"operation"` // send, active, put or get
	Layout    string `json:"layout"`    // contiguous, vector or strided
	Memory    string `json:"memory"`    // heap, registered or shared
	Flags     string `json:"flags"`     // empty, more, free-soon or sync
	Protocol  string `json:"protocol"`

	MinSize       int64   `json:"min_size"`
	MaxSize       int64   `json:"max_size"` // included
	OverheadNanos float64 `json:"overhead_nanos"`
	NanosPerByte  float64 `json:"nanos_per_byte"`
}

// Info describes the worker's settings, transports and choices of protocol.
func (w *Worker) Info() Info {
	info := Info{Version: version(), WireVersion: wire.Version, Settings: w.w.Settings()}
	for _, s := range w.w.Transports() {
		t := TransportInfo{Name: s.Name, Usable: s.Usable, Experimental: s.Experimental, Reason: s.Reason, Fix: s.Fix, Devices: s.Devices}
		if s.Usable {
			t.Lanes = publicLanes(w.w.LocalLanes(s.Name))
			for _, r := range w.w.Ranges(s.Caps) {
				t.Protocols = append(t.Protocols, ProtocolRange{
					Operation: r.Key.Operation().String(), Layout: r.Key.Class().String(),
					Memory: r.Key.Local().String(), Flags: r.Key.Flags().String(), Protocol: r.Name,
					MinSize: int64(r.Min), MaxSize: int64(r.Max), OverheadNanos: r.Overhead, NanosPerByte: r.PerByte,
				})
			}
		}
		info.Transports = append(info.Transports, t)
	}
	return info
}

func version() string {
	const path = "github.com/weft-hpc/weft"
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, m := range append(build.Deps, &build.Main) {
			if m.Path == path && m.Version != "" {
				return m.Version
			}
		}
	}
	return "(devel)"
}

// Stats is a snapshot of a worker's figures. A key is a name with optional
// labels, as in messages_sent{transport="shm"}. Later releases may add keys.
// Puts, gets and atomics on mapped memory are not counted: that would cost more
// than they do.
type Stats struct {
	Counters map[string]uint64 `json:"counters"` // only ever grow
	Gauges   map[string]int64  `json:"gauges"`
}

// Stats returns the worker's figures.
func (w *Worker) Stats() Stats {
	counters, gauges := w.w.Stats()
	return Stats{counters, gauges}
}

// Stats returns the endpoint's share of the worker's figures, under the same
// names. Those that belong to no endpoint are left out.
func (e *Endpoint) Stats() Stats {
	counters, gauges := e.e.Stats()
	return Stats{counters, gauges}
}
