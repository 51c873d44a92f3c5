package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Typed holds text that takes the place of some variables for one worker, by their names.
type Typed map[string]string

var typeable = []string{
	"transports", "interfaces", "peer_timeout", "max_buffered", "shards", "spin", "socket_dir",
	"lanes", "reconnect", "encrypt", "log", "protocol", "profile", "rdma",
}

// Set takes a name such as peer_timeout or WEFT_PEER_TIMEOUT. Its error never shows the
// value, which could be a secret.
func (t Typed) Set(name, value string) error {
	short := strings.TrimPrefix(strings.ToLower(Bare(name)), "weft_")
	if !slices.Contains(typeable, short) {
		return fmt.Errorf("%q is not a setting; want one of %s", name, strings.Join(typeable, ", "))
	}
	t["WEFT_"+strings.ToUpper(short)] = Bare(value)
	return nil
}

func (s *Settings) variable(name string) string { return cmp.Or(s.Typed[name], Env(name)) }
