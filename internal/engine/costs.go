package engine

import (
	"fmt"
	"strings"

	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/internal/layout"
	"github.com/weft-hpc/weft/internal/transport"
)

type protocol uint8

const (
	noProtocol protocol = iota
	protoEmpty
	protoShort
	protoEagerBuffered
	protoEagerInPlace
	protoEagerGet
	protoPipeline
	protoGet
	protoSplit
	protoMapped

	protoMappedAccess
	protoPutBuffered
	protoPutInPlace
	protoGetServed
	protoRDMACopy
	protoRDMADirect
	protocolCount
)

// protocols gives each protocol's name, which users see and profiles keep, and
// its cost, which stands beside its steps.
var protocols = [protocolCount]struct {
	name string
	cost func(costing) (line choose.Line, able bool)
}{
	protoEmpty:         {"empty", costEmpty},
	protoShort:         {"short", costShort},
	protoEagerBuffered: {"eager-buffered", costEagerBuffered},
	protoEagerInPlace:  {"eager-inplace", costEagerInPlace},
	protoEagerGet:      {"eager-get", costEagerGet},
	protoPipeline:      {"rndv-pipeline", costPipeline},
	protoGet:           {"rndv-get", costGet},
	protoSplit:         {"rndv-split", costSplit},
	protoMapped:        {"rndv-mapped", costMapped},
	protoMappedAccess:  {"mapped", costMappedAccess},
	protoPutBuffered:   {"put-buffered", costPutBuffered},
	protoPutInPlace:    {"put-inplace", costPutInPlace},
	protoGetServed:     {"get-served", costGetServed},
	protoRDMACopy:      {"rdma-copy", costRDMACopy},
	protoRDMADirect:    {"rdma-direct", costRDMADirect},
}

// eager reports whether a message's protocol needs credit.
func (p protocol) eager() bool { return p <= protoEagerInPlace }

func (p protocol) carriesMessages() bool { return p <= protoMapped }

// ProtocolNames lists what WEFT_PROTOCOL accepts.
func ProtocolNames() []string {
	var names []string
	for _, p := range protocols[protoEmpty:] {
		names = append(names, p.name)
	}
	return names
}

func protocolNamed(name string) (protocol, error) {
	if name == "" {
		return noProtocol, nil
	}
	names := ProtocolNames()
	for i, known := range names {
		if strings.EqualFold(name, known) {
			return protoEmpty + protocol(i), nil
		}
	}
	return noProtocol, fmt.Errorf("%s: %q is not a protocol; use one of %s", config.EnvProtocol, name, strings.Join(names, ", "))
}

// costing is what a protocol's cost depends on.
type costing struct {
	transport.Costs
	caps *transport.Caps
	key  choose.Key
}

func (c costing) unsynced() bool { return c.key.Flags()&choose.Sync == 0 }

// trip is the cost of a frame that something waits for. In a stream, trips overlap.
func (c costing) trip() float64 {
	if c.key.Flags()&choose.More != 0 {
		return 2 * c.Frame
	}
	return c.Latency
}

// trips is trip for a put, which goes one way, or a get, which comes back.
func (c costing) trips() float64 {
	if c.key.Operation() == choose.Get {
		return 2 * c.trip()
	}
	return c.trip()
}

func (c costing) packing() float64 {
	const perPiece = 2
	return perPiece * float64(c.key.Pieces()-1)
}

// gathering costs a system call that is shared with no other message, and more
// for each further group of parts.
func (c costing) gathering() float64 {
	const perPiece = 30
	return c.Latency/4 + (perPiece+c.Latency/float64(max(1, c.caps.MaxParts)))*float64(c.key.Pieces()-1)
}

func (c costing) canGet() bool { return c.caps.PeerRead || c.caps.MaxTransfer > 0 }

// direct is the cost of moving the caller's memory without frames.
func (c costing) direct() choose.Line {
	line := choose.Line{Overhead: c.Direct, PerByte: c.DirectByte}
	if !c.key.Device() {
		line.Overhead += c.Register
		line.PerByte += c.RegisterByte
	}
	return line
}

// A route is what the endpoints with one transport set-up share.
type route struct {
	quick, short int // the longest messages that need no choice, and that count as short
	fragment     int // the payload of a buffered frame
	counts       *transportCounts
	caps         transport.Caps
	tables       *choose.Tables
	eagerUpTo    int
	packed       []byte // see packAside
}

// pipelineFragment lets a receiver that shares memory copy one frame out while
// the sender copies the next in.
const pipelineFragment = 16 << 10

func (w *Worker) routeFor(caps transport.Caps) *route {
	r := w.routes[caps]
	if r == nil {
		r = w.newRoute(caps)
		r.counts = w.counts.forTransport(caps.Name)
		w.routes[caps] = r
	}
	return r
}

func (w *Worker) newRoute(caps transport.Caps) *route {
	r := &route{quick: -1, fragment: caps.MaxFrame, caps: caps}
	if caps.PeerMap {
		r.fragment = min(r.fragment, pipelineFragment)
	}
	r.tables = choose.NewTables(func(k choose.Key) choose.Table { return w.buildTable(&r.caps, k) })
	for _, line := range r.tables.Table(choose.NewKey(choose.Send, 0, layout.Contiguous, 1, choose.Heap, choose.Heap, false)) {
		p := protocol(line.Protocol)
		if p <= protoEagerBuffered && line.Min == r.quick+1 {
			r.quick = min(line.Max, smallSend)
		}
		if p == protoShort {
			r.short = line.Max
		}
		if p.eager() {
			r.eagerUpTo = line.Max
		}
	}
	return r
}

// maxEager is about the longest message that goes eagerly.
func (r *route) maxEager() int { return max(r.eagerUpTo, smallSend) }

// estimates returns the built-in cost of each protocol that can serve k.
func estimates(caps *transport.Caps, k choose.Key, prefer protocol) (lines []choose.Line) {
	message := k.Operation() == choose.Send || k.Operation() == choose.Active
	for p := protoEmpty; p < protocolCount; p++ {
		if p.carriesMessages() != message {
			continue
		}
		c := costing{caps.Costs, caps, k}
		if line, able := protocols[p].cost(c); able {
			if p != prefer {
				line.Min = max(line.Min, c.contestFrom(p))
			}
			line.Protocol = uint8(p)
			lines = append(lines, line)
		}
	}
	return lines
}

// contestFrom returns the least size at which p may compete. Shorter data takes
// the short path, which looks at no table, so the tables must agree with it
// whatever a profile says.
func (c costing) contestFrom(p protocol) int {
	switch {
	case !c.unsynced(), p == protoEmpty, p == protoShort:
		return 0
	case p == protoEagerBuffered:
		return min(c.caps.MaxShort, smallSend) + 1
	case p.carriesMessages(), p == protoPutInPlace:
		return smallSend + 1
	}
	return 0
}

func (w *Worker) buildTable(caps *transport.Caps, k choose.Key) choose.Table {
	var lines []choose.Line
	for _, line := range estimates(caps, k, w.prefer) {
		lines = append(lines, w.profile.Adjust(caps.Name, protocols[line.Protocol].name, k, line)...)
	}
	return choose.Build(lines, func(p uint8) bool { return protocol(p) == w.prefer })
}

var operations = [...]choose.Operation{opSend: choose.Send, opActive: choose.Active, opPut: choose.Put, opGet: choose.Get}

// choose sets o's protocol, or fails o.
func (e *Endpoint) choose(o *op, flags choose.Flags) bool {
	buf := o.buf.Buffer()
	local, remote := choose.Heap, choose.Heap
	if data, ok := buf.Contiguous(); ok && len(data) > 0 {
		local = o.useRegion(data)
	}
	if o.remote != nil {
		remote = o.remote.memoryKind()
	}
	key := choose.NewKey(operations[o.kind], flags, buf.Class(), buf.Pieces(), local, remote, local != choose.Heap && e.rdma != nil)
	p, err := e.choices.Pick(e.route.tables, key, o.size)
	if err != nil {
		e.w.finish(o, err)
		return false
	}
	o.protocol = protocol(p)
	return true
}
