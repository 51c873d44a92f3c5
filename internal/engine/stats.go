package engine

import "fmt"

// The outcomes of preparing data to be sent.
const (
	preparedNothing = iota
	preparedInPlace
	preparedBuffered
	preparedFragment
	preparations
)

var preparationNames = [preparations]string{"no-data", "in-place", "buffered", "fragment"}

// transportCounts are a worker's counters for one transport. Operations on
// mapped memory take no lock, and so are not counted.
type transportCounts struct {
	messagesSent, bytesSent         uint64
	messagesReceived, bytesReceived uint64
	quick                           [protoEagerBuffered + 1]uint64 // messages on the short path, which no other count has
	protocols                       [protocolCount]uint64
	prepared                        [preparations]uint64

	puts, putBytes, gets, getBytes, atomics uint64
	served, refused, mapped                 uint64
	streamSent, streamReceived              uint64
	opened, closed, lost                    uint64
}

type workerCounts struct {
	transports           map[string]*transportCounts
	registrations        int64 // that last for one transfer
	registrationFailures uint64
}

func (c *workerCounts) forTransport(name string) *transportCounts {
	if c.transports == nil {
		c.transports = make(map[string]*transportCounts)
	}
	if c.transports[name] == nil {
		c.transports[name] = new(transportCounts)
	}
	return c.transports[name]
}

func (r *route) countQuick(size int) {
	p := protoShort
	if size > r.short {
		p = protoEagerBuffered
	} else if size == 0 {
		p = protoEmpty
	}
	c := r.counts
	c.quick[p]++
	c.bytesSent += uint64(size)
}

func (r *route) countReceived(size int) {
	c := r.counts
	c.messagesReceived++
	c.bytesReceived += uint64(size)
}

func (r *route) countUse(p protocol, size int, inPlace bool) {
	r.counts.protocols[p]++
	switch {
	case size == 0:
		r.counts.prepared[preparedNothing]++
	case inPlace:
		r.counts.prepared[preparedInPlace]++
	default:
		r.counts.prepared[preparedBuffered]++
	}
}

// A counted fabric has figures of its own.
type counted interface {
	Counters(add func(name string, n uint64))
	Gauges(add func(name string, n uint64))
}

func labelled(name, label, value string) string { return fmt.Sprintf("%s{%s=%q}", name, label, value) }

// Stats returns a snapshot of the counters and gauges. Users rely on their names.
func (w *Worker) Stats() (counters map[string]uint64, gauges map[string]int64) {
	w.lock()
	defer w.unlock()
	counters = map[string]uint64{"registration_failures": w.counts.registrationFailures}
	gauges = map[string]int64{
		"buffered_bytes":  w.pool.Held(),
		"lent_bytes":      w.pool.Lent(),
		"posted_receives": int64(w.posted.Len()),
		"regions":         int64(len(w.byID)),
		"fragments":       int64(w.fragments.out),
		"registrations":   w.counts.registrations,
	}
	for name, c := range w.counts.transports {
		c.addTo(counters, name)
		gauges[labelled("endpoints", "transport", name)] = int64(c.opened - c.closed)
	}
	if f, ok := w.fabric.(counted); ok && !w.stopped {
		f.Counters(func(name string, n uint64) { counters["rc_"+name] = n })
		f.Gauges(func(name string, n uint64) { gauges["rc_"+name] = int64(n) })
	}
	return counters, gauges
}

func (c *transportCounts) addTo(counters map[string]uint64, transport string) {
	uses, prepared, sent := c.protocols, c.prepared, c.messagesSent
	for p, n := range c.quick {
		uses[p] += n
		sent += n
	}
	prepared[preparedNothing] += c.quick[protoEmpty]
	prepared[preparedBuffered] += c.quick[protoShort] + c.quick[protoEagerBuffered]
	for p := protoEmpty; p < protocolCount; p++ {
		counters[labelled("protocol_uses", "protocol", protocols[p].name)] += uses[p]
	}
	for i, n := range prepared {
		counters[labelled("preparations", "outcome", preparationNames[i])] += n
	}
	for name, n := range map[string]uint64{
		"messages_sent":         sent,
		"sent_bytes":            c.bytesSent,
		"messages_received":     c.messagesReceived,
		"received_bytes":        c.bytesReceived,
		"puts":                  c.puts,
		"put_bytes":             c.putBytes,
		"gets":                  c.gets,
		"get_bytes":             c.getBytes,
		"atomics":               c.atomics,
		"accesses_served":       c.served,
		"accesses_refused":      c.refused,
		"remotes_mapped":        c.mapped,
		"stream_sent_bytes":     c.streamSent,
		"stream_received_bytes": c.streamReceived,
		"endpoints_opened":      c.opened,
		"peers_lost":            c.lost,
	} {
		counters[labelled(name, "transport", transport)] = n
	}
}
