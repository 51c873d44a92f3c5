// Package stream tests an endpoint's byte stream as package net's users meet
// it: as a net.Conn, and under net/http.
package stream
