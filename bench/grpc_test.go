package main

import "testing"

func TestServerRows(t *testing.T) {
	runRows(t, 5, "-rows", `^shm/weftgrpc/(unary|ping-pong|stream)/100B/1-|^tcp/calls/1ms`)
}
