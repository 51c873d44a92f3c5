// How the back end calls weft, fails, and says why.
#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

#include <weft.h>

namespace weft_nixl {

class Error : public std::runtime_error {
public:
	enum Kind {
		invalid, // an argument or a setting is wrong
		lost,    // the peer has gone, or was never reached
		missing, // the agent is unknown, or its memory is no longer registered
		failed,
	};

	Error(Kind kind, const std::string &text) : std::runtime_error(text), kind(kind) {}

	// Describes the failure that weft has just reported to this thread.
	static Error last(int code);

	Kind kind;
};

// Returns the result of a function of weft.h, or throws if that is negative.
inline int checked(int code) {
	if (code < 0) throw Error::last(code);
	return code;
}

// The options of an operation that does not block.
inline const weft_options starting = [] {
	weft_options options = weft_default_options();
	options.flags = WEFT_START;
	return options;
}();

// Returns a user's text in quotes, fit for one line of a log.
std::string in_quotes(std::string_view text);

// Writes a line to standard error.
void report(std::string_view text);

} // namespace weft_nixl
