package wireup

import (
	"bytes"
	"encoding/binary"
	"net"

	"github.com/weft-hpc/weft/internal/connect/sniff"
)

// Upgrade is [Node.Listen] for the weft diallers that connect to ln. Other
// clients come from plain. Closing either result closes both, and ln.
func (n *Node) Upgrade(ln net.Listener, admit Admit, prompt func() bool) (l *Listener, plain net.Listener, err error) {
	if err := n.enter(); err != nil {
		return nil, nil, err
	}
	defer n.running.Done()
	if err := n.checkExposure(ln.Addr()); err != nil {
		n.log.Warn("weft diallers from other hosts will be refused", "reason", err)
	}
	if err := checkServerTLS(n.settings.TLS); err != nil {
		n.log.Warn("weft diallers will be refused", "reason", err)
	}
	ours, plain := sniff.Split(ln, sniff.Rule{Judge: judge, Patience: n.limits.grace, Pending: n.limits.strangers})
	return n.serve(ours, admit, prompt), plain, nil
}

// judge tells a weft dialler from any other client by its first bytes.
func judge(b []byte) sniff.Verdict {
	const (
		recordHead = 5
		// The upper byte of the oldest version is zero, which no text has.
		versionEnd = len(magic) + 2
	)
	switch {
	case b[0] == tlsHandshake && len(b) < recordHead:
	case b[0] == tlsHandshake && looksLikeTLS(b):
		end := recordHead + int(binary.BigEndian.Uint16(b[3:]))
		if bytes.Contains(b[:min(len(b), end)], append([]byte{byte(len(alpn))}, alpn...)) {
			return sniff.Ours
		}
		if len(b) >= end {
			return sniff.Other
		}
	case !bytes.HasPrefix([]byte(magic), b[:min(len(b), len(magic))]):
		return sniff.Other
	case len(b) < versionEnd:
	case b[versionEnd-1] == 0:
		return sniff.Ours
	default:
		return sniff.Other
	}
	return sniff.Undecided
}
