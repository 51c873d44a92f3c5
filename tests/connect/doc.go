// Package connect tests, through the public API, how workers find each other,
// authenticate and choose a transport, and what they do with strangers.
package connect
