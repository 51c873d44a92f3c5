package pmi

import (
	"bufio"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"
	"time"
)

// Launchers cut a value at a space or at their limit without a word, and Slurm
// counts the whole request against that limit. So a value travels as base64, in
// chunks under the keys KEY.0, KEY.1 and so on, and every chunk ends in a mark.
const (
	chunkSize = 512
	markMore  = "-"
	markLast  = "."
	maxChunks = 1 << 14
)

// MaxSize is the largest number of ranks in a job.
const MaxSize = 1 << 24

// A Conn is the part of a net.Conn that a Client needs.
type Conn interface {
	io.ReadWriteCloser
	SetDeadline(time.Time) error
}

// A Client is a Launcher that is reached by PMI-1.
type Client struct {
	rank, size int

	conn  Conn
	name  string // of the job's store
	chunk int

	mu sync.Mutex // held from a request to its reply
	r  *bufio.Reader
}

// NewClient greets the launcher at the other end of conn, which it then owns.
func NewClient(ctx context.Context, conn Conn, rank, size int) (*Client, error) {
	c := &Client{rank: rank, size: size, conn: conn, r: newLineReader(conn)}
	if err := c.greet(ctx); err != nil {
		conn.Close()
		return nil, err
	}
	return c, nil
}

// Place returns this process's rank, and the size of the job.
func (c *Client) Place() (rank, size int) { return c.rank, c.size }

func (c *Client) greet(ctx context.Context) error {
	if _, err := c.call(ctx, "init pmi_version=1 pmi_subversion=1", "response_to_init"); err != nil {
		return err
	}
	maxes, err := c.call(ctx, "get_maxes", "maxes")
	if err != nil {
		return err
	}
	limit, err := strconv.Atoi(maxes["vallen_max"])
	if err != nil || limit < 16 {
		return fmt.Errorf("PMI get_maxes: unusable value limit %q", maxes["vallen_max"])
	}
	c.chunk = min(chunkSize, limit-len(markLast)-1)
	store, err := c.call(ctx, "get_my_kvsname", "my_kvsname")
	if err != nil {
		return err
	}
	if c.name = store["kvsname"]; c.name == "" || len(c.name) >= maxName {
		return errors.New("PMI get_my_kvsname: unusable name")
	}
	return nil
}

// call makes one request. A failure other than a refusal ends the connection,
// since a late reply would be taken for that of the next request.
func (c *Client) call(ctx context.Context, request, want string) (line, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	stop := context.AfterFunc(ctx, func() { c.conn.Close() })
	defer stop()

	var reply line
	err := ctx.Err()
	if err == nil {
		_, err = io.WriteString(c.conn, "cmd="+request+"\n")
	}
	if err == nil {
		reply, err = readLine(c.r)
	}
	switch {
	case err != nil && ctx.Err() != nil:
		err = ctx.Err()
	case errors.Is(err, io.EOF):
		err = errors.New("the launcher hung up")
	case err == nil && reply["cmd"] != want:
		err = fmt.Errorf("the launcher replied %q", reply["cmd"])
	}
	if err != nil {
		c.conn.Close()
	} else if err = reply.refused(); err == nil {
		return reply, nil
	}
	verb, _, _ := strings.Cut(request, " ")
	return nil, fmt.Errorf("PMI %s: %w", verb, err)
}

func checkKey(key string) error {
	const suffix = len(".16383")
	if key == "" || len(key)+suffix >= maxKey || strings.ContainsFunc(key, func(r rune) bool {
		return r <= ' ' || r > '~' || r == '='
	}) {
		return fmt.Errorf("PMI: unusable key %q", key)
	}
	return nil
}

// Put publishes value under a key that no rank has used. Nobody, not even this
// rank, can count on seeing it before the next Barrier.
func (c *Client) Put(ctx context.Context, key string, value []byte) error {
	if err := checkKey(key); err != nil {
		return err
	}
	text := base64.RawStdEncoding.EncodeToString(value)
	if len(text) > maxChunks*c.chunk {
		return fmt.Errorf("PMI put: %d bytes under %s are too many", len(value), key)
	}
	for i := 0; ; i++ {
		n, mark := len(text), markLast
		if n > c.chunk {
			n, mark = c.chunk, markMore
		}
		request := fmt.Sprintf("put kvsname=%s key=%s.%d value=%s%s", c.name, key, i, text[:n], mark)
		if _, err := c.call(ctx, request, "put_result"); err != nil || mark == markLast {
			return err
		}
		text = text[n:]
	}
}

// Get returns what some rank Put before the last Barrier.
func (c *Client) Get(ctx context.Context, _ int, key string) ([]byte, error) {
	if err := checkKey(key); err != nil {
		return nil, err
	}
	var text strings.Builder
	for i := range maxChunks {
		reply, err := c.call(ctx, fmt.Sprintf("get kvsname=%s key=%s.%d", c.name, key, i), "get_result")
		if err != nil {
			return nil, fmt.Errorf("%w (key %s)", err, key)
		}
		chunk, more := strings.CutSuffix(reply["value"], markMore)
		if more {
			text.WriteString(chunk)
			continue
		}
		chunk, last := strings.CutSuffix(chunk, markLast)
		text.WriteString(chunk)
		if value, err := base64.RawStdEncoding.DecodeString(text.String()); last && err == nil {
			return value, nil
		}
		break
	}
	return nil, fmt.Errorf("PMI get: the value of %s is damaged", key)
}

// Barrier waits for every rank, and makes what they have Put visible.
func (c *Client) Barrier(ctx context.Context) error {
	_, err := c.call(ctx, "barrier_in", "barrier_out")
	return err
}

// StandAside has nothing to do, since a client reads only the replies to its own requests.
func (c *Client) StandAside(context.Context) error { return nil }

// Blame has nothing to do, since only a launcher that started the processes sees them exit.
func (c *Client) Blame(int) {}

// Finalize tells the launcher that this rank is ending in good order, and closes the client.
func (c *Client) Finalize(ctx context.Context) error {
	defer c.Close()
	_, err := c.call(ctx, "finalize", "finalize_ack")
	return err
}

// Abort asks the launcher to end the job with a status. The request has no
// reply: Abort returns when the launcher hangs up, or after a second.
func (c *Client) Abort(code int) {
	defer c.Close()
	// The deadline also dislodges a call that is waiting for its reply.
	_ = c.conn.SetDeadline(time.Now().Add(time.Second))
	if _, err := fmt.Fprintf(c.conn, "cmd=abort exitcode=%d\n", code); err == nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		_, _ = io.Copy(io.Discard, c.r)
	}
}

// Close hangs up, which a launcher takes for failure unless Finalize came first.
func (c *Client) Close() { c.conn.Close() }
