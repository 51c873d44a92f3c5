// Package openshmem builds and installs the OpenSHMEM library for C and C++, on Linux.
//
// The library has two halves. The one that programs link with is plain C (folder c):
// it does whatever needs only mapped memory. In shmem_init it loads the other (folder
// bridge), which is package shmem, for starting, teams, long waits and other hosts.
// The entry points and the headers' declarations are generated from routines.txt.
package openshmem
