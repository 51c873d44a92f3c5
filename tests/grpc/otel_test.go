package grpc

import (
	"fmt"
	"slices"
	"testing"

	"go.opentelemetry.io/contrib/instrumentation/google.golang.org/grpc/otelgrpc"
	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/interop"
	testpb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
	"github.com/weft-hpc/weft/weftgrpc"
)

func TestOpenTelemetryTracesAcrossTheCall(t *testing.T) {
	testbed.ForEach(t, transports, func(t *testing.T, tr testbed.Transport) {
		recorder := tracetest.NewSpanRecorder()
		opts := []otelgrpc.Option{
			otelgrpc.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder))),
			otelgrpc.WithPropagators(propagation.TraceContext{}),
		}
		server := testbed.Listen(t, tr)
		testpb.RegisterTestServiceServer(weftgrpc.NewServer(server.W, weftgrpc.StatsHandler(otelgrpc.NewServerHandler(opts...))), interop.NewTestServer())
		ctx, c := connect(t, tr, server.L.DialString(), weftgrpc.StatsHandler(otelgrpc.NewClientHandler(opts...)))
		stub := testpb.NewTestServiceClient(c)
		interop.DoEmptyUnaryCall(ctx, stub)
		interop.DoPingPong(ctx, stub)
		if _, err := stub.UnaryCall(ctx, &testpb.SimpleRequest{ResponseStatus: &testpb.EchoStatus{Code: int32(codes.Internal)}}); err == nil {
			t.Error("the call that should fail did not")
		}
		rig.Eventually(testbed.Patience, func() bool { return len(recorder.Ended()) == 6 })

		var got []string
		for _, child := range recorder.Ended() {
			for _, parent := range recorder.Ended() {
				if child.Parent().SpanID() == parent.SpanContext().SpanID() && child.Parent().IsRemote() &&
					parent.SpanKind() == trace.SpanKindClient && child.SpanKind() == trace.SpanKindServer && parent.Name() == child.Name() {
					got = append(got, fmt.Sprint(child.Name(), " ", parent.Status().Code, child.Status().Code))
				}
			}
		}
		slices.Sort(got)
		if want := []string{
			"grpc.testing.TestService/EmptyCall Unset Unset",
			"grpc.testing.TestService/FullDuplexCall Unset Unset",
			"grpc.testing.TestService/UnaryCall Error Error",
		}; !slices.Equal(got, want) {
			t.Errorf("the linked spans are %q, want %q", got, want)
		}
	})
}
