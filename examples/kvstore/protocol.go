package main

import (
	"encoding/binary"
	"errors"
	"time"
)

// The ids of the active messages. Each has a header and no data: values move
// by one-sided access to memory that the client registers for one request.
const (
	requestID uint16 = iota
	replyID
)

const (
	maxName  = 1 << 10
	maxValue = 64 << 20
)

type op uint8

const (
	opPut    op = iota // the server reads the client's region
	opGet              // the server writes it
	opDelete           // there is no region
)

// A request's header is its fixed part, the name, and the key of the client's region.
type request struct {
	requestHead
	name string
	key  []byte
}

type requestHead struct {
	Serial  uint64
	Op      op
	Timeout time.Duration // from now, since the two clocks may differ
	NameLen uint16
}

func (r request) encode() []byte {
	r.NameLen = uint16(len(r.name))
	return append(append(encode(r.requestHead), r.name...), r.key...)
}

// parseRequest copies what it keeps, because a header lives only as long as its handler.
func parseRequest(header []byte) (r request, err error) {
	n, err := binary.Decode(header, binary.LittleEndian, &r.requestHead)
	if err != nil || int(r.NameLen) > min(len(header)-n, maxName) {
		return r, errors.New("malformed request")
	}
	rest := header[n:]
	r.name, r.key = string(rest[:r.NameLen]), append([]byte(nil), rest[r.NameLen:]...)
	return r, nil
}

type outcome uint8

const (
	done outcome = iota
	notFound
	tooSmall // the client's region cannot hold the value
	failed
)

// A reply's header is its fixed part and, if it failed, the reason.
type reply struct {
	replyHead
	reason string
}

type replyHead struct {
	Serial  uint64
	Outcome outcome
	Size    uint32 // of the value
}

func (r reply) encode() []byte { return append(encode(r.replyHead), r.reason...) }

func parseReply(header []byte) (r reply, err error) {
	n, err := binary.Decode(header, binary.LittleEndian, &r.replyHead)
	if err != nil || r.Size > maxValue {
		return r, errors.New("malformed reply")
	}
	r.reason = string(header[n:])
	return r, nil
}

func encode[Head requestHead | replyHead](head Head) []byte {
	b, _ := binary.Append(nil, binary.LittleEndian, head) // fails only for types without a fixed size
	return b
}
