package weftgrpc

import (
	"context"
	"encoding/binary"
	"reflect"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

func FuzzHead(f *testing.F) {
	f.Add(appendMetadata(appendText(nil, fieldMethod, "/a/b"), fieldTrailerKey, metadata.Pairs("k", "v", "k", "w")))
	f.Add(appendText(appendText(appendStatus(nil, status.New(codes.Aborted, "why")), fieldDetailType, "type"), fieldDetail, "bytes"))
	f.Add(appendText(nil, fieldValue, "without a key"))
	f.Fuzz(func(t *testing.T, b []byte) {
		var first, again head
		if first.parse(b) != nil {
			return
		}
		delete(first.trailer, "") // The empty key is written, but the reserved ones are not.
		for key := range first.trailer {
			if key[0] == ':' || len(appendMetadata(nil, fieldTrailerKey, metadata.MD{key: nil})) == 0 {
				delete(first.trailer, key)
			}
		}
		err := again.parse(appendStatus(appendMetadata(nil, fieldTrailerKey, first.trailer), first.status))
		if err != nil || !proto.Equal(first.status.Proto(), again.status.Proto()) || !reflect.DeepEqual(orEmpty(first.trailer), orEmpty(again.trailer)) {
			t.Errorf("%+v is written so that it reads as %+v, %v", first, again, err)
		}
	})
}

// Each three bytes of the input are a frame's kind, its header's length and its data's length in KiB.
func FuzzFrames(f *testing.F) {
	f.Add([]byte{frameMessage, 14, 60, frameMessage, 14, 60, frameMessage, 14, 0}, false)
	f.Add([]byte{frameHeader, 14, 1, frameHeader, 14, 1, frameLast, 14, 0, frameCredit, 3, 0, 9, 20, 9}, true)
	f.Fuzz(func(t *testing.T, frames []byte, toClient bool) {
		a, b := testbed.Pair(t, testbed.TCP)
		inbox, handled := idToServer, make(chan struct{}, 1)
		if toClient {
			inbox = idToClient
		}
		b.W.HandleInline(inbox, func(m *weft.Message) {
			onFrame(m)
			handled <- struct{}{}
		})
		p, err := openPipe(context.Background(), b.W, b.E, inbox, 7, 100<<10)
		testbed.Check(t, err)
		defer p.close()
		for ; len(frames) >= 3; frames = frames[3:] {
			header := make([]byte, 256)
			header[0] = frames[0]
			binary.LittleEndian.PutUint64(header[2:], 7)
			a.E.StartActive(inbox, header[:frames[1]], weft.Bytes(make([]byte, int(frames[2])<<10)))
			b.Await(handled)
		}
		held := 0
		for _, f := range p.queue {
			held += len(f.buf.bytes())
		}
		if most := firstWindow + 100<<10; held > most || len(p.queue) > firstWindow/messageCost {
			t.Errorf("the stream holds %d messages of %d bytes", len(p.queue), held)
		}
	})
}
