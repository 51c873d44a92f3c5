// Package count has the counters of an endpoint, and the names that Stats gives them.
package count

import (
	"fmt"

	"github.com/weft-hpc/weft/internal/choose"
)

// A Counter is an index into a [Set].
type Counter uint8

// The counters that have a transport as their label.
const (
	MessagesSent Counter = iota
	SentBytes
	MessagesReceived
	ReceivedBytes
	Puts
	PutBytes
	Gets
	GetBytes
	Atomics
	AccessesServed
	AccessesRefused
	RemotesMapped
	StreamSentBytes
	StreamReceivedBytes
	EndpointsOpened
	PeersLost
	CallsStarted
	CallsServed
	CallsAbandoned
	SendersStopped
	GPUStagedBytes
	GPUPeerBytes
	byTransport
)

// Users rely on these names.
var names = [byTransport]string{
	MessagesSent:        "messages_sent",
	SentBytes:           "sent_bytes",
	MessagesReceived:    "messages_received",
	ReceivedBytes:       "received_bytes",
	Puts:                "puts",
	PutBytes:            "put_bytes",
	Gets:                "gets",
	GetBytes:            "get_bytes",
	Atomics:             "atomics",
	AccessesServed:      "accesses_served",
	AccessesRefused:     "accesses_refused",
	RemotesMapped:       "remotes_mapped",
	StreamSentBytes:     "stream_sent_bytes",
	StreamReceivedBytes: "stream_received_bytes",
	EndpointsOpened:     "endpoints_opened",
	PeersLost:           "peers_lost",
	CallsStarted:        "calls_started",
	CallsServed:         "calls_served",
	CallsAbandoned:      "calls_abandoned",
	SendersStopped:      "senders_stopped",
	GPUStagedBytes:      "gpu_staged_bytes",
	GPUPeerBytes:        "gpu_peer_bytes",
}

// The outcomes of preparing data to be sent, and the other counters.
const (
	PreparedNothing = byTransport + iota
	PreparedInPlace
	PreparedBuffered
	PreparedFragment

	EndpointsClosed
	RegistrationFailures

	uses     // one for each protocol
	oneFrame = uses + Counter(choose.ProtocolCount)
	counters = oneFrame + Counter(choose.EagerBuffered) + 1
)

var preparations = [...]string{"no-data", "in-place", "buffered", "fragment"}

// A Set holds every counter. Operations on mapped memory take no lock, and so
// are not counted.
type Set [counters]uint64

// Chose counts a use of a protocol.
func (s *Set) Chose(p choose.Protocol) { s[uses+Counter(p)]++ }

// Prepared counts a use of a protocol that sends size bytes.
func (s *Set) Prepared(p choose.Protocol, size int, inPlace bool) {
	s.Chose(p)
	switch {
	case size == 0:
		s[PreparedNothing]++
	case inPlace:
		s[PreparedInPlace]++
	default:
		s[PreparedBuffered]++
	}
}

// Sent counts a message that has been sent.
func (s *Set) Sent(size int) {
	s[MessagesSent]++
	s[SentBytes] += uint64(size)
}

// SentOneFrame is Prepared and Sent for the short path, in two stores.
func (s *Set) SentOneFrame(p choose.Protocol, size int) {
	s[oneFrame+Counter(p&3)]++
	s[SentBytes] += uint64(size)
}

// Received counts a message that has been received.
func (s *Set) Received(size int) {
	s[MessagesReceived]++
	s[ReceivedBytes] += uint64(size)
}

// AddSince adds what now has gained since before, and brings before up to date.
func (s *Set) AddSince(now, before *Set) {
	for i := range s {
		s[i] += now[i] - before[i]
	}
	*before = *now
}

// Labelled returns the key of a figure that has a label.
func Labelled(name, label, value string) string { return fmt.Sprintf("%s{%s=%q}", name, label, value) }

// AddTo adds the figures of endpoints with this transport to those that Stats returns.
func (s Set) AddTo(counters map[string]uint64, gauges map[string]int64, transport string) {
	for p := choose.Empty; p <= choose.EagerBuffered; p++ {
		n := s[oneFrame+Counter(p)]
		s[uses+Counter(p)] += n
		s[MessagesSent] += n
		if p == choose.Empty {
			s[PreparedNothing] += n
		} else {
			s[PreparedBuffered] += n
		}
	}
	for p := choose.Empty; p < choose.ProtocolCount; p++ {
		counters[Labelled("protocol_uses", "protocol", p.String())] += s[uses+Counter(p)]
	}
	for i, outcome := range preparations {
		counters[Labelled("preparations", "outcome", outcome)] += s[PreparedNothing+Counter(i)]
	}
	for c, name := range names {
		counters[Labelled(name, "transport", transport)] += s[c]
	}
	counters["registration_failures"] += s[RegistrationFailures]
	gauges[Labelled("endpoints", "transport", transport)] += int64(s[EndpointsOpened] - s[EndpointsClosed])
}
