package main

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/config"
)

func init() {
	protocols["file-conn"] = protocol{listenForFile, dialConns(fetchOverConn)}
	protocols["file-calls"] = protocol{acceptEndpoint(answerFromFile), dialEndpoint(calls)}
}

// fileRows fetch a file that is in the page cache. Over plain TCP, io.Copy uses sendfile.
func fileRows() []row {
	var rows []row
	for _, transport := range []string{"tcp", "shm"} {
		for _, way := range [][2]string{{"calls", "file-calls"}, {"streams", "file-conn"}} {
			for _, size := range []int{64 * kib, 300_000, mib, 5_000_000, 64 * mib} {
				work := load{Callers: 1, Size: size, Duration: 60 * time.Millisecond}
				ours := service{Protocol: way[1], Transport: transport, load: work}
				theirs := service{Protocol: "file-conn", load: work}
				rows = append(rows, row{
					name: transport + "/files/" + way[0] + "/" + config.FormatSize(int64(size)), unit: bandwidth, target: 0.9,
					weft: ours.as("", byBandwidth, loopback{}), peers: []contender{theirs.as("sendfile", byBandwidth, loopback{})},
				})
			}
		}
	}
	return append(grouped("Files", rows), memoryRows()...)
}

// cachedFile returns a file that goes with this process.
func cachedFile(size int) (*os.File, error) {
	f, err := os.CreateTemp("", "weft-bench")
	if err != nil {
		return nil, err
	}
	_, err = f.Write(written(size))
	return f, errors.Join(err, os.Remove(f.Name()))
}

// listenForFile serves one connection at a time, since they would share the file's position.
func listenForFile(ctx context.Context, e end) (string, error) {
	f, err := cachedFile(e.Size)
	if err != nil {
		return "", err
	}
	return acceptConns(func(conn net.Conn, _ []byte) {
		for request := make([]byte, requestSize); ; {
			_, err := io.ReadFull(conn, request)
			if err == nil {
				_, err = f.Seek(0, io.SeekStart)
			}
			if err == nil {
				_, err = io.CopyN(conn, f, int64(requested(request)))
			}
			if err != nil {
				return
			}
		}
	})(ctx, e)
}

func answerFromFile(_ context.Context, e end, _ *weft.Endpoint) error {
	f, err := cachedFile(e.Size)
	if err == nil {
		e.worker.Handle(0, func(m *weft.Message) { m.StartReply(weft.File(f, 0, requested(m.Header))) })
	}
	return err
}
