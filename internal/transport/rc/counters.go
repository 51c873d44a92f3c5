package rc

const (
	posts = iota
	signaled
	emptyWrites
	queueFull
	noCompletionCredit
	noReadCredit
	noWindow
	noFragment
	softSent
	softReceived
	hardSent
	hardReceived
	grantsSent
	grantsReceived
	pureGrantsSent
	pureGrantsReceived
	linksFailed
	flushes
	doorbells
	portDowns
	devicesFailed
	numCounters
)

var counterNames = [numCounters]string{
	posts:              "posts",
	signaled:           "signaled_posts",
	emptyWrites:        "empty_writes",
	queueFull:          "queue_full",
	noCompletionCredit: "no_completion_credit",
	noReadCredit:       "no_read_credit",
	noWindow:           "no_window",
	noFragment:         "no_fragment",
	softSent:           "soft_requests_sent",
	softReceived:       "soft_requests_received",
	hardSent:           "hard_requests_sent",
	hardReceived:       "hard_requests_received",
	grantsSent:         "grants_sent",
	grantsReceived:     "grants_received",
	pureGrantsSent:     "pure_grants_sent",
	pureGrantsReceived: "pure_grants_received",
	linksFailed:        "links_failed",
	flushes:            "flushes",
	doorbells:          "doorbells",
	portDowns:          "port_downs",
	devicesFailed:      "devices_failed",
}

// Counters passes each cumulative counter to add. The caller holds the set's lock.
func (f *Fabric) Counters(add func(name string, n uint64)) {
	for i, n := range f.counters {
		add(counterNames[i], n)
	}
}

// Gauges passes each current level to add. The caller holds the set's lock.
func (f *Fabric) Gauges(add func(name string, n uint64)) {
	var window, pending uint64
	for _, l := range f.links {
		window += l.window.left()
		pending += uint64(l.pending.n)
	}
	add("window", window)
	add("pending_operations", pending)
	add("completion_credits", uint64(f.credits))
	add("free_fragments", uint64(len(f.fragments)))
	add("shared_receives", uint64(len(f.receives.all)))
	if f.cfg.ReadBytes > 0 {
		add("read_credits", uint64(max(f.readCredits, 0)))
	}
}
