// Package rawconn gives a byte stream that has no descriptor a [syscall.RawConn].
//
// Connection pools, such as those of go-redis and the MySQL driver, peek at an
// idle connection's socket to learn whether the server has gone. Here they get a
// local socket that is in the stream's state for as long as their function runs.
package rawconn
