package weftgrpc

import (
	"bytes"
	"context"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/weft-hpc/weft"
)

// A head is all that a call or its answer says besides the message. The head of a plain
// success is empty.
type head struct {
	method            []byte // This is part of what was parsed.
	codec, compressor string // Both are empty for uncompressed protobuf.
	stream            uint64 // This names the stream that a call opens.
	frames            uint64 // The answer to a stream says how many frames went before it.
	header, trailer   metadata.MD
	status            *status.Status
}

// A head is written as the fields of a protobuf message, in which order matters: a
// value belongs to the key before it, and a detail's bytes to the type before them.
const (
	fieldMethod protowire.Number = 1 + iota
	fieldCodec
	fieldCompressor
	fieldStream
	fieldFrames
	fieldHeaderKey
	fieldTrailerKey
	fieldValue
	fieldCode
	fieldMessage
	fieldDetailType
	fieldDetail
	fieldSpilled // This stands alone. The head is that many bytes at the start of the data.
)

const (
	maxWeftHeader = 4 << 10
	maxHead       = 1 << 20
)

var (
	errMalformedHead = status.Error(codes.Internal, "weftgrpc: the peer sent a malformed header")
	errLongHead      = status.Error(codes.Internal, "weftgrpc: the metadata and status are longer than 1 MiB")
)

func appendText(b []byte, field protowire.Number, text string) []byte {
	return protowire.AppendString(protowire.AppendTag(b, field, protowire.BytesType), text)
}

func appendNumber(b []byte, field protowire.Number, n uint64) []byte {
	if n == 0 {
		return b
	}
	return protowire.AppendVarint(protowire.AppendTag(b, field, protowire.VarintType), n)
}

// reservedKeys are those that gRPC drops from a user's metadata, as it does any that start with a colon.
var reservedKeys = []string{"content-type", "user-agent", "te", "grpc-message-type", "grpc-encoding", "grpc-message", "grpc-status", "grpc-timeout"}

func appendMetadata(b []byte, field protowire.Number, md metadata.MD) []byte {
	for key, values := range md {
		if strings.HasPrefix(key, ":") || slices.Contains(reservedKeys, key) {
			continue
		}
		b = appendText(b, field, key)
		for _, value := range values {
			b = appendText(b, fieldValue, value)
		}
	}
	return b
}

// checkMetadata applies gRPC's rules, so that what works here also works there.
func checkMetadata(md metadata.MD) error {
	for key, values := range md {
		if strings.HasPrefix(key, ":") {
			continue
		}
		if key == "" || strings.Trim(key, "abcdefghijklmnopqrstuvwxyz0123456789-_.") != "" {
			return status.Errorf(codes.Internal, "weftgrpc: the metadata key %q has characters other than [0-9a-z-_.]", key)
		}
		for _, value := range values {
			if !strings.HasSuffix(key, "-bin") && strings.ContainsFunc(value, func(r rune) bool { return r < ' ' || r > '~' }) {
				return status.Errorf(codes.Internal, "weftgrpc: a value of the metadata key %q is not printable ASCII, so the key must end in -bin", key)
			}
		}
	}
	return nil
}

func appendStatus(b []byte, s *status.Status) []byte {
	if s.Code() == codes.OK {
		return b
	}
	b = appendText(appendNumber(b, fieldCode, uint64(s.Code())), fieldMessage, s.Message())
	for _, detail := range s.Proto().GetDetails() {
		b = appendText(appendText(b, fieldDetailType, detail.GetTypeUrl()), fieldDetail, string(detail.GetValue()))
	}
	return b
}

// parse skips the fields that it does not know.
func (h *head) parse(b []byte) error {
	var (
		md      metadata.MD
		key     string
		code    codes.Code
		message string
		details []*anypb.Any
	)
	for len(b) > 0 {
		field, kind, n := protowire.ConsumeTag(b)
		if n < 0 {
			return errMalformedHead
		}
		var text []byte
		var number uint64
		switch b = b[n:]; kind {
		case protowire.BytesType:
			text, n = protowire.ConsumeBytes(b)
		case protowire.VarintType:
			number, n = protowire.ConsumeVarint(b)
		default:
			return errMalformedHead
		}
		if n < 0 || field == fieldValue && md == nil || field == fieldDetail && details == nil {
			return errMalformedHead
		}
		b = b[n:]
		switch field {
		case fieldMethod:
			h.method = text
		case fieldCodec:
			h.codec = string(text)
		case fieldCompressor:
			h.compressor = string(text)
		case fieldStream:
			h.stream = number
		case fieldFrames:
			h.frames = number
		case fieldHeaderKey:
			h.header = orEmpty(h.header)
			md, key = h.header, string(text)
		case fieldTrailerKey:
			h.trailer = orEmpty(h.trailer)
			md, key = h.trailer, string(text)
		case fieldValue:
			md[key] = append(md[key], string(text))
		case fieldCode:
			code = codes.Code(number)
		case fieldMessage:
			message = string(text)
		case fieldDetailType:
			details = append(details, &anypb.Any{TypeUrl: string(text)})
		case fieldDetail:
			details[len(details)-1].Value = bytes.Clone(text)
		}
	}
	if code != codes.OK {
		s := status.New(code, message).Proto()
		s.Details = details
		h.status = status.FromProto(s)
	}
	return nil
}

func orEmpty(md metadata.MD) metadata.MD {
	if md == nil {
		return metadata.MD{}
	}
	return md
}

// envelop returns the header and the data that carry a head and a message.
func envelop(head, message []byte) ([]byte, weft.Buffer) {
	if len(head) <= maxWeftHeader {
		return head, weft.Bytes(message)
	}
	return appendNumber(nil, fieldSpilled, uint64(len(head))), weft.Vector(head, message)
}

// unwrap parses the head of a call or an answer, and returns its message, which the
// caller frees. If it fails, m may still be unread.
func (h *head) unwrap(ctx context.Context, m *weft.Message, maxRecv int) (*buffer, error) {
	var spilled uint64
	if field, _, n := protowire.ConsumeTag(m.Header); field == fieldSpilled {
		spilled, _ = protowire.ConsumeVarint(m.Header[n:])
		if spilled == 0 || spilled > uint64(min(m.Len, maxHead)) {
			return nil, errMalformedHead
		}
	} else if err := h.parse(m.Header); err != nil {
		return nil, err
	}
	size := m.Len - int(spilled)
	if size > maxRecv {
		return nil, errTooLong(size, maxRecv)
	}
	message := newBuffer(size)
	var err error
	if spilled == 0 {
		_, err = m.Recv(ctx, message.b)
	} else {
		long := make([]byte, spilled)
		if _, err = m.StartRecv(weft.Vector(long, message.b)).Wait(ctx); err == nil {
			err = h.parse(long)
		}
	}
	if err != nil {
		message.free()
		return nil, transportError(err)
	}
	return message, nil
}
