package wireup

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
)

func TestBadDialStrings(t *testing.T) {
	const id = "weft/000102030405060708090a0b0c0d0e0f"
	for text, want := range map[string]string{
		id + "/7000":              "missing",
		"weft/0001/7000/::1":      "identity",
		id + "/0/::1":             "port",
		id + "/65536/::1":         "port",
		id + "/7000/":             "IP address",
		id + "/7000/localhost":    "IP address",
		id + "/7000/fe80::1%eth0": "zone",
		id + "/7000/" + strings.Repeat("::1,", 16) + "::1": "more than 16",
	} {
		_, err := parseDialString(text)
		wantError(t, err, nil, want)
	}
}

func TestAdvertise(t *testing.T) {
	var local []localAddr
	for entry := range strings.FieldsSeq("lo=127.0.0.1 lo=::1 eth0=192.0.2.1 eth0=2001:db8::1 eth0=fe80::1 ib0=198.51.100.1 tap=fe80::2") {
		iface, addr, _ := strings.Cut(entry, "=")
		local = append(local, localAddr{netip.MustParseAddr(addr), iface})
	}
	for want, got := range map[string][]netip.Addr{
		"[192.0.2.1 198.51.100.1 2001:db8::1 fe80::2 127.0.0.1]": interfaceSet(nil).advertise(local, true),
		"[192.0.2.1 198.51.100.1 127.0.0.1]":                     interfaceSet(nil).advertise(local, false),
		"[198.51.100.1 192.0.2.1]":                               interfaceSet{"ib0", "eth0"}.advertise(local[2:6], false),
	} {
		if fmt.Sprint(got) != want {
			t.Errorf("got %v, want %s", got, want)
		}
	}
	for i := range 100 {
		local = append(local, localAddr{netip.AddrFrom4([4]byte{203, 0, 113, byte(i)}), "many"})
	}
	local = append(local, localAddr{netip.MustParseAddr("192.0.2.99"), "last"})
	if got := interfaceSet(nil).advertise(local, true); len(got) != maxAddrs || got[3].String() != "192.0.2.99" {
		t.Errorf("with many addresses: %v", got)
	}
}
