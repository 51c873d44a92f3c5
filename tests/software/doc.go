// Package software runs third-party clients and servers, unchanged, over plain TCP
// and over weft's streams, with the same assertions. It is a module of its own so
// that they do not become dependencies of weft.
package software
