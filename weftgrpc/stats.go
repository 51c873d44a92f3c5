package weftgrpc

import (
	"context"
	"time"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/stats"

	"github.com/weft-hpc/weft"
)

// observers are the stats handlers of a server or a client. Callers build an event only if there are any.
type observers []stats.Handler

func (o observers) tag(ctx context.Context, info *stats.RPCTagInfo) context.Context {
	for _, h := range o {
		ctx = h.TagRPC(ctx, info)
	}
	return ctx
}

func (o observers) report(ctx context.Context, event stats.RPCStats) {
	for _, h := range o {
		h.HandleRPC(ctx, event)
	}
}

// connected reports a new endpoint, and returns its context and a function that reports its end.
func (o observers) connected(ep *weft.Endpoint, client bool) (context.Context, func()) {
	ctx, p := context.Background(), peerOf(ep)
	for _, h := range o {
		ctx = h.TagConn(ctx, &stats.ConnTagInfo{RemoteAddr: p.Addr, LocalAddr: p.LocalAddr})
		h.HandleConn(ctx, &stats.ConnBegin{Client: client})
	}
	return ctx, func() {
		for _, h := range o {
			h.HandleConn(ctx, &stats.ConnEnd{Client: client})
		}
	}
}

func (o observers) received(ctx context.Context, client bool, v any, size, wire int) {
	if o != nil {
		o.report(ctx, &stats.InPayload{Client: client, Payload: v, Length: size, CompressedLength: wire, WireLength: wire, RecvTime: time.Now()})
	}
}

func (o observers) sent(ctx context.Context, client bool, v any, size, wire int) {
	if o != nil {
		o.report(ctx, &stats.OutPayload{Client: client, Payload: v, Length: size, CompressedLength: wire, WireLength: wire, SentTime: time.Now()})
	}
}

// plainInfo is the credentials.AuthInfo of an endpoint without TLS.
type plainInfo struct{ credentials.CommonAuthInfo }

func (plainInfo) AuthType() string { return "weft" }

func peerOf(ep *weft.Endpoint) *peer.Peer {
	// Shared memory is as private as a Unix socket. TLS does not cover what travels by RDMA.
	common, state := credentials.CommonAuthInfo{SecurityLevel: credentials.NoSecurity}, ep.TLS()
	if transport := ep.Transport(); transport == "shm" || transport == "tcp" && state != nil {
		common.SecurityLevel = credentials.PrivacyAndIntegrity
	}
	p := &peer.Peer{Addr: ep.Conn().RemoteAddr(), LocalAddr: ep.Conn().LocalAddr(), AuthInfo: plainInfo{common}}
	if state != nil {
		p.AuthInfo = credentials.TLSInfo{State: *state, CommonAuthInfo: common}
	}
	return p
}
