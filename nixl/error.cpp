#include "error.h"

#include <cstdio>

namespace weft_nixl {

Error Error::last(int code) {
	switch (code) {
	case WEFT_E_INVALID:
		return {invalid, weft_error()};
	case WEFT_E_EOF:
	case WEFT_E_PEER_LOST:
		return {lost, weft_error()};
	case WEFT_E_ACCESS:
	case WEFT_E_CLOSED:
		return {missing, weft_error()};
	default:
		return {failed, weft_error()};
	}
}

std::string in_quotes(std::string_view text) {
	std::string out = "\"";
	for (const unsigned char c : text) {
		if (c < ' ' || c == 0x7f || c == '"' || c == '\\') {
			char escape[5];
			std::snprintf(escape, sizeof escape, "\\x%02x", c);
			out += escape;
		} else {
			out += static_cast<char>(c);
		}
	}
	return out + '"';
}

void report(std::string_view text) { std::fprintf(stderr, "NIXL back end WEFT: %.*s\n", static_cast<int>(text.size()), text.data()); }

} // namespace weft_nixl
