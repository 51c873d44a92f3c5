package config

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// EnvRDMA tunes the RDMA transports, with a list such as "gid=3,window=0".
const EnvRDMA = "WEFT_RDMA"

// RDMA holds the settings of EnvRDMA that were given, by name.
type RDMA map[string]int

// The names in EnvRDMA. docs/rdma.md describes them.
const (
	RDMAGID            = "gid"
	RDMAServiceLevel   = "service-level"
	RDMATrafficClass   = "traffic-class"
	RDMATimeout        = "timeout"
	RDMASendQueue      = "send-queue"
	RDMACompletions    = "completions"
	RDMAReceives       = "receives"
	RDMAFragments      = "fragments"
	RDMAInline         = "inline"
	RDMAWindow         = "window"
	RDMAReadBytes      = "read-bytes"
	RDMAPartition      = "partition"
	RDMAOrdered        = "ordered"
	RDMASharedReceives = "shared-receives"
	RDMAPaging         = "paging"
	RDMATrace          = "trace"
)

var rdmaRanges = map[string]struct{ least, most int64 }{
	RDMAGID:            {0, 255},
	RDMAServiceLevel:   {0, 15},
	RDMATrafficClass:   {0, 255},
	RDMATimeout:        {1, 31},
	RDMASendQueue:      {4, 1 << 14},
	RDMACompletions:    {4, 1 << 20},
	RDMAReceives:       {4, 1 << 15},
	RDMAFragments:      {4, 1 << 15},
	RDMAInline:         {0, 256},
	RDMAWindow:         {0, 1 << 20},
	RDMAReadBytes:      {0, 1 << 30},
	RDMAPartition:      {1, 0xffff},
	RDMAOrdered:        {0, 1},
	RDMASharedReceives: {0, 1},
	RDMAPaging:         {0, 1},
	RDMATrace:          {0, 1},
}

// Or returns a setting, or otherwise if it was not given.
func (r RDMA) Or(name string, otherwise int) int {
	if n, given := r[name]; given {
		return n
	}
	return otherwise
}

// String returns the settings in the form that they are given.
func (r RDMA) String() string {
	var items []string
	for _, name := range slices.Sorted(maps.Keys(r)) {
		items = append(items, fmt.Sprintf("%s=%d", name, r[name]))
	}
	return strings.Join(items, ",")
}

func (s *Settings) resolveRDMA() error {
	if s.RDMA != nil {
		return nil
	}
	for _, item := range ParseList(s.variable(EnvRDMA)) {
		name, value, _ := strings.Cut(item, "=")
		name = strings.ReplaceAll(strings.ToLower(strings.TrimSpace(name)), "_", "-")
		allowed, known := rdmaRanges[name]
		if !known {
			return fmt.Errorf("%s: %q is not a setting; want name=value with one of %s",
				EnvRDMA, item, strings.Join(slices.Sorted(maps.Keys(rdmaRanges)), ", "))
		}
		n, err := parseRDMAValue(value, allowed.most == 1)
		if err != nil {
			return fmt.Errorf("%s: %s: %w", EnvRDMA, name, err)
		}
		if n < allowed.least || n > allowed.most {
			return fmt.Errorf("%s: %q is out of range; want %s= and a number from %d to %d",
				EnvRDMA, item, name, allowed.least, allowed.most)
		}
		if s.RDMA == nil {
			s.RDMA = RDMA{}
		}
		s.RDMA[name] = int(n)
	}
	return nil
}

// parseRDMAValue parses a switch, or else a size or a hexadecimal number.
func parseRDMAValue(text string, isSwitch bool) (int64, error) {
	if isSwitch {
		on, err := ParseSwitch(text)
		if on {
			return 1, nil
		}
		return 0, err
	}
	digits, hex := strings.CutPrefix(strings.ToLower(Bare(text)), "0x")
	if !hex {
		return ParseSize(text)
	}
	n, err := strconv.ParseInt(digits, 16, 64)
	if err != nil {
		return 0, fmt.Errorf("%q is not a number; want one such as 18 or 0x8012", text)
	}
	return n, nil
}
