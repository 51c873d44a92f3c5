package main

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"net"
	"time"

	"github.com/weft-hpc/weft"
)

func init() {
	protocols["messages"] = protocol{acceptEndpoint(answerMessages), dialEndpoint(messages)}
}

// tlsRows set weft with Encrypt beside crypto/tls. Both use TLS 1.3 and the same cipher.
func tlsRows() []row {
	const long = 60 * time.Millisecond // for runs of few operations
	lone, large := load{Callers: 1, Size: 100, Timed: true}, load{Callers: 1, Size: mib, Duration: long}
	crowd := func(size int) load { return load{Callers: 64, Size: size, Duration: long} }
	var rows []row
	for _, v := range []rivalry{
		{name: "messages/100B/p50", ours: "messages", theirs: "conn", load: lone, view: byP50, tcp: 2},
		{name: "calls/100B/1-caller/p50", ours: "calls", theirs: "conn", load: lone, view: byP50, tcp: 2},
		{name: "streams/100B/1-caller/p50", ours: "conn", theirs: "conn", load: lone, view: byP50, tcp: 2},
		{name: "messages/1MiB", ours: "messages", theirs: "conn", load: large, view: byBandwidth, tcp: 1.7},
		{name: "calls/1MiB/1-caller", ours: "calls", theirs: "conn", load: large, view: byBandwidth, tcp: 1.7},
		{name: "streams/1MiB/1-caller", ours: "conn", theirs: "conn", load: large, view: byBandwidth, tcp: 1.7},
		{name: "calls/100B/64-callers", ours: "calls", theirs: "pipelined", load: crowd(100), view: byRate, tcp: 1},
		{name: "calls/20KB/64-callers", ours: "calls", theirs: "conn", load: crowd(20_000), view: byBandwidth, tcp: 1},
		{name: "calls/1MiB/64-callers", ours: "calls", theirs: "conn", load: crowd(mib), view: byBandwidth, tcp: 1},
		{name: "streams/100B/64-callers", ours: "conn", theirs: "conn", load: crowd(100), view: byRate, tcp: 1},
		{name: "streams/20KB/64-callers", ours: "conn", theirs: "conn", load: crowd(20_000), view: byBandwidth, tcp: 1},
		{name: "streams/1MiB/64-callers", ours: "conn", theirs: "conn", load: crowd(mib), view: byBandwidth, tcp: 1},
		{name: "streams/100B/new-connection/p50", ours: "dials", theirs: "dials", load: lone, view: byP50},
	} {
		ours := service{Protocol: v.ours, Transport: "tcp", TLS: true, load: v.load}
		theirs := service{Protocol: v.theirs, TLS: true, load: v.load}
		rows = append(rows, row{
			name: "tls/" + v.name, unit: v.view.unit, target: v.tcp,
			weft: ours.as("", v.view, loopback{}), peers: []contender{theirs.as("crypto/tls, "+plainNames[v.theirs], v.view, loopback{})},
		})
	}
	return grouped("TLS", rows)
}

// plainTLS sends whole records from the start, which is faster on a path without loss.
func plainTLS() *tls.Config {
	return &tls.Config{InsecureSkipVerify: true, DynamicRecordSizingDisabled: true, SessionTicketsDisabled: true}
}

func listenTLS(address string) (net.Listener, error) {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	var blank x509.Certificate
	der, err := x509.CreateCertificate(rand.Reader, &blank, &blank, public, private)
	if err != nil {
		return nil, err
	}
	cfg := plainTLS()
	cfg.Certificates = []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}}
	return tls.Listen("tcp", address, cfg)
}

func dialTLS(ctx context.Context, address string) (net.Conn, error) {
	return (&tls.Dialer{Config: plainTLS()}).DialContext(ctx, "tcp", address)
}

func answerMessages(ctx context.Context, _ end, ep *weft.Endpoint) (err error) {
	for value, request := written(maxValue), make([]byte, requestSize); err == nil; {
		if _, err = ep.Recv(ctx, 0, request); err == nil {
			err = ep.Send(ctx, 0, value[:requested(request)])
		}
	}
	return err
}

func messages(ctx context.Context, ep *weft.Endpoint) (caller, error) {
	request := make([]byte, requestSize)
	return func(value []byte, _ bool) error {
		putRequest(request, value)
		if err := ep.Send(ctx, 0, request); err != nil {
			return err
		}
		n, err := ep.Recv(ctx, 0, value)
		if err != nil {
			return err
		}
		return wantLength(value[:n], value)
	}, nil
}
