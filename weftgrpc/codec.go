package weftgrpc

import (
	"bytes"
	"cmp"
	"io"
	"math"
	"math/bits"
	"reflect"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	protocodec "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// A buffer holds an encoded message or head. Unlike those of gRPC's pool it is not
// cleared, since every user fills it.
type buffer struct{ b []byte }

// pools[i] holds buffers with room for at least 1<<i bytes.
var pools [28]sync.Pool

func newBuffer(size int) *buffer {
	class := bits.Len(uint(max(size, 128) - 1))
	if class >= len(pools) {
		return &buffer{make([]byte, size)}
	}
	if buf, ok := pools[class].Get().(*buffer); ok {
		buf.b = buf.b[:size]
		return buf
	}
	return &buffer{make([]byte, size, 1<<class)}
}

// free does nothing to a nil buffer.
func (buf *buffer) free() {
	if buf == nil {
		return
	}
	if class := bits.Len(uint(cap(buf.b))) - 1; class >= 0 && class < len(pools) {
		pools[class].Put(buf)
	}
}

func (buf *buffer) bytes() []byte {
	if buf == nil {
		return nil
	}
	return buf.b
}

// Write implements io.Writer, for compressors.
func (buf *buffer) Write(p []byte) (int, error) {
	buf.b = append(buf.b, p...)
	return len(p), nil
}

// A format is how the messages of one RPC are encoded, in both directions. Messages
// are untyped throughout this package because they are in gRPC's interfaces.
type format struct {
	codec      encoding.CodecV2
	compressor encoding.Compressor // This is nil for none.
}

// stockCodec is gRPC's own codec for protobuf, unless another was registered before
// this package was initialized. Its work is done here without its buffers.
var stockCodec = func() encoding.CodecV2 {
	c := encoding.GetCodecV2(protocodec.Name)
	if t := reflect.TypeOf(c); c != nil && t.Kind() == reflect.Pointer && t.Elem().PkgPath() == "google.golang.org/grpc/encoding/proto" {
		return c
	}
	return nil
}()

// codecNamed returns a registered codec, or nil.
func codecNamed(name string) encoding.CodecV2 {
	name = cmp.Or(name, protocodec.Name)
	if c := encoding.GetCodecV2(name); c != nil {
		return c
	}
	if c := encoding.GetCodec(name); c != nil {
		return oldCodec{c, name}
	}
	return nil
}

// An oldCodec is a codec with one of gRPC's interfaces that take plain slices.
type oldCodec struct {
	codec interface {
		Marshal(v any) ([]byte, error)
		Unmarshal(data []byte, v any) error
	}
	name string
}

func (c oldCodec) Name() string { return c.name }

func (c oldCodec) Marshal(v any) (mem.BufferSlice, error) {
	b, err := c.codec.Marshal(v)
	return mem.BufferSlice{mem.SliceBuffer(b)}, err
}

func (c oldCodec) Unmarshal(data mem.BufferSlice, v any) error {
	return c.codec.Unmarshal(data.Materialize(), v)
}

// encode returns a message as it travels, and its length before compression.
func (f format) encode(v any) (*buffer, int, error) {
	plain, err := f.marshal(v)
	if err != nil {
		return nil, 0, status.Errorf(codes.Internal, "weftgrpc: error while marshaling: %v", err)
	}
	size := len(plain.b)
	if f.compressor == nil {
		return plain, size, nil
	}
	defer plain.free()
	packed := newBuffer(0)
	w, err := f.compressor.Compress(packed)
	if err == nil {
		_, err = w.Write(plain.b)
		err = cmp.Or(err, w.Close())
	}
	if err != nil {
		return nil, 0, status.Errorf(codes.Internal, "weftgrpc: error while compressing: %v", err)
	}
	return packed, size, nil
}

func (f format) marshal(v any) (buf *buffer, err error) {
	if m, ok := v.(proto.Message); ok && f.codec == stockCodec {
		buf = newBuffer(proto.Size(m))
		buf.b, err = proto.MarshalOptions{UseCachedSize: true}.MarshalAppend(buf.b[:0], m)
		return buf, err
	}
	parts, err := f.codec.Marshal(v)
	if err != nil {
		return nil, err
	}
	defer parts.Free()
	buf = newBuffer(parts.Len())
	parts.CopyTo(buf.b)
	return buf, nil
}

// decode stores a message in v, which keeps no part of b, and returns its length
// after decompression.
func (f format) decode(b []byte, v any, maxRecv int) (int, error) {
	if f.compressor != nil {
		r, err := f.compressor.Decompress(bytes.NewReader(b))
		if err == nil {
			b, err = io.ReadAll(io.LimitReader(r, min(int64(maxRecv), math.MaxInt64-1)+1))
		}
		if err != nil {
			return 0, status.Errorf(codes.Internal, "weftgrpc: failed to decompress the received message: %v", err)
		}
		if len(b) > maxRecv {
			return 0, status.Errorf(codes.ResourceExhausted, "weftgrpc: received message after decompression larger than max %d", maxRecv)
		}
	}
	var err error
	if m, ok := v.(proto.Message); ok && f.codec == stockCodec {
		err = proto.Unmarshal(b, m)
	} else {
		parts := mem.BufferSlice{mem.Copy(b, mem.DefaultBufferPool())} // The codec may keep a reference.
		err = f.codec.Unmarshal(parts, v)
		parts.Free()
	}
	if err != nil {
		return 0, status.Errorf(codes.Internal, "weftgrpc: failed to unmarshal the received message: %v", err)
	}
	return len(b), nil
}

func (f format) compressorName() string {
	if f.compressor == nil {
		return ""
	}
	return f.compressor.Name()
}
