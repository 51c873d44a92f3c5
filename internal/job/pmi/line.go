// Package pmi finds the launcher of a job, which tells the copies of a program
// their ranks and lets them publish values to each other.
//
// It speaks PMI-1, also between ranks that have no launcher. A process inherits
// a socket, sends one request at a time and reads its reply.
// Each is a line of space-separated fields, the first of which names it:
//
//	cmd=put kvsname=job key=address.3 value=MTI3LjAuMC4x
//	cmd=put_result rc=0
package pmi

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strings"
)

// The limits that the server advertises. Each counts a terminating byte.
const (
	maxName  = 256
	maxKey   = 64
	maxValue = 1024
)

// maxLine has room for a request with every field at its limit.
const maxLine = 2048

// A line is the fields of one request or reply, by name.
type line map[string]string

func newLineReader(r io.Reader) *bufio.Reader { return bufio.NewReaderSize(r, maxLine) }

// readLine returns io.EOF only between lines.
func readLine(r *bufio.Reader) (line, error) {
	text, err := r.ReadSlice('\n')
	switch {
	case errors.Is(err, bufio.ErrBufferFull):
		return nil, fmt.Errorf("line longer than %d bytes", maxLine)
	case errors.Is(err, io.EOF) && len(text) > 0:
		return nil, io.ErrUnexpectedEOF
	case err != nil:
		return nil, err
	}
	l := make(line)
	for field := range strings.FieldsSeq(string(text)) {
		// A word without a name is the rest of a message that had spaces in it.
		if name, value, ok := strings.Cut(field, "="); ok {
			l[name] = value
		}
	}
	if l["cmd"] == "" {
		return nil, errors.New("line without a command")
	}
	return l, nil
}

// A refusal is a reply whose rc field reports failure.
type refusal struct{ why string }

func (r refusal) Error() string { return "the launcher refused: " + r.why }

// refused returns the failure that a reply reports. Hydra leaves rc out of some successes.
func (l line) refused() error {
	rc := l["rc"]
	if rc == "" || rc == "0" {
		return nil
	}
	if msg := l["msg"]; msg != "" {
		return refusal{strings.ReplaceAll(msg, "_", " ")}
	}
	return refusal{"code " + rc}
}
