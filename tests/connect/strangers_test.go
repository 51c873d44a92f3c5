package connect

import (
	"errors"
	"flag"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

var long = flag.Bool("long", false, "wait for silent connections to time out")

func wantDropped(t *testing.T, conn net.Conn, within time.Duration) {
	t.Helper()
	testbed.Check(t, conn.SetDeadline(time.Now().Add(within)))
	if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("the listener keeps the connection after %v", within)
	}
}

// greetLimit is how long a listener lets a connection take to authenticate.
const greetLimit = 10 * time.Second

func TestNonsenseIsDroppedAtOnce(t *testing.T) {
	testbed.ForEach(t, []testbed.Transport{testbed.TCP, testbed.TLS}, func(t *testing.T, tr testbed.Transport) {
		tr.Secret = secret
		server, wantUnserved := newGuardedServer(t, tr.Config())
		nonsense := []string{
			"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
			"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
			"SSH-2.0-client\r\n",
			"WEFT\x02\x00\x02\x00\x01\xff\xff",
		}
		rng := testbed.Rand(0)
		for i := range 100 {
			noise := make([]byte, 20<<10)
			for j := range noise {
				noise[j] = byte(rng.Uint32())
			}
			nonsense = append(nonsense, "WEFT\x02\x00\x02\x00\x01"[:i%10]+string(noise))
		}
		for _, text := range nonsense {
			conn := rawDial(t, server.addr())
			_, _ = io.WriteString(conn, text) // The listener need not read it all.
			wantDropped(t, conn, greetLimit/2)
			conn.Close()
		}
		wantUnserved()
		if log := server.log.String(); strings.Contains(log, "level=WARN") {
			t.Errorf("strangers can fill the default log:\n%s", log)
		}
		newNode(t, tr.Config()).connect(server, server.addr())
	})
}

func TestSilentAndSlowConnections(t *testing.T) {
	rig.NeedLinux(t)
	const (
		strangers    = 3000
		keptAtMost   = 2048
		costOfOne    = 16 << 10
		halfGreeting = "WEFT\x02\x00\x02\x00\x01\x00\x10" // announces the longest hello
	)
	env := []string{"WEFT_LOG=warn", "WEFT_SECRET=" + secret}
	client, server := startProcess(t, rig.Options{}, env...), startProcess(t, rig.Options{}, env...)
	dialString := server.do("listen", "127.0.0.1:0")
	port, _ := parts(dialString)
	heap, descriptors := server.number("heap"), server.number("descriptors")

	var last net.Conn
	for i := range strangers {
		last = rawDial(t, "127.0.0.1:"+port)
		_, err := io.WriteString(last, halfGreeting[:i%(len(halfGreeting)+1)])
		testbed.Check(t, err)
	}
	client.wantDial(dialString, "shm")
	if took := time.Duration(client.number("took")); took > greetLimit/2 {
		t.Errorf("a real peer waited %v", took)
	}
	if held := server.number("descriptors") - descriptors; held > keptAtMost+2 {
		t.Errorf("strangers hold %d descriptors", held)
	}
	grown := server.number("heap") - heap
	if t.Logf("the heap grew by %d KiB", grown>>10); grown > keptAtMost*costOfOne {
		t.Errorf("strangers hold %d bytes", grown)
	}
	if *long {
		wantDropped(t, last, greetLimit+2*time.Second)
	}
}
