// Package sockets marks weft's sockets, so that the child of a C program's fork can
// find and close its copies. Otherwise peers would miss the parent's death.
package sockets
