// Package hook gives package shmem what it needs of package weft and other programs do not. Package
// weft sets the variables. They are any, because naming their types here would be an import cycle.
package hook

// StartFlush is a func(context.Context, *weft.Endpoint) weft.Request. It is Flush as a request, so
// that one goroutine can flush many endpoints in the time of one round trip.
var StartFlush any

// Push is a func(*weft.Worker). It sends what the worker holds back as part of a burst.
var Push any
