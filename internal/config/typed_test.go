package config

import (
	"strings"
	"testing"
	"time"
)

func TestTypedTakesThePlaceOfVariables(t *testing.T) {
	t.Setenv(EnvReconnect, "on")
	t.Setenv(EnvShards, "3")
	t.Setenv(EnvLanes, "4")
	typed := Typed{}
	for name, value := range map[string]string{"Peer_Timeout ": `"2 min"`, EnvReconnect: "off", "shards": "", "lanes": "2"} {
		if err := typed.Set(name, value); err != nil {
			t.Fatal(err)
		}
	}
	s, err := Resolve(Settings{Lanes: 1, Typed: typed})
	if err != nil || s.PeerTimeout != 2*time.Minute || s.Reconnect || s.Shards != 3 || s.Lanes != 1 {
		t.Errorf("got %+v, %v", s, err)
	}
	if err := typed.Set("secret", "sesame"); err == nil || strings.Contains(err.Error(), "sesame") {
		t.Errorf("setting a secret gave %v", err)
	}
}
