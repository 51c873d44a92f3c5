package child

import (
	"context"
	"encoding/json"
	"errors"
	"io"
)

// A Link is one end of the conversation between a parent and its child, who
// take turns. It is for one goroutine at a time.
type Link struct {
	out   *json.Encoder
	in    chan envelope
	ended chan struct{} // closed once the other end can say no more
}

type envelope struct {
	Value json.RawMessage `json:",omitempty"`
	Error string          `json:",omitempty"`
}

func newLink(r io.Reader, w io.Writer) *Link {
	// The room lets the reader reach the end of input while nobody receives.
	l := &Link{out: json.NewEncoder(w), in: make(chan envelope, 16), ended: make(chan struct{})}
	go func() {
		defer close(l.ended)
		defer close(l.in)
		for dec := json.NewDecoder(r); ; {
			var e envelope
			if dec.Decode(&e) != nil {
				return
			}
			l.in <- e
		}
	}()
	return l
}

// Send passes v, which is any value that encoding/json takes, to the other end.
func (l *Link) Send(v any) error {
	value, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return l.write(envelope{Value: value})
}

func (l *Link) write(e envelope) error { return l.out.Encode(e) }

// Recv decodes the next value into v, as encoding/json does. It returns the
// role's error if the child failed, and io.EOF if the other end has gone.
func (l *Link) Recv(ctx context.Context, v any) error {
	select {
	case e, ok := <-l.in:
		switch {
		case !ok:
			return io.EOF
		case e.Error != "":
			return errors.New(e.Error)
		}
		return json.Unmarshal(e.Value, v)
	case <-ctx.Done():
		return ctx.Err()
	}
}
