// Package rawfd takes sockets out of Go's netpoller, on Linux.
package rawfd
