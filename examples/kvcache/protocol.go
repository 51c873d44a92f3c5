package main

import (
	"encoding/binary"
	"errors"
)

const (
	// prefillID is a call. Its header is a request's number and the key of its lease,
	// which has the pages of each layer in turn.
	prefillID = 1
	// layerID is a notice. Its header is a request's number and the layer that has arrived.
	layerID = 2
)

var errCorrupt = errors.New("a page is wrong")

func header(request uint32, rest ...byte) []byte {
	return append(binary.LittleEndian.AppendUint32(nil, request), rest...)
}

func parseHeader(b []byte) (request uint32, rest []byte, ok bool) {
	if len(b) <= 4 {
		return 0, nil, false
	}
	return binary.LittleEndian.Uint32(b), b[4:], true
}
