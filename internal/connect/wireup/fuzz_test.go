package wireup

import (
	"bytes"
	"context"
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/weft-hpc/weft/internal/transport"
)

func FuzzDialString(f *testing.F) {
	f.Add(goldenDialString)
	f.Add(goldenDialString + ",::ffff:192.0.2.2,fe80::1/later")
	f.Fuzz(func(t *testing.T, text string) {
		d, err := parseDialString(text)
		if err != nil {
			return
		}
		again, err := parseDialString(d.String())
		if err != nil || !reflect.DeepEqual(d, again) || strings.ContainsAny(d.String(), " \n=;") {
			t.Fatalf("%q prints as %q, which parses as %v, %v", text, d, again, err)
		}
	})
}

func FuzzMessage(f *testing.F) {
	f.Add(goldenDialler[preambleLen:])
	f.Add(unhex("05 0900 c8 0100 ff 07 0200 6e6f"))
	f.Add(unhex("01 ffff"))
	f.Fuzz(func(t *testing.T, b []byte) {
		r := bytes.NewReader(b)
		m, raw, err := readMessage(r)
		if err != nil {
			return
		}
		again, _, err := readMessage(bytes.NewReader(m.encode()))
		if !bytes.Equal(raw, b[:len(b)-r.Len()]) || err != nil || !reflect.DeepEqual(m, again) {
			t.Fatalf("%x is %v, and after encoding %v, %v", b, m, again, err)
		}
	})
}

// With a secret, only the golden bytes authenticate. Without, whatever follows
// the hellos ends in a transport or an error.
func FuzzHandshake(f *testing.F) {
	steps := unhex("05 0a00 06 0700 61646472657373", "05 0000", "05 0500 07 0200 6e6f")
	open := hello{timeout: -1, transports: []string{nameRC, nameTCP}}
	f.Add(true, true, goldenListener)
	f.Add(false, true, goldenDialler)
	f.Add(true, false, slices.Concat(spoken.preamble(), open.message(kindListenerHello).encode(), steps))
	f.Add(false, false, slices.Concat(spoken.preamble(), open.message(kindDiallerHello).encode(), steps))
	f.Add(false, true, []byte("GET / HTTP/1.1\r\n\r\n"))
	f.Fuzz(func(t *testing.T, dialler, secret bool, in []byte) {
		h, _ := goldenHandshake(t, dialler, in)
		if !secret {
			h.node = withFabric(t, "", nameRC, nameTCP).Node
			h.mine.secret, h.mine.transports = false, open.transports
		}
		greet, golden := h.greetDialler, goldenDialler
		if dialler {
			greet, golden = func() error { return h.greetListener(nil) }, goldenListener
		}
		known := []error{transport.ErrAuth, transport.ErrVersion, transport.ErrProtocol, transport.ErrPeerLost}
		switch err := greet(); {
		case err != nil:
			if !slices.ContainsFunc(known, func(target error) bool { return errors.Is(err, target) }) {
				t.Fatalf("an error of no known kind: %v", err)
			}
		case secret:
			const proofLen = 2*headLen + 32
			if !bytes.HasPrefix(in, golden[:len(golden)-proofLen]) || !bytes.Contains(in, golden[len(golden)-32:]) {
				t.Fatalf("%x authenticated", in)
			}
		default:
			link, _ := h.negotiate(context.Background())
			h.node.closeLink(link)
		}
	})
}
