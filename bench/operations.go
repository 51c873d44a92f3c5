package main

// The sweep of operations times each way to move a value or to wait for one, beside
// the obvious alternative. Each moves one value and learns that it has arrived.

import (
	"context"
	"fmt"
	"io"
	"net"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/config"
)

// An operation is both ends of one way to move a value over weft.
type operation struct {
	name   string
	beside string // It is another operation, or a protocol of plain TCP.
	serve  func(context.Context, end, *weft.Endpoint) error
	use    func(context.Context, end, *weft.Endpoint) (caller, error)

	oneWord bool // It has no size.
	shards  int  // If it is positive, the workers have so many.
}

// No threshold was chosen with these sizes in mind.
var operationSizes = []int{72, 9000, 700_000}

// fairRatio is the least that any operation should reach.
const fairRatio = 0.7

func init() {
	protocols["push"] = protocol{acceptConns(acknowledgeValues), dialConns(pushOverConn)}
	for _, op := range operations() {
		protocols["op "+op.name] = protocol{acceptEndpoint(op.serve), func(ctx context.Context, e end) (func() (caller, error), error) {
			use := func(ctx context.Context, ep *weft.Endpoint) (caller, error) { return op.use(ctx, e, ep) }
			return dialEndpoint(use)(ctx, e)
		}}
	}
}

func operations() []operation { return append(messageOperations(), accessOperations()...) }

func operationRows(sizes []int) (rows []row) {
	if sizes == nil {
		sizes = operationSizes
	}
	for _, link := range []string{"shm", "tcp", "tls"} {
		for _, op := range operations() {
			if op.oneWord {
				rows = append(rows, op.row(link, 8))
				continue
			}
			for _, size := range sizes {
				rows = append(rows, op.row(link, min(size, maxValue)))
			}
		}
	}
	return append(rows, shmemOperationRows(sizes)...)
}

func (op operation) row(link string, size int) row {
	ours := service{Protocol: "op " + op.name, Transport: link, Shards: op.shards, load: load{Callers: 1, Size: size}}
	if link == "tls" {
		ours.Transport, ours.TLS = "tcp", true
	}
	theirs, name := ours, op.beside
	theirs.Protocol = "op " + op.beside
	if _, plain := protocols[op.beside]; plain {
		theirs.Protocol, theirs.Transport, name = op.beside, "", "plain"
	}
	return row{
		name: fmt.Sprintf("%s/%s/%s", link, op.name, config.FormatSize(int64(size))), group: "Operations on " + link,
		unit: rate, target: fairRatio,
		weft: ours.as("", byRate, loopback{}), peers: []contender{theirs.as(name, byRate, loopback{})},
	}
}

// acknowledgeValues answers each value with a byte. The first four bytes give their length.
func acknowledgeValues(conn net.Conn, _ []byte) {
	request := make([]byte, requestSize)
	_, err := io.ReadFull(conn, request)
	for value := written(requested(request)); err == nil; {
		_, err = io.ReadFull(conn, value)
		if err == nil {
			_, err = conn.Write(value[:1])
		}
	}
}

func pushOverConn(conn net.Conn) caller {
	var request []byte
	return func(value []byte, _ bool) error {
		if request == nil {
			request = make([]byte, requestSize)
			putRequest(request, value)
			if _, err := conn.Write(request); err != nil {
				return err
			}
		}
		if _, err := conn.Write(value); err != nil {
			return err
		}
		_, err := io.ReadFull(conn, request[:1])
		return err
	}
}
