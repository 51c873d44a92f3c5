package wireup

import (
	"encoding/hex"
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
)

// A dial string is one word that needs no quoting in a shell:
//
//	weft/<identity in hex>/<port>/<address>,<address>,...
//
// Readers ignore further parts after another slash.
const (
	dialPrefix = "weft/"
	maxAddrs   = 16
)

type dialString struct {
	id    [16]byte
	port  uint16
	addrs []netip.Addr // without zones, which mean nothing on another host
}

func (d dialString) String() string {
	addrs := make([]string, len(d.addrs))
	for i, addr := range d.addrs {
		addrs[i] = addr.String()
	}
	return fmt.Sprintf("%s%x/%d/%s", dialPrefix, d.id, d.port, strings.Join(addrs, ","))
}

func parseDialString(s string) (d dialString, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("bad dial string: %w; want all of what Listener.DialString returned", err)
		}
	}()
	rest, ok := strings.CutPrefix(s, dialPrefix)
	parts := strings.SplitN(rest, "/", 4)
	if !ok || len(parts) < 3 {
		return d, errors.New("a part is missing")
	}
	id, err := hex.DecodeString(parts[0])
	if err != nil || len(id) != len(d.id) {
		return d, errors.New("the identity is not 32 hexadecimal digits")
	}
	port, err := strconv.ParseUint(parts[1], 10, 16)
	if err != nil || port == 0 {
		return d, fmt.Errorf("%.16q is not a port", parts[1])
	}
	d.id, d.port = [16]byte(id), uint16(port)
	for text := range strings.SplitSeq(parts[2], ",") {
		addr, err := netip.ParseAddr(text)
		if err != nil || addr.Zone() != "" {
			return d, fmt.Errorf("%.64q is not an IP address without a zone", text)
		}
		if d.addrs = append(d.addrs, addr); len(d.addrs) > maxAddrs {
			return d, fmt.Errorf("it has more than %d addresses", maxAddrs)
		}
	}
	return d, nil
}
