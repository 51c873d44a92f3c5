// Package tutorial holds the programs of docs/tutorial.md, one in each folder, and
// the test that they do what the page shows.
package tutorial
