package weftprom

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"
)

// A metric describes a name in [weft.Stats], with its labels, which commas separate.
type metric struct{ name, labels, help string }

var counters = []metric{
	{"messages_sent", "transport", "Tagged and active messages sent."},
	{"sent_bytes", "transport", "Payload bytes of messages sent."},
	{"messages_received", "transport", "Tagged and active messages received."},
	{"received_bytes", "transport", "Payload bytes of messages received."},
	{"calls_started", "transport", "Calls started."},
	{"calls_served", "transport", "Calls of peers whose handlers were run."},
	{"calls_ended", "id,outcome", "Calls of peers that have ended, by their handler's id and by what became of them."},
	{"handler_panics", "", "Handlers that panicked."},
	{"unhandled_dropped", "", "Active messages for ids without a handler that were dropped to make room, after their senders had gone."},
	{"calls_abandoned", "transport", "Calls that were given up before their answer came."},
	{"senders_stopped", "transport", "Times that a peer's sends had to wait because MaxBuffered was used up."},
	{"gpu_staged_bytes", "transport", "Bytes copied to or from this side's GPUs through pinned host memory."},
	{"gpu_peer_bytes", "transport", "Bytes copied straight between this side's GPUs and a peer's."},
	{"puts", "transport", "Puts started, other than on mapped memory."},
	{"put_bytes", "transport", "Bytes of puts started, other than on mapped memory."},
	{"gets", "transport", "Gets started, other than on mapped memory."},
	{"get_bytes", "transport", "Bytes of gets started, other than on mapped memory."},
	{"atomics", "transport", "Atomics started, other than on mapped memory."},
	{"accesses_served", "transport", "One-sided requests of peers that the worker served."},
	{"accesses_refused", "transport", "One-sided requests of peers that the worker refused."},
	{"remotes_mapped", "transport", "Regions of peers that were opened by mapping them."},
	{"stream_sent_bytes", "transport", "Bytes written to byte streams."},
	{"stream_received_bytes", "transport", "Bytes that arrived on byte streams."},
	{"endpoints_opened", "transport", "Endpoints dialled or accepted."},
	{"peers_lost", "transport", "Endpoints that ended because the peer was lost."},
	{"dials_failed", "", "Dials that failed, other than by being cancelled."},
	{"handshakes_failed", "reason", "Incoming connections that did not become endpoints."},
	{"transport_fallbacks", "transport", "Endpoints that use a slower transport because this one failed."},
	{"protocol_uses", "protocol", "Operations that each protocol carried."},
	{"preparations", "outcome", "Operations by how their data was prepared for sending."},
	{"registration_failures", "", "Times that the RDMA device refused to register memory."},

	{"lane_failures", "", "Lanes that broke or fell silent."},
	{"lanes_restored", "", "Lanes that came back after a failure."},
	{"lane_resent_bytes", "", "Bytes that were handed to another lane after a failure."},

	{"rc_posts", "", "Work requests posted to the RDMA device."},
	{"rc_signaled_posts", "", "Work requests that asked for a completion."},
	{"rc_empty_writes", "", "Empty writes posted to learn that earlier requests have completed."},
	{"rc_queue_full", "", "Times that a request waited for room in a send queue."},
	{"rc_no_completion_credit", "", "Times that a request waited for room in the completion queue."},
	{"rc_no_read_credit", "", "Times that a get waited for earlier gets to finish."},
	{"rc_no_window", "", "Times that a frame waited for the peer's window."},
	{"rc_no_fragment", "", "Times that a request waited for a registered fragment."},
	{"rc_soft_requests_sent", "", "Requests sent for more window, to be granted with other traffic."},
	{"rc_soft_requests_received", "", "Requests received for more window, to be granted with other traffic."},
	{"rc_hard_requests_sent", "", "Requests sent for more window at once."},
	{"rc_hard_requests_received", "", "Requests received for more window at once."},
	{"rc_grants_sent", "", "Grants of window sent with other traffic."},
	{"rc_grants_received", "", "Grants of window received with other traffic."},
	{"rc_pure_grants_sent", "", "Grants of window sent alone."},
	{"rc_pure_grants_received", "", "Grants of window received alone."},
	{"rc_links_failed", "", "RDMA connections that failed."},
	{"rc_flushes", "", "Flushes that waited for the RDMA device."},
	{"rc_doorbells", "", "Times that the RDMA device was told of new work requests."},
	{"rc_port_downs", "", "Times that an RDMA port went down."},
	{"rc_devices_failed", "", "RDMA devices that failed as a whole."},
}

var gauges = []metric{
	{"endpoints", "transport", "Endpoints that are open."},
	{"buffered_bytes", "", "Bytes held for messages that arrived before their receive."},
	{"lent_bytes", "", "Bytes of MaxBuffered that are in use or promised to peers."},
	{"posted_receives", "", "Receives that wait for a message."},
	{"calls_waiting", "id", "Calls of peers whose handlers have not started."},
	{"calls_running", "id", "Calls of peers whose handlers have started and not answered."},
	{"regions", "", "Regions that are open."},
	{"fragments", "", "Registered fragments in use."},
	{"registrations", "", "Memory registrations held for single transfers."},

	{"lanes_up", "", "Working lanes of endpoints that have several, or Reconnect."},
	{"lanes_down", "", "Lanes of those endpoints that have failed and not come back."},

	{"rc_window", "", "Frames that RDMA connections may send before their next grants."},
	{"rc_pending_operations", "", "Operations that wait to be posted to the RDMA device."},
	{"rc_completion_credits", "", "Free entries of the completion queue."},
	{"rc_free_fragments", "", "Free registered fragments of the RDMA device."},
	{"rc_read_credits", "", "Bytes of gets that may still be started."},
	{"rc_shared_receives", "", "Buffers of the RDMA device's shared receive queue."},
}

// descriptions is keyed by the names in [weft.Stats].
var descriptions = func() map[string]*prometheus.Desc {
	all := map[string]*prometheus.Desc{}
	for suffix, metrics := range map[string][]metric{"_total": counters, "": gauges} {
		for _, m := range metrics {
			labels := strings.FieldsFunc(m.labels, func(r rune) bool { return r == ',' })
			all[m.name] = prometheus.NewDesc("weft_"+m.name+suffix, m.help, labels, nil)
		}
	}
	return all
}()
