package perf

import "github.com/weft-hpc/weft"

// watchLanes returns a function that records what the endpoint's lanes have done
// since. An endpoint with one lane and no Reconnect leaves the result alone.
func watchLanes(ep *weft.Endpoint) func(*Result) {
	const failures = "lane_failures"
	before, failed := ep.Lanes(), ep.Stats().Counters[failures]
	return func(r *Result) {
		now, bonded := ep.Stats().Counters[failures]
		if !bonded {
			return
		}
		r.Lanes, r.LaneFailures = ep.Lanes(), now-failed
		if len(r.Lanes) == len(before) { // Otherwise a new lane has moved the others, and the totals must do.
			for i, earlier := range before {
				r.Lanes[i].Sent -= earlier.Sent
				r.Lanes[i].Received -= earlier.Received
			}
		}
	}
}
