package perf

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/weft-hpc/weft"
)

// The driver leads a run with JSON messages on the endpoint that it measures:
//
//	driver                responder
//	Spec        ------->               on tagBegin
//	            <-------  reply        with the key, if the test is one-sided
//	order       ------->               any number of times
//	            <-------  reply        for a round: ready, and tagDone when it is over
//	order{End}  ------->
//	            <-------  reply
//
// A responder that fails sends its error on tagFailure and closes the endpoint.
const (
	tagBegin weft.Tag = iota
	tagControl
	tagDone
	tagFailure
	tagGreeting // once each way on an idle endpoint
	tagBulk     // an empty message ends the transfer
	tagFirstLane
)

const (
	activeID   = 1
	maxControl = 4096
)

func laneTag(i int) weft.Tag { return tagFirstLane + weft.Tag(i) }

// An order has one field set.
type order struct {
	Round    int  `json:",omitempty"` // do this many operations on each lane
	Greet    int  `json:",omitempty"` // answer this many greetings
	CPU      bool `json:",omitempty"` // report the processor time used
	Resident bool `json:",omitempty"` // report the memory in use
	End      bool `json:",omitempty"`
}

type reply struct {
	Key   []byte `json:",omitempty"`
	Usage int64  `json:",omitempty"` // nanoseconds or bytes
}

type control interface{ Spec | order | reply }

func sendControl[T control](ctx context.Context, ep *weft.Endpoint, tag weft.Tag, v T) error {
	b, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return ep.Send(ctx, tag, b)
}

func recvControl[T control](ctx context.Context, ep *weft.Endpoint) (T, error) {
	buf := make([]byte, maxControl)
	n, err := ep.Recv(ctx, tagControl, buf)
	if err != nil {
		var none T
		return none, err
	}
	return decodeControl[T](buf[:n])
}

func decodeControl[T control](b []byte) (v T, err error) {
	if err := json.Unmarshal(b, &v); err != nil {
		return v, fmt.Errorf("the peer is not weft perf: %w", err)
	}
	return v, nil
}

// usage answers an order for CPU or Resident, about this process.
func (o order) usage() (int64, error) {
	if o.CPU {
		return CPUNanos()
	}
	return residentBytes()
}
