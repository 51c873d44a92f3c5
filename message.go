package weft

import (
	"bytes"
	"context"

	"github.com/weft-hpc/weft/internal/engine/msg"
)

// A Message has been claimed but not read. Read or discard it once.
type Message struct {
	Status

	// Header is an active message's or an answer's. In a handler it is valid until the handler
	// returns; [Message.Keep] copies it.
	Header []byte

	c msg.Claimed
}

// Recv reads the message and returns how many bytes it stored. A longer message
// fills buf and gives [ErrTruncated]. A message that had arrived before its endpoint
// ended is read whatever ctx says, unless it is a call.
func (m *Message) Recv(ctx context.Context, buf []byte) (int, error) {
	return m.c.Recv(ctx, buf)
}

// StartRecv starts to read the message.
func (m *Message) StartRecv(buf Buffer) Request { return Request{m.c.StartRecv(buf.b)} }

// Discard drops the message, unless it has been read. Its send succeeds.
// A call that has no answer yet fails with a [CallError] if it is unread, or if m
// came from [Message.Keep].
func (m *Message) Discard() { m.c.Discard() }

// Keep returns, in a handler, a copy of the Message that outlives the handler
// and must be read or discarded in its turn or, if it is a call, answered.
func (m *Message) Keep() *Message {
	return &Message{Status: m.Status, Header: bytes.Clone(m.Header), c: m.c.Keep()}
}
