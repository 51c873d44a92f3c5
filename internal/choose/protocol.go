package choose

import (
	"slices"
	"strings"
)

// A Protocol is a way to move one operation's data.
type Protocol uint8

// The protocols of messages, and then those of puts and gets.
const (
	NoProtocol Protocol = iota
	Empty
	Short
	EagerBuffered
	EagerInPlace
	EagerGet
	RndvPipeline
	RndvGet
	RndvSplit
	RndvMapped

	MappedAccess
	PutBuffered
	PutInPlace
	GetServed
	RDMACopy
	RDMADirect
	ProcessCopy
	ProtocolCount
)

// protocols gives each protocol's name, which users see and profiles keep, and its cost.
var protocols = [ProtocolCount]struct {
	name string
	cost func(costing) (line Line, able bool)
}{
	Empty:         {"empty", costEmpty},
	Short:         {"short", costShort},
	EagerBuffered: {"eager-buffered", costEagerBuffered},
	EagerInPlace:  {"eager-inplace", costEagerInPlace},
	EagerGet:      {"eager-get", costEagerGet},
	RndvPipeline:  {"rndv-pipeline", costPipeline},
	RndvGet:       {"rndv-get", costGet},
	RndvSplit:     {"rndv-split", costSplit},
	RndvMapped:    {"rndv-mapped", costMapped},
	MappedAccess:  {"mapped", costMappedAccess},
	PutBuffered:   {"put-buffered", costPutBuffered},
	PutInPlace:    {"put-inplace", costPutInPlace},
	GetServed:     {"get-served", costGetServed},
	RDMACopy:      {"rdma-copy", costRDMACopy},
	RDMADirect:    {"rdma-direct", costRDMADirect},
	ProcessCopy:   {"process-copy", costProcessCopy},
}

func (p Protocol) String() string { return protocols[p].name }

// Eager reports whether a message's protocol needs credit.
func (p Protocol) Eager() bool { return p <= EagerInPlace }

// Direct reports whether a put, get or atomic goes around the frames, and so could overtake them.
func (p Protocol) Direct() bool { return p == MappedAccess || p >= RDMACopy }

func (p Protocol) carriesMessages() bool { return p <= RndvMapped }

// takesGPU reports whether p works although the processor cannot touch the local memory.
func (p Protocol) takesGPU(k Key) bool {
	return p == RndvPipeline || p == PutBuffered || p == GetServed || k.Device() && (p == RndvGet || p == RDMADirect)
}

// ProtocolNames lists what WEFT_PROTOCOL accepts.
func ProtocolNames() []string {
	var names []string
	for _, p := range protocols[Empty:] {
		names = append(names, p.name)
	}
	return names
}

// ProtocolNamed returns the protocol with this name, in any case, or NoProtocol.
func ProtocolNamed(name string) Protocol {
	return Protocol(1 + slices.IndexFunc(ProtocolNames(), func(known string) bool { return strings.EqualFold(name, known) }))
}
